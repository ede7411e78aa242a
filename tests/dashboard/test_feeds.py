import time

from playwright.sync_api import expect

from tests.dashboard.helpers import place, record_calls, row_names
from tests.support.environment import eventually

MARKUP = '<img id=injected src=x onerror="throw 1">'
HOUR_MS = 3_600_000


def test_a_queue_lists_its_schedules_and_subscriptions(page, url, client):
    client.call("configure", queue="jobs", settings={"max_messages": 1})
    client.put("jobs", "fills it")
    timings = {
        MARKUP: {"cron": "0 9 1 1 *", "tz": "Asia/Tokyo"},
        "overdue": {"every_ms": 24 * HOUR_MS, "start_at_ms": round(time.time() * 1000) - HOUR_MS},
        "soon": {"every_ms": HOUR_MS // 2},
    }
    for name, timing in timings.items():
        client.call("schedule", queue="jobs", name=name, body="", **timing)
    client.call("pause_schedule", queue="jobs", name=MARKUP, paused=True)
    for number in range(12):
        client.call("subscribe", queue="jobs", topic=f"orders.{number:02}", when_full="skip")
    client.call("publish", topic="orders.00", bodies=["a", "b"])
    page.goto(place(url, "jobs"))
    schedules, subscriptions = (page.get_by_role("region", name=it) for it in ("Schedules", "Subscriptions"))
    expect(schedules.locator("tbody th")).to_have_text(list(timings))
    expect(schedules.locator("td:nth-child(2)")).to_have_text(
        ["0 9 1 1 * (Asia/Tokyo)", "every 1d", "every 30m"]
    )
    expect(schedules.locator("td:nth-child(3)")).to_contain_text(["paused", "late by 1h", "in 2"])
    expect(schedules).to_contain_text("1 paused · up to 1h late")
    expect(subscriptions.locator("tbody tr").first.locator("*")).to_have_text(["orders.00", "skip", "2"])
    expect(subscriptions).to_contain_text("12 in all")
    for name in timings:
        client.call("unschedule", queue="jobs", name=name)
    expect(schedules).to_be_hidden()


def test_a_queue_without_them_shows_and_asks_nothing_of_them(page, url, client):
    client.put("jobs", "x")
    calls = record_calls(page)
    page.goto(place(url, "jobs"))
    expect(row_names(page)).to_have_count(1)
    eventually(lambda: [call["op"] for call in calls()].count("stats") > 1)
    assert {"schedules", "subscriptions"}.isdisjoint(call["op"] for call in calls())
    expect(page.get_by_role("columnheader", name="Skipped")).to_have_count(0)
    expect(page.get_by_role("columnheader", name="From")).to_have_count(0)


def test_a_message_shows_its_schedule_or_topic(page, url, client):
    client.call("schedule", queue="jobs", name=MARKUP, cron="@yearly", body="")
    client.call("trigger", queue="jobs", name=MARKUP)
    client.call("subscribe", queue="jobs", topic="#")
    client.call("publish", topic=MARKUP, body="")
    page.goto(place(url, "jobs"))
    expect(page.locator("td.origin")).to_have_text([f"schedule {MARKUP}", f"topic {MARKUP}"])
    for row, field in enumerate(["Schedule", "Topic"]):
        row_names(page).nth(row).click()
        expect(page.get_by_role("dialog").locator(f"dt:text-is('{field}') + dd")).to_have_text(MARKUP)
        page.keyboard.press("Escape")
    expect(page.locator("#injected")).to_have_count(0)
