"""The first page, and what holds for every page: the address, Back, and rows that keep still."""

import os
import subprocess
import time
from urllib.parse import parse_qsl

import pytest
from playwright.sync_api import expect

from qd.testing import Daemon
from qd_client import Client
from tests.dashboard.helpers import (
    HOSTILE,
    PHONE,
    answer_with,
    assert_fits_a_phone,
    button,
    hurry,
    place,
    put_dead,
    queue_names,
    record_calls,
    refresh,
    region,
    rows,
    sign_in,
    stop_clock,
)
from tests.dashboard.troubled import TroubledDaemon
from tests.support.environment import require
from tests.support.wire import Wire
from tests.web.http import WITH_HTTP, http_of

HOUR_MS = 3_600_000
LARGEST = {"order": "bytes", "jump": "queues"}


@pytest.mark.parametrize(("token", "queue"), [(None, "jobs"), ("produce", "mine.jobs")])
def test_the_command_on_the_empty_page_works_for_this_port_and_token(
    page, url, client, guarded, root, token, queue
):
    if token:
        sign_in(page, guarded, "monitor")
        expect(page.locator("main")).to_contain_text("It sees those named mine.*.")
        expect(page.locator("main :is(pre, button):visible")).to_have_count(0)
        sign_in(page, guarded, token)
    else:
        page.goto(url)
    expect(page.locator("pre")).to_be_visible()
    assert_fits_a_phone(page)
    require("curl")
    environment = os.environ | {"QD_TOKEN": guarded.secrets["produce"]}
    subprocess.run(page.locator("pre").inner_text(), shell=True, check=True, env=environment)
    refresh(page)
    expect(queue_names(page)).to_have_text([queue])
    expect(page.get_by_text("No queues")).to_be_hidden()
    word = page.evaluate("text => import('./static/format.js').then((it) => it.shellQuote(text))", HOSTILE)
    assert subprocess.check_output(f"printf %s {word}", shell=True, text=True) == HOSTILE


def test_dead_letters_come_first_with_their_cause_and_the_last_hour_is_there_at_once(page, url, client):
    for number in range(5):
        put_dead(client, f"other{number}", "x", None)
    for error in "KeyError", "<b>Timeout</b> after 30 s", "<b>Timeout</b> after 31 s":
        put_dead(client, HOSTILE, "x", error)
    client.put_many(HOSTILE, ["x"] * 1202)
    client.put_many(HOSTILE, ["x"] * 4, delay=600)
    client.take_many(HOSTILE, 2, lease=600)
    stop_clock(page)
    page.goto(url)

    findings = region(page, "What needs attention")
    dead = rows(findings).filter(has_not_text="The disk")  # That of this machine may be filling.
    expect(dead.first).to_contain_text(f"3 dead letters in {HOSTILE}")
    expect(dead.first).to_contain_text("2 failed like this: <b>Timeout</b> after 31 s")
    expect(findings.get_by_text("A dead letter is")).to_have_count(1)
    expect(region(page, "Backlog").locator("dd")).to_have_text("1,200")
    expect(region(page, "Per second").get_by_role("img")).not_to_have_accessible_name(
        "At most 0 in the last 2m"
    )
    expect(page.locator(".figure b").first).to_have_text("1,200")
    expect(rows(region(page, "Queues")).first.locator("td a")).to_have_text(["1,200", "2", "3", "4"])

    expect(findings).to_contain_text("And 3 more")
    button(findings, "Show more").click()
    expect(dead).to_have_count(6)
    findings.get_by_role("link", name="See why they failed").first.click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator(".tabs [aria-current]")).to_have_text("Dead 3")


def test_each_finding_says_why_and_leads_to_its_cure(page, tmp_path):
    def found(*words):
        row = rows(region(page, "What needs attention")).filter(has_text=words[0])
        for part in words:
            expect(row).to_contain_text(part)
        return row

    def cure(*words):
        return dict(parse_qsl(found(*words).get_by_role("link").first.get_attribute("href")[1:]))

    def schedule(queue, in_ms):
        start_at_ms = round(time.time() * 1000) + in_ms
        client.call("schedule", queue=queue, name=HOSTILE, body="", every_ms=HOUR_MS, start_at_ms=start_at_ms)

    with TroubledDaemon(tmp_path) as daemon, Client(daemon.url) as client:
        stop_clock(page)
        page.goto(place(f"{http_of(daemon).url}/", findings="all"))
        expect(page.get_by_text("Nothing needs attention")).to_be_visible()
        limits = {"paced": {"rate_per_s": 0.001}, "narrow": {"concurrency": 1}, "halted": {"paused": True}}
        for queue, settings in (limits | {"crammed": {"max_messages": 1}}).items():
            client.call("configure", queue=queue, settings=settings)
        client.call("configure", queue="shared", tenant="acme", settings={"paused": True})
        labels = {"shared": {"tenant": "acme"}, "ordered": {"group": "g"}}
        for queue in "forgotten", "slow", *limits, *labels:
            client.put_many(queue, ["x"] * 40, **labels.get(queue, {}))
        client.put("crammed", "x", delay=3600)
        schedule("crammed", 0)
        # Before any lease, or the daemon would take the leap for a stall and leave it out.
        daemon.pass_minutes(7)
        first = put_dead(client, "parts", "x", "broken", flow=HOSTILE)
        client.call("put", queue="parts", bodies=["x", "x"], flow=HOSTILE, after=[first])
        for queue in "slow", "paced", "narrow", "ordered":
            client.call("take", queue=queue, lease_ms=HOUR_MS)
        daemon.nearly_fill()
        refresh(page)

        assert cure("nearly full: 1.0 GiB free of 64.0 GiB") == LARGEST
        assert cure("No worker is taking the 40 messages in forgotten") == {"page": "clients"}
        assert cure("in slow, one of 39", "not keeping up") == {"page": "clients", "queue": "slow"}
        assert cure("in paced", "each second") == {"queue": "paced", "tab": "settings"}
        assert cure("in narrow", "at once") == {"queue": "narrow", "tab": "settings"}
        assert cure("in shared", "at their limits") == {"page": "tenants", "queue": "shared"}
        assert cure("in ordered", "one at a time") == {"queue": "ordered", "state": "leased"}
        assert cure(f"{HOSTILE} in crammed", "Its queue is full") == {"queue": "crammed", "tab": "settings"}
        assert cure(f"flow {HOSTILE} has failed", "1 member died, and 2 cannot start") == {"flow": HOSTILE}
        assert_fits_a_phone(page)
        button(found("in halted", "is paused"), "Resume").click()
        expect(page.locator("#toast")).to_have_text("Resumed.")
        assert not client.call("stats", queue="halted")["paused"]

        schedule("reports", 20 * 60_000)
        daemon.fill()
        daemon.pass_minutes(20)
        refresh(page)
        assert cure("The disk is full:", "New messages are refused") == LARGEST
        assert cure(f"{HOSTILE} in reports", "The disk is full.") == LARGEST

        # Only an overloaded daemon gives no reason.
        late = {"kind": "late_schedule", "queue": "jobs", "name": "n", "late_ms": 75_000, "reason": None}
        answer_with(page, "attention", {"findings": [late], "counts": {}})
        refresh(page)
        assert cure("n in jobs is 1m 15s late", "overloaded") == {"page": "schedules", "queue": "jobs"}


def test_a_phone_tells_names_apart_and_has_the_figures_above_the_charts(page, url, client):
    names = ["production.notifications.email.welcome", "production.notifications.sms.otp", "w" * 200]
    for name in names:
        put_dead(client, name, "x", "failed")
    page.set_viewport_size(PHONE)
    page.goto(url)
    expect(queue_names(page)).to_have_text(names)
    assert_fits_a_phone(page)
    cells = rows(region(page, "Queues")).first.locator("td:visible")
    titles = cells.evaluate_all("cells => cells.map((cell) => cell.dataset.title)")
    assert titles == ["Ready", "Oldest", "Leased", "Dead"]
    assert region(page, "Queues").bounding_box()["y"] < region(page, "The last hour").bounding_box()["y"]

    client.put(names[1], "x")
    page.get_by_label("Sort by").select_option("Ready")
    expect(queue_names(page).first).to_have_text(names[1])
    button(page, "Menu").click()
    assert_fits_a_phone(page)
    page.get_by_role("link", name="Schedules").click()
    expect(page.locator("h1")).to_be_focused()
    expect(page.get_by_role("navigation", name="Sections")).to_be_hidden()


def test_rows_keep_still_under_the_pointer_and_keep_the_focus_when_they_move(page, url, client):
    client.put("a", "x", delay=600)
    client.put_many("b", ["x"] * 2, delay=600)
    stop_clock(page)
    page.goto(place(url, order="delayed"))
    expect(queue_names(page)).to_have_text(["b", "a"])
    queue_names(page).last.focus()
    queue_names(page).last.hover()
    pointed_at = queue_names(page).last.bounding_box()
    client.put_many("a", ["x"] * 8, delay=600)
    put_dead(client, "b", "x", "failed")
    hurry(page)
    expect(rows(region(page, "Queues")).locator("[data-title=Delayed]")).to_have_text(["2", "9"])
    expect(page.get_by_text("1 dead letter in")).to_be_visible()
    assert queue_names(page).last.bounding_box() == pytest.approx(pointed_at, abs=1)
    page.mouse.move(0, 0)
    hurry(page)
    expect(queue_names(page)).to_have_text(["a", "b"])
    expect(queue_names(page).first).to_be_focused()
    client.call("delete", queue="a")
    refresh(page)
    expect(queue_names(page)).to_be_focused()


def test_a_page_reads_every_second_and_a_hidden_tab_asks_nothing(page, url, client):
    def set_hidden(hidden):
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    calls = record_calls(page)
    stop_clock(page)
    page.goto(url)
    expect(page.get_by_text("No queues yet")).to_be_visible()
    before = calls()
    set_hidden(True)
    page.clock.run_for(60_000)
    assert calls() == before
    client.put("jobs", "x")
    set_hidden(False)
    expect(queue_names(page)).to_have_text(["jobs"])
    client.put("more", "x")
    page.clock.run_for(1000)
    expect(queue_names(page)).to_have_text(["jobs", "more"])


def test_ten_thousand_queues_are_read_a_page_at_a_time_and_the_address_keeps_the_place(page, tmp_path):
    with Daemon(tmp_path, *WITH_HTTP) as daemon, Wire(daemon.port) as wire:
        # Ready messages would soon have no worker, and that finding would move the table down the page.
        later = {"body": "x", "delay_ms": HOUR_MS}
        wire.call("atomic", ops=[["put", later | {"queue": f"q{n:04}"}] for n in range(10_000)])
        wire.call("put", queue="q7777", **later)
        calls = record_calls(page)
        page.goto(http_of(daemon).url)
        button(page, "Delayed").click()
        expect(queue_names(page).first).to_have_text("q7777")
        page.keyboard.press("/")
        page.keyboard.type("Q99")
        expect(page.get_by_text("1\N{EN DASH}25 of 100")).to_be_visible()
        button(page, "Queue").click()
        button(page, "Next").click()
        expect(queue_names(page).first).to_have_text("q9925")
        assert all(call["max"] <= 25 for call in calls() if call["op"] in ("ranking", "queues"))

        last = queue_names(page).last
        last.focus()
        assert page.evaluate("scrollY") > 500
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("q9949")
        for come_back in page.go_back, page.reload:
            come_back()
            expect(last).to_be_focused()
            expect(last).to_have_text("q9949")
            expect(page.get_by_label("Filter by name")).to_have_value("Q99")
            assert page.evaluate("scrollY") > 500

        # Typing made no steps of its own.
        page.evaluate("history.go(-3)")
        expect(queue_names(page).first).to_have_text("q0000")
        expect(page.get_by_label("Filter by name")).to_have_value("")


def test_the_clock_is_the_daemons_the_theme_the_systems_and_an_upgrade_reloads_the_page(page, url):
    began = time.time()
    stop_clock(page)
    page.goto(url)
    expect(page.locator("#pulse")).to_have_text("Live")
    now_ms = page.evaluate("import('./static/api.js').then((it) => it.now())")
    assert began - 1 <= now_ms / 1000 <= time.time() + 1
    for scheme, is_dark in ("light", False), ("dark", True):
        page.emulate_media(color_scheme=scheme)
        red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
        assert (int(red) < 128) == is_dark
    with page.expect_event("load"):
        answer_with(page, "hello", {"server": "qd 99.0"})
        hurry(page)
