from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.support.environment import require
from tests.web.http import http_of

PHONE, DESK = {"width": 390, "height": 844}, {"width": 1280, "height": 800}
HOSTILE = "<img src=x onerror=alert(1)>'\"&$(id)"
"""Fit for a name. Shown as anything but text, it breaks the content policy, which fails the test."""

QUIET = ("background-networking", "component-update", "sync", "quic", "gpu")
NAMED_LOOPBACK = "test"
"""The browser finds every name in this domain at 127.0.0.1, without DNS."""


def launch(playwright):
    flags = [f"--disable-{feature}" for feature in QUIET]
    flags += ["--no-proxy-server", f"--host-resolver-rules=MAP *.{NAMED_LOOPBACK} 127.0.0.1"]
    return playwright.chromium.launch(executable_path=require("chromium"), args=flags)


def place(url, queue=None, **rest):
    return f"{url}#{urlencode(({'queue': queue} if queue else {}) | rest)}"


def url_through(proxy):
    return f"http://127.0.0.1:{proxy.port}/"


def sign_in(page, guarded, token, /, queue=None, **rest):
    """Open that place with the token of that name, whichever was signed in before."""
    url = f"{http_of(guarded).url}/"
    page.goto(f"{url}static/icon.svg")
    page.evaluate("secret => sessionStorage.setItem('qd-token', secret)", guarded.secrets[token])
    page.goto(place(url, queue, **rest))


@contextmanager
def outage(page, link):
    """Within it the page knows that the daemon is away, and after it that it is back."""
    link.refusing = True
    link.cut()
    expect(page.locator("#trouble")).to_contain_text("not answering")
    yield
    link.refusing = False
    expect(page.locator("#trouble")).to_be_empty()


def assert_fits_a_phone(page):
    """At 390 px nothing is beyond the screen's edges, and no button is too small for a finger."""
    before = page.viewport_size
    page.set_viewport_size(PHONE)
    faults = page.evaluate(
        """() => [...document.querySelectorAll("body *:not(svg *, .scrolls *, .skip)")].filter((node) => {
            const {left, right, height} = node.getBoundingClientRect();
            const small = node.matches("button, .button, select, .tabs a") && height < 40;
            return node.checkVisibility() && (left < 0 || right > innerWidth + 0.5 || small);
        }).map((node) => node.outerHTML.slice(0, 200))"""
    )
    assert faults == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.set_viewport_size(before)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def answer_with(page, op, result):
    """The page gets this in place of the daemon's result. It is returned, so that a test can change it."""
    page.route(f"**/v1/{op}", lambda route: route.fulfill(json=result))
    return result


def refresh(page):
    """Have the page read now, to spare the wait for its next reading."""
    page.evaluate("import('./static/route.js').then((route) => route.refresh())")


def rows(page):
    return page.locator("tbody tr")


def row_names(page):
    """The queues' names, or the messages' ids."""
    return page.locator("tbody th a")


def put_dead(client, queue, body, error, **options):
    """The queue must have nothing ready."""
    id_ = client.put(queue, body, **options)
    client.call("nack", lease=client.call("take", queue=queue)["lease"], all=True, dead=True, error=error)
    return id_


def stop_clock(page):
    """From here on the page's time passes only by `page.clock.run_for`."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)


def record_calls(page):
    """The operations that the page begins, noted in the page itself so that none can be late."""
    page.add_init_script(
        """const send = fetch;
        window.calls = [];
        window.fetch = (url, options) => {
            calls.push({op: url.split("/").at(-1), ...JSON.parse(options.body)});
            return send(url, options);
        };"""
    )
    return lambda: page.evaluate("calls")
