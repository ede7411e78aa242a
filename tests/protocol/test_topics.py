"""Subscriptions, and one message to many queues."""

import itertools
import random
import re
from contextlib import closing

import pytest

from qd.settings.config import Limits
from tests.protocol.helpers import DAY, HOUR, MIB, MINUTE, Queue, listed, pages, refused, subscribed
from tests.support.harness import Harness
from tests.support.memory_disk import MemoryDisk

NOBODY = {"queues": {}, "skipped": []}


def publish(link, topic="t", **args):
    body = {} if args.keys() & {"bodies", "messages"} else {"body": "b"}
    return link.call("publish", topic=topic, **body | args)


def reached(link, topic):
    return sorted(publish(link, topic, must=False)["queues"])


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("orders.paid", "orders.paid", "orders Orders.paid orders.paid.eu orders.paidx ordersxpaid"),
        ("orders.*", "orders.paid orders.* orders.# orders.", "orders orders.eu.paid x.orders.paid"),
        ("orders.#", "orders orders.paid orders.eu.paid orders.", "ordersx x.orders"),
        ("*.paid", "orders.paid .paid", "paid eu.orders.paid"),
        ("#.paid", "paid orders.paid paid.eu.paid", "paid.eu unpaid"),
        ("a.#.z", "a.z a.b.z a.z.z a.b.c.z", "a z a.z.b"),
        ("#", "a a.b.c . # *", ""),
        ("*", "a # a/b", "a.b ."),
        ("#.*.#", "a a.b.c", ""),
        ("or*.p#", "or*.p#", "orders.paid or.p"),
        ("**.##", "**.##", "a.b"),
        ("a..é", "a..é", "a.é a.b.é"),
        ("a.b", "a.b", "a.* a.# # *.*"),
        ("#.a." * 60 + "b", "a." * 60 + "b " + "a." * 127 + "b", "a." * 127 + "a " + "a." * 59 + "b"),
    ],
    ids=lambda text: text[:12],
)
def test_pattern_matches_these_topics(harness, jobs, pattern, matching, others):
    jobs.subscribe(topic=pattern)
    assert [topic for topic in f"{matching} {others}".split() if reached(harness, topic)] == matching.split()


def test_matches_follow_any_series_of_subscribes_and_unsubscribes(harness):
    def matches(pattern, topic):
        parts = [{"*": r"\.[^.]*", "#": r"(\.[^.]*)*"}.get(word, rf"\.{word}") for word in pattern.split(".")]
        return re.fullmatch("".join(parts), f".{topic}")

    rng, held = random.Random(16), set()
    topics = [".".join(words) for length in (1, 2, 3, 4) for words in itertools.product("ab", repeat=length)]
    for step in range(400):
        if held and rng.random() < 0.35:
            queue, pattern = rng.choice(sorted(held))
            assert Queue(harness, queue).unsubscribe(topic=pattern) == {"removed": True}
            held.remove((queue, pattern))
        elif rng.random() < 0.1:
            harness.call("delete", queue=(gone := rng.choice("pqrstuvw")))
            held = {(queue, pattern) for queue, pattern in held if queue != gone}
        else:
            queue, pattern = rng.choice("pqrstuvw"), ".".join(rng.choices("aabb*#", k=rng.randint(1, 4)))
            Queue(harness, queue).subscribe(topic=pattern)
            held.add((queue, pattern))
        if step % 100 == 99:
            harness.restart()
        topic = rng.choice(topics)
        assert reached(harness, topic) == sorted({queue for queue, it in held if matches(it, topic)})
    assert [(row["queue"], row["topic"]) for row in listed(harness, "subscriptions", max=3)] == sorted(held)


def test_each_queue_gets_one_copy_with_ids_in_the_order_of_names(harness):
    c, a, b = subscribed(harness, "orders.*", "c", "a", "b")
    for pattern in "#", "orders.paid", "#.#":
        b.subscribe(topic=pattern)
    result = publish(harness, "orders.paid", bodies=["é", b"\xff"])
    assert result == {
        "queues": {it.name: [m["id"] for m in it.peek(max=9)["messages"]] for it in (a, b, c)},
        "skipped": [],
    }
    every = [message_id for name in "abc" for message_id in result["queues"][name]]
    assert every == sorted(set(every))
    assert [it.fired("body") for it in (a, b, c)] == [["é", b"\xff"]] * 3


def test_copy_carries_the_topic_and_every_option_of_a_put(harness):
    options = {"headers": {"a": "b"}, "priority": 2, "group": "g", "tenant": "t", "key": "k", "keep_ms": DAY}
    options |= {"delay_ms": MINUTE, "max_attempts": 2, "backoff_ms": 5, "backoff_max_ms": 6, "ttl_ms": HOUR}
    plain, queues = Queue(harness, "plain"), subscribed(harness, "a.#", "x", "y")
    wanted = plain.message(plain.put("b", **options))
    result = publish(harness, "a.b", **options)
    for queue in queues:
        [message_id] = result["queues"][queue.name]
        assert queue.message(message_id) == wanted | {"id": message_id, "topic": "a.b"}
    harness.advance(MINUTE + HOUR)
    assert [queue.stats()["expired_total"] for queue in queues] == [1, 1]


def test_messages_have_options_of_their_own_in_each_queue(harness):
    queues = subscribed(harness, "t", "a", "b")
    messages = [
        {"body": "1", "key": "k"},
        {"body": "2", "priority": 1, "headers": {}},
        {"body": "3", "key": "k"},
    ]
    result = publish(harness, messages=messages, headers={"h": "shared"})
    for queue in queues:
        first, _, third = result["queues"][queue.name]
        found = [(it["body"], it.get("headers"), it["topic"]) for it in queue.pop(max=9)["messages"]]
        assert first == third and found == [("2", None, "t"), ("1", {"h": "shared"}, "t")]
    with refused("bad_request", "priority") as refusal:
        publish(harness, messages=[{"body": "1"}, {"body": "2", "priority": 256}])
    assert refusal.value.error["index"] == 1


def test_copies_are_independent_also_through_compaction(harness):
    acked, dead, deleted, stays = subscribed(harness, "t", "acked", "dead", "deleted", "stays")
    acked.set(keep_ms=DAY)
    publish(harness, body=(body := bytes(range(256)) * 10))
    acked.settle("ack", acked.take())
    dead.settle("nack", dead.take(), dead=True)
    deleted.delete()
    harness.call("compact")
    harness.restart()
    for queue, state in (acked, "done"), (dead, "dead"), (stays, "ready"):
        assert [(it["body"], it["topic"]) for it in queue.peek(state=state)["messages"]] == [(body, "t")]
    assert "keep_ms" not in stays.peek()["messages"][0]


def test_waiting_takes_get_their_copies(harness):
    tags = [queue.wait() for queue in subscribed(harness, "t", "a", "b")]
    publish(harness)
    assert [harness.result(tag)["messages"][0]["topic"] for tag in tags] == ["t", "t"]


def test_keys_work_for_each_queue_and_a_duplicate_needs_no_room(harness):
    holds, free = subscribed(harness, "t", "holds", "free")
    holds.set(max_messages=1)
    holder = holds.put("earlier", key="k")
    first = publish(harness, key="k")
    assert first["queues"]["holds"] == [holder] and publish(harness, key="k") == first
    assert (holds.bodies(), free.bodies()) == (["earlier"], ["b"])
    publish(harness, body="newer", key="k", replace=True)
    assert (holds.fired("body"), free.fired("body")) == (["newer"], ["newer"])


def test_no_subscriber_is_not_found_unless_it_need_not_be(harness, jobs):
    jobs.subscribe(topic="another")
    with refused("not_found", "unheard"):
        publish(harness, "unheard")
    written = harness.call("stats")["log_bytes"]
    assert publish(harness, "unheard", must=False) == NOBODY
    assert harness.call("stats").items() >= {"log_bytes": written, "queues": 1, "put_total": 0}.items()
    assert publish(harness, "another", bodies=[]) == {"queues": {"jobs": []}, "skipped": []}


def test_subscribing_brings_no_earlier_message_and_unsubscribing_takes_none_away(harness, jobs):
    assert jobs.unsubscribe(topic="a.*") == {"removed": False} and not jobs.exists()
    publish(harness, "a.before", must=False)
    assert [jobs.subscribe(topic="a.*") for _ in range(2)] == [{}, {}]
    assert jobs.stats()["subscriptions"] == 1
    publish(harness, "a.during")
    assert [jobs.unsubscribe(topic=it)["removed"] for it in ("a.during", "a.*", "a.*")] == [
        False,
        True,
        False,
    ]
    assert (reached(harness, "a.after"), jobs.fired("topic")) == ([], ["a.during"])


def test_purge_leaves_subscriptions_and_delete_drops_them(harness, jobs):
    jobs.subscribe(topic="t")
    jobs.purge(state="all")
    assert reached(harness, "t") == ["jobs"]
    jobs.delete()
    jobs.put("the same name again")
    assert (reached(harness, "t"), harness.call("stats")["subscriptions"]) == ([], 0)


@pytest.mark.parametrize("limit", ["max_messages", "max_bytes"])
def test_one_full_queue_refuses_the_whole_publish(harness, limit):
    first, full, last = subscribed(harness, "t", "first", "full", "last")
    [skips] = subscribed(harness, "t", "a skipper", when_full="skip")
    for queue in full, skips:
        queue.set(**{limit: 1})
    with refused("queue_full", "full"):
        publish(harness, messages=[{"body": "1", "key": "k"}, {"body": "2"}])
    assert (harness.call("stats")["put_total"], skips.skips()) == (0, {"t": 0})
    assert "duplicate" not in first.keyed("k") and last.counts() == {}


def test_full_queue_that_skips_gets_none_of_the_messages_and_counts_them(harness):
    [roomy], [tight] = subscribed(harness, "t", "roomy"), subscribed(harness, "t", "tight", when_full="skip")
    tight.subscribe(topic="#", when_full="skip")
    tight.subscribe(topic="another")
    tight.set(max_messages=2)
    result = publish(harness, bodies=list("xyz"))
    assert (list(result["queues"]), result["skipped"], tight.counts()) == (["roomy"], ["tight"], {})
    roomy.delete()
    assert publish(harness, bodies=list("xy"))["skipped"] == []
    assert publish(harness) == {"queues": {}, "skipped": ["tight"]}
    for disturb in harness.settle, harness.restart, harness.checkpoint, harness.restart:
        disturb()
        assert tight.skips() == {"#": 4, "another": 0, "t": 4}
        assert tight.stats()["publish_skipped_total"] == harness.call("stats")["publish_skipped_total"] == 4


def test_one_subscription_that_refuses_outweighs_those_that_skip(harness, jobs):
    jobs.set(max_messages=1)
    jobs.put("x")
    jobs.subscribe(topic="t", when_full="skip")
    jobs.subscribe(topic="#", when_full="skip")
    publish(harness)
    jobs.subscribe(topic="#")
    with refused("queue_full"):
        publish(harness)
    row = {"queue": "jobs", "topic": "#", "when_full": "refuse", "skipped_total": 1}
    assert jobs.subscriptions() == {
        "subscriptions": [row, row | {"topic": "t", "when_full": "skip"}],
        "cursor": None,
    }


def test_full_disk_refuses_a_publish_whole_even_where_queues_skip():
    with closing(Harness(MemoryDisk(capacity=600 << 10))) as harness:
        queues, count = subscribed(harness, "t", *"abcdefgh", when_full="skip"), 0
        with refused("disk_full"):
            while True:
                assert publish(harness, body=bytes(2000))["skipped"] == []
                count += 1
        assert queues[0].unsubscribe(topic="t") == {"removed": True}
        harness.restart()
        assert count and [queue.counts() for queue in queues] == [{"ready": count}] * 8


@pytest.mark.parametrize("most", [1, 2, 100])
def test_listing_goes_by_queue_and_then_topic(harness, most):
    every = [(queue, topic) for queue in ("a", "a.b", "b") for topic in ("#", "*.x", "x", "x.y")]
    for queue, topic in reversed(every):
        Queue(harness, queue).subscribe(topic=topic)
    for args, wanted in ({}, every), ({"queue": "a"}, every[:4]), ({"queue": "missing"}, []):
        found = list(pages(harness, "subscriptions", max=most, **args))
        assert [(row["queue"], row["topic"]) for page in found for row in page] == wanted
        assert max(map(len, found)) <= most


def test_publish_in_atomic_sees_earlier_steps_and_is_seen_by_later_ones(harness, jobs):
    a, b = subscribed(harness, "t", "a", "b")
    a.set(max_messages=1)
    a.put("in the way")
    ops = [
        ["ack", {"lease": a.take()["lease"], "all": True}],
        ["put", {"queue": "b", "body": "first", "key": "k"}],
        ["publish", {"topic": "t", "messages": [{"body": "event", "key": "k"}]}],
        ["put", {"queue": "a", "body": "duplicate", "key": "k"}],
        ["cancel", {"queue": "a", "key": "k", "must": True}],
        ["publish", {"topic": "t", "body": "last"}],
        ["publish", {"topic": "unheard", "body": "", "must": False}],
    ]
    _, put, published, duplicate, _, _, unheard = harness.call("atomic", ops=ops)["results"]
    assert (published["queues"], unheard) == ({"a": duplicate["ids"], "b": put["ids"]}, NOBODY)
    harness.restart()
    assert (a.fired("body"), b.fired("body")) == (["last"], ["first", "last"])


@pytest.mark.parametrize(
    ("code", "step"),
    [
        ("not_found", ["publish", {"topic": "unheard", "body": ""}]),
        ("queue_full", ["publish", {"topic": "t", "body": ""}]),
        ("queue_full", ["put", {"queue": "a", "body": ""}]),
        ("lease_lost", ["ack", {"lease": 99_999, "all": True}]),
    ],
)
def test_refused_step_undoes_a_publish_and_what_it_skipped(harness, code, step):
    [a], [skips] = subscribed(harness, "t", "a"), subscribed(harness, "t", "skips", when_full="skip")
    a.set(max_messages=1)
    skips.set(max_bytes=1)
    ops = [["publish", {"topic": "t", "body": "long"}], step]
    with refused(code) as refusal:
        harness.call("atomic", ops=ops)
    assert (refusal.value.error["index"], a.counts(), skips.skips()) == (1, {}, {"t": 0})
    assert harness.call("atomic", ops=ops[:1])["results"][0]["skipped"] == ["skips"]
    assert skips.skips() == {"t": 1}


@pytest.mark.parametrize("in_atomic", [False, True])
def test_resend_gets_the_first_outcome_whoever_subscribes_meanwhile(harness, in_atomic):
    def send(seq, topic):
        args, once = {"topic": topic, "body": "long"}, ["client", seq, 1]
        if in_atomic:
            return harness.call("atomic", ops=[["publish", args]], once=once)
        return harness.call("publish", **args, once=once)

    [a], [skips] = subscribed(harness, "t", "a"), subscribed(harness, "t", "skips", when_full="skip")
    skips.set(max_bytes=1)
    first = send(1, "t")
    with refused("not_found"):
        send(2, "unheard")
    [late] = subscribed(harness, "#", "late")
    for disturb in harness.settle, harness.restart, harness.checkpoint, harness.restart:
        disturb()
        assert send(1, "t") == first
        with refused("not_found"):
            send(2, "unheard")
    assert (a.counts(), late.counts(), skips.skips()) == ({"ready": 1}, {}, {"t": 1})


def test_resent_subscribe_and_unsubscribe_change_nothing(harness, jobs):
    jobs.subscribe(topic="t", once=["client", 1, 1])
    jobs.unsubscribe(topic="t", once=["client", 2, 1])
    harness.restart()
    assert (jobs.subscribe(topic="t", once=["client", 1, 1]), jobs.skips()) == ({}, {})
    jobs.subscribe(topic="t")
    assert (jobs.unsubscribe(topic="t", once=["client", 2, 1]), jobs.skips()) == ({"removed": True}, {"t": 0})


def test_seq_that_is_used_for_another_topic_is_refused(harness, jobs):
    jobs.subscribe(topic="#")
    publish(harness, "a", once=["client", 1, 1])
    with refused("bad_request", "once"):
        publish(harness, "b", once=["client", 1, 1])
    assert jobs.fired("topic") == ["a"]


def test_every_copy_counts_towards_the_limits_skipped_or_not():
    with closing(Harness(limits=Limits(messages=12, frame=MIB, body=MIB // 2))) as link:
        queues = subscribed(link, "t", *"abcd", when_full="skip")
        queues[0].set(max_bytes=1)
        eight, large = {"topic": "t", "bodies": ["xx"] * 2}, {"topic": "t", "body": bytes(MIB // 8 + 1)}
        headers = {"h": "x" * 60_000}
        for op, args in [
            ("publish", {"topic": "t", "bodies": ["xx"] * 4}),
            ("publish", {"topic": "t", "messages": [{"body": "xx"}] * 4}),
            ("publish", {"topic": "t", "body": bytes(MIB // 4 + 1)}),
            ("publish", {"topic": "t", "body": "é" * (MIB // 8 + 1)}),
            ("publish", {"topic": "t", "messages": [{"body": bytes(30_000)}] * 3, "headers": headers}),
            ("publish", {"topic": "t", "bodies": [bytes(70_000)] * 3, "headers": headers}),
            ("atomic", {"ops": [["publish", eight]] * 2}),
            ("atomic", {"ops": [["publish", eight], ["put", {"queue": "b", "bodies": [""] * 5}]]}),
            ("atomic", {"ops": [["publish", large]] * 2}),
        ]:
            with refused("too_large"):
                link.call(op, **args)
        assert link.call("stats").items() >= {"put_total": 0, "publish_skipped_total": 0}.items()
        publish(link, bodies=["xx"] * 3)
        publish(link, body=bytes(MIB // 4))
        assert link.call("stats")["ready"] == 12
