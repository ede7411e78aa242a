"""What moves, what stays, and the ways to call it."""

import asyncio
import threading
import time

import pytest

import qd
from qd_client import AsyncClient, CannotForward, Client, Forwarded, forward, forward_async
from tests.forwarding.helpers import die_before_the_ack, drain, fill, hold_a_batch, wait_until_idle
from tests.support.environment import eventually
from tests.support.proxy import Proxy

HOUR = 3600


def test_a_burst_moves_all_in_batches_and_tells_its_progress(source, destination, queue):
    bodies, told = fill(source, queue, 250), []
    result = forward(source, queue, destination, burst=True, batch=100, on_progress=told.append)
    assert result == told[-1] == Forwarded(moved=250, backlog=0, left={})
    assert sorted({(it.moved, it.backlog) for it in told}) == [(0, 250), (100, 150), (200, 50), (250, 0)]
    assert drain(destination, queue) == bodies


def test_bodies_headers_and_options_arrive_as_they_were_put(source, destination, queue):
    options = {
        "headers": {"ü": "ß"},
        "priority": 7,
        "group": "g",
        "tenant": "t",
        "key": "k",
        "keep_ms": 90_000,
    }
    options |= {"max_attempts": 3, "backoff_ms": 10, "backoff_max_ms": 20}
    due_at_ms = int(time.time() + HOUR) * 1000
    source.call("put", queue=queue, body=b"\xff\0", dedup_ms=1000 * HOUR, **options)
    source.call("put", queue=queue, body="", origin={"topic": "orders.new"})
    source.call("put", queue=queue, body="later", at_ms=due_at_ms)
    assert forward(source, queue, destination, burst=True).moved == 3

    full, empty, later = destination.call("scan", queue=queue, bodies=True)["messages"]
    assert full.items() >= (options | {"body": b"\xff\0"}).items()
    assert (empty["body"], empty["topic"]) == ("", "orders.new")
    assert (later["state"], later["due_at_ms"]) == ("delayed", due_at_ms)
    destination.pop(queue)
    assert destination.put(queue, "again", key="k") == full["id"]


def test_a_time_to_live_runs_on_at_the_destination(source, destination, queue):
    source.put(queue, "brief", ttl=2)
    result = forward(source, queue, destination, burst=True)
    eventually(lambda: destination.stats(queue)["expired_total"] == result.moved)
    assert not destination.length(queue)


def test_what_expires_while_it_is_held_is_dropped_and_counted(source, destination, queue, link, start):
    source.put(queue, "lasting")
    source.put(queue, "brief", ttl=5)
    running = hold_a_batch(source, queue, link, start)
    eventually(lambda: source.call("take", queue=queue, forward="x")["messages"][1]["options"] is None)
    link.refusing = False
    eventually(lambda: running.latest.expired == 1)
    assert (running.finish().moved, drain(destination, queue)) == (1, ["lasting"])


def test_a_message_that_is_cancelled_during_an_outage_is_not_sent(source, destination, queue, link, start):
    ids = source.put_many(queue, ["a", "b", "c"])
    running = hold_a_batch(source, queue, link, start)
    assert source.cancel(queue, ids[1], force=True)
    link.refusing = False
    eventually(lambda: running.latest.moved)
    assert drain(destination, queue) == ["a", "c"]


def test_one_long_group_moves_in_whole_batches(source, destination, queue):
    bodies, told = fill(source, queue, 2500, group="g"), []
    forward(source, queue, destination, burst=True, on_progress=told.append)
    assert {it.moved for it in told} == {0, 1000, 2000, 2500}
    assert destination.stats(queue)["blocked"] == 2499
    assert [it.body for it in destination.peek(queue, 2500)] == bodies


def test_priorities_and_inserts_keep_their_order(source, destination, queue):
    source.put_many(queue, messages=[{"body": str(n), "priority": n % 3} for n in range(20)])
    source.insert(queue, 4, "inserted")
    order = [it.body for it in source.peek(queue, 99)]
    forward(source, queue, destination, burst=True, batch=6)
    assert drain(destination, queue) == order


def test_a_debounce_is_worked_out_at_the_source_and_replaces_at_the_destination(source, destination, queue):
    destination.put(queue, "oldest", key="k")
    source.put(queue, "older", key="k", replace=True, delay=HOUR)
    assert forward(source, queue, destination, burst=True).left == {"delayed": 1}
    source.put(queue, "newest", key="k", replace=True)
    assert forward(source, queue, destination, burst=True).moved == 1
    assert drain(destination, queue) == ["newest"]


def test_keys_that_the_destination_holds_count_as_duplicates(source, destination, queue):
    destination.put(queue, "first", key="b")
    source.put_many(queue, messages=[{"body": key, "key": key} for key in "abc"])
    result = forward(source, queue, destination, burst=True)
    assert (result.moved, result.duplicates, result.left) == (2, 1, {})
    assert drain(destination, queue) == ["first", "a", "c"]


def test_a_burst_says_what_stays(source, destination, queue):
    source.put(queue, "dead")
    source.take(queue).nack(dead=True)
    fill(source, queue, 3, group="g")
    source.take(queue).nack(delay=HOUR)
    source.put(queue, "leased")
    source.take(queue, lease=HOUR)
    source.put(queue, "waiting", flow=queue, after=source.put(f"{queue}.other", "x", flow=queue))
    source.put(queue, "free")
    stays = {"leased": 1, "waiting": 1, "dead": 1}
    source.configure(queue, paused=True)
    assert forward(source, queue, destination, burst=True).left == stays | {"paused": 4}
    source.configure(queue, paused=False)
    assert forward(source, queue, destination, burst=True).left == stays | {"blocked": 2, "delayed": 1}
    assert drain(destination, queue) == ["free"]


def test_a_member_of_a_flow_stops_it_by_name(source, destination, queue):
    source.put(queue, "plain")
    member = source.put(queue, "member", flow=queue)
    with pytest.raises(CannotForward, match=f"source refuses.*message {member} is a member"):
        forward(source, queue, destination, burst=True)
    assert (drain(destination, queue), drain(source, queue)) == (["plain"], ["member"])


def test_a_queue_is_not_forwarded_to_itself_by_any_address(source, near, queue):
    fill(source, queue, 1)
    with Proxy(near.port) as alias, pytest.raises(CannotForward, match="are both"):
        forward(source, queue, Client(alias.url), burst=True)
    assert source.length(queue) == 1


def test_a_batch_is_finished_only_where_it_was_begun(source, destination, queue):
    long_name = "é" * 127
    bodies = fill(source, queue, 5)
    die_before_the_ack(source, queue, destination, to_queue=long_name)
    for client, name in (destination, long_name + "x"), (source, long_name):
        with pytest.raises(CannotForward, match=r"another destination \(éé.*--give-back"):
            forward(source, queue, client, to_queue=name, burst=True)
    assert forward(source, queue, destination, to_queue=long_name, burst=True).left == {}
    assert drain(destination, long_name) == bodies


def test_it_follows_the_queue_until_another_thread_stops_it(source, destination, queue, start):
    running = start(source, queue, destination)
    for body in "ab":
        wait_until_idle(source, queue)
        source.put(queue, body)
        assert destination.pop(queue, wait=30).body == body
    source.put(queue, "delayed", delay=HOUR)
    eventually(lambda: destination.stats(queue)["delayed"])
    result = running.finish()
    assert (result.moved, result.left, source.stats(queue)["leased"]) == (3, None, 0)


def test_an_embedded_source_is_forwarded_until_it_is_closed(destination, queue, tmp_path, start, caplog):
    with qd.open(tmp_path) as buffer:
        running = start(buffer, queue, destination)
        bodies = fill(buffer, queue, 10)
        eventually(lambda: running.latest.moved == 10)
    assert running.result().moved == 10
    assert drain(destination, queue) == bodies
    assert "Waiting" not in caplog.text


def test_an_asyncio_application_forwards_beside_its_own_work(far, destination, queue, tmp_path):
    async def application():
        async with qd.open_async(tmp_path) as buffer, AsyncClient(far.url) as central:
            stop = asyncio.Event()
            forwarding = asyncio.create_task(forward_async(buffer, queue, central, stop=stop))
            await buffer.put(queue, "reading")
            assert (await central.pop(queue, wait=30)).body == "reading"
            stop.set()
            assert (await forwarding).moved == 1
            with pytest.raises(TypeError, match="forward_async"):
                forward(destination, queue, destination)

    asyncio.run(application())


def test_cancelling_a_take_does_not_give_back_a_batch_that_has_arrived(near, source, destination, queue):
    bodies = fill(source, queue, 5)
    die_before_the_ack(source, queue, destination)

    async def cancel_a_take():
        async with AsyncClient(near.url) as client:
            await client.ping()
            taking = asyncio.create_task(client.call("take", queue=queue, forward="x"))
            await asyncio.sleep(0)
            taking.cancel()
            await client.ping()

    asyncio.run(cancel_a_take())
    forward(source, queue, destination, burst=True)
    assert drain(destination, queue) == bodies


def test_a_stop_that_is_set_already_moves_nothing(source, destination, queue):
    fill(source, queue, 1)
    (stop := threading.Event()).set()
    assert forward(source, queue, destination, stop=stop) == Forwarded()


@pytest.mark.parametrize(
    ("options", "error"),
    [({"batch": 0}, ValueError), ({"to_queue": ["a"]}, TypeError), ({"to_queue": ""}, CannotForward)],
)
def test_bad_arguments_take_nothing(source, destination, queue, options, error):
    fill(source, queue, 1)
    with pytest.raises(error):
        forward(source, queue, destination, burst=True, **options)
    assert source.length(queue) == 1
