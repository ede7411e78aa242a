"""`get` with `wait` returns early only with a message that has ended."""

import asyncio
import time

import pytest

from qd_client import AsyncClient, BadRequest, ClientClosed, NotFound, Unreachable
from tests.languages.peer import HangUp, Peer
from tests.support.environment import eventually
from tests.support.proxy import Proxy


def await_gets(proxy, count=1):
    eventually(lambda: proxy.sent.count(b"wait_ms") >= count)


@pytest.mark.parametrize(
    ("end", "state", "outcome"),
    [
        (lambda client, queue: client.take(queue).ack(), "done", "acked"),
        (lambda client, queue: client.take(queue).nack(dead=True), "dead", None),
        (lambda client, queue: client.cancel(queue, key="k"), "done", "cancelled"),
    ],
    ids=["acked", "dead", "cancelled"],
)
def test_it_returns_when_the_message_ends(connect, proxy, queue, background, end, state, outcome):
    client = connect(proxy.url)
    waiting = background(client.get, queue, client.put(queue, "x", key="k", keep=60), wait=600)
    await_gets(proxy)
    end(client, queue)
    assert (waiting.result(30).state, waiting.result().outcome) == (state, outcome)


def test_a_quiet_wait_lasts_its_time_beyond_the_timeout(connect, proxy, client, queue):
    job, started = client.put(queue, "x", keep=60), time.monotonic()
    assert connect(proxy.url, timeout=0.6).get(queue, job, wait=1).state == "ready"
    assert time.monotonic() - started >= 1
    assert proxy.accepted == 1 and b"ping" in proxy.sent


def test_a_wait_that_could_not_succeed_fails_at_once(client, queue):
    with pytest.raises(BadRequest, match="keep"):
        client.get(queue, client.put(queue, "x"), wait=600)
    with pytest.raises(NotFound):
        client.get(queue, key="nobody", wait=600)
    with pytest.raises(BadRequest, match="wait_ms"):
        client.get(queue, client.put(queue, "x", keep=60), wait=-1)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_it_waits_on_across_a_restart(qd_daemon, qd_client, connect, background, end):
    job = qd_client.put("q", "x", keep=60)
    with Proxy(qd_daemon.port) as proxy:
        waiting = background(connect(proxy.url).get, "q", job, wait=600)
        await_gets(proxy)
        qd_client.ping()
        getattr(qd_daemon, end)()
        qd_daemon.start()
        qd_client.take("q").ack("after the restart")
        assert waiting.result(30).result == "after the restart"


def test_a_daemon_that_stops_for_good_is_an_error_and_no_timeout(qd_daemon, qd_client, connect, background):
    job = qd_client.put("q", "x", keep=60)
    with Proxy(qd_daemon.port) as proxy:
        waiting = background(connect(proxy.url, retry_for=0.1).get, "q", job, wait=600)
        await_gets(proxy)
        qd_daemon.stop()
        with pytest.raises(Unreachable):
            waiting.result(30)


def test_each_further_request_has_what_is_left_of_the_wait(connect):
    def script(op, args):
        if op == "get":
            time.sleep(0.05)
            if len(peer.seen("get")) == 1:
                raise HangUp
        return {"message": {"id": 1}, "state": "ready" if len(peer.seen("get")) == 2 else "done"}

    with Peer(script) as peer:
        assert connect(peer.address).get("q", 1, wait=600).state == "done"
    first, second, third = (args["wait_ms"] for args in peer.seen("get"))
    assert 500_000 < third <= 599_900 and third < second <= 599_950 and first == 600_000


def test_it_leaves_a_link_that_has_gone_silent(connect, proxy, client, queue, background):
    job = client.put(queue, "x", keep=60)
    waiting = background(connect(proxy.url, heartbeat=0.25).get, queue, job, wait=600)
    await_gets(proxy)
    proxy.silence()
    client.take(queue).ack("heard")
    assert waiting.result(30).result == "heard"


def test_close_ends_it_with_an_error(connect, proxy, client, queue, background):
    closing = connect(proxy.url)
    waiting = background(closing.get, queue, client.put(queue, "x", keep=60), wait=600)
    await_gets(proxy)
    closing.close()
    with pytest.raises(ClientClosed):
        waiting.result(30)


def test_cancelled_waits_do_not_pile_up_in_the_daemon(daemon, queue):
    async def main():
        async with AsyncClient(daemon.url) as client, asyncio.timeout(60):
            job = await client.put(queue, "x", keep=60)
            most = (await client.hello())["limits"]["waiting"]
            waits = [asyncio.create_task(client.get(queue, job, wait=600)) for _ in range(most)]
            await asyncio.sleep(0)
            await client.ping()
            for wait in waits:
                wait.cancel()
            await asyncio.wait(waits)
            assert (await client.get(queue, job, wait=0.01)).state == "ready"

    asyncio.run(main())
