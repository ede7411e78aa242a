"""Every argument of every operation: wrong types, wrong values, and other languages' habits."""

import pytest

from tests.protocol.helpers import HOUR, Queue, bodies, now_ms, refused
from tests.support.wire import Wire, frame

YEAR = 365 * 24 * HOUR
NOT_A_NUMBER = ["1", b"1", True, False, 1.5, -1, float("nan"), float("inf"), [1], {"a": 1}]
NOT_TEXT = [1, True, b"bytes", ["a", 1], {"a": "b"}]

WRONG = {
    "number": NOT_A_NUMBER,
    "count": [*NOT_A_NUMBER, 0],
    "duration": [*NOT_A_NUMBER, 101 * YEAR, 2**64 - 1, 1e300],
    "lease length": [*NOT_A_NUMBER, 0, 101 * YEAR],
    "time": [*NOT_A_NUMBER, 0, 1_800_000_000, 10**12 - 1, 2**64 - 1],
    "rate": [*(value for value in NOT_A_NUMBER if value != 1.5), -0.5],
    "weight": [*NOT_A_NUMBER, 0, 1001],
    "priority": [*NOT_A_NUMBER, 256],
    "flag": [1, 0, "true", [True]],
    "text": NOT_TEXT,
    "label": [*NOT_TEXT, ""],
    "queue": [*NOT_TEXT, "", "a\nb", "a\x00b", "a\x7fb", "a\x85b", "x" * 256, "é" * 128],
    "state": [*NOT_TEXT, "", "READY", "gone"],
    "interval": [*NOT_A_NUMBER, 0, 999, 101 * YEAR],
    "cron": [*NOT_TEXT, "", " "],
    "zone": [*NOT_TEXT, "", "Mars/Olympus", "Europe", "Europe/", "+02:00", "zone.tab", "a\x00b", "x" * 5000],
    "choice": [*NOT_TEXT, "", "SKIP", "all"],
    "cursor": [1, True, "made up", {"a": 1}, [1, 2], ["a"]],
    "order": [*NOT_TEXT, "", "leased"],
    "body": [1, 1.5, True, ["a"], {"a": "b"}],
    "bodies": ["abc", b"abc", 1, {"a": "b"}, ["a", 1], ["a", None], [["a"]]],
    "headers": ["a", 1, ["a"], {"a": 1}, {"a": b"b"}, {b"a": "b"}, {"a": {"b": "c"}}],
    "ids": [1, "1", b"\x01", {"a": 1}, ["1"], [True], [1.5], [-1], [None], [[1]]],
    "after": [1, True, "", "FLOW", b"flow", {"a": 1}, ["flow"], [True], [1.5], [-1], [None], [[1]]],
    "map": ["a", 1, True, ["a"]],
    "ops": ["put", 1, {"put": {}}, ["put"], [["put"]], [["put", {}, {}]]],
    "once": [
        *("abc", 1, ["c", 1], ["c", 1, 1, 1], [1, 1, 1], ["c" * 33, 1, 1], [b"c" * 33, 1, 1]),
        *(["c", "1", 1], ["c", -1, 0], ["c", True, 0], ["c", 1, 0.5], ["c", 1, None]),
    ],
}

QUEUE = {"queue": "guarded"}
ONCE = {"once": "once"}
WHICH = {"lease": "number", "ids": "ids", **ONCE}
WAIT = {"max": "count", "wait_ms": "duration"}
PUT = {"body": "body", "headers": "headers", "priority": "priority", "group": "label", "key": "label"}
PUT |= {"tenant": "queue"}
PUT_TIMES = {"delay_ms": "duration", "at_ms": "time", "ttl_ms": "duration", "dedup_ms": "duration"}
NAMED = {**QUEUE, "name": "tick"}
TERMS = {"name": "queue", "start_at_ms": "time", "missed": "choice", "overlap": "choice", "tz": "zone"}
TERMS |= {"ttl_ms": "duration", "keep_ms": "duration", **{it: PUT[it] for it in PUT.keys() - {"key"}}}
TOPIC = {"topic": "guarded"}
FLOW = {"name": "guarded"}
JOINING = {"flow": "queue", "after": "after", "after_ops": "ids", "needs": "choice", "ended": "map"}

# An operation, the least arguments that it needs, and the kinds of those to spoil.
REQUESTS = [
    ("hello", {"version": 1}, {"token": "text", "name": "text"}),
    ("ping", {}, {}),
    ("put", {**QUEUE, "body": "b"}, {**PUT, **PUT_TIMES, **ONCE}),
    ("put", {**QUEUE, "bodies": ["b"]}, {"bodies": "bodies"}),
    ("take", QUEUE, {**WAIT, "lease_ms": "lease length", "expire_on_close": "flag"}),
    ("pop", QUEUE, WAIT),
    ("ack", {"lease": 1, "ids": [1]}, WHICH),
    ("ack", {"lease": 1, "all": True}, {"all": "flag"}),
    ("nack", {"lease": 1, "ids": [1]}, {**WHICH, "delay_ms": "duration", "error": "text", "dead": "flag"}),
    ("release", {"lease": 1, "ids": [1]}, {**WHICH, "delay_ms": "duration", "hold_tenant": "flag"}),
    ("extend", {"lease": 1, "lease_ms": 1}, {"lease": "number", "lease_ms": "lease length", **ONCE}),
    ("abort", {"tag": 1}, {"tag": "number"}),
    ("cancel", {**QUEUE, "id": 1}, {"id": "number", "force": "flag", "must": "flag", **ONCE}),
    ("cancel", {**QUEUE, "key": "ready"}, {"key": "label"}),
    ("reschedule", {**QUEUE, "id": 1, "delay_ms": 1}, {"id": "number", "delay_ms": "duration", **ONCE}),
    ("reschedule", {**QUEUE, "key": "ready", "at_ms": 2 * 10**12}, {"key": "label", "at_ms": "time"}),
    ("atomic", {"ops": [["put", {**QUEUE, "body": "b"}]]}, {"ops": "ops", **ONCE}),
    ("peek", QUEUE, {"state": "state", "offset": "number", "max": "count"}),
    ("scan", QUEUE, {"state": "state", "match": "map", "max": "count", "bodies": "flag"}),
    ("get", {**QUEUE, "id": 1}, {"id": "number"}),
    ("get", {**QUEUE, "key": "ready"}, {"key": "label"}),
    (
        "insert",
        {**QUEUE, "offset": 0, "body": "b"},
        {"offset": "number", "body": "body", "headers": "headers"},
    ),
    ("remove", {**QUEUE, "offset": 0}, {"offset": "number", "max": "count"}),
    ("purge", {**QUEUE, "state": "all"}, {"state": "state", **ONCE}),
    ("redrive", {**QUEUE, "all": True}, {"all": "flag", **ONCE}),
    ("redrive", {**QUEUE, "ids": [1]}, {"ids": "ids"}),
    (
        "configure",
        QUEUE,
        {"settings": "map", "tenant": "queue", "reset": "flag", "lift_hold": "flag", **ONCE},
    ),
    ("tenants", QUEUE, {"order": "order", "after": "text", "max": "count"}),
    ("delete", QUEUE, ONCE),
    ("stats", {}, {"queue": "queue"}),
    ("queues", {}, {"prefix": "text", "after": "text", "max": "count"}),
    ("compact", {}, {}),
    ("put", {**QUEUE, "body": "b"}, {"origin": "map"}),
    ("schedule", {**NAMED, "body": "b", "cron": "@yearly"}, {"cron": "cron", **TERMS, **ONCE}),
    (
        "schedule",
        {**NAMED, "body": "b", "every_ms": HOUR},
        {"every_ms": "interval", "tz": "zone", "origin": "map"},
    ),
    ("unschedule", NAMED, {"name": "queue", **ONCE}),
    ("trigger", NAMED, {"name": "queue", **ONCE}),
    ("pause_schedule", {**NAMED, "paused": True}, {"name": "queue", "paused": "flag", **ONCE}),
    ("schedules", {}, {"queue": "queue", "prefix": "text", "bodies": "flag", "max": "count"}),
    ("schedules", {}, {"cursor": "cursor"}),
    ("subscribe", QUEUE | TOPIC, {"topic": "queue", "when_full": "choice", **ONCE}),
    ("unsubscribe", QUEUE | TOPIC, {"topic": "queue", **ONCE}),
    ("subscriptions", {}, {"queue": "queue", "cursor": "cursor", "max": "count"}),
    ("publish", {**TOPIC, "body": "b"}, {"topic": "queue", "must": "flag", **PUT, **PUT_TIMES, **ONCE}),
    ("publish", {**TOPIC, "bodies": ["b"]}, {"bodies": "bodies"}),
    ("flow", FLOW, {"name": "queue", "state": "state", "cursor": "number", "max": "number"}),
    ("flow", FLOW, {"wait_ms": "duration", "queue": "queue", "last_id": "number", "view": "choice"}),
    ("flows", {}, {"status": "choice", "prefix": "text", "after": "text", "max": "count", "queue": "queue"}),
    ("inputs", {**QUEUE, "id": 1}, {"id": "number", "cursor": "number", "max": "count"}),
    ("cancel_flow", FLOW, {"name": "queue", "force": "flag", **ONCE}),
]
SETTINGS = {
    "lease_ms": "lease length",
    "paused": "flag",
    **dict.fromkeys(["backoff_ms", "backoff_max_ms", "dedup_ms", "ttl_ms"], "duration"),
    **dict.fromkeys(["max_attempts", "max_messages", "max_bytes", "rate_burst"], "number"),
    **dict.fromkeys(["concurrency", "tenant_concurrency"], "number"),
    **dict.fromkeys(["rate_per_s", "tenant_rate_per_s"], "rate"),
}
TENANT_SETTINGS = {"concurrency": "number", "rate_per_s": "rate", "weight": "weight", "paused": "flag"}
each_request = pytest.mark.parametrize(("op", "args", "kinds"), REQUESTS, ids=[row[0] for row in REQUESTS])


@pytest.fixture(scope="module")
def guarded(qd_daemon):
    with Wire(qd_daemon.port) as link:
        queue = Queue(link, QUEUE["queue"])
        queue.one_in_each_state()
        queue.plan(every_ms=YEAR)
        queue.subscribe(**TOPIC)
        queue.put("member", flow=FLOW["name"])
        yield queue


@pytest.fixture
def refuses(wire, guarded):
    """Checks one bad request, and in the end that the queue it was aimed at is untouched."""

    def check(op, args, *causes):
        tag = wire.send(op, **args)
        answered, error, _ = wire.receive()
        assert answered == tag
        assert error and error["code"] == "bad_request", (op, args, error)
        assert all(cause in error["message"] for cause in causes), (op, args, error)

    def state():
        reads = guarded.contents, guarded.configure, guarded.tenants, guarded.schedules, guarded.subscriptions
        return [read() for read in reads]

    before = state()
    yield check
    assert state() == before


@each_request
def test_unknown_argument_is_named(refuses, op, args, kinds):
    refuses(op, {**args, "dealy_ms": 5000}, "dealy_ms")


@each_request
def test_missing_argument_is_named(refuses, op, args, kinds):
    for name in args:
        cause = {"bodies": "bod"}.get(name, name)
        refuses(op, {key: value for key, value in args.items() if key != name}, cause)
        refuses(op, {**args, name: None}, cause)


@each_request
def test_wrong_type_or_value_is_named(refuses, op, args, kinds):
    for name, kind in ({"queue": "queue"} if "queue" in args else {}).items() | kinds.items():
        for value in WRONG[kind]:
            refuses(op, {**args, name: value}, name)


@pytest.mark.parametrize("name", JOINING)
def test_wrong_option_of_a_flow_is_named_wherever_it_stands(refuses, name):
    for value in WRONG[JOINING[name]]:
        options = {"flow": FLOW["name"], name: value}
        refuses("put", {**QUEUE, "body": "b", **options}, name)
        refuses("put", {**QUEUE, "bodies": ["b"], **options}, name)
        refuses("put", {**QUEUE, "messages": [{"body": "b"}, {"body": "b", **options}]}, name)
        refuses("atomic", {"ops": [["put", {**QUEUE, "body": "b", **options}]]}, name)


@pytest.mark.parametrize("name", SETTINGS)
def test_wrong_setting_is_named_and_its_neighbours_are_not_applied(refuses, name):
    for value in WRONG[SETTINGS[name]]:
        refuses("configure", {**QUEUE, "settings": {"max_attempts": 3, name: value}}, name)


@pytest.mark.parametrize("name", TENANT_SETTINGS)
def test_wrong_setting_of_a_tenant_is_named_and_its_neighbours_are_not_applied(refuses, name):
    for value in WRONG[TENANT_SETTINGS[name]]:
        refuses("configure", {**QUEUE, "tenant": "a", "settings": {"weight": 3, name: value}}, name)


@pytest.mark.parametrize(
    ("op", "args", "causes"),
    [
        ("put", {**QUEUE, "body": "b", "bodies": ["b"]}, ["body", "bodies"]),
        ("put", {**QUEUE, "body": "b", "delay_ms": 1, "at_ms": 2 * 10**12}, ["delay_ms", "at_ms"]),
        ("put", {**QUEUE, "bodies": ["b"], "key": "k"}, ["key", "body"]),
        ("put", {**QUEUE, "body": "b", "at_ms": 1_800_000_000}, ["at_ms", "seconds"]),
        ("put", {"queue": ["guarded"], "body": "b"}, ["queue"]),
        ("take", {"queue": []}, ["queue"]),
        ("take", {"queue": ["guarded", ""]}, ["queue"]),
        ("take", {**QUEUE, "once": ["c", 1, 1]}, ["once"]),
        ("pop", {**QUEUE, "once": ["c", 1, 1]}, ["once"]),
        ("remove", {**QUEUE, "offset": 0, "once": ["c", 1, 1]}, ["once"]),
        ("pop", {**QUEUE, "lease_ms": 1}, ["lease_ms"]),
        ("ack", {"lease": 1, "ids": [1], "all": True}, ["ids", "all"]),
        ("ack", {"lease": 1, "all": False}, ["ids", "all"]),
        ("redrive", {**QUEUE, "all": False}, ["ids", "all"]),
        ("cancel", {**QUEUE, "id": 1, "key": "ready"}, ["id", "key"]),
        ("get", {**QUEUE, "id": 1, "key": "ready"}, ["id", "key"]),
        ("reschedule", {**QUEUE, "key": "ready", "delay_ms": 1, "at_ms": 2 * 10**12}, ["delay_ms", "at_ms"]),
        ("purge", {**QUEUE, "state": "leased"}, ["state"]),
        ("peek", {**QUEUE, "state": "all"}, ["state"]),
        ("scan", {**QUEUE, "match": {"gruop": "g"}}, ["gruop"]),
        ("scan", {**QUEUE, "match": {"headers": "h"}}, ["headers"]),
        ("scan", {**QUEUE, "match": {"error": 1}}, ["error"]),
        ("scan", {**QUEUE, "cursor": "made up"}, ["cursor"]),
        ("scan", {**QUEUE, "cursor": {"a": 1}}, ["cursor"]),
        ("configure", {**QUEUE, "settings": {"paused": True, "max_atempts": 1}}, ["max_atempts"]),
        ("configure", {**QUEUE, "settings": {"weight": 2}}, ["weight"]),
        ("configure", {**QUEUE, "reset": True}, ["reset", "tenant"]),
        ("configure", {**QUEUE, "lift_hold": True}, ["lift_hold", "tenant"]),
        ("configure", {**QUEUE, "tenant": "a", "settings": {"max_attempts": 1}}, ["max_attempts"]),
        ("configure", {**QUEUE, "tenant": "a", "settings": {"rate_burst": 1}}, ["rate_burst"]),
        ("tenants", {**QUEUE, "order": "ready", "after": "a"}, ["after"]),
        ("release", {"lease": 1, "all": True, "hold_tenant": True}, ["hold_tenant", "delay_ms"]),
        ("nack", {"lease": 1, "all": True, "delay_ms": 1, "hold_tenant": True}, ["hold_tenant"]),
        ("insert", {**QUEUE, "offset": 0, "body": "b", "tenant": "a"}, ["tenant"]),
        ("take", {**QUEUE, "tenant": "a"}, ["tenant"]),
        ("purge", {**QUEUE, "state": "all", "tenant": "a"}, ["tenant"]),
        ("scan", {**QUEUE, "match": {"tenant": 1}}, ["tenant"]),
        ("schedule", {**NAMED, "body": "b", "cron": "@daily", "every_ms": HOUR}, ["cron", "every_ms"]),
        ("schedule", {**NAMED, "body": "b", "every_ms": HOUR, "key": "k"}, ["key"]),
        ("schedule", {**NAMED, "body": "b", "every_ms": HOUR, "delay_ms": 1}, ["delay_ms"]),
        ("schedule", {**NAMED, "body": "b", "every_ms": HOUR, "missed": "allow"}, ["missed"]),
        ("schedule", {**NAMED, "body": "b", "every_ms": HOUR, "overlap": "once"}, ["overlap"]),
        ("schedules", {"once": ["c", 1, 1]}, ["once"]),
        ("subscriptions", {"once": ["c", 1, 1]}, ["once"]),
        ("publish", {**TOPIC, **QUEUE, "body": "b"}, ["queue"]),
        ("publish", {**TOPIC, "body": "b", "origin": {"topic": "t"}}, ["origin"]),
        ("publish", {**TOPIC, "messages": [{"body": "b", "origin": {"topic": "t"}}]}, ["origin"]),
        ("publish", {**TOPIC, "body": "b", "bodies": ["b"]}, ["body", "bodies"]),
        ("publish", {**TOPIC, "bodies": ["b"], "key": "k"}, ["key", "body"]),
        ("publish", {**TOPIC, "body": "b", "delay_ms": 1, "at_ms": 2 * 10**12}, ["delay_ms", "at_ms"]),
        ("publish", {"topic": "unheard", "must": False, "body": "b", "replace": True}, ["replace", "key"]),
        ("put", {**QUEUE, **TOPIC, "body": "b"}, ["topic"]),
        ("atomic", {"ops": [["trigger", NAMED]]}, ["op"]),
        ("atomic", {"ops": [["subscribe", QUEUE | TOPIC]]}, ["op"]),
        ("atomic", {"ops": [["publish", {**TOPIC, "body": "b", "once": ["c", 1, 1]}]]}, ["once"]),
        ("atomic", {"ops": [[1, {}]]}, ["op"]),
        ("atomic", {"ops": [["put", 1]]}, ["args"]),
        ("hello", {"version": "1"}, ["version"]),
    ],
    ids=str,
)
def test_arguments_that_make_no_sense_are_named(refuses, op, args, causes):
    refuses(op, args, *causes)


def test_error_message_does_not_echo_a_huge_value(wire, queue):
    for op, args in [("x" * 100_000, {}), ("ping", {"x" * 100_000: 1}), ("take", {"queue": "x" * 100_000})]:
        wire.send(op, **args)
        assert len(wire.receive()[1]["message"]) < 1000


def test_nil_argument_is_an_absent_one(wire, queue):
    message_id = queue.put("b", bodies=None, **dict.fromkeys({**PUT, **PUT_TIMES, **ONCE}.keys() - {"body"}))
    assert queue.get(id=message_id, key=None)["message"].keys() == {"id", "body", "attempt", "put_at_ms"}
    assert queue.set(lease_ms=None)["lease_ms"] == 30_000
    taken = queue.take(max=None, wait_ms=None, lease_ms=None, expire_on_close=None)
    assert wire.call("ack", lease=taken["lease"], ids=None, all=True) == {"count": 1}
    assert "ready" in wire.call("stats", queue=None)


def test_empty_list_is_an_empty_map(wire, queue):
    wire.socket.sendall(frame([0, "ping", []]))
    assert wire.result(0) == {}
    message_id = queue.put("b", headers=[])
    assert "headers" not in queue.message(message_id)
    assert queue.configure(settings=[]) == queue.configure()
    assert len(queue.scan(match=[])["messages"]) == len(queue.scan(match={"headers": []})["messages"]) == 1


def test_whole_float_is_an_integer(wire, queue):
    due = now_ms() + HOUR
    message_id = queue.put("b", priority=3.0, at_ms=float(due), once=[queue.name, 1.0, 1.0])
    message = queue.get(id=float(message_id))["message"]
    assert [repr(message[name]) for name in ("priority", "due_at_ms")] == ["3", str(due)]
    assert repr(queue.set(lease_ms=5000.0)["lease_ms"]) == "5000"
    queue.reschedule(id=float(message_id), delay_ms=0.0)
    taken = queue.take(max=2.0)
    assert bodies(taken) == ["b"]
    assert wire.call("ack", lease=float(taken["lease"]), ids=[float(message_id)]) == {"count": 1}
    wire.socket.sendall(frame([1e3, "hello", {"version": 1.0}]))
    assert wire.result(1000)["version"] == 1


def test_values_at_the_edge_are_accepted(wire, queue):
    queue.put("far", delay_ms=100 * YEAR, ttl_ms=100 * YEAR, dedup_ms=100 * YEAR, key="k", priority=255)
    queue.put("past", at_ms=10**12, priority=0, once=[b"\xff" * 32, 2**53 - 1, 0])
    assert bodies(queue.take(lease_ms=100 * YEAR, wait_ms=100 * YEAR, max=10_000)) == ["past"]
    assert queue.peek(offset=2**53 - 1) == {"messages": []}
    wire.call("abort", tag=queue.wait(wait_ms=100 * YEAR))
    assert queue.counts() == {"delayed": 1, "leased": 1}


@pytest.mark.parametrize(
    ("name", "value"), [("at_ms", 1_900_000_123), ("delay_ms", 3_155_760_000_001), ("ttl_ms", 1e300)]
)
def test_number_out_of_range_is_quoted_exactly(queue, name, value):
    with refused("bad_request", name, f"not {value}"):
        queue.put("b", **{name: value})
