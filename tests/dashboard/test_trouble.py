"""Tokens, and a daemon that does not serve."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect

from qd.testing import Daemon
from qd_client import Client
from tests.dashboard.helpers import button, place, row_names, rows
from tests.postgres.rig import TAKEOVER_MS, Pair
from tests.support.environment import missing
from tests.support.guarded import Guarded
from tests.support.postgres import Cluster, find_programs
from tests.web.http import WITH_HTTP, http_of


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Guarded(tmp_path_factory.mktemp("guarded")) as daemon:
        with daemon.tcp("root") as wire:
            for queue in "mine.jobs", "theirs":
                wire.call("put", queue=queue, body="private")
        yield daemon


@pytest.fixture
def cluster():
    if find_programs() is None:
        missing("PostgreSQL")
    # Starting it takes an event loop, and Playwright has this thread's.
    with ThreadPoolExecutor() as pool, closing(pool.submit(Cluster.primary).result()) as server:
        yield server


def sign_in(page, secret):
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")


def test_signing_in_and_out(page, guarded):
    page.goto(url := f"{http_of(guarded).url}/")
    for secret, answer in ("wrong", "does not know this token"), ("“quoted”", "only ASCII"):
        sign_in(page, secret)
        expect(page.locator("form")).to_contain_text(answer)
    sign_in(page, f" {guarded.secrets['root']} ")
    expect(row_names(page)).to_have_text(["mine.jobs", "theirs"])
    page.reload()
    expect(rows(page)).to_have_count(2)
    assert (page.url, page.context.cookies(), page.evaluate("localStorage.length")) == (url, [], 0)
    button(page, "Sign out").click()
    assert "theirs" not in page.content()
    page.reload()
    expect(page.get_by_label("Token")).to_be_focused()


def test_a_limited_token_is_told_which_right_it_lacks_and_when_it_is_revoked(page, guarded):
    page.goto(url := http_of(guarded).url)
    sign_in(page, guarded.secrets["monitor"])
    expect(row_names(page)).to_have_text(["mine.jobs"])
    row_names(page).click()
    expect(page.get_by_role("region", name="Browse")).to_contain_text("lacks the right `consume`")
    button(page, "Pause").click()
    expect(page.locator("#toast")).to_contain_text("lacks the right `admin` on queue 'mine.jobs'")
    page.goto(place(url, "theirs"))
    expect(page.locator("#trouble")).to_contain_text("lacks the right `monitor` on queue 'theirs'")

    tables = guarded.file.read_text().split("\n\n")
    guarded.file.write_text("\n\n".join(table for table in tables if "[monitor]" not in table))
    guarded.reload()
    expect(page.locator("form")).to_contain_text("no longer accepts your token")


def test_a_daemon_that_is_down_is_reported_until_it_is_back(page, tmp_path):
    with Daemon(tmp_path, *WITH_HTTP) as daemon:
        (http := http_of(daemon)).call("put", queue="jobs", body="later", delay_ms=600_000)
        page.goto(place(http.url, "jobs"))
        expect(page.get_by_text("No ready messages.")).to_be_visible()
    expect(page.locator("#trouble")).to_contain_text("The daemon is not answering.")
    button(page, "Pause").click()
    expect(page.locator("#toast")).to_contain_text("may or may not have been made")
    page.get_by_role("link", name="Delayed").click()
    expect(page.get_by_role("region", name="Browse")).to_contain_text("not answering")
    with Daemon(tmp_path, "--http", f"127.0.0.1:{http.port}"):
        expect(rows(page)).to_contain_text("later")
        expect(page.locator("#trouble")).to_be_empty()


def test_a_standby_names_its_leader_until_it_takes_over(page, cluster):
    with Pair([cluster.port], TAKEOVER_MS, *WITH_HTTP) as pair:
        with Client(pair.url) as client:
            client.put("jobs", "x")
        leader, standby = pair.roles()
        page.goto(http_of(standby).url)
        expect(page.locator("#trouble")).to_contain_text(f"a standby. The leader is {leader.address}.")
        leader.stop()
        expect(row_names(page)).to_have_text(["jobs"])
        expect(page.locator("#trouble")).to_be_empty()
