"""What the tests of the pages about messages share."""

from playwright.sync_api import expect

from tests.dashboard.helpers import button, region


def listed(page):
    return region(page, "List").locator("tbody tr")


def expect_listed(page, ids):
    page.mouse.move(0, 0)
    expect(listed(page).locator("th a")).to_have_text([str(id_) for id_ in ids])


def search(page, field, text):
    page.get_by_label("Search in").select_option(field)
    page.get_by_label("Search for").fill(text)
    page.keyboard.press("Enter")


def confirm(page, question, verb):
    button(page.get_by_role("alertdialog", name=question), verb).click()


def counts(client, *names, queue="jobs"):
    stats = client.call("stats", queue=queue)
    return [stats[name] for name in names]


def kill_ready(client, error, queue="jobs"):
    while (taken := client.call("take", queue=queue, max=10_000))["messages"]:
        client.call("nack", lease=taken["lease"], all=True, dead=True, error=error)


def put_many_dead(client, count, error, queue="jobs"):
    """The queue must have nothing ready."""
    sizes = [min(10_000, count - start) for start in range(0, count, 10_000)]
    ids = [id_ for size in sizes for id_ in client.put_many(queue, ["x"] * size)]
    kill_ready(client, error, queue)
    return ids


class Gate:
    """Lets so many calls of an op pass, and holds the next back until the test says what becomes of it."""

    def __init__(self, page, op, passing):
        self._page, self._url, self._passing, self._held = page, f"**/v1/{op}", passing, []
        page.route(self._url, self._meet)

    def _meet(self, route):
        self._passing -= 1
        if self._passing == -1:
            self._held.append(route)
            self._page.evaluate("window.isHeld = true")
        else:
            route.continue_()

    def held(self):
        self._page.wait_for_function("() => window.isHeld")
        self._page.evaluate("window.isHeld = false")
        return self._held[0]
