"""Dead letters by cause, changing many at once, and the test message."""

import itertools

from playwright.sync_api import expect

from tests.dashboard.helpers import (
    HOSTILE,
    assert_fits_a_phone,
    button,
    outage,
    place,
    put_dead,
    refresh,
    region,
    sign_in,
    url_through,
)
from tests.dashboard.messages import Gate, confirm, counts, expect_listed, kill_ready, listed, put_many_dead

TRACEBACK = f'Traceback (most recent call last):\n  File "a.py", line 1\n    {HOSTILE}\nKeyError: 7\nBye'


def groups(page):
    return region(page, "Why they died").locator("tbody tr")


def press(page, target):
    """By the keyboard alone."""
    expect(target).to_be_visible()
    assert target.evaluate("it => (it.focus(), it === document.activeElement && it.tabIndex >= 0)")
    page.keyboard.press("Enter")


def test_causes_come_largest_first_and_each_can_be_listed_redriven_or_deleted(page, url, client):
    silent = put_dead(client, "jobs", "x", None)
    *_, sample = [put_dead(client, "jobs", "x", TRACEBACK) for _ in range(3)]
    for seconds in range(6):
        put_dead(client, "jobs", "x", f"<b>timed out after {seconds} s")
    page.goto(place(url, "jobs", state="dead"))
    expect(groups(page)).to_contain_text(["<b>timed out after <n> s", "KeyError", "No error was given"])
    expect(groups(page).locator("[data-title=Count]")).to_have_text(["6", "3", "1"])
    expect(groups(page).locator("[data-title=Share]")).to_have_text(["60%", "30%", "10%"])
    expect(groups(page).first.locator("time")).to_have_count(2)
    samples = ["Latest: <b>timed out after 5 s", "Latest: KeyError: 7", "Latest example"]
    expect(groups(page).locator("summary")).to_have_text(samples)

    press(page, groups(page).nth(1).locator("summary"))
    assert groups(page).nth(1).locator("pre").inner_text() == TRACEBACK
    assert_fits_a_phone(page)
    press(page, page.get_by_role("link", name=f"The story of message {sample}"))
    expect(page.locator("h1")).to_have_text(f"Message {sample}")
    press(page, button(page, "Redrive"))
    expect(page.locator("h1 + .badge")).to_have_text("ready")
    expect(page.locator("h1")).to_be_focused()
    page.go_back()

    page.get_by_role("link", name="No error was given").click()
    expect_listed(page, [silent])
    button(listed(page), "Delete…").click()
    confirm(page, f"Delete message {silent}?", "Delete")
    expect(page.get_by_text("No message matches")).to_be_visible()
    page.get_by_role("link", name="All causes").click()
    button(groups(page).first, "Delete…").click()
    expect(page.get_by_role("alertdialog")).to_contain_text("<b>timed out after <n> s")
    confirm(page, "Delete 6 dead letters?", "Delete")
    page.mouse.move(0, 0)
    expect(groups(page).locator("[data-title=Count]")).to_have_text(["2"])
    button(page, "Redrive all…").click()
    confirm(page, "Redrive 2 dead letters?", "Redrive")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert counts(client, "ready", "dead") == [3, 0]


def test_the_first_causes_show_before_all_are_read_and_thousands_do_not_swamp_the_page(page, url, client):
    put_many_dead(client, 100, "the common one")
    names = map("".join, itertools.product("ghjklmnpqrstvwxyz", repeat=4))
    ids = client.put_many("jobs", ["x"] * 5400)
    nack = {"lease": client.call("take", queue="jobs", max=len(ids))["lease"], "dead": True}
    steps = [["nack", nack | {"ids": [id_], "error": f"no {next(names)} here"}] for id_ in ids]
    client.call("atomic", ops=steps)
    put_many_dead(client, 100, "the common one")
    gate = Gate(page, "errors", passing=2)
    page.goto(place(url, "jobs", state="dead"))
    held, count = gate.held(), groups(page).first.locator("[data-title=Count]")
    expect(page.get_by_text("Sorting by cause:")).to_contain_text("of 5,600")
    expect(count).to_have_text("100")
    held.continue_()
    expect(count).to_have_text("200")
    expect(groups(page)).to_have_count(5)
    expect(page.get_by_text("Thousands of smaller causes, with 5,396 dead letters")).to_be_visible()
    button(page, "Show more").click()
    expect(groups(page)).to_have_count(25)


def test_all_matches_are_redriven_but_none_that_the_question_did_not_count(page, url, client):
    put_many_dead(client, 20_001, "refused")  # More than one call looks at.
    changed, *asked = put_many_dead(client, 121, "timed out")
    page.goto(place(url, "jobs", state="dead", search="timed"))
    button(page, "Redrive all matches…").click()
    page.get_by_role("alertdialog").wait_for()
    client.call("redrive", queue="jobs", ids=[changed])
    kill_ready(client, "of another cause")
    put_many_dead(client, 2, "timed out")
    confirm(page, "Redrive 121 dead letters?", "Redrive")
    expect(page.get_by_text("Redrove 120 of 121 messages. The rest had gone or changed.")).to_be_visible()
    assert [it["id"] for it in client.call("peek", queue="jobs", max=200)["messages"]] == asked
    expect(listed(page)).to_have_count(2)


def redrive_the_group(page, client, gate):
    """Returns the second request, which is held back, and how many the first has redriven."""
    dead = counts(client, "dead", queue="mine.jobs")[0]
    button(groups(page), "Redrive…").click()
    confirm(page, f"Redrive {dead:,} dead letters?", "Redrive")
    held, done = gate.held(), dead - counts(client, "dead", queue="mine.jobs")[0]
    expect(page.get_by_text(f"Redriving: {done:,} of {dead:,}")).to_be_visible()
    return held, done


def test_a_large_redrive_ends_though_they_die_again_and_can_be_stopped(page, url, client):
    put_many_dead(client, 1001, "timed out", "mine.jobs")
    page.goto(place(url, "mine.jobs", state="dead"))
    held, done = redrive_the_group(page, client, Gate(page, "redrive", passing=1))
    assert done == 500
    kill_ready(client, "timed out", "mine.jobs")
    held.continue_()
    expect(page.locator("#toast")).to_have_text("Redrove 1,001 messages.")
    kill_ready(client, "timed out", "mine.jobs")
    assert counts(client, "dead_total", queue="mine.jobs") == [2 * 1001]

    held, done = redrive_the_group(page, client, Gate(page, "redrive", passing=1))
    assert_fits_a_phone(page)
    button(page.locator(".bulk"), "Stop").click()
    done += len(held.request.post_data_json["ids"])
    held.continue_()
    expect(page.get_by_text(f"Redrove {done:,} of 1,001 messages. Stopped")).to_be_visible()
    assert counts(client, "ready", queue="mine.jobs") == [done]


def test_a_redrive_that_is_refused_or_cut_off_midway_says_how_far_it_came(page, guarded, root):
    put_many_dead(root, 1501, "timed out", "mine.jobs")
    sign_in(page, guarded, "admin", "mine.jobs", state="dead")
    outcome = page.locator(".bulk [role=alert]")
    held, done = redrive_the_group(page, root, Gate(page, "redrive", passing=1))
    held.continue_(headers=held.request.headers | {"authorization": f"Bearer {guarded.secrets['consume']}"})
    expect(outcome).to_contain_text(f"Redrove {done:,} of 1,501 messages. Token 'consume' lacks the right")
    expect(outcome).not_to_contain_text("may or may not")

    left = 1501 - done
    held, done = redrive_the_group(page, root, Gate(page, "redrive", passing=1))
    unanswered = len(held.request.post_data_json["ids"])
    held.abort()
    expect(outcome).to_contain_text(f"Redrove {done:,} of {left:,} messages.")
    expect(outcome).to_contain_text(f"{unanswered:,} more may or may not have been redriven.")
    page.get_by_role("link", name="Summary").click()
    expect(page.locator("#toast")).to_contain_text(f"Redrove {done:,} of {left:,} messages.")


def test_a_test_message_is_sent_once_through_a_lost_reply_and_leads_to_its_story(page, link, client):
    client.configure("jobs", max_bytes=1)
    page.goto(place(url_through(link), "jobs", state="ready"))
    button(page, "Send a test message").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("This is a real message")
    page.get_by_label("Body").fill("{“n”: 1}")
    expect(dialog).to_contain_text("This is not valid JSON")
    page.get_by_label("Body").fill('{"n": 1}')
    page.get_by_label("Delay").fill("9000")
    assert_fits_a_phone(page)
    for headers, problem in ("trace", "NAME=VALUE"), (f"trace = {HOSTILE}\n", "max_bytes"):
        page.get_by_label("Headers").fill(headers)
        button(dialog, "Send").click()
        expect(dialog.get_by_role("alert")).to_contain_text(problem)
    client.configure("jobs", max_bytes=0)

    link.drop_reply(b"/v1/put", then=lambda: setattr(link, "refusing", True) or link.cut())
    button(dialog, "Send").click()
    expect(dialog.get_by_role("alert")).to_contain_text("it will not be doubled")
    with outage(page, link):
        assert counts(client, "delayed") == [1]
    button(dialog, "Send").dblclick()
    expect(page.locator(".notice")).to_contain_text("It is due in 2h")
    button(page, "Run now…").click()
    confirm(page, "Run message", "Run now")
    message = client.take("jobs", wait=30)
    assert (message.body, message.headers) == ('{"n": 1}', {"trace": HOSTILE})
    message.ack("it worked")
    refresh(page)
    expect(region(page, "Result")).to_contain_text("it worked")
    assert counts(client, "put_total") == [1]
