from playwright.sync_api import expect

from tests.dashboard.helpers import (
    HOSTILE,
    assert_fits_a_phone,
    button,
    hold_calls,
    outage,
    place,
    row_names,
    rows,
    sign_in,
    url_through,
)

HOUR_MS = 3_600_000


def fill(client, tenant, count, queue="jobs"):
    return client.call("put", queue=queue, bodies=["x"] * count, tenant=tenant)["ids"]


def tenant_named(client, name):
    return next(it for it in client.call("tenants", queue="jobs")["tenants"] if it["name"] == name)


def test_tenants_show_what_holds_them_and_can_be_freed(page, link, client):
    page.goto(place(url_through(link), page="tenants"))
    expect(page.get_by_text("No tenants")).to_be_visible()
    client.put("plain", "x")
    client.call("configure", queue="jobs", settings={"tenant_concurrency": 2, "concurrency": 3})
    client.call("configure", queue="jobs", tenant="slow", settings={"rate_per_s": 0.001})
    client.call("configure", queue="jobs", tenant="stopped", settings={"paused": True})
    fill(client, "away", 4)
    lease = client.call("take", queue="jobs")["lease"]
    client.call("release", lease=lease, all=True, delay_ms=HOUR_MS, hold_tenant=True)
    for tenant, count in {"busy": 8, "slow": 6, "stopped": 4}.items():
        fill(client, tenant, count)
    client.call("take", queue="jobs", max=9, lease_ms=HOUR_MS)
    with outage(page, link):
        ids = fill(client, HOSTILE, 2)
    expect(row_names(page)).to_have_text(["jobs"])

    row_names(page).click()
    expect(page.locator("tbody th")).to_have_text(["busy", "slow", "stopped", "away", HOSTILE])
    held_by = page.locator("td.wide")
    reasons = ["may hold 2 of", "0.001 delivered a second", "Paused", "ends in 59m", "Nothing"]
    expect(held_by).to_contain_text(reasons)
    expect(page.get_by_text("5 tenants · 1 paused · 1 on hold")).to_be_visible()
    expect(page.get_by_text("at its concurrency of 3")).to_be_visible()
    assert_fits_a_phone(page)

    button(page, "Lift hold").click()
    button(page, "Resume").click()
    button(rows(page).filter(has_text="slow"), "Pause").dblclick()
    expect(held_by).to_contain_text(["may hold 2 of", "Paused", "Nothing", "Nothing", "Nothing"])
    assert tenant_named(client, "stopped")["settings"] == {}
    button(page, "Resume").click()
    expect(page.locator("#toast")).to_have_text("Resumed slow.")
    assert tenant_named(client, "slow")["settings"] == {"rate_per_s": 0.001, "paused": False}

    rows(page).last.get_by_role("link", name="2", exact=True).click()
    expect(row_names(page)).to_contain_text([str(id_) for id_ in ids])
    expect(row_names(page)).to_have_count(2)

    page.go_back()
    expect(held_by).to_have_count(5)
    hold_calls(page, "stats")
    client.call("delete", queue="jobs")
    button(page, "Pause").first.click()
    expect(page.locator("#toast")).to_contain_text("This queue has been deleted.")
    assert [row["name"] for row in client.call("queues")["queues"]] == ["plain"]


def test_a_monitor_pages_through_tenants_and_finds_one(page, guarded, root):
    names = [f"Shop-{number:03}" for number in range(120)]
    root.call("put", queue="mine.jobs", messages=[{"body": "x", "tenant": it} for it in [*names, names[-1]]])
    fill(root, "secret", 1, "theirs")
    sign_in(page, guarded, "monitor", page="tenants")
    expect(row_names(page)).to_have_text(["mine.jobs"])
    row_names(page).click()
    shown = page.locator("tbody th")
    expect(shown).to_have_text([names[-1], *names[:49]])
    expect(rows(page).locator("a, button")).to_have_count(0)

    page.get_by_role("link", name="See all by name").click()
    for turn, expected in ("Next", names[50:100]), ("Next", names[100:]), ("Previous", names[50:100]):
        button(page, turn).click()
        expect(shown).to_have_text(expected)
    page.get_by_role("searchbox").fill("OP-11")
    expect(shown).to_have_text(names[110:])
    page.reload()
    expect(shown).to_have_text(names[110:])
    page.get_by_role("searchbox").fill("nobody")
    expect(page.get_by_text("Nothing matches")).to_be_visible()

    page.evaluate("location.hash = 'page=tenants&queue=theirs'")
    expect(page.get_by_text("Your token may not see figures here")).to_be_visible()
