"""Tokens, and a daemon that does not serve."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect

from qd.settings.access import Right
from qd.settings.tokens import add_token
from qd_client import Client
from tests.dashboard.helpers import (
    assert_fits_a_phone,
    button,
    hurry,
    outage,
    place,
    put_dead,
    queue_names,
    refresh,
    region,
    rows,
    sign_in,
    stop_clock,
    url_through,
)
from tests.postgres.rig import TAKEOVER_MS, Pair
from tests.support.environment import eventually, missing
from tests.support.postgres import Cluster, find_programs
from tests.support.proxy import Proxy
from tests.web.http import WITH_HTTP, http_of


@pytest.fixture
def cluster():
    if find_programs() is None:
        missing("PostgreSQL")
    # Starting it takes an event loop, and Playwright has this thread's.
    with ThreadPoolExecutor() as pool, closing(pool.submit(Cluster.primary).result()) as server:
        yield server


def enter_token(page, secret):
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")


def note_alarms(page):
    """Whatever the banner has said, however briefly."""
    page.evaluate(
        """() => {
            const banner = document.getElementById("trouble");
            window.alarms = [];
            new MutationObserver(() => alarms.push(banner.textContent)).observe(banner, {childList: true});
        }"""
    )
    return lambda: page.evaluate("alarms")


def count_greetings(page):
    """`greeting` is how many the page has sent and not read to their end."""
    page.add_init_script(
        """const send = fetch;
        window.greeting = 0;
        window.fetch = async (url, options) => {
            if (!url.endsWith("hello")) return send(url, options);
            greeting++;
            const response = await send(url, options);
            const bytes = new Uint8Array(await response.arrayBuffer());
            greeting--;
            // Such a body is read within this task, so the page has dealt with it before a test can look.
            const start = (stream) => (stream.enqueue(bytes), stream.close());
            return new Response(new ReadableStream({start}), response);
        };"""
    )


def greetings_have_ended(page):
    eventually(lambda: page.evaluate("greeting") == 0)


def test_signing_in_and_out(page, guarded, root):
    for queue in "mine.jobs", "theirs":
        root.put(queue, "private")
    page.goto(url := f"{http_of(guarded).url}/")
    for secret, answer in ("wrong", "does not know this token"), ("“quoted”", "only ASCII"):
        enter_token(page, secret)
        expect(page.locator("form")).to_contain_text(answer)
    assert_fits_a_phone(page)
    enter_token(page, f" {guarded.secrets['root']} ")
    expect(queue_names(page)).to_have_text(["mine.jobs", "theirs"])
    expect(page.locator("#account")).to_contain_text("Signed in as root")
    queue_names(page).last.focus()
    page.reload()
    expect(queue_names(page)).to_have_count(2)
    assert (page.url, page.context.cookies(), page.evaluate("localStorage.length")) == (url, [], 0)
    button(page, "Sign out").click()
    assert "theirs" not in page.content()
    assert page.evaluate("sessionStorage.length") == 0
    page.reload()
    expect(page.get_by_label("Token")).to_be_focused()


def test_a_page_offers_only_what_the_token_may_do_and_follows_its_rights(page, guarded, root):
    def adopt(tokens):
        guarded.file.write_text(tokens)
        guarded.reload()
        hurry(page)

    put_dead(root, "mine.jobs", "private", "private")
    root.put_many("theirs", ["x"] * 927)
    # Now those puts are of the past, and any rate made from them is false.
    guarded.restart()
    before = guarded.file.read_text()
    guarded.secrets["night"] = add_token(guarded.file, "night", {Right.MONITOR: ["m*.j*s"]})
    guarded.reload()
    sign_in(page, guarded, "night")
    expect(queue_names(page)).to_have_text(["mine.jobs"])
    expect(rows(region(page, "What needs attention"))).to_contain_text("1 dead letter")
    expect(page.locator("#sections a")).to_have_text(["Overview", "Schedules", "Subscriptions", "Tenants"])
    assert "private" not in page.content()
    queue_names(page).click()
    expect(region(page, "More about it")).to_be_visible()
    expect(page.locator("main :is(button, .button):visible")).to_have_count(0)
    page.get_by_role("link", name="Settings").click()
    expect(page.get_by_text("lease_ms")).to_be_visible()
    expect(page.locator("main button:visible")).to_have_count(0)
    page.goto(place(url := f"{http_of(guarded).url}/", "theirs"))
    expect(page.locator("main")).to_contain_text("lacks the right `monitor` on queue 'theirs'")

    page.goto(place(url))
    expect(queue_names(page)).to_have_text(["mine.jobs"])
    adopt(guarded.file.read_text().replace('monitor = ["m*.j*s"]', 'admin = ["t*", "m*"]'))
    expect(queue_names(page)).to_have_text(["mine.jobs", "theirs"])
    assert page.locator("[data-title='Put/s']").all_text_contents() == ["\N{EN DASH}"] * 2
    assert region(page, "Per second").get_by_role("img").get_attribute("aria-label").startswith("At most 0 ")
    expect(page.locator("#sections")).to_contain_text("Audit trail")
    queue_names(page).last.click()
    expect(button(page, "Pause")).to_be_visible()

    adopt(before)
    expect(page.locator("form")).to_contain_text("no longer accepts your token")


def test_every_page_keeps_to_a_limited_token_and_lasts_through_an_outage(page, guarded, root):
    for queue in "theirs", "mine.walked":
        dead = put_dead(root, queue, f"{queue} body", f"{queue} error", flow=f"{queue} flow")
        root.put_many(queue, ["x", "x"], tenant=f"{queue} tenant")
        root.call("take", queue=queue, lease_ms=3_600_000)
        root.call("schedule", queue=queue, name=f"{queue} schedule", body="", cron="@yearly")
        root.call("subscribe", queue=queue, topic=f"{queue}.topic")
    walk = [
        ({}, "1 dead letter in mine.walked"),
        ({"queue": queue}, "1 subscription"),
        ({"queue": queue, "tab": "settings"}, "lease_ms"),
        ({"queue": queue, "state": "dead"}, "mine.walked error"),
        ({"queue": queue, "id": dead}, "mine.walked body"),
        ({"page": "tenants"}, "mine.walked"),
        ({"page": "tenants", "queue": queue}, "mine.walked tenant"),
        ({"page": "schedules"}, "mine.walked schedule"),
        ({"page": "subscriptions"}, "mine.walked.topic"),
        ({"page": "flows"}, "mine.walked flow"),
        ({"flow": "mine.walked flow"}, "From the start"),
        ({"page": "clients"}, "Holds 1 message of mine.walked"),
        ({"page": "audit"}, "Subscribed mine.walked"),
    ]
    main = page.locator("main")
    with Proxy(http_of(guarded).port) as link:
        sign_in(page, guarded, "admin", link=link)
        for where, words in walk:
            page.goto(place(url_through(link), **where))
            refresh(page)
            expect(main).to_contain_text(words, use_inner_text=True)
            with outage(page, link):
                assert words in main.inner_text()
            expect(page.locator("#pulse")).to_have_text("Live")
            assert words in main.inner_text()
            assert "theirs" not in page.content()


def test_an_outage_is_told_with_the_age_of_the_figures_and_leaves_no_trace(page, link, client):
    client.put("jobs", "x")
    page.goto(place(url_through(link), "jobs"))
    expect(region(page, "More about it")).to_be_visible()
    with outage(page, link, tell=lambda page: None):
        expect(page.locator("#age")).to_contain_text("s old.")
        button(page, "Pause").click()
        expect(page.locator("#toast")).to_contain_text("not answering")
        client.put("jobs", "x")
    expect(page.locator("#toast")).to_be_empty()
    expect(page.locator(".tabs")).to_contain_text("Ready 2")
    expect(page.locator("#pulse")).to_have_text("Live")

    with outage(page, link):
        page.get_by_role("link", name="Overview").first.click()
        expect(page.get_by_text("This page could not be loaded")).to_be_visible()
    expect(queue_names(page)).to_have_text(["jobs"])

    # This one is too brief for any greeting to meet it.
    page.route("**/pages/audit.js", lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Audit trail").click()
    expect(page.locator("h1")).to_have_text("Audit trail")


def test_a_frozen_daemon_is_noticed_within_three_seconds_and_a_slow_read_is_no_outage(page, link, client):
    def pass_seconds(seconds):
        """The daemon's answers take none of the page's time."""
        for _ in range(seconds):
            page.clock.run_for(1000)
            greetings_have_ended(page)

    client.put("jobs", "x")
    count_greetings(page)
    stop_clock(page)
    page.goto(url_through(link))
    expect(queue_names(page)).to_have_text(["jobs"])
    alarms = note_alarms(page)
    page.route("**/v1/ranking", lambda route: None)
    pass_seconds(7)
    expect(page.locator("#pulse")).to_contain_text("Updated")
    assert alarms() == []

    link.freeze()
    page.clock.run_for(3000)
    expect(page.locator("#pulse")).to_have_text("Offline")
    link.thaw()
    expect(page.locator("#trouble")).to_be_empty()


def test_a_slow_link_is_no_outage(page, url, client):
    def greet_after(ms):
        eventually(lambda: page.evaluate("true") and held)
        page.clock.run_for(ms)
        held.pop().continue_()
        greetings_have_ended(page)
        page.clock.run_for(1000)

    held = []
    page.route("**/v1/hello", lambda route: held.append(route))
    count_greetings(page)
    stop_clock(page)
    page.goto(url)
    for _ in range(2):
        greet_after(1500)
    alarms = note_alarms(page)
    for _ in range(2):
        greet_after(4000)
    assert alarms() == []


def test_a_standby_names_its_leader_until_it_takes_over(page, cluster):
    with Pair([cluster.port], TAKEOVER_MS, *WITH_HTTP) as pair:
        with Client(pair.url) as client:
            client.put("jobs", "x")
        leader, standby = pair.roles()
        page.goto(http_of(standby).url)
        expect(page.locator("#trouble")).to_contain_text(f"a standby. The leader is {leader.address}.")
        leader.stop()
        expect(queue_names(page)).to_have_text(["jobs"])
        expect(page.locator("#trouble")).to_be_empty()
