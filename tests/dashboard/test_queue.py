"""The page of a queue: its summary, its settings, and Pause."""

from playwright.sync_api import expect

from tests.dashboard.helpers import (
    HOSTILE,
    answer_with,
    assert_fits_a_phone,
    button,
    hold_calls,
    place,
    put_dead,
    region,
    rows,
    url_through,
)

STEP_MS = 10_000


def activity(readies, **in_each_step):
    """The last step has just ended."""
    step = {"put": 0, "done": 0, "failed": 0, "dead": 0, "oldest_ready_ms": 60_000} | in_each_step
    points = [step | {"at_ms": n * STEP_MS, "ready": ready} for n, ready in enumerate(readies)]
    return {"step_ms": STEP_MS, "points": points, "now_ms": len(points) * STEP_MS}


def stopping(steps, count):
    """Followed by steps in which nothing is done."""
    points, rest = steps["points"], activity([steps["points"][-1]["ready"]] * count)
    later = [point | {"at_ms": point["at_ms"] + steps["now_ms"]} for point in rest["points"]]
    return steps | {"points": points + later, "now_ms": steps["now_ms"] + rest["now_ms"]}


SLOW = activity([26 - step // 18 for step in range(125)])
for point in SLOW["points"][18::18]:
    point["done"] = 1
FALLING = activity(range(7000, 5999, -100), put=50, done=150)
OUTLOOKS = [
    (FALLING, {}, "Drained in about 10m. The backlog shrank by 10 a second"),
    (activity([0, 0, 0, 6400, 6300, 6200, 6100, 6000], done=100), {}, "Drained in about 10m."),
    # A purge took most of them, so what is left goes only as fast as workers finish it.
    (activity([90_000] * 8 + [6000], done=10), {}, "Drained in about 1h 40m."),
    (activity(range(5000, 6001, 100), put=150, done=50), {}, "Growing. The backlog grew by 10 a second"),
    (activity([6001, 6000] * 5, put=100, done=100), {}, "Not shrinking."),
    (
        activity([6000] * 9),
        {"leased": 2},
        "Stalled. Nothing was finished in the last minute. Workers hold 2.",
    ),
    (stopping(FALLING, 8), {}, "Stalled. Nothing was finished in the last minute."),
    # Jobs of three minutes each are slow, but not stalled.
    (SLOW, {"ready": 20}, "Drained in about 1h. The backlog shrank by 0.3 a minute in the last 14 minutes."),
    # The daemon has just started, or the backlog has.
    (activity([6000] * 3), {}, "Too early to tell."),
    (activity([0] * 8 + [6000]), {"oldest_ready_ms": 9000, "leased": 2}, "Too early to tell."),
    (activity([6000] * 9, failed=9), {}, "Failing."),
    (FALLING, {"paused": True}, "Paused."),
    (FALLING, {"ready": 0}, "No backlog."),
    (FALLING, {"oldest_ready_ms": 40}, "Keeping up."),
    (activity([6000]), {"oldest_ready_ms": 40}, "Too early to tell."),
]


def test_the_estimate_promises_only_what_recent_steps_bear_out(page, url, client):
    client.put("jobs", "x")
    backlog = {"ready": 6000, "oldest_ready_ms": 60_000}
    answer_with(page, "activity", FALLING)
    answer_with(page, "stats", client.call("stats", queue="jobs") | backlog)
    page.goto(place(url, "jobs"))
    expect(page.locator(".outlook")).to_contain_text("Drained in about 10m.")
    expect(region(page, "Per second").locator("dd")).to_have_text(["5.0", "15", "0"])
    region(page, "Backlog").locator("svg").hover(position={"x": 1, "y": 20})
    expect(region(page, "Backlog").locator("dd")).to_have_text("7,000")

    judge = """async ([activity, counts]) => {
        const { verdict, basis } = (await import("./static/outlook.js")).outlook(activity, counts);
        return `${verdict}. ${basis}`;
    }"""
    for steps, counts, words in OUTLOOKS:
        assert page.evaluate(judge, [steps, backlog | counts]).startswith(words)

    page.unroute("**/v1/stats")
    answer_with(
        page,
        "ranking",
        {"queues": [client.call("queues")["queues"][0] | backlog | {"put_per_s": 12.2}], "total": 1},
    )
    page.get_by_role("link", name="Overview").first.click()
    expect(rows(region(page, "Largest backlogs"))).to_contain_text("jobs 6,000 readyDrained in about 10m.")
    # The daemon's own, so a queue that comes into view with a long past shows no burst.
    expect(page.locator("[data-title='Put/s']")).to_have_text("12")


def test_a_queue_is_summed_up_paused_once_by_a_double_click_and_missed_when_deleted(page, url, client):
    put_dead(client, HOSTILE, "x", "failed")
    client.put(HOSTILE, "x", tenant="acme")
    client.configure(HOSTILE, keep=60)  # For a seventh tab.
    client.call("subscribe", queue=HOSTILE, topic="orders")
    page.goto(place(url, HOSTILE))
    expect(region(page, "What needs attention")).to_contain_text("1 dead letter in")
    expect(region(page, "More about it").get_by_role("link")).to_have_text(
        ["Workers", "1 tenant", "1 subscription", "Flows", "Audit trail"]
    )
    assert_fits_a_phone(page)

    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_enabled()
    expect(button(page, "Resume")).to_be_focused()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(button(page, "Resume")).to_be_enabled()
    expect(page.locator(".outlook")).to_contain_text("Paused.")
    assert client.call("stats", queue=HOSTILE)["paused"]

    # The page does not learn of the deletion before the press.
    hold_calls(page, "stats")
    client.call("delete", queue=HOSTILE)
    button(page, "Resume").click()
    expect(page.locator("#toast")).to_contain_text("This queue has been deleted.")
    assert client.call("queues")["queues"] == []
    page.unroute("**/v1/stats")

    client.put("jobs", "x")
    page.goto(place(url, "job"))
    expect(page.get_by_text("No such queue")).to_be_visible()
    expect(page.locator("main button:visible")).to_have_count(0)


def test_settings_are_exact_and_a_change_whose_reply_is_lost_is_made_once(page, link, client):
    def setting(name):
        return rows(page).filter(has=page.get_by_text(name, exact=True))

    client.configure("jobs", max_bytes=(1 << 30) + 1, lease=1.9, keep=90_061.5)
    client.call("configure", queue="jobs", settings={"rate_per_s": 1500.5, "tenant_rate_per_s": 0.0001})
    page.goto(place(url_through(link), "jobs", tab="settings"))
    expect(rows(page)).to_have_count(len(client.call("stats", queue="jobs")["settings"].keys() - {"paused"}))
    exact = {"lease_ms": "1.9s", "keep_ms": "1d 1h 1m 1.5s", "max_bytes": "1,073,741,825", "ttl_ms": "off"}
    exact |= {"rate_per_s": "1,500.5", "tenant_rate_per_s": "0.0001", "rate_burst": "one second's worth"}
    for name, shown in exact.items():
        expect(setting(name).locator("[data-title=Value]")).to_contain_text(shown)
    assert_fits_a_phone(page)

    button(setting("lease_ms"), "Change").click()
    page.get_by_label("Seconds").fill("0")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("lease_ms")
    page.get_by_label("Seconds").fill("2.5")
    # The browser sends it again by itself. Carried out twice, it would undo this later change.
    link.drop_reply(b'"lease_ms":2500', then=lambda: client.configure("jobs", lease=7))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Changed lease_ms.").or_(page.get_by_text("may or may not"))).to_be_visible()
    assert (link.dropped_replies, client.call("stats", queue="jobs")["settings"]["lease_ms"]) == (1, 7000)

    page.keyboard.press("Escape")
    page.get_by_role("link", name="Summary").click()
    page.go_back()
    button(setting("ttl_ms"), "Change").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_forward()
    expect(page.get_by_role("dialog")).to_have_count(0)
