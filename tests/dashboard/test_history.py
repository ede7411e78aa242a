"""A message's story."""

import json
import random
import re

from playwright.sync_api import expect

from qd.settings.access import Right
from qd.settings.config import KIB, MIB
from qd.settings.tokens import add_token
from qd_client import Client
from tests.dashboard.helpers import (
    HOSTILE,
    assert_fits_a_phone,
    button,
    outage,
    place,
    put_dead,
    record_calls,
    refresh,
    region,
    sign_in,
    url_through,
)
from tests.dashboard.messages import confirm, counts


def events(page):
    return page.locator(".timeline .what")


def facts_of(page):
    terms, texts = (page.locator(tag).all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(terms, texts, strict=True))


def downloaded(page, field):
    with page.expect_download() as download:
        button(page, f"Download {field}").click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_a_kept_message_is_followed_to_its_result_and_its_body_is_not_polled(page, daemon, link, client):
    labels = {name: f"{name} {HOSTILE}" for name in ("key", "group", "tenant")}
    options = labels | {"headers": {f"header {HOSTILE}": f"value {HOSTILE}"}, "origin": {"topic": HOSTILE}}
    [id_] = client.call("put", queue=HOSTILE, body="é" * MIB, keep_ms=3_600_000, **options)["ids"]
    with Client(daemon.url, name=HOSTILE) as worker:
        worker.take(HOSTILE).nack(error=f"first {HOSTILE}", dead=True)
        worker.call("redrive", queue=HOSTILE, all=True)
        worker.take(HOSTILE).nack(error="second\n  line 2", delay=0)
        lease = worker.call("take", queue=HOSTILE, lease_ms=600_000)["lease"]
    calls = record_calls(page)
    page.goto(place(url_through(link), HOSTILE, state="leased", id=id_))
    failed = f"Attempt 1 failed on {HOSTILE}"
    past = [f"Published to the topic {HOSTILE}", failed, "Redriven", failed]
    expect(events(page)).to_contain_text([*past, f"Attempt 2 began on {HOSTILE}", "Its lease ends"])
    expect(page.locator("pre.error")).to_have_text([f"first {HOSTILE}", "second\n  line 2"])
    facts = {term.capitalize(): text for term, text in labels.items()} | {"Topic": HOSTILE}
    assert facts_of(page).items() >= (facts | options["headers"]).items()
    expect(region(page, "Body")).to_contain_text("text, 2.0 MiB; only the beginning is shown")
    assert len(region(page, "Body").text_content()) < 200_000
    assert_fits_a_phone(page)

    with outage(page, link):
        client.call("extend", lease=lease, lease_ms=19_800_000)
        client.call("progress", lease=lease, id=id_, value=f"half {HOSTILE}")
    expect(page.locator(".notice")).to_contain_text("in attempt 2 of 25. Its lease ends in 5h")
    expect(region(page, "Story")).to_contain_text(f"Progress: half {HOSTILE}")
    assert [call.get("bodies") for call in calls() if call["op"] == "get"].count(None) == 1
    assert downloaded(page, "body") == (f"message-{id_}.txt", "é".encode() * MIB)

    client.call("ack", lease=lease, all=True, result=(result := random.Random(1).randbytes(5000)))
    refresh(page)
    expect(events(page)).to_contain_text([*past, "Attempt 2 began", "Succeeded after"])
    assert downloaded(page, "result") == (f"result-{id_}.bin", result)
    expect(region(page, "Details")).to_contain_text("Lapses in")
    expect(page.locator("main").get_by_role("button")).to_have_text(["Download result", "Download body"])


def test_a_body_is_shown_without_changing_what_it_says(page, url, client):
    rows = [{"n": number} for number in range(5000)]
    large = json.dumps(rows)
    assert len(large) > 58 * KIB
    for body, shown in [
        ("left\u202eright\x1b\r\n\tnext", "left\\u202eright\\u001b\r\n\tnext"),
        (b"\xff\x00<b>", "0000  ff 00 3c 62 3e".ljust(55) + "..<b>"),
        (
            r'{"n":12345678901234567890,"f":1.0,"s":"a, {\"\u00fc\u0022\\u00fc: ","e":[ ]}',
            '{\n  "n": 12345678901234567890,\n  "f": 1.0,\n  "s": '
            + r'"a, {\"ü\u0022\\u00fc: "'
            + ',\n  "e": [ ]\n}',
        ),
        (large, json.dumps(rows, indent=2)),
    ]:
        page.goto(place(url, "jobs", id=(id_ := client.put("jobs", body))))
        expect(page.locator("h1")).to_have_text(f"Message {id_}")
        assert region(page, "Body").locator("pre").text_content() == shown
    assert downloaded(page, "body") == (f"message-{id_}.json", large.encode())


def test_a_message_that_is_not_kept_says_what_is_missing_and_when_it_is_gone(page, url, client):
    id_ = client.put("jobs", "the body")
    for error in "first", "second":
        client.take("jobs").nack(error=error, delay=0)
    message = client.take("jobs", lease=600)
    page.goto(place(url, "jobs", id=id_))
    expect(events(page)).to_contain_text(["Put", "2 attempts failed", "Attempt 3 began", "Its lease ends"])
    expect(page.locator("pre.error")).to_have_text("second")
    expect(region(page, "Story")).to_contain_text("This message is not kept")
    expect(region(page, "Body")).to_contain_text("the body")
    message.ack()
    refresh(page)
    expect(page.locator(".notice")).to_contain_text("This message is gone. A worker held it")
    expect(page.locator("main").get_by_role("button")).to_have_text(["Download body"])
    page.reload()
    expect(page.get_by_text("This message is gone, or never existed")).to_be_visible()
    page.get_by_role("link", name="its settings").click()
    expect(page.get_by_text("keep_ms")).to_be_visible()


def test_an_admins_deletion_spares_a_message_that_was_taken_meanwhile_and_is_audited(page, url, client):
    page.goto(place(url, "jobs", id=(id_ := client.put("jobs", "x"))))
    button(page, "Delete…").click()
    lease = client.call("take", queue="jobs", lease_ms=600_000)["lease"]
    confirm(page, f"Delete message {id_}?", "Delete")
    expect(page.locator("#toast")).to_contain_text(f"Not deleted: message {id_} is no longer a ready message")

    client.call("nack", lease=lease, all=True, delay_ms=600_000)
    refresh(page)
    button(page, "Delete…").click()
    confirm(page, f"Delete message {id_}?", "Delete")
    expect(page.locator(".notice")).to_contain_text("This message is gone. You deleted it.")
    [event] = client.call("audit", queue="jobs", max=1)["events"]
    assert (event["action"], event["count"], event["details"]["ids"]) == ("purge", 1, [id_])


def test_a_leased_message_is_cancelled_only_after_a_warning(page, guarded, root):
    rights = {Right.PRODUCE: ["mine.*"], Right.CONSUME: ["mine.*"]}
    guarded.secrets["application"] = add_token(guarded.file, "application", rights)
    guarded.reload()
    sign_in(page, guarded, "application", "mine.jobs", id=(id_ := root.put("mine.jobs", "x")))
    button(page, "Cancel message…").click()
    root.call("take", queue="mine.jobs", lease_ms=600_000)
    confirm(page, f"Cancel message {id_}?", "Cancel message")
    expect(page.locator("#toast")).to_contain_text("Not cancelled: a worker has taken")
    assert counts(root, "leased", queue="mine.jobs") == [1]

    button(page, "Cancel message…").click()
    expect(page.get_by_role("alertdialog")).to_contain_text("A worker holds it")
    confirm(page, f"Cancel message {id_}?", "Cancel message")
    expect(page.locator(".notice")).to_contain_text("This message is gone. You cancelled it.")
    assert counts(root, "leased", queue="mine.jobs") == [0]


def test_a_story_tells_of_its_schedule_and_of_what_it_waits_for_in_its_flow(page, url, client):
    client.call("schedule", queue="reports", name=HOSTILE, body="x", every_ms=3_600_000)
    page.goto(place(url, "reports", id=client.call("trigger", queue="reports", name=HOSTILE)["ids"][0]))
    expect(events(page).first).to_have_text(f"Put by the schedule {HOSTILE}")
    assert facts_of(page)["Schedule"] == HOSTILE
    assert "Scheduled for" in facts_of(page)

    flow = f"story {HOSTILE}"
    first = put_dead(client, "fetch", "x", "broken", flow=flow)
    [second] = client.call("put", queue="jobs", body="x", flow=flow, after=[first])["ids"]
    page.goto(place(url, "jobs", id=second))
    expect(page.locator(".notice")).to_contain_text("The flow has failed")
    expect(page.get_by_role("link", name=flow)).to_have_attribute("href", re.compile("^#flow=story"))
    expect(region(page, "Flow")).to_contain_text(f"This one waits forMessage {first} in fetch dead")
    client.call("redrive", queue="fetch", all=True)
    client.take("fetch").ack()
    refresh(page)
    expect(region(page, "Flow")).to_contain_text(f"This one came afterMessage {first} in fetch succeeded")
    page.get_by_role("link", name=f"Message {first}").click()
    expect(page.locator("pre.error")).to_have_text("broken")
