"""Producers and consumers that use the ordinary client, and record what they are told."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from qd_client import Client, LeaseLost
from tests.postgres.history import Ack, Delivery, Ending, History, Put
from tests.support.environment import eventually

_QUEUE = "work"
_CLIENTS = 3
_PAUSE_S = 0.03
_ABANDONED = 0.03
_KEPT = 0.3
_KEEP_S = 86_400


def _ack(client, lease, messages):
    if any("keep_ms" in message for message in messages):
        acks = [["ack", {"lease": lease, "ids": [it["id"]], "result": str(lease)}] for it in messages]
        client.call("atomic", ops=acks)
    else:
        client.call("ack", lease=lease, all=True)


class Load:
    def __init__(self, url, lease_s, heartbeat_s=None, keeps=True):
        self._keeps = keeps
        self.history = History()
        self._url, self._lease_s, self._heartbeat_s = url, lease_s, heartbeat_s
        self._no_more_puts, self._over = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(2 * _CLIENTS + 1)
        self._confirmed_from = [0.0] * _CLIENTS

    def _client(self):
        return Client(self._url, heartbeat=self._heartbeat_s, retry_for=60)

    def __enter__(self):
        self._producers = [self._threads.submit(self._produce, number) for number in range(_CLIENTS)]
        self._others = [self._threads.submit(self._consume, number) for number in range(_CLIENTS)]
        self._others.append(self._threads.submit(self._compact))
        return self

    def __exit__(self, *_):
        self._no_more_puts.set()
        self._over.set()
        self._threads.shutdown()

    def _raise_failures(self):
        for work in self._producers + self._others:
            if work.done():
                work.result()

    def await_progress(self):
        """Return once every producer has had a put confirmed that it began after this call."""
        since = time.monotonic()
        eventually(lambda: self._raise_failures() or min(self._confirmed_from) > since, 60)

    def longest_put_since(self, moment):
        recent = itertools.takewhile(lambda put: put.answered_at > moment, reversed(self.history.puts[:]))
        return max(put.answered_at - put.asked_at for put in recent)

    def drain(self):
        self._no_more_puts.set()
        for producer in self._producers:
            producer.result()
        with self._client() as client:
            eventually(lambda: self._raise_failures() or client.stats(_QUEUE)["bytes"] == 0, 120)
        self._over.set()
        for work in self._others:
            work.result()
        with self._client() as client:
            done = client.scan(_QUEUE, state="done")
            self.history.endings = [Ending(it.id, it.attempt, it.result) for it in done]

    def _produce(self, number):
        rng, serials = random.Random(number), itertools.count()
        with self._client() as client:
            while not self._no_more_puts.wait(rng.uniform(0, 2 * _PAUSE_S)):
                bodies = [f"{number}.{next(serials)}" for _ in range(rng.randint(1, 5))]
                asked_at = time.monotonic()
                padded = [body.ljust(rng.choice([0, 300, 5000])) for body in bodies]
                if self._keeps and rng.random() < _KEPT:
                    self.history.kept.update(ids := client.put_many(_QUEUE, padded, keep=_KEEP_S))
                else:
                    ids = client.put_many(_QUEUE, padded)
                times = asked_at, time.monotonic()
                self.history.puts += [Put(*put, *times) for put in zip(bodies, ids, strict=True)]
                self._confirmed_from[number] = asked_at

    def _consume(self, number):
        rng, history = random.Random(-1 - number), self.history
        with self._client() as client:
            while not self._over.is_set():
                asked_at = time.monotonic()
                taken = client.call(
                    "take", queue=_QUEUE, max=20, wait_ms=100, lease_ms=int(self._lease_s * 1000)
                )
                if not (messages := taken["messages"]):
                    continue
                lease = taken["lease"]
                terms = lease, self._lease_s, asked_at, time.monotonic()
                history.deliveries += [
                    Delivery(it["body"].rstrip(), it["id"], it["attempt"], *terms) for it in messages
                ]
                if not self._no_more_puts.is_set():
                    # So that a fault finds leases open, and some of them run out.
                    time.sleep(rng.uniform(0, _PAUSE_S))
                    if rng.random() < _ABANDONED:
                        continue
                try:
                    _ack(client, lease, messages)
                except LeaseLost:
                    continue
                history.acks += [Ack(it["id"], lease) for it in messages]

    def _compact(self):
        """Checkpoints, moves and drops go on throughout."""
        with self._client() as client:
            while not self._no_more_puts.wait(0.5):
                client.compact()
