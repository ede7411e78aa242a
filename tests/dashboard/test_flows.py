"""The list of flows, and the page of one."""

from playwright.sync_api import expect

from tests.dashboard.helpers import (
    HOSTILE,
    answer_with,
    assert_fits_a_phone,
    button,
    outage,
    place,
    record_calls,
    refresh,
    region,
    row_names,
    sign_in,
    url_through,
)

HOUR_MS = 3_600_000


def join(client, queue, flow, count=1, **options):
    return client.call("put", queue=queue, bodies=["x"] * count, flow=flow, **options)["ids"]


def settle(client, queue, count=1, error=None, **options):
    lease = client.call("take", queue=queue, max=count, wait_ms=HOUR_MS)["lease"]
    options |= {"dead": True, "error": error} if error else {}
    client.call("nack" if error else "ack", lease=lease, all=True, **options)


def status(page):
    return page.locator(".heading .badge")


def confirm(page, opener, verb):
    button(page, opener).click()
    button(page.get_by_role("alertdialog"), verb).click()


def lines(page):
    """The numbers of the two stages at which each line of the graph ends, by where it is drawn."""
    return sorted(
        page.evaluate(
            """() => {
                const boxes = (all) => [...document.querySelectorAll(all)].map((a) => a.getClientRects()[0]);
                const at = (y) => 1 + boxes(".stage-number").findIndex((it) => it.top < y && y < it.bottom);
                return boxes(".edge").map(({top, bottom}) => [at(top), at(bottom)]);
            }"""
        )
    )


def test_a_failed_flow_is_found_explained_resumed_and_cancelled(page, link, client):
    name = f"{HOSTILE}&queue=é"
    page.goto(place(url_through(link), flow=name))
    expect(page.get_by_text("No such flow")).to_be_visible()
    with outage(page, link):
        start = join(client, "start", name)
        parts = join(client, "parts", name, 2, after=start)
        side = join(client, "side", name, after=start)
        join(client, "pack", name, after=parts)
        join(client, "last", name, after="flow")
        settle(client, "start")
    expect(status(page)).to_have_text("Running")
    expect(region(page, "What failed")).to_be_hidden()
    settle(client, "parts")
    settle(client, "parts", error=f"{HOSTILE} failed")
    settle(client, "side", error="also")
    join(client, "parts", "a running one", delay_ms=HOUR_MS, more=True)

    page.goto(place(url_through(link), "parts", page="flows"))
    expect(row_names(page)).to_have_text([name, "a running one"])
    assert_fits_a_phone(page)
    page.get_by_role("link", name="Failed").click()
    expect(row_names(page)).to_have_text([name])
    row_names(page).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(page.locator(".flow-progress .breakdown")).to_have_text("2 done 2 dead 2 waiting")
    failures = region(page, "What failed")
    expect(row_names(failures)).to_have_text([f"#{parts[1]}", f"#{side[0]}"])
    expect(failures.locator("td.wide")).to_have_text([f"{HOSTILE} failed", "also"])
    captions = [
        "From the start",
        "After 1",
        "After 1 · 2 side by side",
        "After 3",
        "After all the other work",
    ]
    expect(page.locator(".stage-caption")).to_have_text(captions)
    assert lines(page) == [[1, 2], [1, 3], [2, 5], [3, 4], [4, 5]]
    expect(page.locator(".step.failing")).to_have_text([f"side #{side[0]} dead", f"parts #{parts[1]} dead"])
    assert_fits_a_phone(page)

    confirm(page, "Resume…", "Resume")
    expect(page.locator("#toast")).to_have_text("Redrove 2 members.")
    expect(failures).to_be_hidden()
    client.call("take", queue="side", lease_ms=HOUR_MS)
    refresh(page)
    expect(page.locator(".step.leased")).to_have_count(1)
    button(page, "Cancel flow…").click()
    page.get_by_role("checkbox", name="Also the 1 that workers hold").check()
    button(page.get_by_role("alertdialog"), "Cancel flow").click()
    expect(page.locator("#toast")).to_have_text("Cancelled 4 members.")
    expect(status(page)).to_have_text("Cancelled")
    expect(page.locator(".heading button")).to_have_count(0)

    page.goto(place(url_through(link), flow="a running one"))
    expect(page.get_by_text("Its producer has not sent the rest")).to_be_visible()


def test_a_fan_out_of_100_000_is_drawn_and_resumed_from_few_bytes(page, url, client):
    start = join(client, "split", "large")
    settle(client, "split", result="r" * 1_000_000)
    parts = [it for _ in range(10) for it in join(client, "rows", "large", 10_000, after=start)]
    join(client, "merge", "large", after=parts)
    for count in 10_000, 50:
        settle(client, "rows", count, error="broken")
    sizes, calls = [], record_calls(page)
    page.on("response", lambda it: "/v1/" in it.url and sizes.append(int(it.headers["content-length"])))
    page.goto(place(url, flow="large"))
    steps = page.locator(".step")
    expect(steps).to_contain_text(["split", "100,000 10,050 dead 89,950 ready", "merge"])

    steps.nth(1).press("Enter")
    members = region(page, "Members")
    expect(members.get_by_role("heading", name="Members")).to_be_focused()
    members.get_by_role("link", name="Ready 89,950").click()
    expect(row_names(members).first).to_have_text(f"#{parts[10_050]}")
    button(members, "Next").click()
    expect(row_names(members).first).to_have_text(f"#{parts[10_075]}")
    page.reload()
    expect(row_names(members).first).to_have_text(f"#{parts[10_075]}")

    confirm(page, "Resume…", "Resume")
    expect(page.locator("#toast")).to_have_text("Redrove 10,050 members.")
    expect(steps.nth(1)).to_contain_text("100,000 ready")
    assert max(len(call["ids"]) for call in calls() if call["op"] == "redrive") == 500
    assert 0 < max(sizes) < 10_000


def test_many_queues_fold_around_what_failed(page, url, client):
    def put(queue, flow, *after_ops):
        return ["put", {"queue": queue, "body": "x", "flow": flow, "after_ops": after_ops}]

    chain = [put(f"q{number}", "chain", *[number - 1][:number]) for number in range(60)]
    client.call("atomic", ops=chain)
    for number in range(10):
        settle(client, f"q{number}")
    settle(client, "q10", error="broken")
    page.goto(place(url, flow="chain"))
    steps = page.locator(".step")
    expect(steps).to_contain_text(["q0", "q1", "8 steps", "q10", "47 steps", "q58", "q59"])
    assert lines(page) == [[number, number + 1] for number in range(1, 7)]
    steps.nth(2).press("Enter")
    expect(steps).to_have_count(7 + 8)
    expect(steps.nth(2)).to_be_focused()
    expect(steps.nth(3)).to_contain_text("After q1")
    assert_fits_a_phone(page)

    client.call("atomic", ops=[put(f"w{number}", "wide") for number in range(60)])
    settle(client, "w41", error="broken")
    page.mouse.move(0, 0)
    page.goto(place(url, flow="wide"))
    expect(steps).to_contain_text(["w41", *[f"w{number}" for number in range(7)], "52 more steps"])
    steps.first.hover()
    settle(client, "w50", error="broken")
    refresh(page)
    expect(steps.last).to_contain_text("1 dead 51 ready")
    expect(steps.nth(1)).to_contain_text("w0")

    client.call(
        "atomic", ops=[put(f"q{number % 2}", "circle", *[number - 1][:number]) for number in range(60)]
    )
    page.goto(place(url, flow="circle"))
    expect(page.locator(".stage-caption")).to_have_text(["After 2", "After 1"])

    # The daemon's bound takes far too large a flow to reach here.
    whole = client.call("flow", name="wide", view="steps")
    answer_with(
        page, "flow", whole | {"steps": whole["steps"][:5], "partial": True, "messages": [], "cursor": None}
    )
    page.goto(place(url, flow="wide"))
    expect(region(page, "Graph")).to_contain_text("only the first 5 of its 60 members")


def test_a_token_sees_and_is_offered_only_what_it_may(page, guarded, root):
    join(root, "mine.parts", "own")
    settle(root, "mine.parts", error="broken")
    for queue in "mine.parts", "theirs":
        join(root, queue, "own and other")

    sign_in(page, guarded, "results", page="flows", filter="own")
    expect(row_names(page)).to_have_text(["own"])
    row_names(page).click()
    expect(page.locator(".step")).to_have_count(1)
    expect(page.locator(".heading button")).to_have_count(0)
    sign_in(page, guarded, "admin", flow="own")
    expect(page.locator(".heading button")).to_have_text(["Resume…", "Cancel flow…"])
    page.evaluate("location.hash = 'flow=own and other'")
    expect(page.get_by_text("Your token does not allow this")).to_be_visible()
    sign_in(page, guarded, "monitor-all", page="flows")
    expect(page.get_by_text("Your token may not read results and flows")).to_be_visible()
