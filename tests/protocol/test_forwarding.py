"""The outgoing batch of a source, and the receipts of a destination."""

import json

import msgpack
import pytest

from qd.settings.config import Limits
from qd.writer.space import Space
from tests.protocol.helpers import DAY, HOUR, MINUTE, Queue, bodies, ids, refused
from tests.support.command import Qd
from tests.support.guarded import Guarded, outcome
from tests.support.harness import Harness
from tests.support.memory_disk import MemoryDisk

RECEIPT = {"source": "edge", "forwarder": 7, "batch": 5, "first": 10, "last": 12}
STANDING = {"forwarder": 7, "batch": 5, "last": 12}


def send_out(queue, most=100, holder="a run"):
    return queue.take(forward=holder, max=most)


def receive(queue, *texts, **changes):
    messages = [{"body": text} for text in texts]
    return queue.link.call("put", queue=queue.name, messages=messages, receipt=RECEIPT | changes)


def drained(queue):
    return "".join(iter(lambda: "".join(bodies(queue.pop())), ""))


# The source


def test_every_take_gets_the_same_batch_until_it_is_acked(queue, elsewhere):
    queue.fill("abc")
    batch = send_out(queue, 2)
    queue.put("urgent", priority=9)
    queue.set(paused=True)
    assert (bodies(batch), batch["holder"]) == (["a", "b"], "a run")
    assert send_out(elsewhere(), 1, "another run") == batch
    with refused("bad_request", "never runs out"):
        queue.link.call("extend", lease=batch["lease"], lease_ms=1)
    queue.settle("ack", batch)
    assert send_out(queue) == {"messages": []}
    queue.set(paused=False)
    assert bodies(send_out(queue)) == ["c", "urgent"]


def test_a_batch_never_runs_out_and_spends_no_attempt(jobs, harness):
    number = jobs.put("a", max_attempts=1)
    batch = send_out(jobs)
    harness.advance(1000 * DAY)
    assert send_out(jobs) == batch
    jobs.settle("release", batch)
    assert (jobs.state(number), jobs.message(number)["attempt"]) == ("ready", 0)


def test_no_limit_of_the_queue_or_of_a_tenant_holds_a_batch_back(queue):
    queue.set(concurrency=1, rate_per_s=0.001)
    queue.set_tenant("p", paused=True)
    queue.flood(a=2, p=2)
    assert bodies(queue.take()) == ["a0"]
    assert bodies(send_out(queue)) == ["a1", "p0", "p1"]


def test_a_group_goes_whole_unless_a_worker_has_its_first(queue):
    queue.fill("ab", group="busy")
    queue.take()
    queue.fill("cde", group="free")
    batch = send_out(queue)
    assert bodies(batch) == list("cde")
    queue.put("f", group="free")
    found = queue.scan(match={"group": "free"}, group_places=True)["messages"]
    first, second, third, last = (it["group_place"] for it in found)
    assert 0 == first < second <= third < last
    queue.settle("release", batch)
    assert drained(queue) == "cdef"


@pytest.mark.parametrize("later", ["before", "after"])
@pytest.mark.parametrize("op", ["ack", "cancel"])
def test_a_group_keeps_its_order_when_its_first_leaves_the_batch(queue, op, later):
    first, *_ = queue.fill("abc" if later == "before" else "ab", group="g")
    batch = send_out(queue, 2)
    if op == "ack":
        queue.link.call("ack", lease=batch["lease"], ids=[first])
    else:
        queue.cancel(id=first, force=True)
    if later == "after":
        queue.put("c", group="g")
    assert drained(queue) == ""
    queue.settle("release", batch)
    assert drained(queue) == "bc"


def test_a_group_keeps_its_order_when_its_first_gives_way_to_a_follow_up(queue):
    queue.put("a", group="g", key="k")
    queue.fill("bc", group="g")
    batch = send_out(queue, 2)
    queue.put("d", group="g", key="k", replace=True)
    queue.settle("release", batch)
    assert drained(queue) == "bcd"


def test_options_are_those_of_a_copy_made_now(jobs, harness):
    lasting = {"priority": 3, "group": "g", "key": "k", "tenant": "t", "keep_ms": DAY, "max_attempts": 2}
    jobs.put("ready", ttl_ms=HOUR, dedup_ms=2 * HOUR, **lasting)
    jobs.put("debounced", key="d", replace=True, delay_ms=DAY)
    jobs.put("delayed", at_ms=(due := harness.wall_ms + 30 * MINUTE), ttl_ms=HOUR)

    def options():
        return [it["options"] for it in send_out(jobs)["messages"]]

    assert options() == [lasting | {"ttl_ms": HOUR, "dedup_ms": 2 * HOUR}, {"at_ms": due, "ttl_ms": HOUR}]
    harness.advance(HOUR)
    assert options() == [None, {"ttl_ms": 30 * MINUTE}]


def test_what_expired_long_ago_in_a_batch_pushes_nothing_out_of_the_history(jobs, harness):
    jobs.set(max_bytes=10)
    jobs.put("expired", ttl_ms=MINUTE, keep_ms=MINUTE)
    batch = send_out(jobs)
    jobs.put("ack", keep_ms=DAY)
    jobs.settle("ack", jobs.take(), result="kept")
    harness.advance(HOUR)
    jobs.settle("release", batch)
    assert (jobs.counts(), jobs.bodies("done")) == ({}, ["ack"])


def test_a_batch_ends_before_a_member_of_a_flow(jobs):
    jobs.put("plain")
    member = jobs.put("member", flow="f")
    jobs.settle("ack", batch := send_out(jobs))
    assert bodies(batch) == ["plain"]
    with refused("bad_request", f"message {member}", "'f'"):
        send_out(jobs)


def test_a_batch_fits_a_reply_and_comes_in_pieces_once_replies_are_smaller(jobs, harness):
    label = "x" * 255
    jobs.fill(["a"] * 100, group=label, tenant=label)
    batch = send_out(jobs)
    harness.limits = Limits(body=1 << 10, frame=64 << 10)
    harness.restart()
    pieces = []
    while (piece := send_out(jobs))["messages"]:
        assert piece["lease"] == batch["lease"] and len(msgpack.packb(piece)) < harness.limits.frame
        harness.call("ack", lease=piece["lease"], ids=ids(piece))
        pieces += piece["messages"]
    assert pieces == batch["messages"]


def test_waiting_forwarders_get_a_batch_and_a_waiting_worker_does_not(queue):
    first, second = queue.wait(forward="first", max=9), queue.wait(forward="second")
    worker = queue.wait()
    queue.fill("ab")
    batch = queue.link.result(first)
    assert (bodies(batch), batch["holder"], send_out(queue)) == (["a", "b"], "first", batch)
    for tag in second, worker:
        queue.link.call("abort", tag=tag)
    assert queue.link.result(second) in (batch, {"messages": []})
    assert queue.link.result(worker) == {"messages": []}


def test_one_put_is_not_handed_to_a_waiting_forwarder_as_to_a_worker(queue):
    tag = queue.wait(forward="a run")
    queue.put("a")
    assert queue.link.result(tag) == send_out(queue)


def test_a_waiting_forwarder_is_refused_when_a_member_of_a_flow_comes(jobs, harness):
    tag = jobs.wait(forward="a run")
    jobs.put("member", flow="f")
    with refused("bad_request", "'f'"):
        harness.result(tag)
    assert (jobs.stats()["waiting"], bodies(jobs.take())) == (0, ["member"])


def test_an_export_has_held_messages_with_their_times(queue, qd_daemon):
    queue.fill("ab", group="g")
    queue.put("later", at_ms=9 * 10**12)
    send_out(queue)
    exported = Qd(qd_daemon.url)("export", queue.name).stdout
    assert [json.loads(line)["body"] for line in exported.splitlines()] == ["a", "b", "later"]
    copy = Queue(queue.link, f"{queue.name}-copy")
    Qd(qd_daemon.url)("import", copy.name, input=exported)
    assert (copy.bodies(), copy.peek(state="delayed")["messages"][0]["due_at_ms"]) == (["a", "b"], 9 * 10**12)


def test_a_batch_on_an_outgrown_disk_stops_neither_its_forwarder_nor_workers(monkeypatch):
    harness = Harness(MemoryDisk(capacity=400 << 10))
    outbox, jobs = Queue(harness, "outbox"), Queue(harness, "jobs")
    outbox.put("a")
    batch = send_out(outbox)
    with refused("disk_full"):
        while True:
            jobs.fill(["x"] * 200)
    monkeypatch.setattr(Space, "_room_to_split", -1)
    assert send_out(outbox) == batch
    assert jobs.take()["messages"]
    harness.close()


def test_a_backlog_behind_a_batch_is_put_down_to_forwarding(jobs, harness):
    jobs.fill("ab")
    send_out(jobs, 1)
    harness.advance(HOUR)
    assert [(it["kind"], it.get("reason")) for it in jobs.attention()["findings"]] == [("old", "forwarding")]


@pytest.mark.parametrize(
    "args",
    [
        *({"forward": it} for it in ("", 7, True, b"run")),
        *({"forward": "a run"} | it for it in ({"lease_ms": 9}, {"expire_on_close": True})),
    ],
)
def test_a_bad_take_holds_nothing(queue, args):
    queue.put("a")
    with refused("bad_request", "forward"):
        queue.take(**args)
    assert queue.counts() == {"ready": 1}


def test_a_holder_and_a_source_have_at_most_255_bytes(queue):
    with refused("too_large", "forward"):
        send_out(queue, holder="é" * 128)
    with refused("too_large", "source"):
        receive(queue, "a", source="é" * 128)


def test_only_a_take_of_one_queue_forwards(queue, other):
    with refused("bad_request", "one queue"):
        queue.link.call("take", queue=[queue.name, other.name], forward="a run")
    with refused("bad_request", "forward"):
        queue.pop(forward="a run")


# The destination


@pytest.mark.parametrize(
    ("changes", "is_stored"),
    [
        ({}, False),
        ({"first": 12, "last": 14}, False),
        ({"first": 13, "last": 13}, True),
        ({"first": 13, "last": 13, "forwarder": 8}, False),
        ({"first": 13, "last": 13, "batch": 4}, False),
        ({"batch": 6, "forwarder": 8}, True),
        ({"source": "another edge"}, True),
    ],
)
def test_a_part_is_stored_only_if_it_is_past_the_receipt(queue, changes, is_stored):
    assert "receipt" not in receive(queue, "a")
    result = receive(queue, "b", **changes)
    assert (result.get("receipt"), len(result["ids"])) == ((None, 1) if is_stored else (STANDING, 0))
    assert queue.bodies() == ["a", "b"][: 1 + is_stored]


def test_an_empty_or_refused_part_leaves_no_receipt(queue):
    assert (receive(queue)["ids"], queue.exists()) == ([], False)
    queue.set(max_messages=1)
    with refused("queue_full") as refusal:
        receive(queue, "a", "b")
    assert "index" not in refusal.value.error
    assert receive(queue, "a")["ids"]
    assert receive(queue, "a")["receipt"] == STANDING


def test_a_part_has_an_id_for_each_message_however_alike_they_are(queue):
    holder = queue.put("held", key="k")
    messages = [{"body": "a"}, {"body": b"b"}, {"body": "", "key": "k"}]
    messages += [{"body": body, "group": "g"} for body in "cd"]
    result = queue.link.call("put", queue=queue.name, messages=messages, receipt=RECEIPT)
    assert (result["duplicates"], result["ids"][2]) == ([2], holder)
    stored = [(it["body"], it.get("group")) for it in map(queue.message, result["ids"])]
    assert stored == [("a", None), (b"b", None), ("held", None), ("c", "g"), ("d", "g")]


def test_a_receipt_stands_on_a_full_disk():
    harness = Harness(MemoryDisk(capacity=400 << 10))
    queue = Queue(harness, "jobs")
    receive(queue, "a")
    with refused("disk_full"):
        while True:
            queue.put("x" * 3000)
    assert receive(queue, "a")["receipt"] == STANDING
    with refused("disk_full"):
        receive(queue, "b", batch=6)
    assert receive(queue, batch=4)["receipt"] == STANDING
    harness.close()


def test_a_receipt_keeps_an_empty_queue_until_that_is_deleted(jobs, harness):
    receive(jobs, "a")
    jobs.pop()
    for _ in range(3):
        harness.advance(DAY)
    assert receive(jobs, "a")["receipt"] == STANDING
    jobs.delete()
    assert receive(jobs, "a")["ids"]


@pytest.mark.parametrize(
    "receipt",
    [
        *({name: it for name, it in RECEIPT.items() if name != missing} for missing in RECEIPT),
        *(RECEIPT | it for it in ({"first": 13}, {"source": ""}, {"other": 1})),
        *(RECEIPT | {"forwarder": it} for it in ("7", -1, 2**53, None)),
        {},
        "edge",
    ],
)
def test_a_bad_receipt_stores_nothing(queue, receipt):
    with refused("bad_request"):
        queue.link.call("put", queue=queue.name, messages=[{"body": "a"}], receipt=receipt)
    assert not queue.exists()


def test_a_receipt_goes_only_beside_the_messages_of_a_plain_put(queue, wire):
    part = {"messages": [{"body": "a"}], "receipt": RECEIPT}
    for op, args in (
        ("put", {"queue": queue.name, "body": "a", "receipt": RECEIPT}),
        ("put", {"queue": queue.name, "messages": [{"body": "a", "receipt": RECEIPT}]}),
        ("atomic", {"ops": [["put", {"queue": queue.name} | part]]}),
        ("publish", {"topic": "t"} | part),
    ):
        with refused("bad_request", "receipt"):
            wire.call(op, **args)
    assert not queue.exists()


def test_each_side_needs_only_its_own_right_over_tcp_and_http(tmp_path):
    with Guarded(tmp_path) as daemon:
        for name, connect in ("mine.tcp", daemon.tcp), ("mine.http", daemon.http):
            with connect("produce") as producer, connect("consume") as consumer:
                part = {"messages": [{"body": "a"}], "receipt": RECEIPT}
                for link, queue in (consumer, name), (producer, "theirs"):
                    assert outcome(link, "put", queue=queue, **part) == "forbidden"
                for link, queue in (producer, name), (consumer, "theirs"):
                    assert outcome(link, "take", queue=queue, forward="a run") == "forbidden"
                assert producer.call("put", queue=name, **part)["ids"]
                assert producer.call("put", queue=name, **part)["receipt"] == STANDING
                batch = send_out(Queue(consumer, name))
                assert [(it["body"], it["options"]) for it in batch["messages"]] == [("a", {})]
                assert send_out(Queue(consumer, name), holder="another run") == batch
                assert consumer.call("ack", lease=batch["lease"], ids=ids(batch)) == {"count": 1}
