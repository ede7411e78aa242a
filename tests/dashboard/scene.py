"""A daemon's contents as a small shop might have them on a bad night, for pictures."""

import math
import random
import time
from contextlib import ExitStack
from functools import partial

from qd_client import Client

TICK_S = 0.5
# Messages put, and at most done, in each second, by how much of the time has passed.
RATES = {
    "emails.receipts": lambda part: (70 + 25 * math.sin(9 * part), 110),
    "production.notifications.email.welcome": lambda part: (9, 30),
    "production.notifications.sms.otp": lambda part: (4, 30),
    "search.index": lambda part: (40, 50),
    "thumbnails": lambda part: (330 if 0.25 < part < 0.55 else 30, 110),
    "webhooks": lambda part: (35 + 15 * math.sin(14 * part), 60),
}
# How many dead letters, and what makes the error of each.
CAUSES = [
    (183, lambda n: f"HTTPError: 503 Service Unavailable from https://shop{n % 9}.example/hooks/{n}"),
    (41, lambda n: f"TimeoutError: no answer from 10.0.3.{n % 250}:443 within 30.0 s"),
    (
        12,
        lambda n: (
            'Traceback (most recent call last):\n  File "/app/hooks.py", line 88, in deliver\n'
            "    secret = endpoint[\"signing_key\"]\nKeyError: 'signing_key'"
        ),
    ),
    (2, lambda n: None),
]


def jobs(count):
    return [{"order": random.randrange(10**6), "customer": "Müller", "locale": "de-DE"} for _ in range(count)]


class Scene(ExitStack):
    """Its clients stay connected until it is closed. `places` has an address for each kind of page."""

    def __init__(self, url, token=None):
        super().__init__()
        self.shop, self.mailer, self.renderer = (
            self.enter_context(Client(url, token=token, name=name))
            for name in ("shop-web-1", "mailer-7f9c", "renderer-2")
        )
        self.places = {"overview": {}, "queue": {"queue": "thumbnails"}}
        for fill in (
            self._dead_letters,
            self._backlogs,
            self._stories,
            self._tenants,
            self._feeds,
            self._flows,
        ):
            fill()

    def _take(self, queue, most=1):
        return self.renderer.call("take", queue=queue, max=most, lease_ms=3_600_000)

    def _dead_letters(self):
        for count, error in CAUSES:
            self.shop.put_many("webhooks", json=jobs(count), headers={"event": "order.paid"})
            taken = self._take("webhooks", count)
            nack = {"lease": taken["lease"], "dead": True}
            ids = [message["id"] for message in taken["messages"]]
            steps = [["nack", nack | {"ids": [it], "error": error(it * 7919)}] for it in ids]
            self.renderer.call("atomic", ops=steps)
        self.places["troubled-queue"] = {"queue": "webhooks"}
        self.places["dead"] = {"queue": "webhooks", "state": "dead"}
        self.places["dead-letter"] = {"queue": "webhooks", "id": ids[0] - 1}

    def _backlogs(self):
        self.shop.put_many("accounts.delete", json=jobs(640), delay=3600)
        self.shop.put_many("search.index", json=jobs(4200))
        self.shop.put_many("invoices.pdf", json=jobs(57))
        self.shop.put_many("exports", json=jobs(12))
        self.shop.configure("exports", paused=True, lease=1.9, max_bytes=1 << 30)
        self.places["ready"] = {"queue": "invoices.pdf", "state": "ready"}
        self.places["delayed"] = {"queue": "accounts.delete", "state": "delayed"}
        self.places["settings"] = {"queue": "exports", "tab": "settings"}

    def _stories(self):
        self.shop.call("configure", queue="reports", settings={"keep_ms": 86_400_000})
        finished, running = self.shop.put_many("reports", json=jobs(2))
        for error in "OperationalError: deadlock detected", "MemoryError":
            self.renderer.call(
                "nack", lease=self._take("reports", 2)["lease"], all=True, error=error, delay_ms=0
            )
        lease = self._take("reports", 2)["lease"]
        self.renderer.call("progress", lease=lease, id=running, value='{"rows": 41200, "of": 90000}')
        self.renderer.call("ack", lease=lease, ids=[finished], result='{"file": "q4.csv", "rows": 90000}')
        self.places["leased"] = {"queue": "reports", "state": "leased"}
        self.places["done"] = {"queue": "reports", "state": "done"}
        self.places["running-message"] = {"queue": "reports", "id": running}
        self.places["done-message"] = {"queue": "reports", "id": finished}
        self.places["clients"] = {"page": "clients"}

    def _tenants(self):
        self.shop.call("configure", queue="imports", settings={"tenant_concurrency": 2})
        for tenant, count in {"acme": 820, "globex": 96, "initech": 14, "umbrella": 3}.items():
            self.shop.put_many("imports", json=jobs(count), tenant=tenant)
        self.shop.call("configure", queue="imports", tenant="initech", settings={"paused": True})
        self._take("imports", 5)
        self.places["tenants"] = {"page": "tenants"}
        self.places["queue-tenants"] = {"page": "tenants", "queue": "imports"}

    def _feeds(self):
        for queue, name, timing in [
            ("reports", "nightly-sales", {"cron": "30 2 * * *", "tz": "Europe/Berlin"}),
            ("reports", "weekly-digest", {"cron": "0 8 * * mon"}),
            ("search.index", "sweep", {"every_ms": 900_000}),
        ]:
            self.shop.call("schedule", queue=queue, name=name, body="{}", **timing)
        self.shop.call("pause_schedule", queue="reports", name="weekly-digest", paused=True)
        for queue, topic in ("emails.receipts", "orders.paid"), ("webhooks", "orders.#"):
            self.shop.call("subscribe", queue=queue, topic=topic)
        self.shop.call("purge", queue="exports", state="delayed")
        self.places |= {page: {"page": page} for page in ("schedules", "subscriptions", "audit")}

    def _flows(self):
        for flow, broken in ("video-8841", False), ("video-8842", True):
            probe = self.shop.call("put", queue="video.probe", body="{}", flow=flow)["ids"]
            sizes = [f'{{"height": {height}}}' for height in (360, 480, 720, 1080)]
            parts = self.shop.call("put", queue="video.encode", bodies=sizes, flow=flow, after=probe)["ids"]
            self.shop.call("put", queue="video.publish", body="{}", flow=flow, after=parts)
            self.renderer.call("ack", lease=self._take("video.probe")["lease"], all=True, result="ok")
            lease = self._take("video.encode", 4)["lease"]
            self.renderer.call("ack", lease=lease, ids=parts[:3])
            if broken:
                self.renderer.call("nack", lease=lease, all=True, dead=True, error="ffmpeg exited with 137")
        self.places |= {"flows": {"page": "flows"}, "flow": {"flow": flow}}

    def _join(self, flow, queue, count=1, **waits):
        return self.shop.call("put", queue=queue, bodies=["{}"] * count, flow=flow, **waits)["ids"]

    def _finish(self, queue, most=1, error=None):
        op, how = ("nack", {"dead": True, "error": error}) if error else ("ack", {})
        self.renderer.call(op, lease=self._take(queue, most)["lease"], all=True, **how)

    def add_large_flow(self):
        join = partial(self._join, "catalog-2031")
        listed = join("catalog.list")
        fetched = join("catalog.fetch", 5000, after=listed)
        resized = [join("catalog.resize", 8, after=[it]) for it in fetched[:40]]
        markets = [join(f"catalog.translate.{number:02}", 50, after=fetched) for number in range(36)]
        checked = join("catalog.check", after=[it for ids in markets for it in ids])
        join("catalog.publish", after=checked + [ids[-1] for ids in resized])
        join("catalog.notify", after="flow")
        self._finish("catalog.list")
        self._finish("catalog.fetch", 3100)
        self._finish("catalog.fetch", 14, "HTTPError: 404 Not Found")
        self._finish("catalog.resize", 200)
        self._take("catalog.fetch", 16)
        self.places["large-flow"] = {"flow": "catalog-2031"}

    def add_uneven_flow(self):
        join = partial(self._join, "order-7310")
        placed = join("order.validate")
        reserved, charged = (join(queue, after=placed) for queue in ("order.reserve", "order.charge"))
        packed = join("order.pack", after=join("order.pick", after=reserved))
        invoiced = join("order.invoice", after=charged)
        join("order.ship", after=placed + packed + charged)
        join("order.mail", after=invoiced + packed)
        for queue in "order.validate", "order.reserve":
            self._finish(queue)
        self._finish("order.charge", error="CardError: declined")
        self.places["uneven-flow"] = {"flow": "order-7310"}

    def run_traffic(self, seconds):
        began, held = time.monotonic(), {}
        while (passed := time.monotonic() - began) < seconds:
            for queue, rates in RATES.items():
                put, done = (round(it * TICK_S * random.uniform(0.6, 1.4)) for it in rates(passed / seconds))
                if held.get(queue):
                    held[queue].ack()
                self.shop.put_many(queue, json=jobs(put))
                held[queue] = self.mailer.take_many(queue, done)
            time.sleep(TICK_S - (time.monotonic() - began) % TICK_S)
