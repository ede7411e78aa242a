"""Browsing, searching and reading."""

import random

from playwright.sync_api import expect

from qd.settings.config import MIB
from tests.dashboard.helpers import button, place, put_dead, record_calls, row_names, rows, search


def markup(label):
    return f'<img id=injected src=x onerror="throw 1"></td>&amp;#?%2F+{label}'


def test_each_state_lists_its_own_messages(page, url, client):
    put_dead(client, "jobs", "was dead", "no such user")
    client.put_many("jobs", ["was leased", "was ready"])
    client.put("jobs", "was delayed", delay=7230)
    client.take("jobs")
    page.goto(url)
    row_names(page).click()
    for state, detail in ("Delayed", "in 2h"), ("Leased", "in "), ("Dead", "no such user"), ("Ready", ""):
        page.get_by_role("link", name=f"{state} 1").click()
        expect(rows(page)).to_contain_text([f"was {state.lower()}"])
        expect(rows(page)).to_contain_text(detail)
    page.go_back()
    expect(rows(page)).to_contain_text("was dead")


def test_a_list_fills_when_messages_arrive_and_then_goes_on_by_request(page, url, client):
    page.goto(place(url, "jobs"))
    expect(page.get_by_text("No ready messages.")).to_be_visible()
    ids = [str(id_) for id_ in client.put_many("jobs", ["x"] * 70)]
    expect(row_names(page)).to_have_text(ids[:50])
    button(page, "Show more").click()
    expect(row_names(page)).to_have_text(ids)
    expect(button(page, "Show more")).to_be_hidden()


def test_search_by_each_field(page, url, client):
    put_dead(client, "jobs", "plain", "refused")
    by_error = put_dead(client, "jobs", "plain", "read timed out")
    by_body = put_dead(client, "jobs", "for ada@example.com", "refused")
    by_header = put_dead(client, "jobs", "plain", "refused", headers={"query": "a=b"})
    by_group = put_dead(client, "jobs", "plain", "refused", group="tenant-7")
    by_key = client.put("jobs", "plain", key="invoice-7")
    page.goto(place(url, "jobs", state="dead"))
    for field, text, found in [
        ("error", "timed", by_error),
        ("body", " ada@ ", by_body),
        ("header", "query=a=b", by_header),
        ("key", "invoice-7", by_key),
        ("group", "tenant-7", by_group),
        ("id", str(by_key), by_key),
    ]:
        search(page, field, text)
        expect(row_names(page)).to_have_text([str(found)])
    for field, text, answer in [
        ("key", "other", "No message matches."),
        ("id", "seven", "An id is a whole number."),
        ("header", "query", "Write a header as NAME=VALUE."),
    ]:
        search(page, field, text)
        expect(page.get_by_text(answer)).to_be_visible()


def test_a_search_of_a_deep_queue_stops_and_can_be_taken_further(page, url, client):
    client.put_many("jobs", ["hay"] * 10_000)
    needle = client.put("jobs", "needle")
    page.goto(place(url, "jobs"))
    search(page, "body", "needle")
    expect(page.get_by_text("Found 0 messages so far.")).to_be_visible()
    button(page, "Search further").click()
    expect(row_names(page)).to_have_text([str(needle)])


def test_markup_stays_text_everywhere(page, url, client):
    name, labels = markup("name"), {"group": markup("group"), "headers": {markup("header"): markup("value")}}
    put_dead(client, name, markup("body"), markup("error"), key=markup("key"), **labels)
    client.put("__proto__", "x")
    injected = page.locator("#injected")
    page.goto(url)
    expect(row_names(page)).to_have_text([name, "__proto__"])
    expect(injected).to_have_count(0)

    rows(page).first.get_by_role("link", name="1", exact=True).click()
    expect(page.locator("h1")).to_have_text(name)
    expect(rows(page).locator(".clipped")).to_have_text([markup("body"), markup("error")])
    button(page, "Purge…").click()
    expect(page.get_by_role("alertdialog")).to_contain_text(name)
    expect(injected).to_have_count(0)
    page.keyboard.press("Escape")

    row_names(page).click()
    for label in "name", "body", "error", "key", "group", "header", "value":
        expect(page.get_by_role("dialog")).to_contain_text(markup(label))
    expect(injected).to_have_count(0)


def test_a_body_is_shown_without_changing_what_it_says(page, url, client):
    for body, shown in [
        ('{"n":12345678901234567890,"s":"a, {\\"b\\": ","e":[ ]}', None),
        ("left\u202eright\x1b\r\n\tnext", "left\\u202eright\\u001b\r\n\tnext"),
        (b"\xff\x00<b>", "0000  ff 00 3c 62 3e".ljust(55) + "..<b>"),
    ]:
        page.goto(place(url, "jobs", id=(id_ := client.put("jobs", body))))
        text = page.get_by_role("dialog", name=f"Message {id_}").locator("pre").text_content()
        assert text == (shown or '{\n  "n": 12345678901234567890,\n  "s": "a, {\\"b\\": ",\n  "e": [ ]\n}')


def test_huge_bodies_are_fetched_only_on_request_and_download_whole(page, url, client):
    bodies = ["é" * 4 * MIB, random.Random(1).randbytes(4 * MIB + 1)]
    ids = [client.put("jobs", body) for body in bodies]
    calls = record_calls(page)
    page.goto(place(url, "jobs"))
    expect(rows(page)).to_have_count(2)
    assert {call["bodies"] for call in calls() if call["op"] == "scan"} == {False}
    for id_, body, about in zip(ids, bodies, ["text, 8.0 MiB", "binary, 4.0 MiB"], strict=True):
        page.get_by_role("link", name=str(id_), exact=True).click()
        expect(page.get_by_text(f"{about}; only the beginning is shown")).to_be_visible()
        assert len(page.locator("pre").text_content()) < 40_000
        with page.expect_download() as download:
            button(page, "Download").click()
        assert download.value.path().read_bytes() == (body.encode() if isinstance(body, str) else body)
        button(page, "Close").click()


def test_a_link_to_a_message_that_is_gone_says_so(page, url):
    page.goto(place(url, "jobs", id=987654321))
    expect(page.get_by_role("dialog")).to_contain_text("is gone or never existed")
