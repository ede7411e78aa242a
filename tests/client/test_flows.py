"""Flows of plain puts, with both clients."""

import threading
from datetime import timedelta

import pytest

from qd_client import BadRequest, Client, FlowCancelled, NotFound, ResultLost, Unreachable
from tests.support.environment import eventually


def ids(members):
    return [member.id for member in members]


def test_a_graph_runs_in_order_and_its_members_read_their_inputs(client, queue):
    with client.flow(queue) as flow:
        tidy = flow.add(queue, "tidy", after="flow", needs="end")
        one, two = flow.put(queue, json=1), flow.add(queue, json=2)
        total = flow.put(queue, "total", after=[two, one, two])
    assert (client.stats(queue)["ready"], client.stats(queue)["pending"]) == (2, 2)
    assert ids(client.peek(queue, 9, state="waiting")) == [total.id, tidy.id]

    for message in client.take_many(queue, 9):
        assert message.flow == flow.name
        message.ack(json=message.json() * 10)
    assert [(it.id, it.result) for it in client.inputs(total.queue, total.id)] == [
        (two.id, "20"),
        (one.id, "10"),
    ]
    assert [client.pop(queue).body, client.pop(queue).body] == ["total", "tidy"]

    info = flow.wait(5)
    assert (info.name, info.status, info.counts["acked"]) == (flow.name, "done", 4)
    assert [(it.after, it.needs) for it in flow.members("acked")][2:] == [
        ([two.id, one.id], "success"),
        ("flow", "end"),
    ]


def test_names_are_unique_and_list_by_time(client, queue):
    names = []
    for _ in range(5):
        with client.flow(queue) as flow:
            flow.put(queue, "x")
        names.append(flow.name)
    client.cancel_flow(names[1])
    assert [it.name for it in client.flows(queue)] == names
    assert [it.name for it in client.flows(queue, status="cancelled")] == [names[1]]


def test_a_block_that_raises_or_is_refused_stores_nothing(client, queue):
    with pytest.raises(KeyError), client.flow(queue) as flow:
        member = flow.put(queue, "x")
        raise KeyError
    with pytest.raises(NotFound), client.flow(queue) as refused:
        refused.put(queue, "x")
        refused.put(queue, "y", after=2**40)
    assert client.flows(queue) == [] and client.length(queue) == 0
    with pytest.raises(RuntimeError, match="not stored"):
        _ = member.id
    for each in flow, refused:
        with pytest.raises(NotFound):
            each.wait(5)


def test_an_empty_flow_is_done_and_a_lone_final_step_is_ready(client, queue):
    with client.flow(queue) as flow:
        assert flow.put_many(queue, []) == []
    assert (flow.wait().status, flow.info().counts["total"]) == ("done", 0)
    assert (list(flow.members()), flow.redrive(), flow.cancel()) == ([], 0, 0)

    with client.flow(queue) as flow:
        flow.put(queue, "summary", after="flow")
        flow.put(queue, "of nothing", after=[])
    assert flow.info().counts["ready"] == 1
    client.pop(queue)
    assert client.pop(queue).body == "summary"
    with client.flow(queue) as flow:
        flow.put(queue, "alone", after="flow")
    assert client.pop(queue).body == "alone"


def test_redrive_resumes_only_this_flow_in_all_its_queues(client, queue):
    other = queue + "-other"
    with client.flow(queue) as flow:
        flow.put(queue, "last", after=[flow.put(queue, "a"), flow.put(other, "b")])
    client.put(queue, "stranger")
    for name in queue, other:
        client.take_many(name, 9).nack("broken", dead=True)
    assert flow.wait(5).status == "failed"
    assert [(it.queue, it.error) for it in flow.members("dead")] == [(queue, "broken"), (other, "broken")]

    assert client.flow(name=flow.name).redrive() == 2
    assert [client.pop(name).body for name in (queue, other, queue)] == ["a", "b", "last"]
    assert (flow.wait(5).status, client.stats(queue)["dead"]) == ("done", 1)


def test_a_flow_opened_by_name_takes_more_until_it_is_cancelled(client, queue):
    first = client.put(queue, "first", flow=queue)
    with client.flow(name=queue) as flow:
        second = flow.put(queue, "second", after=first)
    client.put(queue, "third", flow=queue, after=iter([second]), needs="end")
    with flow:
        flow.put(queue, "fourth", after=second)
    running = client.take(queue)

    assert flow.cancel() == 3
    with pytest.raises(FlowCancelled), flow:
        flow.put(queue, "late")
    assert flow.cancel(force=True) == 1 and client.get(queue, running.id).outcome == "cancelled"
    assert flow.wait(5).status == "cancelled"


def test_put_many_takes_messages_that_differ_and_a_held_key_names_its_holder(client, queue):
    buffer = bytearray(b"before")
    with client.flow(queue) as flow:
        gate = flow.put(queue, buffer)
        buffer[:] = b"after"
        messages = [{"json": 1, "key": "k"}, {"json": 2, "key": "k"}, {"body": "3", "at": 10**9}]
        first, twin, timed = flow.put_many(queue, messages=messages, delay=3600, after=iter([gate]))
        last = flow.put(queue, "last", after=twin)
    assert first.id == twin.id == next(client.inputs(queue, last.id)).id
    assert client.get(queue, timed.id).state == "waiting"
    assert client.pop(queue).body == b"before"
    assert [client.get(queue, it.id).state for it in (first, timed)] == ["delayed", "ready"]


@pytest.mark.parametrize(
    ("of_flow", "own", "first", "second"),
    [(None, None, None, None), (None, 5, 86_400, 5), (None, 10**6, 10**6, 10**6), (60, 3600, 60, 3600)],
)
def test_the_first_member_carries_the_lifetime(daemon, queue, of_flow, own, first, second):
    with Client(daemon.url) as client:
        with client.flow(queue, keep=of_flow) as flow:
            members = flow.put_many(queue, ["a", "b"], keep=own)
        keeps = [client.get(queue, it.id).keep for it in members]
    assert keeps == [it and timedelta(seconds=it) for it in (first, second)]


def test_a_flow_is_forgotten_after_its_keep(client, queue):
    with client.flow(queue, keep=0.001) as flow:
        flow.put(queue, "x")
    client.pop(queue)
    eventually(lambda: not client.flows(queue))


def test_a_consumer_acks_and_adds_in_one_group(client, queue):
    client.put(queue, "split", flow=queue)
    message = client.take(queue)
    with client.atomic() as group:
        group.ack(message)
        nothing = group.put_many(queue, [], flow=queue)
        scenes = group.put_many(queue, ["1", "2"], flow=message.flow)
        group.put(queue, "join", flow=queue, after=[message], after_ops=[nothing, scenes])
        with pytest.raises(TypeError, match="after_ops"):
            group.put(queue, "x", flow=queue, after_ops=[client.atomic().put(queue, "elsewhere")])
        with pytest.raises(TypeError, match="after="):
            group.put(queue, "x", flow=queue, after=[scenes])
    assert ids(client.inputs(queue, group.ids[2])) == [message.id, *group.ids[:2]]


def test_requeue_refuses_a_member_and_leaves_it_leased(client, queue):
    client.put(queue, "x", flow=queue)
    message = client.take(queue)
    with pytest.raises(BadRequest, match="snooze"):
        message.requeue()
    message.release(delay=60)
    assert client.flow(name=queue).info().counts["delayed"] == 1


def test_a_purged_result_reads_as_lost(client, queue):
    with client.flow(queue) as flow:
        last = flow.put(queue + "-last", "y", after=flow.put(queue, "x"))
    client.take(queue).ack("7")
    client.purge(queue, "done")
    (member,) = client.inputs(last.queue, last.id)
    assert member.outcome == "acked" and str(member.id) in repr(member)
    with pytest.raises(ResultLost):
        _ = member.result


def test_wait_times_out_and_sits_out_an_outage(daemon, connect, proxy, queue, background):
    direct, distant = connect(daemon.url), connect(proxy.url)
    direct.put(queue, "x", flow=queue)
    with pytest.raises(TimeoutError, match=r"has not ended after 0\.05 s: 0 of its 1 members"):
        distant.flow(name=queue).wait(0.05)

    lost = threading.Event()
    proxy.drop_reply(to=b"flow", then=lost.set)
    waiting = background(distant.flow(name=queue).wait, 30)
    direct.pop(queue)
    assert waiting.result(30).status == "done" and lost.is_set()

    proxy.close()
    with pytest.raises(TimeoutError, match="cannot reach"):
        distant.flow(name=queue).wait(0.05)
    with pytest.raises(Unreachable):
        connect(proxy.url, retry_for=0).flow(name=queue).wait()


def test_a_graph_whose_reply_is_lost_is_stored_once(connect, proxy, queue):
    client = connect(proxy.url)
    proxy.drop_reply(to=b"atomic")
    with client.flow(queue) as flow:
        last = flow.put(queue, "y", after=flow.put(queue, "x"))
    assert (flow.info().counts["total"], client.get(queue, last.id).state) == (2, "waiting")


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda flow: flow.add(len, "x"), TypeError, "takes a task"),
        (lambda flow: flow.put("q", {"a": 1}), TypeError, "json="),
        (lambda flow: flow.put_many("q", ["a", 1]), TypeError, "json="),
        (lambda flow: flow.put("q", "\udc80"), ValueError, "surrogates"),
        (lambda flow: flow.put("q", "x", after="flows"), ValueError, "after="),
        (lambda flow: flow.put("q", "x", after=[None]), TypeError, "after="),
        (lambda flow: flow.put("q", "x", after=True), TypeError, "after="),
        (lambda flow: flow.put("q", "x", after=2**70), ValueError, "after="),
        (lambda flow: flow.put("q", "x", headers={1: "a"}), TypeError, "header"),
        (lambda flow: flow.put("q", "x", tenant={(1,): "a"}), TypeError, "header"),
        (lambda flow: flow.put("q", "x", after="flow", needs="ack"), ValueError, "needs="),
        (lambda flow: flow.put("q", "x", flow="other"), TypeError, "unknown option 'flow'"),
        (lambda flow: flow.put("q", "x", headers={"a": object()}), TypeError, "serialize"),
        (lambda flow: flow.put_many("q", ["a", "b"], key="k"), TypeError, "one message"),
        (lambda flow: flow.put_many("q", messages=[{"body": "", "after": 1}]), TypeError, "'after'"),
        (lambda flow: flow.__enter__(), RuntimeError, "open already"),
    ],
)
def test_misuse_fails_where_it_is_written_and_adds_nothing(daemon, misuse, error, words):
    with Client(daemon.url) as client:
        with client.flow("misuse") as flow, pytest.raises(error, match=words):
            misuse(flow)
        assert flow.info().counts["total"] == 0


def test_misuse_of_the_flow_itself(client, queue):
    for arguments in {}, {"prefix": "a", "name": "b"}, {"prefix": 7}:
        with pytest.raises(TypeError, match="either a prefix"):
            client.flow(**arguments)
    with pytest.raises(ValueError, match="keep"):
        client.flow(queue, keep=0)
    with pytest.raises(TypeError, match="unknown option 'flow'"):
        client.publish("topic", "x", flow=queue)
    with pytest.raises(NotFound):
        client.flow(name=queue).redrive()

    with client.flow(queue) as flow:
        flow.put(queue, "x")
        with pytest.raises(RuntimeError, match="only when its block ends"):
            flow.wait()
    with pytest.raises(RuntimeError, match="`with` block"):
        flow.put(queue, "y")
