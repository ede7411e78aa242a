"""Kept messages."""

from playwright.sync_api import expect

from tests.dashboard.helpers import button, place, row_names, rows, search

MARKUP = '<img id=injected src=x onerror="throw 1">'


def finish(client, body, result=None, **options):
    id_ = client.put("jobs", body, keep=3600, **options)
    client.take("jobs").ack(result)
    return id_


def test_the_done_tab_appears_once_a_queue_keeps_messages(page, url, client):
    client.put("jobs", "x")
    page.goto(place(url, "jobs"))
    expect(rows(page)).to_have_count(1)
    expect(page.get_by_role("link", name="Done")).to_be_hidden()
    client.configure("jobs", keep=86_400)
    expect(page.get_by_role("link", name="Done 0")).to_be_visible()
    page.get_by_text("Settings").click()
    expect(page.locator("dt:text-is('keep_ms') + dd")).to_have_text("1d")


def test_done_messages_are_listed_searched_and_purged(page, url, client):
    wanted = finish(client, "for ada")
    client.cancel("jobs", client.put("jobs", "for bob", keep=3600))
    client.put("jobs", "waiting")
    page.goto(place(url, "jobs", state="done"))
    expect(rows(page)).to_contain_text(["acked", "cancelled"])
    search(page, "body", "ada")
    expect(row_names(page)).to_have_text([str(wanted)])
    page.get_by_label("Search for").clear()
    button(page, "Purge…").click()
    button(page.get_by_role("alertdialog", name="Purge 2 done messages?"), "Purge").click()
    expect(page.get_by_text("No done messages.")).to_be_visible()
    assert client.length("jobs") == 1


def test_a_key_finds_its_holder_and_then_its_earlier_messages(page, url, client):
    earlier = [finish(client, "x", key="k") for _ in range(2)]
    finish(client, "x", key="other")
    holder = client.put("jobs", "x", key="k", delay=600)
    page.goto(place(url, "jobs"))
    search(page, "key", "k")
    expect(row_names(page)).to_have_text([str(id_) for id_ in (holder, *earlier)])


def test_a_message_shows_its_whole_story_as_text(page, url, client):
    id_ = client.put("jobs", "x", keep=3600)
    client.take("jobs").nack(error=f"{MARKUP} first", delay=0)
    client.take("jobs").nack(error="second", delay=0)
    message = client.take("jobs")
    message.report(f"{MARKUP} half")
    page.goto(place(url, "jobs", state="leased"))
    expect(rows(page)).to_contain_text(f"{MARKUP} half")
    message.ack(f"{MARKUP} result")
    row_names(page).click()
    panel = page.get_by_role("dialog", name=f"Message {id_}")
    expect(panel.locator("pre.failure")).to_have_text([f"{MARKUP} first", "second"])
    expect(panel.locator("pre.result")).to_have_text(f"{MARKUP} result")
    for text in "acked", f"{MARKUP} half", "Attempt 2", "Lapses":
        expect(panel).to_contain_text(text)
    expect(page.locator("#injected, pre.error")).to_have_count(0)
    expect(button(page, "Cancel message…")).to_have_count(0)


def test_a_binary_result_downloads_whole(page, url, client):
    page.goto(place(url, "jobs", id=finish(client, "x", result := bytes(range(256)) * 20)))
    with page.expect_download() as download:
        button(page, "Download result").click()
    assert download.value.path().read_bytes() == result
