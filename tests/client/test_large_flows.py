"""How a graph becomes requests: one where it fits, and else parts that are safe to break off."""

import random

import pytest

from qd_client import Client, QueueFull, TooLarge
from tests.support.environment import eventually


@pytest.fixture
def direct(daemon):
    with Client(daemon.url) as client:
        yield client


def watch(client, before=lambda sent: None, **limits):
    """Return the list of its `atomic`s. With `limits`, it believes that the daemon's are lower."""
    sent, request = [], client._request

    def watched(op, args, *rest):
        if op == "atomic":
            before(sent)
            sent.append([put for _, put in args["ops"]])
        result = request(op, args, *rest)
        if op == "hello":
            result["limits"] |= limits
        return result

    client._request = watched
    return sent


def test_neighbours_share_a_put_unless_a_dependant_parts_them(direct, queue):
    sent = watch(direct)
    with direct.flow(queue) as flow:
        parts = [flow.put(queue, str(n)) for n in range(6)]
        flow.put(queue, "a", after=parts[1:3])
        flow.put(queue, "b", after=parts[1:3])
        flow.put(queue, "c", after=parts)
    (puts,) = sent
    assert [(put.get("bodies") or put["body"], put.get("after_ops")) for put in puts] == [
        ("0", None),
        (["1", "2"], None),
        (["3", "4", "5"], None),
        (["a", "b"], [1]),
        ("c", [0, 1, 2]),
    ]


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_is_stored_as_written_however_it_is_cut(direct, queue, seed):
    rng = random.Random(seed)
    limits = rng.choice([{}, {"messages": 1}, {"messages": 7}, {"frame": 1500}])
    sent, written, final_steps, after = watch(direct, **limits), {}, set(), None
    with direct.flow(queue, keep=rng.choice([None, 600])) as flow:
        for n in range(60):
            earlier = list(written)
            start = rng.randint(0, n)
            some = rng.sample(earlier, min(n, 3))
            after = rng.choice([None, None, after, after, after, some, earlier[start : start + 9], "flow"])
            member = flow.put(queue, str(n), after=after, key=str(n) if rng.random() < 0.1 else None)
            written[member] = after
            if after == "flow" or final_steps.intersection(after or ()):
                final_steps.add(member)

    assert (len(sent) > 1) == bool(limits)
    stored = {it.id: it.after for it in flow.members()}
    assert stored == {
        member.id: after if after == "flow" else [it.id for it in after or ()] or None
        for member, after in written.items()
    }
    assert [direct.get(queue, it.id).body for it in written] == [str(n) for n in range(60)]
    assert max(it.id for it in written.keys() - final_steps) < min(it.id for it in final_steps)


def test_a_dependant_can_name_100_000_inputs_and_no_more(direct, queue):
    sent = watch(direct)
    with direct.flow(queue) as flow:
        parts = flow.put_many(queue, ["x"] * 100_001)
        with pytest.raises(TooLarge, match='after="flow"'):
            flow.put(queue, "too many", after=parts)
        flow.put(queue, "total", after=parts[1:])
        flow.put(queue, "other", after=parts[:2])
    assert len(sent) == 12
    assert [len(it.after) for it in flow.members("waiting")] == [100_000, 2]
    direct.delete(queue)


def test_a_chain_of_10_000_is_one_request(direct, queue):
    sent, last = watch(direct), None
    with direct.flow(queue) as flow:
        for _ in range(10_000):
            last = flow.put(queue, "x", after=last)
    assert (len(sent), flow.info().counts["waiting"]) == (1, 9_999)
    assert [it.id for it in direct.inputs(queue, last.id)] == [last.id - 1]


def test_parts_stay_within_the_frame_and_the_values_of_a_request(direct, queue):
    headers = {str(n): "" for n in range(2000)}
    with direct.flow(queue) as flow:
        flow.put_many(queue, [bytes(12 << 20)] * 3)
        for n in range(130):
            flow.put(queue, "x", headers=headers, priority=n % 2)
    assert flow.info().counts["ready"] == 133
    direct.delete(queue)


@pytest.mark.parametrize("limits", [{"body": 999}, {"frame": 1100}])
def test_a_member_that_no_request_can_carry_is_refused_before_any_is_sent(direct, queue, limits):
    sent = watch(direct, messages=2, **limits)
    with pytest.raises(TooLarge), direct.flow(queue) as flow:
        flow.put_many(queue, ["x"] * 5 + ["é" * 500])
    assert sent == []


def test_a_producer_that_dies_halfway_leaves_no_final_step(direct, daemon, queue):
    def die(sent):
        if len(sent) == 2:
            producer.close()

    producer = Client(daemon.url)
    watch(producer, die, messages=2)
    with pytest.raises(Exception, match="closed") as failure, producer.flow(queue) as flow:
        flow.put(queue, "mail", after=flow.put(queue, "summary", after="flow"))
        flow.put_many(queue, ["work"] * 5)
    assert "so check the flow" in failure.value.__notes__[-1]
    assert [it.body for it in direct.consume(queue, wait=0) if not it.ack()] == ["work"] * 4
    assert direct.flow(name=flow.name).info().status == "running"
    direct.cancel_flow(flow.name)
    assert direct.flow(name=flow.name).wait(30).status == "cancelled"


def test_a_flow_that_workers_finish_between_its_parts_is_not_forgotten(direct, daemon, queue):
    def work(_sent):
        direct.call("pop", queue=queue, max=10)
        direct.get("probe", direct.put("probe", "", delay=0.005, ttl=0.001, keep=60), wait=30)

    with Client(daemon.url) as producer:
        watch(producer, work, messages=2)
        with producer.flow(queue, keep=0.001) as flow:
            flow.put_many(queue, ["work"] * 5)
            last = flow.put(queue + "-last", "summary", after="flow")
    assert len(list(direct.inputs(last.queue, last.id))) == 5


def test_a_refused_part_cancels_the_flow(client, queue):
    client.configure(queue, max_messages=10_000)
    with pytest.raises(QueueFull) as failure, client.flow(queue) as flow:
        flow.put(queue, "summary", after="flow")
        flow.put_many(queue, ["work"] * 10_001)
    assert "only 10000 of 10002 members" in failure.value.__notes__[0]
    assert (flow.wait(30).status, client.length(queue)) == ("cancelled", 0)


def test_an_interrupted_flow_is_not_done_though_workers_kept_up(direct, queue):
    def interrupt(sent):
        if sent:
            assert len(direct.pop_many(queue, 9)) == 2
            raise KeyboardInterrupt

    watch(direct, interrupt, messages=2)
    with pytest.raises(KeyboardInterrupt), direct.flow(queue) as flow:
        flow.put_many(queue, ["work"] * 3)
    assert flow.wait(5).status == "cancelled"
    assert "only 2 of 3 members" in next(flow.members("cancelled")).error


def test_a_refused_addition_spares_others_work_but_not_the_final_step(direct, queue):
    direct.put(queue, "theirs", flow=queue)
    final = direct.put(queue + "-final", "summary", flow=queue, after="flow")
    direct.configure(queue + "-full", max_messages=2)
    watch(direct, messages=2)
    with pytest.raises(QueueFull), direct.flow(name=queue) as flow:
        flow.put(queue, "ours")
        flow.put_many(queue + "-full", ["ours"] * 3)
    assert [it.body for it in direct.pop_many(queue, 9)] == ["theirs", "ours"]
    direct.pop(queue + "-full")
    eventually(lambda: direct.get(queue + "-final", final).outcome == "cancelled")
