"""The pages of schedules and of subscriptions."""

import time

from playwright.sync_api import expect

from tests.dashboard.helpers import (
    HOSTILE,
    assert_fits_a_phone,
    button,
    outage,
    place,
    rows,
    sign_in,
    url_through,
)

HOUR_MS = 3_600_000


def test_schedules_say_when_and_why_not_and_can_be_run_paused_and_removed(page, link, client):
    page.goto(place(url_through(link), page="schedules"))
    expect(page.get_by_text("No schedules")).to_be_visible()
    client.call("configure", queue="full", settings={"max_messages": 1})
    client.put("full", "fills it")
    overdue = {"every_ms": 24 * HOUR_MS, "start_at_ms": round(time.time() * 1000) - HOUR_MS}
    with outage(page, link):
        client.call("schedule", queue="full", name="overdue", body="", **overdue)
        client.call("schedule", queue="jobs", name=HOSTILE, body="", cron="0 9 1 1 *", tz="Asia/Tokyo")
        client.call("schedule", queue="jobs", name="soon", body="", every_ms=HOUR_MS // 2 + 500)
    expect(page.locator("tbody th")).to_have_text(["overdue", HOSTILE, "soon"])
    expect(page.locator("[data-title=Timing]")).to_have_text(
        ["every 1d", "0 9 1 1 *Asia/Tokyo", "every 30m 500ms"]
    )
    late, hostile, soon = rows(page).all()
    expect(late).to_contain_text("Late by 1h")
    expect(late).to_contain_text("Its queue is full")
    expect(page.locator(".notice")).to_have_text("1 schedule is late: overdue in full.")
    assert_fits_a_phone(page)

    question = page.get_by_role("alertdialog")
    button(soon, "Run now…").click()
    button(question, "Go back").click()
    button(late, "Run now…").click()
    button(question, "Run now").click()
    expect(page.locator("#toast")).to_contain_text("full")
    button(page, "Dismiss").click()
    button(hostile, "Run now…").dblclick()
    button(question, "Run now").click()
    expect(page.locator("#toast")).to_contain_text("it put message")
    button(soon, "Pause").dblclick()
    expect(soon).to_contain_text("Paused")
    [message] = client.call("peek", queue="jobs", max=9)["messages"]
    expect(hostile.locator("[data-title=Last] a")).to_have_attribute(
        "href", f"#queue=jobs&id={message['id']}"
    )
    button(soon, "Resume").click()
    expect(soon.locator("[data-title=Next]")).to_contain_text("in ")

    button(hostile, "Remove…").click()
    expect(question).to_contain_text(HOSTILE)
    button(question, "Remove").click()
    expect(page.locator("tbody th")).to_have_text(["overdue", "soon"])
    page.goto(place(url_through(link), "jobs", page="schedules"))
    expect(page.locator("tbody th")).to_have_text(["soon"])


def test_subscriptions_show_what_a_full_queue_went_without(page, link, client):
    page.goto(place(url_through(link), page="subscriptions"))
    expect(page.get_by_text("No subscriptions")).to_be_visible()
    client.call("configure", queue="jobs", settings={"max_messages": 1})
    client.put("jobs", "fills it")
    with outage(page, link):
        client.call("subscribe", queue="jobs", topic="orders.#", when_full="skip")
        client.call("subscribe", queue=HOSTILE, topic=HOSTILE)
        client.call("publish", topic="orders.paid", bodies=["a", "b"])
    expect(rows(page).locator("> *")).to_have_text(
        [
            *(HOSTILE, HOSTILE, "The publish is refused, for every queue", "0"),
            *("orders.#", "jobs", "This queue goes without", "2"),
        ]
    )
    assert_fits_a_phone(page)
    page.goto(place(url_through(link), "jobs", page="subscriptions"))
    expect(page.locator("tbody th")).to_have_text(["orders.#"])


def test_a_monitor_pages_through_its_own_and_changes_nothing(page, guarded, root):
    names = [f"n{number:02}" for number in range(53)]
    for queue, name in [("a.theirs", "secret"), *[("mine.jobs", it) for it in names]]:
        root.call("schedule", queue=queue, name=name, body="", cron="@yearly")
        root.call("subscribe", queue=queue, topic=name)
    root.call("trigger", queue="mine.jobs", name=names[0])
    shown = page.locator("tbody th")
    sign_in(page, guarded, "monitor", page="subscriptions")
    for listing in "Subscriptions", "Schedules":
        page.locator("#sections").get_by_role("link", name=listing).click()
        expect(page.locator("h1")).to_have_text(listing)
        expect(shown).to_have_text(names[:50])
        expect(rows(page).locator("button, [data-title=Last] a")).to_have_count(0)
        button(page, "Next").click()
        expect(shown).to_have_text(names[50:])
    page.get_by_role("searchbox").fill("n1")
    expect(shown).to_have_text(names[10:20])
    page.go_back()
    expect(shown).to_have_text(names[:50])
