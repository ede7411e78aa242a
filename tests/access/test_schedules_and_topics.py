"""What a token may do with schedules and topics, and what it gets to see of them."""

import json

import pytest

from qd.settings.access import Right
from qd.settings.tokens import add_token
from tests.protocol.helpers import DAY, Queue, listed, refused, subscribed
from tests.support.guarded import outcome

SECRET = "payroll"
TOPIC = {"topic": "mine.event"}


@pytest.fixture(scope="module", autouse=True)
def more_tokens(guarded):
    for name, rights in {
        "publisher": {Right.PRODUCE: ["mine.event"]},
        "listener": {Right.ADMIN: ["inbox"], Right.CONSUME: ["orders.*", "news.eu", "logs.*.*"]},
        "sender": {Right.ADMIN: ["inbox"], Right.PRODUCE: ["orders.*"], Right.MONITOR: ["*"]},
        "auditor": {Right.MONITOR: ["*"], Right.CONSUME: ["mine.*"]},
    }.items():
        guarded.secrets[name] = add_token(guarded.file, name, rights)
    guarded.reload()


@pytest.fixture(params=["alone", "in atomic"])
def publish(request):
    def send(link, once=None, **args):
        args = TOPIC | (args or {"body": "long"})
        if request.param == "alone":
            return link.call("publish", **args, once=once)
        return link.call("atomic", ops=[["publish", args]], once=once)["results"][0]

    return send


@pytest.fixture
def once(request):
    return [str(hash(request.node.nodeid)), 1, 1]


@pytest.mark.parametrize("op", ["subscribe", "unsubscribe"])
def test_subscribing_also_needs_consume_on_the_pattern(connect, root, op):
    allowed = ["orders.paid", "orders.*", "orders.#", "orders.#.eu", "news.eu", "logs.*.*"]
    patterns = [*allowed, "#", "*.paid", "#.orders.paid", "orders", "news.*", "news.eu.#", "logs.#.#"]
    inbox = Queue(root, "inbox")
    for pattern in patterns * (op == "unsubscribe"):
        inbox.subscribe(topic=pattern)
    with connect("sender") as link:
        assert outcome(link, op, queue="inbox", topic="orders.paid") == "forbidden"
    with connect("listener") as link:
        found = {pattern: outcome(link, op, queue="inbox", topic=pattern) for pattern in patterns}
    assert found == {pattern: "ok" if pattern in allowed else "forbidden" for pattern in patterns}
    assert inbox.skips().keys() == (set(allowed) if op == "subscribe" else set(patterns) - set(allowed))


def test_result_of_a_publish_names_only_queues_that_the_token_sees(connect, root, publish):
    served = subscribed(root, "#", "mine.a", SECRET)
    for queue in subscribed(root, "#", "mine.full", f"{SECRET}.full", when_full="skip"):
        queue.set(max_bytes=1)
    for token, queues, skipped in [
        ("publisher", [], []),
        ("produce", ["mine.a"], ["mine.full"]),
        ("produce-all", ["mine.a", SECRET], ["mine.full", f"{SECRET}.full"]),
    ]:
        with connect(token) as link:
            result = publish(link)
        assert (sorted(result["queues"]), result["skipped"]) == (queues, skipped)
    assert [queue.counts() for queue in served] == [{"ready": 3}] * 2


@pytest.mark.parametrize("order", [("root", "produce"), ("produce", "root")], ids=" then ".join)
def test_resend_is_filtered_for_the_token_that_sends_it(connect, root, publish, once, order):
    queues = subscribed(root, "#", "mine.a", SECRET)
    subscribed(root, "#", f"{SECRET}.full", when_full="skip")[0].set(max_bytes=1)
    for token in order * 2:
        with connect(token) as link:
            result = publish(link, once)
        assert "mine.a" in result["queues"] and (token == "root" or SECRET not in json.dumps(result))
    assert [queue.counts() for queue in queues] == [{"ready": 1}] * 2


@pytest.mark.parametrize("args", [{"body": "long"}, {"messages": [{"body": "long"}]}], ids=list)
@pytest.mark.parametrize("first", ["root", "produce"])
def test_refusal_names_only_a_queue_that_the_token_sees(connect, root, publish, once, args, first):
    subscribed(root, "#", SECRET)[0].set(max_bytes=1)
    for token, resend in ("produce", None), (first, once), ("produce", once):
        with connect(token) as link, refused("queue_full") as refusal:
            publish(link, resend, **args)
        assert token == "root" or SECRET not in json.dumps(refusal.value.error)
    with connect("produce-all") as link, refused("queue_full", SECRET):
        publish(link, **args)


def test_resent_publish_needs_the_right_on_its_topic(connect, root, once):
    subscribed(root, "#", "mine.a")
    args = {"topic": "theirs", "body": "", "once": once}
    root.call("publish", **args)
    with connect("produce") as link:
        assert outcome(link, "publish", **args) == "forbidden"
        assert outcome(link, "publish", **args | TOPIC) == "bad_request"


def test_forbidden_publish_does_not_tell_whether_anyone_listens(connect, root):
    with connect("produce") as link:
        assert outcome(link, "publish", topic="theirs", body="") == "forbidden"
        assert outcome(link, "publish", topic="theirs", body="", must=False) == "forbidden"


@pytest.mark.parametrize(
    ("token", "seen", "with_bodies"),
    [
        *((token, ["mine.a"], []) for token in ("monitor", "produce", "results")),
        *((token, ["mine.a"], ["mine.a"]) for token in ("consume", "admin")),
        ("monitor-all", ["mine.a", SECRET], []),
        ("auditor", ["mine.a", SECRET], ["mine.a"]),
        ("publisher", [], []),
    ],
)
def test_listings_hold_what_a_token_sees_and_bodies_need_consume(connect, root, token, seen, with_bodies):
    for queue in subscribed(root, "t", "mine.a", SECRET):
        queue.plan(every_ms=DAY, headers={"a": "b"})
    with connect(token) as link:
        rows = listed(link, "schedules", bodies=True)
        assert rows == [row for name in seen for row in listed(link, "schedules", queue=name)]
        assert (
            [row["queue"] for row in rows] == [row["queue"] for row in listed(link, "subscriptions")] == seen
        )
        for field in "body", "headers":
            assert [row["queue"] for row in rows if field in row] == with_bodies
        assert link.call("stats").items() >= dict.fromkeys(["schedules", "subscriptions"], len(seen)).items()


@pytest.mark.parametrize("op", ["schedules", "subscriptions"])
def test_cursor_tells_nothing_of_other_queues_and_opens_none(connect, root, op):
    hidden = [f"{first}-{SECRET}-{number}" for first in "az" for number in range(3)]
    for name in *hidden, "mine.a", "mine.b":
        label = SECRET if name in hidden else "open"
        for own in label, f"{label}.2":
            subscribed(root, own, name)[0].plan(own, every_ms=DAY)

    def walk(link):
        found = [link.call(op, max=1)]
        while found[-1]["cursor"] is not None:
            found.append(link.call(op, max=1, cursor=found[-1]["cursor"]))
        return found

    with connect("root") as link:
        others_cursors = [page["cursor"] for page in walk(link)]
    with connect("monitor") as link:
        for cursor in others_cursors:
            assert SECRET not in str(listed(link, op, cursor=cursor))
            assert {row["queue"] for row in listed(link, op, queue="mine.b", cursor=cursor)} <= {"mine.b"}
        beside_others = walk(link)
        for name in hidden:
            root.call("delete", queue=name)
        assert walk(link) == beside_others
    assert sum(len(page[op]) for page in beside_others) == 4
