import os
import subprocess
import sys
import time

import pytest

from qd_client import Client, OutcomeUnknown, Unreachable, _retry
from tests.languages.peer import Peer, sparse_pages
from tests.support.environment import eventually
from tests.support.proxy import Proxy


def test_a_put_whose_reply_is_dropped_is_stored_once(connect, proxy, client, queue):
    proxy.drop_reply(to=b"put")
    message_id = connect(proxy.url).put(queue, "x")
    assert proxy.dropped_replies == 1
    assert [message.id for message in client.peek(queue, 9)] == [message_id]


def test_an_ack_whose_reply_is_dropped_succeeds(connect, proxy, client, queue):
    client.put(queue, "x")
    message = connect(proxy.url).take(queue)
    proxy.drop_reply()
    message.ack()
    assert (proxy.dropped_replies, client.stats(queue)["leased"]) == (1, 0)


def test_a_put_across_a_crash_is_stored_once(qd_daemon, connect, queue):
    with Proxy(qd_daemon.port) as proxy:
        client = connect(proxy.url)
        proxy.drop_reply(to=b"put", then=qd_daemon.restart)
        message_id = client.put(queue, "x")
        assert proxy.dropped_replies == 1
        assert [message.id for message in client.peek(queue, 9)] == [message_id]


def test_a_pop_whose_reply_is_dropped_is_not_repeated(connect, proxy, client, queue):
    client.put_many(queue, ["a", "b"])
    proxy.drop_reply(to=b"pop")
    with pytest.raises(OutcomeUnknown):
        connect(proxy.url).pop(queue)
    assert client.length(queue) == 1


def test_listings_go_on_through_short_and_empty_pages(connect):
    with Peer(sparse_pages) as peer:
        client = connect(f"qd://{peer.address}")
        assert client.schedules() == client.subscriptions() == [1, 2, 3]


def test_a_connection_lost_while_idle_puts_nothing_in_doubt(connect, proxy, queue):
    client = connect(proxy.url)
    client.put(queue, "x")
    proxy.cut()
    connect(proxy.url).ping()  # lets an event loop see the cut
    assert client.pop(queue).body == "x"


@pytest.mark.parametrize("retry_for", [0, 0.1])
def test_giving_up_says_whether_the_outcome_is_known(connect, proxy, client, queue, retry_for):
    doomed = connect(proxy.url, retry_for=retry_for)
    proxy.drop_reply(to=b"put", then=lambda: setattr(proxy, "refusing", True))
    with pytest.raises(OutcomeUnknown, match="may or may not"):
        doomed.put(queue, "sent")
    with pytest.raises(Unreachable, match=str(proxy.port)):
        doomed.put(queue, "never sent")
    assert [message.body for message in client.peek(queue, 9)] == ["sent"]


def test_nothing_is_resent_once_the_daemon_may_have_forgotten(connect, proxy, queue, monkeypatch):
    monkeypatch.setattr(_retry, "_RESEND_WINDOW_S", 0)
    proxy.drop_reply(to=b"put")
    with pytest.raises(OutcomeUnknown):
        connect(proxy.url).put(queue, "x")
    assert proxy.sent.count(queue.encode()) == 1


def test_a_consumer_resumes_when_the_link_goes_silent(connect, proxy, client, queue, background):
    message = background(next, connect(proxy.url, heartbeat=0.25).consume(queue))
    eventually(lambda: client.stats(queue)["waiting"])
    proxy.silence()
    eventually(lambda: client.stats(queue)["waiting"] >= 2, timeout=10)
    client.put_many(queue, ["for the silent link", "x"])
    assert message.result(10).body == "x"


def test_a_quiet_wait_on_a_healthy_link_is_left_alone(connect, proxy, queue):
    started = time.monotonic()
    assert connect(proxy.url, timeout=0.6).take(queue, wait=1) is None
    assert time.monotonic() - started > 0.9
    assert proxy.accepted == 1 and b"ping" in proxy.sent


def test_a_frozen_leader_is_left_during_a_long_poll(connect, daemon, proxy, client, queue, background):
    both = connect(f"{proxy.url},127.0.0.1:{daemon.port}", heartbeat=0.25)
    batch = background(both.take_many, queue, 1, wait=600)
    eventually(lambda: client.stats(queue)["waiting"])
    proxy.freeze()
    eventually(lambda: client.stats(queue)["waiting"] >= 2, timeout=10)
    client.put_many(queue, ["for the frozen link", "x"])
    assert batch.result(10)[0].body == "x"


def test_a_long_wait_outlives_several_outages(connect, proxy, client, queue, background):
    message = background(connect(proxy.url, retry_for=0.001).take, queue, wait=60)
    for takes in (1, 2, 3):
        eventually(lambda takes=takes: message.done() or proxy.sent.count(b"take") == takes)
        proxy.cut()
    eventually(lambda: message.done() or proxy.sent.count(b"take") == 4)
    client.put_many(queue, ["x"] * 4)
    assert message.result(10).body == "x"


def test_an_ack_does_not_wait_behind_a_take(connect, proxy, queue, background):
    client = connect(proxy.url)
    client.put(queue, "x")
    message = client.take(queue)
    waiting = background(client.take, queue, wait=60)
    eventually(lambda: client.stats(queue)["waiting"])
    message.ack()
    assert not waiting.done()
    client.put(queue, "y")
    assert waiting.result(10).body == "y"


def test_calls_from_many_threads_are_stored_once_through_cuts(connect, proxy, queue, background):
    client = connect(proxy.url)

    def put_all(thread):
        stored = {}
        for n in range(40):
            if n % 10 == thread:
                proxy.cut()
            stored[client.put(queue, f"{thread}-{n}")] = f"{thread}-{n}"
        return stored

    stored = {}
    for result in [background(put_all, thread) for thread in range(6)]:
        stored |= result.result(60)
    assert len(stored) == 240
    assert {message.id: message.body for message in client.peek(queue, 999)} == stored


FORKING = {
    "sync": "client = Client(); put = client.put; peek = client.peek",
    "async": """
client = AsyncClient()
def put(*args): return asyncio.run(client.put(*args))
def peek(*args): return asyncio.run(client.peek(*args))
""",
}


def run_script(script, url, queue):
    prelude = f"import asyncio, os\nfrom qd_client import *\nqueue = {queue!r}\n"
    subprocess.run(
        [sys.executable, "-c", prelude + script], env=os.environ | {"QD_URL": url}, check=True, timeout=60
    )


@pytest.mark.parametrize("kind", FORKING)
def test_parent_and_forked_children_get_their_own_replies(proxy, queue, kind):
    script = """
put(queue, "before")
children = []
while len(children) < 3 and (child := os.fork()):
    children.append(child)
mine = {put(queue, f"{os.getpid()}-{n}"): f"{os.getpid()}-{n}" for n in range(20)}
assert len(mine) == 20 and mine.items() <= {m.id: m.body for m in peek(queue, 999)}.items()
if not child:
    os._exit(0)
assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
assert len(peek(queue, 999)) == 81
"""
    run_script(FORKING[kind] + script, proxy.url, queue)


@pytest.mark.parametrize("kind", FORKING)
def test_a_put_survives_an_immediate_exit(daemon, proxy, queue, kind):
    proxy.delay = 0.02
    run_script(FORKING[kind] + "\nput(queue, 'x'); os._exit(0)", proxy.url, queue)
    with Client(daemon.url) as client:
        assert client.length(queue) == 1


def test_a_forked_child_leaves_its_parents_prefetched_messages_alone(daemon, queue):
    script = """
client = Client()
client.put_many(queue, ["a", "b"])
consumer = client.consume(queue, prefetch=2)
next(consumer).ack()
if not os.fork():
    consumer.close(), client.close(), os._exit(0)
assert os.wait()[1] == 0
next(consumer).ack()
"""
    run_script(script, daemon.url, queue)


def test_an_interrupted_call_does_not_leave_its_reply_to_the_next(proxy, queue):
    script = """
import signal
client = Client()
client.ping()
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    client.stats(queue)
    raise SystemExit("not interrupted")
except KeyboardInterrupt:
    assert client.call("ping") == {}
"""
    proxy.delay = 0.05
    run_script(script, proxy.url, queue)
