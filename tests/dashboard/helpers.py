from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.support.environment import require
from tests.web.http import http_of

PHONE, DESK = {"width": 390, "height": 844}, {"width": 1280, "height": 800}
HOSTILE = "<img src=x onerror=alert(1)>'\"&$(id)"
"""Fit for a name. Shown as anything but text, it breaks the content policy, which fails the test."""

QUIET = ("background-networking", "component-update", "sync", "quic", "gpu")
UNWANTED_FEATURES = (
    # Each new window would load pages for its own address bar, at half the cost of ours.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,"
    "PreloadTopChromeWebUI,SpareRendererForSitePerProcess,RenderDocument,"
    # This list replaces Playwright's own, which has these.
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,PaintHolding,HttpsUpgrades,"
    "HttpsFirstBalancedModeAutoEnable,MediaRouter,OptimizationHints,NetworkTimeServiceQuerying,"
    "AimEnabled,PreconnectToSearch,LensOverlay,Translate"
)
NAMED_LOOPBACK = "test"
"""The browser finds every name in this domain at 127.0.0.1, and no other name at all."""


def launch(playwright):
    flags = [f"--disable-{feature}" for feature in QUIET]
    names = f"MAP *.{NAMED_LOOPBACK} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags += [
        f"--disable-features={UNWANTED_FEATURES}",
        "--no-proxy-server",
        f"--host-resolver-rules={names}",
    ]
    return playwright.chromium.launch(executable_path=require("chromium"), args=flags)


def place(url, queue=None, **rest):
    return f"{url}#{urlencode(({'queue': queue} if queue else {}) | rest)}"


def url_through(proxy):
    return f"http://127.0.0.1:{proxy.port}/"


def sign_in(page, guarded, token, /, queue=None, link=None, **rest):
    """Open that place with the token of that name, whichever was signed in before."""
    url = url_through(link) if link else f"{http_of(guarded).url}/"
    page.goto(f"{url}static/icon.svg")
    page.evaluate("secret => sessionStorage.setItem('qd-token', secret)", guarded.secrets[token])
    page.goto(place(url, queue, **rest))


def hurry(page):
    """Have the page greet and read now, as on a return to its tab. Unlike `refresh`, it frees no rows."""
    page.locator("html").dispatch_event("visibilitychange")


@contextmanager
def outage(page, link, tell=hurry):
    """Within it the page knows that the daemon is away, and after it that it is back."""
    link.refusing = True
    link.cut()
    tell(page)
    expect(page.locator("#trouble")).to_contain_text("not answering")
    yield
    link.refusing = False
    tell(page)
    expect(page.locator("#trouble")).to_be_empty()


def assert_fits_a_phone(page):
    """At 390 px nothing is off the screen, no button is too small, and no tab is alone in its row."""
    before = page.viewport_size
    page.set_viewport_size(PHONE)
    faults = page.evaluate(
        """() => [...document.querySelectorAll("body *:not(svg *, .scrolls *, .skip)")].filter((node) => {
            const {left, right, height} = node.getBoundingClientRect();
            const small = node.matches("button, .button, select, .tabs a") && height < 40;
            const beside = (tab) => tab !== node && tab.offsetTop === node.offsetTop;
            const alone = node.matches(".tabs a") && ![...node.parentNode.children].some(beside);
            return node.checkVisibility() && (left < 0 || right > innerWidth + 0.5 || small || alone);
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


def hold_calls(page, op):
    """Return once the page waits for a result of this, which never comes."""
    page.route(f"**/v1/{op}", lambda route: None)
    with page.expect_request(f"**/v1/{op}"):
        hurry(page)


def refresh(page):
    """Have the page read now, to spare the wait for its next reading."""
    page.evaluate("import('./static/route.js').then((route) => route.refresh())")


def rows(page):
    return page.locator("tbody tr")


def row_names(page):
    """The queues' names, or the messages' ids."""
    return page.locator("tbody th a")


def queue_names(page):
    return row_names(region(page, "Queues"))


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
