"""Lists and searches."""

from playwright.sync_api import expect

from qd.settings.config import MIB
from tests.dashboard.helpers import (
    HOSTILE,
    answer_with,
    assert_fits_a_phone,
    button,
    hurry,
    outage,
    place,
    put_dead,
    refresh,
    region,
    sign_in,
    url_through,
)
from tests.dashboard.messages import Gate, confirm, counts, expect_listed, listed, put_many_dead, search
from tests.web.http import http_of

HOLDING = """const send = fetch;
window.fetch = async (url, options) => {
    if (url === `v1/${window.toHold}`) {
        window.toHold = undefined;
        await new Promise((resolve) => (window.letGo = resolve));
    }
    return send(url, options);
};"""
"""Holds back the very next call of an op. A `Gate` might catch one of the page's own readings instead."""


def test_each_state_lists_its_own_messages_with_what_matters_on_a_phone(page, url, client):
    put_dead(client, "jobs", f"was dead {HOSTILE}", f"no such user {HOSTILE}", tenant=HOSTILE)
    client.put("jobs", "was done", keep=3600)
    client.take("jobs").ack()
    client.put("jobs", "was leased")
    lease = client.call("take", queue="jobs", lease_ms=630_000)["lease"]
    client.call("put", queue="jobs", body="was ready", origin={"topic": HOSTILE})
    delayed = client.call("put", queue="jobs", body="was delayed", delay_ms=9_000_000, flow="of lists")["ids"]
    client.call("put", queue="jobs", body="was waiting", flow="of lists", after=delayed)
    page.goto(place(url, "jobs", state="done"))
    for state, detail in {
        "Done": "succeeded",
        "Waiting": "of lists",
        "Delayed": "in 2h",
        "Ready": f"topic {HOSTILE}",
        "Dead": f"no such user {HOSTILE}",
        "Leased": "in ",
    }.items():
        page.get_by_role("link", name=f"{state} 1").click()
        expect(listed(page)).to_contain_text([f"was {state.lower()}"])
        expect(listed(page)).to_contain_text(detail)
        assert_fits_a_phone(page)
    client.call("extend", lease=lease, lease_ms=19_800_000)
    refresh(page)
    expect(listed(page)).to_contain_text("in 5h")
    expect(button(page, "Delete all…")).to_have_count(0)
    expect(page.locator("[data-title=Tenant], [data-title=From]")).to_have_count(0)
    page.go_back()
    expect(listed(page).locator("[data-title=Tenant]")).to_have_text(HOSTILE)
    client.call("schedule", queue="jobs", name=HOSTILE, body="x", every_ms=10**11)
    client.call("trigger", queue="jobs", name=HOSTILE)
    page.go_back()
    expect(listed(page).locator("[data-title=From]")).to_have_text(
        [f"topic {HOSTILE}", f"schedule {HOSTILE}"]
    )


def test_a_list_fills_at_its_next_reading_and_previews_small_bodies_beside_a_huge_one(page, url, client):
    client.configure("jobs")
    page.goto(place(url, "jobs", state="ready"))
    expect(page.get_by_text("No ready messages")).to_be_visible()
    client.put_many("jobs", ["small", "huge " + "x" * 3 * MIB, b"\xff\x00", ""])
    hurry(page)
    expect(listed(page)).to_contain_text(["small", "huge xxx", "2 B of binary data", "empty"])
    sizes = page.evaluate("performance.getEntriesByType('resource').map((it) => it.decodedBodySize)")
    assert 0 < max(sizes) < MIB


def test_a_search_finds_by_each_field_and_by_what_the_page_shows(page, url, client):
    by_error = put_dead(client, "jobs", "plain", "Traceback:\n  File \"a.py\"\nKeyError:   'id'")
    # Its error and its group look blank, and must not be taken for none.
    by_body = put_dead(client, "jobs", '{"name":"M\\u00fcller","n":1}', "\ufeff", group=" ")
    by_header = put_dead(client, "jobs", "plain", "refused", headers={"query": "a=b"})
    by_group = put_dead(client, "jobs", "plain", "refused", group="g")
    by_tenant = put_dead(client, "jobs", "plain", "refused", tenant="t")
    dead_key = put_dead(client, "jobs", "plain", "refused", key="k")
    done_key = client.put("jobs", "plain", key="k", keep=3600)
    client.take("jobs").ack()
    holder = client.put("jobs", "plain", key="k", delay=600)
    page.goto(place(url, "jobs", id=by_body))
    indented = region(page, "Body").locator("pre").inner_text()
    page.locator("dt:text-is('Group') + dd a").dispatch_event("click")
    expect_listed(page, [by_body])
    page.get_by_label("Search for").clear()
    expect(listed(page)).to_have_count(6)
    page.get_by_role("link", name="\\ufeff").click()
    expect_listed(page, [by_body])
    page.go_back()
    expect(listed(page)).to_have_count(6)
    error_cell = listed(page).first.locator("[data-title=Error]").inner_text()
    for field, text, found in [
        ("error", "keyerror", [by_error]),
        ("body", " müller ", [by_body]),
        ("error", error_cell, [by_error]),
        ("body", indented, [by_body]),
        ("header", "query=a=b", [by_header]),
        ("group", "g", [by_group]),
        ("tenant", "t", [by_tenant]),
        ("key", "k", [holder, dead_key, done_key]),
    ]:
        search(page, field, text)
        expect_listed(page, found)
    for field, text, answer in [
        ("key", "other", "No message matches"),
        ("key", "k" * 300, "255"),
        ("id", "seven", "An id is a whole number."),
        ("header", "query", "Write a header as NAME=VALUE."),
    ]:
        search(page, field, text)
        expect(region(page, "List")).to_contain_text(answer)
    expect(region(page, "List").get_by_role("button", name="Delete")).to_have_count(0)
    search(page, "id", str(holder))
    expect(page.locator("h1")).to_have_text(f"Message {holder}")


def test_a_deep_search_runs_on_by_itself_and_survives_a_stop_and_an_outage(page, link, client):
    for _ in range(10):
        client.put_many("jobs", ["hay" * 40] * 10_000)
    needle = client.put("jobs", "needle")
    gate = Gate(page, "search", passing=2)
    page.goto(place(url_through(link), "jobs", state="ready", search="needle"))
    gate.held()
    expect(page.get_by_text("Searching:")).to_contain_text("of 100,001")
    button(page, "Stop").click()
    expect(page.get_by_text("Stopped after")).to_be_visible()
    expect(page.get_by_text("No message matches")).to_have_count(0)
    with outage(page, link):
        button(page, "Search further").click()
        expect(region(page, "List")).to_contain_text("not answering")
    expect_listed(page, [needle])
    expect(region(page, "List").locator(":focus")).to_have_count(1)
    expect(page.get_by_role("heading", name="1 match", exact=True)).to_be_visible()

    later = client.put("jobs", "another needle")
    refresh(page)
    button(page, "Search again").click()
    expect_listed(page, [needle, later])


def test_search_page_and_scroll_survive_reload_back_and_acting_on_row_181(page, link, client):
    url = url_through(link)
    put_many_dead(client, 7, "refused")
    ids = put_many_dead(client, 201, "timed out")
    page.goto(place(url, "jobs", state="dead"))
    search(page, "error", "timed")
    for offset in 0, 50, 100:
        expect_listed(page, ids[offset : offset + 50])
        button(page, "Next").click()
    expect_listed(page, ids[150:200])
    listed(page).nth(30).evaluate("row => row.scrollIntoView({block: 'center'})")
    top = page.evaluate("scrollY")
    assert top > 500

    def expect_same_place():
        expect_listed(page, ids[150:200])
        expect(page.get_by_label("Search for")).to_have_value("timed")
        page.wait_for_function("top => Math.abs(scrollY - top) < 2", arg=top)

    link.delay = 0.11  # Slow enough for a list that is read anew to show empty.
    button(listed(page).nth(30), "Redrive").dblclick()
    assert client.take("jobs", wait=30).id == ids.pop(180)
    expect_same_place()
    link.delay = 0
    page.reload()
    expect_same_place()
    listed(page).nth(30).get_by_role("link").click()
    expect(page.locator("h1")).to_have_text(f"Message {ids[180]}")
    page.go_back()
    expect_same_place()
    assert counts(client, "dead") == [207]
    page.goto(place(url, "jobs", state="dead", search="timed", offset=5000))
    expect(page).to_have_url(place(url, "jobs", state="dead", search="timed", offset=150))
    expect_listed(page, ids[150:])


def test_deleting_needs_a_deliberate_yes_and_touches_only_what_it_names(page, url, client):
    kept, *_ = client.put_many("jobs", ["for ada", "for bob", "for bob"])
    first = client.call("put", queue="jobs", body="for bob", delay_ms=600_000, flow="deleted")["ids"]
    client.call("put", queue="jobs", body="for bob", flow="deleted", after=first)
    page.goto(place(url, "jobs", state="ready"))
    for key in "Escape", "Enter":
        button(page, "Delete all…").click()
        page.get_by_role("alertdialog", name="Delete 3 ready messages?").wait_for()
        page.keyboard.press(key)
        expect(page.locator("dialog")).to_have_count(0)
    search(page, "body", "bob")
    button(page, "Delete all matches…").click()
    expect(page.get_by_role("alertdialog")).to_contain_text("is cancelled too")
    confirm(page, "Delete 2 ready messages?", "Delete")
    expect(page.locator("#toast")).to_have_text("Deleted 2 messages.")
    page.get_by_label("Search for").clear()
    expect_listed(page, [kept])
    button(page, "Delete all…").click()
    confirm(page, "Delete 1 ready message?", "Delete")
    expect(page.get_by_text("No ready messages")).to_be_visible()
    assert counts(client, "ready", "delayed") == [0, 1]

    client.cancel("jobs", client.put("jobs", "x", keep=3600))
    refresh(page)
    for state in "done", "waiting":
        page.get_by_role("link", name=f"{state} 1").click()
        button(page, "Delete all…").click()
        confirm(page, f"Delete 1 {state} message?", "Delete")
        expect(page.get_by_text(f"No {state} messages")).to_be_visible()
    assert counts(client, "delayed", "pending", "done") == [1, 0, 0]


def test_no_question_outlives_the_list_or_the_log_that_it_is_about(page, daemon, url, client):
    ada, bob = client.put_many("jobs", ["for ada", "for bob"])
    client.put("jobs", "later", delay=600)
    page.add_init_script(HOLDING)
    page.goto(place(url, "jobs", state="ready"))
    for label, op, text, found in (
        ("Delete all…", "stats", "bob", bob),
        ("Delete all matches…", "search", "ada", ada),
    ):
        button(page, label).evaluate("(it, op) => { window.toHold = op; it.click(); }", op)
        search(page, "body", text)
        expect_listed(page, [found])
        page.evaluate("letGo()")
        expect(page.locator("[aria-busy]")).to_have_count(0)
        assert page.locator("dialog").count() == 0

    button(page, "Delete all matches…").click()
    page.get_by_role("alertdialog", name="Delete 1 ready message?").wait_for()
    page.go_back()
    expect(page.locator("dialog")).to_have_count(0)

    page.get_by_role("link", name="Delayed 1").click()
    button(listed(page), "Run now…").click()
    page.get_by_role("alertdialog", name="Run message").wait_for()
    answer_with(page, "hello", http_of(daemon).call("hello", version=1) | {"log_id": "of a restored log"})
    hurry(page)
    expect(page.locator("dialog")).to_have_count(0)
    assert counts(client, "ready", "delayed") == [2, 1]


def test_a_token_is_offered_only_what_it_may_do(page, guarded, root):
    kept = put_dead(root, "mine.jobs", "kept body", "broken", keep=3600, key="k")
    unkept = put_dead(root, "mine.jobs", "secret", "broken")
    sign_in(page, guarded, "consume", "mine.jobs", state="dead")
    expect_listed(page, [kept, unkept])
    expect(region(page, "Why they died")).to_contain_text("broken")
    expect(page.locator("main").get_by_role("button")).to_have_text(["Search"])

    sign_in(page, guarded, "results", "mine.jobs", state="dead")
    search(page, "key", "k")
    expect(region(page, "Body")).to_contain_text("kept body")
    expect(page.locator("main").get_by_role("button")).to_have_text(["Download body"])
    page.go_back()
    search(page, "id", str(unkept))
    expect(page.get_by_text("Your token may not read this message")).to_be_visible()

    sign_in(page, guarded, "produce", "mine.jobs", state="dead")
    expect(page.get_by_text("Your token may not read messages here")).to_be_visible()
    button(page, "Send a test message").click()
    page.get_by_label("Body").fill("unseen")
    button(page, "Send").click()
    expect(page.locator("#toast")).to_contain_text("Sent message")
    expect(page.locator("h1")).to_have_text("mine.jobs")
    assert "keep_ms" not in root.call("peek", queue="mine.jobs")["messages"][0]
