"""What survives `kill -9`."""

import itertools
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from qd.testing import Daemon
from tests.protocol.broadcast import Broadcast
from tests.protocol.helpers import HOUR, Queue, bodies, hold_by_every_limit, ids, refused
from tests.support.environment import eventually
from tests.support.wire import Wire

# Each scenario builds some state, yields for the crash, and then checks it. They all share the one crash.


def messages_in_every_state(queue):
    queue.one_in_each_state()
    queue.fill([b"\xff", "é", b"", ""], headers={"a": "b"}, priority=3)
    before = queue.contents(), queue.stats()["bytes"]
    yield
    assert (queue.contents(), queue.stats()["bytes"]) == before


def schedules_and_subscriptions(queue):
    for name in "paused", "triggered", "removed":
        queue.plan(name, body=name, every_ms=HOUR, headers={"a": "b"}, overlap="skip")
        queue.subscribe(topic=f"{queue.name}.{name}", when_full="skip")
    queue.pause_schedule(name="paused", paused=True)
    queue.trigger(name="triggered")
    queue.unschedule(name="removed")
    queue.unsubscribe(topic=f"{queue.name}.removed")
    queue.set(max_messages=2)
    for _ in range(2):
        queue.link.call("publish", topic=f"{queue.name}.paused", body="b")
    before = queue.schedules(), queue.subscriptions(), queue.contents()
    yield
    assert (queue.schedules(), queue.subscriptions(), queue.contents()) == before


def finished_messages(queue):
    *_, cancelled, _ = queue.fill(["acked", "popped", "removed", "cancelled", "stays"])
    queue.settle("ack", queue.take())
    queue.pop()
    queue.remove(offset=0)
    queue.cancel(id=cancelled)
    queue.put("purged", delay_ms=HOUR)
    queue.purge(state="delayed")
    yield
    assert (queue.bodies(), queue.counts()) == (["stays"], {"ready": 1})


def edited_order(queue):
    queue.bury("e")
    late = queue.put("d", delay_ms=HOUR)
    queue.fill("ac")
    queue.insert(offset=1, body="b")
    queue.reschedule(id=late, delay_ms=0)
    queue.redrive(all=True)
    taken = queue.take(max=2)
    yield
    queue.settle("release", taken)
    assert bodies(queue.pop(max=9)) == list("abcde")


def partly_settled_lease(queue):
    first, _ = queue.fill("ab")
    taken = queue.take(max=2, lease_ms=HOUR)
    queue.link.call("ack", lease=taken["lease"], ids=[first])
    yield
    with refused("lease_lost"):
        queue.link.call("ack", lease=taken["lease"], ids=[first])
    assert queue.settle("ack", taken) == 1


def lease_tied_to_a_connection(queue):
    queue.put("b")
    taken = queue.take(expire_on_close=True, lease_ms=HOUR)
    yield
    assert queue.settle("ack", taken) == 1


def attempts_and_delivery_alone(queue):
    queue.fill("ab")
    queue.take(max=2, lease_ms=1)
    queue.until(ready=2)
    yield
    assert [(m["body"], m["attempt"]) for m in queue.take(max=9)["messages"]] == [("a", 2)]


def group_behind_a_backoff(queue):
    first, _ = queue.fill("ab", group="g")
    queue.settle("nack", queue.take(), delay_ms=HOUR)
    yield
    assert queue.take() == {"messages": []}
    queue.cancel(id=first)
    assert bodies(queue.take()) == ["b"]


def keys(queue):
    remembered = queue.put("b", key="remembered", dedup_ms=HOUR)
    queue.pop()
    held = queue.put("b", key="held")
    queue.cancel(id=queue.put("b", key="freed", dedup_ms=HOUR))
    yield
    assert queue.keyed("remembered")["ids"] + queue.keyed("held")["ids"] == [remembered, held]
    assert "duplicate" not in queue.keyed("freed")


def once_outcomes(queue):
    client = os.urandom(16)
    queue.put("a", once=[client, 1, 1])
    second = queue.put("b", once=[client, 2, 2])
    with refused("not_found"):
        queue.cancel(key="k", must=True, once=[client, 3, 2])
    queue.put("c", key="k")
    yield
    assert queue.put("b", once=[client, 2, 2]) == second
    with refused("not_found"):
        queue.cancel(key="k", must=True, once=[client, 3, 2])
    with refused("outcome_unknown"):
        queue.put("a", once=[client, 1, 1])
    assert queue.bodies() == list("abc")


def settings_of_an_empty_queue(queue):
    settings = queue.set(paused=True, max_attempts=3, rate_per_s=5, ttl_ms=HOUR)
    yield
    assert queue.exists()
    assert queue.configure()["settings"] == settings


def rotation_in_the_middle_of_a_turn(queue):
    queue.set_tenant("b", weight=3)
    queue.flood(_=9, c=9, b=9, a=9)
    assert (queue.served(7, "pop"), queue.served(2)) == ("_cbbba_", "cb")
    yield
    assert bodies(queue.take(max=6)) == ["b4", "b5", "a1", "_2", "c2", "b6"]


def tenants_of_messages_in_every_state(queue):
    queue.bury("dead", tenant="a")
    queue.put("delayed", tenant="b", delay_ms=HOUR)
    done = queue.put("done", tenant="c", keep_ms=HOUR)
    queue.pop()
    queue.flood(d=2, _=1)
    queue.take(lease_ms=HOUR)
    before = queue.contents()
    yield
    assert (queue.contents(), queue.message(done)["tenant"]) == (before, "c")
    assert (queue.roster(), queue.roster("leased")) == ({"a": 0, "b": 0, "d": 1}, {"a": 0, "b": 0, "d": 1})


def limits_of_tenants(queue):
    check = hold_by_every_limit(queue)
    yield
    check()


def tenants_that_were_reset_or_let_go(queue):
    queue.flood(a=2, b=1)
    queue.hold(queue.take(), HOUR)
    for name in "bc":
        queue.set_tenant(name, paused=True)
        queue.configure(tenant=name, reset=True)
    queue.configure(tenant="a", lift_hold=True)
    yield
    assert queue.roster("settings") == {"a": {}, "b": {}}
    assert sorted(queue.served()) == ["a", "b"]


def deletion(queue):
    queue.set(paused=True)
    queue.put("b")
    queue.delete()
    yield
    assert not queue.exists()


def ids_and_leases_are_not_issued_again(queue):
    old_id = queue.put("b")
    old = queue.take()
    queue.settle("ack", old)
    yield
    assert old_id < queue.put("b") < 2**53
    assert queue.take()["lease"] != old["lease"]


SCENARIOS = [
    messages_in_every_state,
    schedules_and_subscriptions,
    finished_messages,
    edited_order,
    partly_settled_lease,
    lease_tied_to_a_connection,
    attempts_and_delivery_alone,
    group_behind_a_backoff,
    keys,
    once_outcomes,
    settings_of_an_empty_queue,
    rotation_in_the_middle_of_a_turn,
    tenants_of_messages_in_every_state,
    limits_of_tenants,
    tenants_that_were_reset_or_let_go,
    deletion,
    ids_and_leases_are_not_issued_again,
]


@pytest.fixture(scope="module", params=["killed", "compacted and killed", "stopped"])
def interrupted(request, tmp_path_factory):
    queues = {scenario: Queue(None, scenario.__name__) for scenario in SCENARIOS}
    runs = {scenario: scenario(queue) for scenario, queue in queues.items()}
    with Daemon(tmp_path_factory.mktemp("restart")) as daemon:
        with Wire(daemon.port) as link:
            for scenario, queue in queues.items():
                queue.link = link
                next(runs[scenario])
            if request.param == "compacted and killed":
                link.call("compact")
            if request.param == "stopped":
                assert daemon.stop() == 0
            daemon.restart()
        # The second start reads what the first one's recovery wrote.
        daemon.restart()
        with Wire(daemon.port) as link:
            for queue in queues.values():
                queue.link = link
            yield runs


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_state_survives(interrupted, scenario):
    assert next(interrupted[scenario], "checked") == "checked"


class Load:
    """Producers and a consumer that note what the daemon confirmed, until it dies under them."""

    def __init__(self):
        self.numbers = itertools.count()
        self.confirmed = {}  # body by id
        self.acked = set()
        self.in_doubt = set()  # an ack was sent, and no answer came
        self.delivered = []
        self.pairs = set()

    def produce(self, link, batch):
        while True:
            sent = [[f"{next(self.numbers)}".ljust(300) for _ in range(batch)] for _ in range(4)]
            tags = [link.send("put", queue="load", bodies=many) for many in sent]
            for tag, many in zip(tags, sent, strict=True):
                self.confirmed.update(zip(link.result(tag)["ids"], many, strict=True))

    def produce_pairs(self, link):
        while True:
            body = str(next(self.numbers))
            link.call("atomic", ops=[["put", {"queue": side, "body": body}] for side in ("left", "right")])
            self.pairs.add(body)

    def consume(self, link):
        while True:
            taken = link.call("take", queue="load", max=5, wait_ms=HOUR, lease_ms=HOUR)
            self.delivered += ids(taken)
            self.in_doubt.update(ids(taken))
            link.call("ack", lease=taken["lease"], all=True)
            self.acked.update(ids(taken))
            self.in_doubt.difference_update(ids(taken))

    def run_until_killed(self, daemon, acks):
        def work(job, *args):
            with Wire(daemon.port) as link, suppress(ConnectionError):
                connected.wait()
                job(link, *args)

        jobs = [(self.produce, 1), (self.produce, 7), (self.produce_pairs,), (self.consume,)]
        connected = threading.Barrier(len(jobs), timeout=30)
        goal = len(self.acked) + acks
        with ThreadPoolExecutor(len(jobs)) as pool:
            running = [pool.submit(work, *job) for job in jobs]
            try:
                eventually(lambda: len(self.acked) >= goal)
            finally:
                daemon.kill()
        for job in running:
            job.result()


def everything(link, name, state):
    found = []
    while page := link.call("peek", queue=name, state=state, offset=len(found), max=10_000)["messages"]:
        found += page
    return {message["id"]: message["body"] for message in found}


def test_repeated_kills_under_load_lose_nothing_revive_nothing_and_keep_order(own_daemon):
    load, chance = Load(), random.Random(1)
    for _ in range(8):
        load.run_until_killed(own_daemon, acks=chance.randrange(20, 300))
        own_daemon.start()
        with Wire(own_daemon.port) as link:
            ready, leased = everything(link, "load", "ready"), everything(link, "load", "leased")
            left, right = (list(everything(link, side, "ready").values()) for side in ("left", "right"))
        stored = ready | leased
        owed = load.confirmed.keys() - load.acked - load.in_doubt
        assert {number: stored.get(number) for number in owed} == {n: load.confirmed[n] for n in owed}
        assert not load.acked & stored.keys()
        assert len(set(stored.values())) == len(stored)
        in_order = [*load.delivered, *ready]
        assert in_order == sorted(set(in_order))
        assert left == right
        assert load.pairs <= set(left)


def test_kills_leave_each_time_fired_once_and_each_publish_whole_or_absent(own_daemon):
    with Wire(own_daemon.port) as link:
        broadcast = Broadcast(link)
        broadcast.run_until(link, own_daemon.restart)
    with Wire(own_daemon.port) as link:
        broadcast.check(link)
        link.call("compact")
        broadcast.run_until(link, own_daemon.restart)
    with Wire(own_daemon.port) as link:
        broadcast.check(link)
