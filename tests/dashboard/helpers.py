from urllib.parse import urlencode

from tests.support.environment import require

QUIET = ("background-networking", "component-update", "sync", "quic", "gpu")
NAMED_LOOPBACK = "test"
"""The browser finds every name in this domain at 127.0.0.1, without DNS."""


def launch(playwright):
    flags = [f"--disable-{feature}" for feature in QUIET]
    flags += ["--no-proxy-server", f"--host-resolver-rules=MAP *.{NAMED_LOOPBACK} 127.0.0.1"]
    return playwright.chromium.launch(executable_path=require("chromium"), args=flags)


def place(url, queue, **rest):
    return f"{url}#{urlencode({'queue': queue, **rest})}"


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def rows(page):
    return page.locator("tbody tr")


def row_names(page):
    """The queues' names, or the messages' ids."""
    return page.locator("tbody th a")


def search(page, field, text):
    page.get_by_label("Search in").select_option(field)
    page.get_by_label("Search for").fill(text)
    page.keyboard.press("Enter")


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
