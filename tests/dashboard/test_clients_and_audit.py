from playwright.sync_api import expect

from qd_client import Client
from tests.dashboard.helpers import (
    HOSTILE,
    assert_fits_a_phone,
    button,
    outage,
    place,
    put_dead,
    refresh,
    rows,
    sign_in,
    url_through,
)
from tests.support.wire import Wire

HOUR_MS = 3_600_000


def test_clients_show_what_they_hold_and_those_that_have_gone_come_first(page, link, daemon, client):
    page.goto(place(url_through(link), "jobs", page="clients"))
    expect(page.get_by_text("No such queue")).to_be_visible()
    first, *_, last = client.put_many("jobs", ["x"] * 8)
    refresh(page)
    expect(page.get_by_text("Nobody is working on this queue")).to_be_visible()
    with Client(daemon.url, name=HOSTILE) as worker, Wire(daemon.port) as idle:
        with outage(page, link):
            with Client(daemon.url, name="zombie") as crashed:
                crashed.call("take", queue="jobs", max=7, lease_ms=HOUR_MS)
            worker.call("take", queue="jobs", lease_ms=HOUR_MS)
            idle.call("hello", version=1, name="idle")
            idle.send("take", queue=["jobs", *"abcde"], wait_ms=HOUR_MS)
        expect(page.locator(".notice")).to_contain_text(
            "1 client here holds messages without being connected"
        )
        page.mouse.move(0, 0)
        expect(page.locator("tbody th > .name")).to_have_text(["zombie", HOSTILE, "idle"])
        gone, working, waiting = rows(page).all()
        expect(gone).to_contain_text("Not connectedHolds 7 messages of jobs")
        expect(gone.get_by_role("link", name=f"#{first}")).to_have_attribute(
            "href", f"#queue=jobs&id={first}"
        )
        expect(working).to_contain_text(f"Holds 1 message of jobs#{last} Its lease ends in ")
        expect(waiting).to_contain_text("Waits for work from jobs")
        assert_fits_a_phone(page)
        page.get_by_role("link", name="Show all queues").click()
        page.get_by_text("2 more queues").click()
        expect(rows(page).filter(has_text="idle").get_by_role("listitem")).to_have_count(6)


def test_an_outgoing_batch_is_no_crashed_worker_and_has_no_deadline(page, link, client):
    held = client.put("outgoing", "x")
    lease = client.call("take", queue="outgoing", forward="to the centre")["lease"]
    page.goto(place(url_through(link), "outgoing", page="clients"))
    expect(rows(page)).to_contain_text("A forwarder's batch, with no deadline")
    expect(page.locator(".notice")).to_have_count(0)
    page.get_by_role("link", name="1 message").click()
    expect(page.get_by_text("Once forwarded")).to_be_visible()
    page.goto(place(url_through(link), "outgoing", id=held))
    expect(page.get_by_text("A forwarder holds it")).to_be_visible()
    expect(page.get_by_text("Attempt 1")).to_have_count(0)
    client.call("ack", lease=lease, all=True)


def test_the_audit_trail_tells_each_change_in_a_sentence(page, link, client):
    queue, named = "audited", {"queue": "audited", "name": HOSTILE}
    dead = put_dead(client, queue, "x", "broken")
    page.goto(place(url_through(link), queue, page="audit"))
    expect(page.get_by_text("Nothing has been changed")).to_be_visible()
    expect(page.locator(".about")).to_contain_text("only to this daemon's start")
    client.call("put", queue=queue, body="x", flow="audited", delay_ms=HOUR_MS)
    schedule = f"the schedule {HOSTILE} of audited"
    changes = [
        (
            "redrive",
            {"queue": queue, "ids": [dead]},
            f"Redrove 1 dead message of audited, to be tried again.Chosen by id: {dead}",
        ),
        ("remove", {"queue": queue, "offset": 0}, "Removed 1 ready message from audited."),
        ("cancel_flow", {"name": "audited"}, "Cancelled the flow audited, with 1 member."),
        ("configure", {"queue": queue, "settings": {"lease_ms": 1900}}, "lease_ms 1.9s (was 30s)"),
        ("configure", {"queue": queue, "settings": {"paused": True}}, "Paused audited."),
        (
            "configure",
            {"queue": queue, "tenant": "t", "settings": {"paused": True}},
            "Paused the tenant t of",
        ),
        ("configure", {"queue": queue, "tenant": "t", "reset": True}, "Resumed the tenant t of audited."),
        ("schedule", named | {"body": "a", "cron": "@yearly"}, f"Added {schedule}.cron @yearly"),
        ("schedule", named | {"body": "b", "cron": "@yearly"}, f"Changed {schedule}.a new body or headers"),
        ("pause_schedule", named | {"paused": True}, f"Paused {schedule}."),
        ("trigger", named, f"Ran {schedule} by hand, which put #"),
        ("unschedule", named, f"Removed {schedule}."),
        ("subscribe", {"queue": queue, "topic": "a.#"}, "Subscribed audited to a.#."),
        ("unsubscribe", {"queue": queue, "topic": "a.#"}, "Unsubscribed audited from a.#."),
        ("purge", {"queue": queue, "state": "ready"}, "Deleted 1 ready message from audited."),
        ("delete", {"queue": queue}, "Deleted the queue audited, with 0 messages."),
    ]
    with outage(page, link):
        for op, args, _ in changes:
            client.call(op, **args)
    expect(page.locator("td.wide")).to_contain_text([sentence for *_, sentence in reversed(changes)])
    expect(rows(page).first).to_contain_text("127.0.0.1")
    assert_fits_a_phone(page)


def test_only_an_admin_sees_them_and_only_for_its_queues(page, guarded, root):
    for attempts in range(1, 53):
        root.call("configure", queue="mine.audited", settings={"max_attempts": attempts})
    for queue in "mine.held", "theirs":
        root.put(queue, "x")
        root.call("take", queue=queue, lease_ms=HOUR_MS)
    root.call("purge", queue="theirs", state="all")

    sign_in(page, guarded, "admin", page="audit")
    expect(rows(page)).to_have_count(50)
    expect(rows(page).first).to_contain_text("max_attempts 52 (was 51)token root")
    button(page, "Next").click()
    expect(rows(page).first).to_contain_text("max_attempts 2 (was 1)")
    page.get_by_role("link", name="Clients").click()
    expect(rows(page).get_by_role("listitem")).to_contain_text(["Holds 1 message of mine.held"])
    expect(page.locator("main")).not_to_contain_text("theirs")

    sign_in(page, guarded, "consume-all", page="audit")
    for listing in "Audit trail", "Clients":
        page.evaluate("name => (location.hash = `page=${name}`)", listing.split()[0].lower())
        expect(page.locator("h1")).to_have_text(listing)
        expect(page.get_by_text("Your token may not manage queues")).to_be_visible()
