from playwright.sync_api import expect

from tests.dashboard.helpers import place, record_calls, row_names, search
from tests.support.environment import eventually

MARKUP = '<img id=injected src=x onerror="throw 1">'
HOUR_MS = 3_600_000


def fill(client, tenant, count):
    return client.call("put", queue="jobs", bodies=["x"] * count, tenant=tenant)["ids"]


def test_the_deepest_tenants_are_listed_with_what_holds_them(page, url, client):
    client.call("configure", queue="jobs", settings={"tenant_concurrency": 2, "concurrency": 3})
    client.call("configure", queue="jobs", tenant="slow", settings={"rate_per_s": 0.001})
    client.call("configure", queue="jobs", tenant="stopped", settings={"paused": True})
    fill(client, "away", 4)
    lease = client.call("take", queue="jobs")["lease"]
    client.call("release", lease=lease, all=True, delay_ms=HOUR_MS, hold_tenant=True)
    for tenant, count in {"busy": 8, "slow": 6, "stopped": 4}.items():
        fill(client, tenant, count)
    client.call("take", queue="jobs", max=9, lease_ms=HOUR_MS)
    fill(client, MARKUP, 2)
    fill(client, "shallow", 1)
    page.goto(place(url, "jobs"))
    card = page.get_by_role("region", name="Tenants")
    expect(card.locator("tbody th")).to_have_text(["busy", "slow", "stopped", "away", MARKUP])
    held_by = card.locator("td:last-child")
    expect(held_by).to_contain_text(["concurrency 2", "rate 0.001/s", "paused", "hold, ends in 59m", ""])
    expect(card).to_contain_text("6 in all · 1 paused · 1 on hold")
    expect(page.get_by_text("at its concurrency of 3")).to_be_visible()
    client.call("configure", queue="jobs", tenant="stopped", reset=True)
    expect(held_by.nth(2)).to_be_empty()


def test_a_queue_without_tenants_shows_and_asks_nothing_of_them(page, url, client):
    client.put("jobs", "x")
    calls = record_calls(page)
    page.goto(place(url, "jobs"))
    expect(row_names(page)).to_have_count(1)
    eventually(lambda: [call["op"] for call in calls()].count("stats") > 1)
    assert "tenants" not in {call["op"] for call in calls()}
    expect(page.get_by_role("region", name="Tenants")).to_be_hidden()
    expect(page.get_by_role("columnheader", name="Tenant")).to_have_count(0)


def test_a_message_shows_its_tenant_and_is_found_by_it(page, url, client):
    fill(client, "other", 1)
    [id_] = fill(client, MARKUP, 1)
    page.goto(place(url, "jobs"))
    search(page, "tenant", MARKUP)
    expect(row_names(page)).to_have_text([str(id_)])
    expect(page.get_by_role("region", name="Browse").get_by_role("cell", name=MARKUP)).to_be_visible()
    row_names(page).click()
    expect(page.get_by_role("dialog").locator("dt:text-is('Tenant') + dd")).to_have_text(MARKUP)
    expect(page.locator("#injected")).to_have_count(0)


def test_settings_show_fractions_unrounded(page, url, client):
    client.call("configure", queue="jobs", settings={"rate_per_s": 1500.5, "tenant_rate_per_s": 0.0001})
    page.goto(place(url, "jobs"))
    page.get_by_text("Settings").click()
    shown = {"rate_per_s": "1,500.5", "tenant_rate_per_s": "0.0001", "rate_burst": "one second's worth"}
    for name, text in shown.items():
        expect(page.locator(f"dt:text-is('{name}') + dd")).to_have_text(text)
