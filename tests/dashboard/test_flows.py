"""Waiting messages, and the page of a flow."""

from playwright.sync_api import expect

from tests.dashboard.helpers import button, place, row_names, rows
from tests.dashboard.test_history import MARKUP


def join(client, queue, flow, **options):
    return client.call("put", queue=queue, body="x", flow=flow, **options)["ids"][0]


def test_waiting_messages_are_counted_listed_and_purged(page, url, client):
    join(client, "jobs", "batch")
    page.goto(url)
    expect(rows(page)).to_have_count(1)
    expect(button(page, "Waiting")).to_be_hidden()
    waiting = [join(client, "jobs", "batch", after="flow") for _ in range(2)]
    expect(button(page, "Waiting")).to_be_visible()
    page.locator("td[data-state=waiting]").get_by_text("2").click()
    expect(page.get_by_role("link", name="Waiting 2")).to_be_visible()
    expect(row_names(page)).to_have_text([str(id_) for id_ in waiting])
    expect(rows(page).first).to_contain_text("batch")
    button(page, "Purge…").click()
    question = page.get_by_role("alertdialog", name="Purge 2 waiting messages?")
    expect(question).to_contain_text("cancelled too")
    button(question, "Purge").click()
    expect(page.get_by_text("No waiting messages.")).to_be_visible()
    assert client.length("jobs") == 1


def test_a_message_leads_to_its_flow_and_that_to_the_dead_member(page, url, client):
    name = f"{MARKUP}&queue=é"
    acked, dead = (join(client, "parts", name) for _ in range(2))
    join(client, "last", name, after="flow")
    client.take("parts").ack()
    client.take("parts").nack(error=f"{MARKUP} failed", dead=True)
    page.goto(place(url, "parts", id=acked))
    expect(page.locator("dt:text-is('Lapses') + dd")).to_have_text("With its flow")
    page.get_by_role("link", name=name).click()

    expect(page.get_by_role("heading", level=1)).to_have_text(f"Flow {name}")
    expect(page.locator(".heading .key")).to_have_text("failed")
    expect(page.locator(".flow dd")).to_have_text(list("31000110"))
    expect(rows(page)).to_have_text([f"{dead}parts{MARKUP} failed"])
    expect(page.locator("#injected")).to_have_count(0)
    row_names(page).click()
    button(page.get_by_role("dialog", name=f"Message {dead}"), "Redrive").click()
    expect(page.get_by_text("Redrove 1 message.")).to_be_visible()
    counts = client.call("flow", name=name)["counts"]
    assert (counts["total"], counts["ready"], counts["waiting"]) == (3, 1, 1)


def test_the_page_of_a_flow_follows_it(page, url, client):
    page.goto(f"{url}#flow=late")
    expect(page.locator(".heading p")).to_contain_text("late")
    join(client, "jobs", "late")
    expect(page.locator(".heading .key")).to_have_text("running")
    expect(page.get_by_role("region", name="Dead members")).to_be_hidden()
    page.get_by_role("link", name="Queues", exact=True).click()
    expect(row_names(page)).to_have_text(["jobs"])
