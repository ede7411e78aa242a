"""Every operation with every right, on a token's own queues and on others, over TCP and HTTP."""

import itertools

import pytest

from qd.ops.table import operations
from qd.settings.access import Right, Token
from qd.settings.config import Limits
from tests.protocol.helpers import HOUR, Queue
from tests.support.environment import eventually
from tests.support.guarded import outcome
from tests.support.wire import Refused
from tests.web.test_metrics import scrape

PRODUCERS, CONSUMERS, ADMINS = {"produce", "admin"}, {"consume", "admin"}, {"admin"}
READERS = {"results", *CONSUMERS}
ANY_RIGHT = {"produce", "consume", "results", "admin", "monitor"}
ANY_TOKEN, ADMIN_OF_ALL = "any token", "admin of all"
QUEUE, ID, LEASE = {"queue": ...}, {"queue": ..., "id": ...}, {"lease": ..., "all": True}
SCHEDULE = QUEUE | {"name": "tick"}

# Who may, and arguments that succeed. `...` stands for the queue, a lease on it, a message in it, a flow
# there or a member of that, or a topic of the same name, to which it has subscribed.
CASES = {
    "hello": (ANY_TOKEN, {"version": 1}),
    "ping": (ANY_TOKEN, {}),
    "abort": (ANY_TOKEN, {"tag": 1}),
    "queues": (ANY_TOKEN, {}),
    "stats": (ANY_RIGHT, QUEUE),
    "tenants": (ANY_RIGHT, QUEUE),
    "activity": (ANY_RIGHT, QUEUE),
    "attention": (ANY_RIGHT, QUEUE),
    "ranking": (ANY_TOKEN, {}),
    "errors": (CONSUMERS, QUEUE),
    "search": (CONSUMERS, QUEUE | {"state": "ready"}),
    "clients": (ADMINS, QUEUE),
    "audit": (ADMINS, QUEUE),
    "put": (PRODUCERS, QUEUE | {"body": "x"}),
    "insert": (PRODUCERS, QUEUE | {"offset": 0, "body": "x"}),
    "cancel": (PRODUCERS, ID),
    "reschedule": (PRODUCERS, ID | {"delay_ms": 60_000}),
    "take": (CONSUMERS, QUEUE),
    "pop": (CONSUMERS, QUEUE),
    "peek": (CONSUMERS, QUEUE),
    "scan": (CONSUMERS, QUEUE),
    "get": (CONSUMERS, ID),
    "ack": (CONSUMERS, LEASE),
    "nack": (CONSUMERS, LEASE | {"delay_ms": 60_000}),
    "release": (CONSUMERS, LEASE),
    "extend": (CONSUMERS, {"lease": ..., "lease_ms": 60_000}),
    "progress": (CONSUMERS, {"lease": ..., "id": ..., "value": "1"}),
    "remove": (ADMINS, QUEUE | {"offset": 0}),
    "purge": (ADMINS, QUEUE | {"state": "all"}),
    "redrive": (ADMINS, QUEUE | {"all": True}),
    "configure": (ADMINS, QUEUE | {"settings": {"paused": True}}),
    "delete": (ADMINS, QUEUE),
    "schedule": (ADMINS, QUEUE | {"name": "new", "body": "x", "cron": "@yearly"}),
    "unschedule": (ADMINS, SCHEDULE),
    "trigger": (ADMINS, SCHEDULE),
    "pause_schedule": (ADMINS, SCHEDULE | {"paused": True}),
    "schedules": (ANY_RIGHT, QUEUE),
    "subscribe": (ADMINS, QUEUE | {"topic": "mine.topic"}),
    "unsubscribe": (ADMINS, QUEUE | {"topic": ...}),
    "subscriptions": (ANY_RIGHT, QUEUE),
    "publish": (PRODUCERS, {"topic": ..., "body": "x"}),
    "flow": (READERS, {"name": ...}),
    "flows": (ANY_TOKEN, {}),
    "inputs": (READERS, ID),
    "cancel_flow": (PRODUCERS, {"name": ...}),
    "compact": (ADMIN_OF_ALL, {}),
    "backup": (ADMIN_OF_ALL, {}),
}
IN_ATOMIC = ("put", "publish", "ack", "nack", "release", "cancel")
NOT_OVER_HTTP = ("abort", "backup")
ON_A_FLOW = ("flow", "inputs", "cancel_flow")
flow_names = map(str, itertools.count())


def test_every_operation_has_a_case():
    assert {*CASES, "atomic"} == set(operations(Limits()))


def expected(who, token, queue):
    if token is None:
        return "unauthorized"
    right, _, everywhere = token.partition("-")
    if who in (ANY_TOKEN, ADMIN_OF_ALL):
        allowed = who == ANY_TOKEN or token == "admin-all"
    else:
        allowed = right in who and (everywhere or queue.startswith("mine."))
    return "ok" if allowed else "forbidden"


def prepare(root, queue, leased=False):
    root.send("delete", queue=queue)
    put = root.send("put", queue=queue, bodies=["leased", "ready"])
    root.send("schedule", queue=queue, name="tick", body="", every_ms=HOUR)
    root.send("subscribe", queue=queue, topic=queue)
    return {
        "queue": queue,
        "topic": queue,
        "lease": root.call("take", queue=queue)["lease"],
        "id": root.result(put)["ids"][0 if leased else 1],
    }


def begin_flow(root, queue):
    name = next(flow_names)
    return {"name": name, "id": Queue(root, queue).put("member", flow=name)}


def state(root, queue):
    return root.call("stats", queue=queue) | {"oldest_ready_ms": None}


@pytest.mark.parametrize("case", [*CASES, *(f"atomic {op}" for op in IN_ATOMIC)])
def test_operation_needs_its_right(guarded, connect, root, case):
    op = case.split()[-1]
    who, template = CASES[op]
    for token in [None, *(f"{right}{where}" for right in Right for where in ("", "-all"))]:
        for queue in ["theirs"] if token in (None, *(f"{it}-all" for it in Right)) else ["mine.a", "theirs"]:
            known = prepare(root, queue, leased="lease" in template)
            known |= begin_flow(root, queue) if op in ON_A_FLOW else {}
            args = {name: known[name] if value is ... else value for name, value in template.items()}
            before, wanted = state(root, queue), expected(who, token, queue)
            if token and op in NOT_OVER_HTTP and connect == guarded.http:
                wanted = "bad_request"
            with connect(token) as link:
                found = outcome(link, op, **args) if case == op else outcome(link, "atomic", ops=[[op, args]])
            assert found == wanted, (token, queue)
            assert found == "ok" or state(root, queue) == before


def test_results_reads_kept_messages_of_its_own_queues_and_nothing_else(connect, root):
    for queue in "mine.a", "theirs":
        root.call("put", queue=queue, body="", key="kept", keep_ms=60_000)
        root.call("pop", queue=queue)
        root.call("put", queue=queue, body="", key="live", keep_ms=60_000)
        root.call("put", queue=queue, body="", key="not kept")
    for token, allowed in ("results", True), ("consume", True), ("produce", False), ("monitor", False):
        with connect(token) as link:
            for key in "kept", "live":
                assert outcome(link, "get", queue="mine.a", key=key) == ("ok" if allowed else "forbidden")
                assert outcome(link, "get", queue="theirs", key=key) == "forbidden"
    with connect("results") as link:
        assert outcome(link, "get", queue="mine.a", key="not kept", wait_ms=1) == "forbidden"
        assert outcome(link, "peek", queue="mine.a", state="done") == "forbidden"
        assert outcome(link, "scan", queue="mine.a", state="done") == "forbidden"


@pytest.mark.parametrize(
    "change", [{"settings": {"paused": True}}, {"reset": True}, {"lift_hold": True}], ids=str
)
def test_only_an_admin_of_the_queue_configures_a_tenant(connect, root, change):
    for name in "mine.a", "theirs":
        queue = Queue(root, name)
        queue.set_tenant("a", weight=2)
        queue.flood(a=1)
        queue.hold(queue.take(), HOUR)
        before = queue.tenants()
        for token in sorted(Right, key=lambda right: right == "admin"):
            with connect(token) as link:
                found = outcome(link, "configure", queue=name, tenant="a", **change)
            assert found == expected(ADMINS, token, name), token
            assert (queue.tenants() != before) == (found == "ok")


def test_producer_names_any_tenant_and_consumer_holds_it(connect, root):
    with connect("produce") as link:
        link.call("put", queue="mine.a", body="", tenant="theirs")
    with connect("consume") as link:
        queue = Queue(link, "mine.a")
        queue.hold(queue.take(), HOUR)
    assert Queue(root, "mine.a").roster("held_by") == {"theirs": "hold"}


def test_totals_count_only_the_tenants_of_queues_that_a_token_sees(connect, root):
    for name in "mine.a", "theirs":
        Queue(root, name).set_tenant("a", paused=True)
    with connect("monitor") as link:
        assert link.call("stats").items() >= {"tenants": 1, "tenants_paused": 1}.items()


def test_one_forbidden_step_stops_an_atomic_and_is_named(connect, root):
    ops = [["put", {"queue": queue, "body": ""}] for queue in ("mine.a", "theirs")]
    with connect("produce") as link, pytest.raises(Refused) as refused:
        link.call("atomic", ops=ops)
    assert (refused.value.code, refused.value.error["index"]) == ("forbidden", 1)
    assert root.call("queues") == {"queues": []}


def test_take_from_several_queues_needs_the_right_on_each(connect, root):
    root.call("put", queue="mine.a", body="")
    with connect("consume") as link:
        assert outcome(link, "take", queue=["mine.a", "theirs"]) == "forbidden"
        assert outcome(link, "take", queue=["mine.b", "mine.a"]) == "ok"


def test_repeat_does_not_give_away_an_outcome(connect, root):
    args = {"queue": "theirs", "body": "", "once": [connect.__name__, 1, 1]}
    root.call("put", **args)
    with connect("produce") as link:
        assert outcome(link, "put", **args) == "forbidden"


def test_repeated_ack_gets_its_first_outcome_though_the_lease_is_gone(connect, root):
    args = {"lease": prepare(root, "mine.a")["lease"], "all": True, "once": [f"ack {connect.__name__}", 1, 1]}
    with connect("consume") as link:
        assert [link.call("ack", **args) for _ in range(2)] == [{"count": 1}] * 2


def test_other_spelling_of_an_argument_is_no_way_round(connect, root):
    lease = prepare(root, "theirs")["lease"]
    with connect("admin") as link:
        with pytest.raises(Refused, match="forbidden") as refused:
            link.call("ack", lease=float(lease), all=True)
        assert "theirs" not in refused.value.message
        assert outcome(link, "stats", queue=["theirs"]) == "forbidden"
        assert outcome(link, "put", queue=[["theirs"]], body="") == "bad_request"
        assert outcome(link, "ack", lease=[lease], all=True) == "bad_request"
        for ops in None, {}, [1], [["delete", {"queue": "mine.a"}]], [[[], {}]], [["put", None]]:
            assert outcome(link, "atomic", ops=ops) == "bad_request"


def test_lease_that_a_waiter_is_about_to_get_cannot_be_settled(guarded, root):
    coming = prepare(root, "mine.a")["lease"] + 1
    waiting = root.send("take", queue="theirs", wait_ms=60_000)
    root.call("put", queue="theirs", body="", delay_ms=20)
    with guarded.tcp("consume") as link:
        while (found := outcome(link, "ack", lease=coming, all=True)) == "lease_lost":
            pass
    assert (found, root.result(waiting)["lease"]) == ("forbidden", coming)


def test_listings_totals_and_metrics_hold_only_what_a_token_sees(guarded, connect, root):
    for queue in "a", "mine.a", "mine.b", "theirs":
        root.call("put", queue=queue, body="x")
    for queue in "mine.empty", "theirs.empty":
        root.send("take", queue=queue, wait_ms=60_000)
    eventually(lambda: root.call("stats")["waiting"] == 2)
    with connect("monitor") as link:
        assert [row["name"] for row in link.call("queues", max=2)["queues"]] == ["mine.a", "mine.b"]
        assert link.call("queues", prefix="t") == link.call("queues", after="mine.b") == {"queues": []}
        totals = link.call("stats")
    assert [totals[name] for name in ("ready", "put_total", "queues", "waiting")] == [2, 2, 2, 1]
    assert not totals.keys() & {"connections", "disk_bytes", "commits", "log_bytes"}
    with connect("monitor-all") as link:
        assert (link.call("stats")["ready"], link.call("stats")["connections"] > 0) == (4, True)
    with guarded.http("monitor") as http:
        found = scrape(http)
    assert {key[1] for key in found if key[0] == "qd_messages"} == {"mine.a", "mine.b"}
    assert ("qd_disk_bytes",) not in found


@pytest.mark.parametrize(
    ("method", "path", "who"),
    [
        ("POST", "/enqueue/{}", PRODUCERS),
        ("GET", "/?name={}&message=x", PRODUCERS),
        ("GET", "/dequeue/{}", CONSUMERS),
        ("GET", "/?name={}", CONSUMERS),
        ("GET", "/length/{}", ANY_RIGHT),
        ("GET", "/metrics", ANY_TOKEN),
    ],
)
def test_short_route_needs_the_same_right(guarded, root, method, path, who):
    statuses = {"ok": 200, "unauthorized": 401, "forbidden": 403}
    for token in None, *Right:
        for queue in "mine.a", "theirs":
            with guarded.http(token) as http:
                answer = http.request(method, path.format(queue), '{"payload": 1}' * (method == "POST"))
            assert answer.status == statuses[expected(who, token, queue)], (token, queue)


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("jobs", ["jobs"], ["jobs2", "xjobs", "Jobs"]),
        ("a.*", ["a.", "a.b/c"], ["a", "axb"]),
        ("*.dead", ["x.dead"], ["x.dead2"]),
        ("q[1]?", ["q[1]?"], ["q1x", "q[1]x"]),
        ("*a" * 20 + "b", ["a" * 20 + "b"], ["a" * 255]),
    ],
)
def test_only_the_star_is_special_in_a_pattern(pattern, matching, others):
    may = Token("t", b"", {Right.PRODUCE: [pattern, "other"]}).may[Right.PRODUCE]
    assert [name for name in matching + others if may(name)] == matching
