import subprocess

from playwright.sync_api import expect

from qd.testing import Daemon
from tests.dashboard.helpers import button, place, put_dead, record_calls, row_names, rows, stop_clock
from tests.support.environment import require
from tests.support.wire import Wire
from tests.web.http import WITH_HTTP, http_of


def legend(page, chart):
    return page.get_by_role("region", name=chart, exact=True).locator("dd")


def test_the_command_on_the_empty_page_puts_a_first_message(page, url, client):
    page.goto(url)
    expect(page.get_by_text("No queues yet")).to_be_visible()
    require("curl")
    subprocess.run(page.locator("pre").last.inner_text(), shell=True, check=True, capture_output=True)
    expect(row_names(page)).to_have_text(["jobs"])
    expect(page.get_by_text("No queues yet")).to_be_hidden()


def test_a_phone_shows_ready_and_dead_without_scrolling_sideways(page, url, client):
    put_dead(client, "jobs", "x", "failed")
    client.put_many("jobs", ["x"] * 1202)
    page.set_viewport_size({"width": 390, "height": 1000})
    page.goto(url)
    expect(page.locator("tbody td:visible")).to_have_text(["1,202", "1"])
    expect(page.locator("tbody td:visible").last).to_be_in_viewport(ratio=0.99)


def test_settings_have_units_and_zero_reads_as_none(page, url, client):
    client.configure("jobs", max_bytes=1 << 30, lease=90)
    page.goto(place(url, "jobs"))
    for name, shown in {"max_bytes": "1.0 GiB", "lease_ms": "1m 30s", "ttl_ms": "none"}.items():
        expect(page.locator(f"details dt:text-is('{name}') + dd")).to_have_text(shown)


def test_depth_is_shown_by_state_and_rates_follow_from_the_totals(page, url, client):
    put_dead(client, "jobs", "x", "failed")
    client.put_many("jobs", ["x"] * 1202)
    client.put_many("jobs", ["x"] * 3, delay=600)
    client.take_many("jobs", 2)
    stop_clock(page)
    page.goto(url)
    figures = rows(page).locator("td.number:nth-child(-n+9):visible")
    expect(figures).to_have_text(["1,200", "3", "2", "1", "\N{EN DASH}", "\N{EN DASH}"])
    expect(legend(page, "Messages")).to_have_text(["1,200", "3", "2", "1"])

    client.put_many("jobs", ["x"] * 70)
    client.call("pop", queue="jobs", max=20)
    client.put_many("new", ["x"] * 30)
    page.clock.run_for(1000)
    expect(legend(page, "Per second")).to_have_text(["100", "20"])
    expect(rows(page).first.locator("td.number:nth-child(-n+9):visible")).to_have_text(
        ["1,250", "3", "2", "1", "70", "20"]
    )
    assert "L" in page.locator(".chart .ready .line").get_attribute("d")

    # Neither a queue that goes nor one that starts again from zero makes a rate negative.
    for name in "jobs", "new":
        client.call("delete", queue=name)
    client.put_many("jobs", ["x"] * 12)
    page.clock.run_for(1000)
    expect(legend(page, "Per second")).to_have_text(["12", "0"])


def test_the_focus_stays_on_a_row_that_moves(page, url, client):
    client.put("a", "x")
    client.put_many("b", ["x"] * 2)
    page.goto(url)
    button(page, "Ready").click()
    expect(row_names(page)).to_have_text(["b", "a"])
    row_names(page).last.focus()
    client.put_many("a", ["x"] * 2)
    expect(row_names(page)).to_have_text(["a", "b"])
    expect(row_names(page).first).to_be_focused()


def test_a_hidden_tab_asks_nothing(page, url, client):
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
    expect(page.locator("#pulse")).to_contain_text("Live")
    before = calls()
    set_hidden(True)
    page.clock.run_for(600_000)
    assert calls() == before
    client.put("jobs", "x")
    set_hidden(False)
    expect(row_names(page)).to_have_text(["jobs"])


def test_ten_thousand_queues_are_read_seldom_and_drawn_a_page_at_a_time(page, tmp_path):
    with Daemon(tmp_path, *WITH_HTTP) as daemon, Wire(daemon.port) as wire:
        wire.call("atomic", ops=[["put", {"queue": f"q{n:04}", "body": "x"}] for n in range(10_000)])
        wire.call("put", queue="q7777", body="x")
        calls = record_calls(page)
        stop_clock(page)
        page.goto(http_of(daemon).url)
        expect(page.locator("#pulse")).to_have_text("Live, every 10s")
        expect(rows(page)).to_have_count(50)
        sweep = calls()

        button(page, "Next").click()
        expect(row_names(page).first).to_have_text("q0050")
        button(page, "Ready").click()
        expect(row_names(page).first).to_have_text("q7777")
        page.keyboard.press("/")
        page.keyboard.type("Q9999")
        expect(row_names(page)).to_have_text(["q9999"])
        page.keyboard.type("9")
        expect(page.get_by_text("No queue has that in its name.")).to_be_visible()

        page.clock.run_for(9_999)
        assert calls() == sweep
        page.clock.run_for(1)
        assert len(calls()) > len(sweep)


def test_light_and_dark_follow_the_system(page, url):
    page.goto(url)
    for scheme, is_dark in ("light", False), ("dark", True):
        page.emulate_media(color_scheme=scheme)
        red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
        assert (int(red) < 128) == is_dark
