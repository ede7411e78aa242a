import time

import pytest

from qd.testing import Daemon
from qd_client import BadRequest
from tests.support.environment import eventually

DEFAULTS = {"concurrency": 0, "rate_per_s": 0, "weight": 1, "paused": False}


def names(tenants):
    return [tenant["name"] for tenant in tenants]


def held_by(client, queue):
    return {tenant["name"]: tenant["held_by"] for tenant in client.tenants(queue)}


def put_for(client, queue, tenants):
    """Each body is the message's position."""
    client.put_many(queue, messages=[{"json": n, "tenant": tenant} for n, tenant in enumerate(tenants)])


def test_every_way_to_put_names_a_tenant_and_every_way_to_read_tells_it(client, queue):
    first = client.put(queue, "x", tenant="a")
    client.put_many(queue, ["x"], tenant="b")
    client.put_many(queue, messages=[{"body": "x"}, {"body": "x", "tenant": "<é/..>"}], tenant="c")
    with client.atomic() as group:
        group.put(queue, "x", tenant="d")
        group.put_many(queue, json=[1], tenant="e")
    client.put(queue, "x", tenant=None)

    expected = ["a", "b", "c", "<é/..>", "d", "e", None]
    assert [message.tenant for message in client.peek(queue, 9)] == expected
    assert [message.tenant for message in client.scan(queue)] == expected
    assert [message.id for message in client.scan(queue, tenant="a")] == [first]
    assert client.get(queue, first).tenant == client.pop(queue).tenant == "a"
    assert [message.tenant for message in client.take_many(queue, 9)] == expected[1:]


@pytest.mark.parametrize("tenant", ["", 7, "a\nb"])
def test_a_bad_name_is_refused_and_never_read_as_no_tenant(client, queue, tenant):
    for call in (
        lambda: client.put(queue, "x", tenant=tenant),
        lambda: client.configure(queue, tenant=tenant, paused=True),
        lambda: list(client.scan(queue, tenant=tenant)),
    ):
        with pytest.raises(BadRequest, match="tenant"):
            call()
    assert client.queues(queue) == []


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"keep": 60}])
def test_requeue_keeps_the_tenant(client, queue, options):
    client.put(queue, "x", tenant="acme", **options)
    assert client.get(queue, client.take(queue).requeue()).tenant == "acme"


def test_a_tenant_has_the_queues_limits_until_it_is_given_its_own(client, queue):
    limits = {"concurrency": 9, "rate_per_s": 2.5, "tenant_concurrency": 3, "tenant_rate_per_s": 0.25}
    assert client.configure(queue, rate_burst=4, **limits).items() >= (limits | {"rate_burst": 4}).items()
    inherited = DEFAULTS | {"concurrency": 3, "rate_per_s": 0.25}
    assert client.configure(queue, tenant="a") == inherited

    own = {"concurrency": 0, "paused": True}
    assert client.configure(queue, tenant="a", **own) == inherited | own
    assert client.tenants(queue)[0]["settings"] == own
    stats = client.stats(queue)
    assert (stats["paused"], stats["tenants"], stats["tenants_paused"]) == (False, 1, 1)
    assert client.configure(queue, tenant="a", reset=True, weight=5) == inherited | {"weight": 5}


@pytest.mark.parametrize(
    "misplaced", [{"reset": True}, {"lift_hold": True}, {"weight": 2}, {"tenant": "a", "max_attempts": 2}]
)
def test_a_queue_and_a_tenant_refuse_each_others_settings(client, queue, misplaced):
    with pytest.raises(BadRequest, match=list(misplaced)[-1]):
        client.configure(queue, paused=True, **misplaced)
    assert client.queues(queue) == []


def hold_by_message(client, batch):
    batch[0].release(delay=600, hold_tenant=True)


def hold_by_batch(client, batch):
    batch.release(delay=600, hold_tenant=True)


def hold_in_atomic(client, batch):
    with client.atomic() as group:
        group.release(batch[0], delay=600, hold_tenant=True)


@pytest.mark.parametrize("hold", [hold_by_message, hold_by_batch, hold_in_atomic])
def test_a_release_holds_the_tenant_until_that_is_lifted(client, queue, hold):
    put_for(client, queue, "aab")
    hold(client, client.take_many(queue, 1))
    assert held_by(client, queue) == {"a": "hold", "b": None}
    assert client.stats(queue)["tenants_on_hold"] == 1
    assert [message.json() for message in client.take_many(queue, 9)] == [2]
    client.configure(queue, tenant="a", lift_hold=True)
    assert [message.json() for message in client.take_many(queue, 9)] == [1]


def test_a_hold_without_a_delay_is_refused_and_the_message_stays_open(client, queue):
    client.put(queue, "x", tenant="a")
    with client.take(queue) as message, pytest.raises(BadRequest, match="delay"):
        message.release(hold_tenant=True)
    assert client.stats(queue)["done_total"] == 1


@pytest.mark.parametrize("hold", [hold_by_message, hold_in_atomic])
def test_consume_gives_back_what_it_prefetched_of_a_tenant_that_it_holds(client, queue, hold):
    put_for(client, queue, ["a", None, "b"] * 2 + ["a"])
    consumer = client.consume(queue, prefetch=9, wait=0)
    hold(client, [next(consumer)])
    hold(client, [next(consumer)])  # Without a tenant, it holds nobody.
    rest = []
    for message in consumer:
        with message:
            rest.append(message.json())
    assert rest == [2, 4, 5]
    assert [(message.json(), message.attempt) for message in client.peek(queue, 9)] == [(3, 0), (6, 0)]


def test_consume_goes_on_after_takes_that_a_limit_made_short(client, queue):
    client.configure(queue, tenant_concurrency=1)
    put_for(client, queue, "aaab")
    handled = []
    for message in client.consume(queue, prefetch=9, wait=0):
        with message:
            handled.append((message.json(), client.stats(queue)["leased"]))
    assert handled == [(0, 2), (3, 1), (1, 1), (2, 1)]


def test_consume_waits_in_the_daemon_for_a_rate(connect, proxy, client, queue):
    client.configure(queue, tenant_rate_per_s=10, rate_burst=1)
    put_for(client, queue, "aaa")
    consumer, started = connect(proxy.url).consume(queue, prefetch=9), time.monotonic()
    for _ in range(3):
        next(consumer).ack()
    assert time.monotonic() - started >= 0.19
    assert proxy.sent.count(b"\xa4take") == 3


def test_a_lease_that_is_kept_alive_keeps_its_slot(client, queue, background):
    client.configure(queue, tenant_concurrency=1)
    put_for(client, queue, "aa")
    slow = next(client.consume(queue, lease=0.6))
    assert client.take(queue, wait=1.2) is None
    waiting = background(client.take, queue, wait=30)
    eventually(lambda: client.stats(queue)["waiting"])
    slow.ack()
    assert waiting.result(30).json() == 1


def test_tenants_lists_all_by_name_or_the_deepest(client, queue):
    assert client.tenants(queue) == client.tenants(queue, order="ready") == []
    tenants = [f"t{n:04}" for n in range(1200)]
    put_for(client, queue, [*reversed(tenants), "t0700", "t0700", "t0003"])
    assert names(client.tenants(queue)) == tenants
    assert names(client.tenants(queue, after="t0009", max=1001)) == tenants[10:1011]
    deepest = client.tenants(queue, order="ready")
    assert (len(deepest), names(deepest[:2])) == (100, ["t0700", "t0003"])
    assert names(client.tenants(queue, order="ready", max=1)) == ["t0700"]


@pytest.mark.parametrize("bad", [{"max": 0}, {"order": "depth"}, {"order": "ready", "after": "a"}])
def test_a_listing_that_makes_no_sense_is_refused(client, queue, bad):
    with pytest.raises(BadRequest, match=list(bad)[-1]):
        client.tenants(queue, **bad)


def test_tenants_asks_for_no_more_than_the_daemon_allows(connect, tmp_path):
    with Daemon(tmp_path, "--max-messages", "2") as daemon:
        client = connect(daemon.url)
        for tenant in "abcdddeeee":
            client.put("q", "x", tenant=tenant)
        assert names(client.tenants("q")) == list("abcde")
        assert names(client.tenants("q", max=3)) == list("abc")
        assert names(client.tenants("q", order="ready", max=3)) == ["e", "d"]


def test_a_listing_whose_reply_is_lost_is_asked_for_again(connect, proxy, client, queue):
    put_for(client, queue, "ab")
    proxy.drop_reply(to=b"\xa7tenants")
    assert names(connect(proxy.url).tenants(queue, order="ready", max=2)) == ["a", "b"]
    assert proxy.sent.count(b"\xa7tenants") == 2


def test_no_tenant_is_not_taken_for_the_whole_queue(client, queue):
    client.put(queue, "x")
    with pytest.raises(ValueError, match="leave `tenant` out"):
        client.configure(queue, tenant=client.take(queue).tenant, paused=True)
    assert not client.stats(queue)["paused"]
