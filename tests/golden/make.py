"""Writes a data directory that uses every kind of record and of checkpoint entry.

    python -m tests.golden.make tests/golden/format-N

Run it once for a new format version. A released directory never changes.
"""

import dataclasses
import json
import sys
from pathlib import Path

from tests.support.harness import TINY, Harness

# Tiny pages and parcels, but checkpoints only where this script asks for one.
TUNING = dataclasses.replace(TINY, checkpoint_bytes=1 << 30, checkpoint_record_bytes=1 << 30)
HOUR_MS = 3_600_000
RECEIPT = {"source": "another log", "forwarder": 2**53 - 1, "batch": 7, "first": 1, "last": 1}


def contents(harness):
    """All that clients can see of the queues, as JSON values."""
    seen = {}
    for row in harness.call("queues")["queues"]:
        queue = seen[row["name"]] = {"stats": harness.call("stats", queue=row["name"])}
        for state in "ready", "delayed", "leased", "dead", "done", "waiting":
            queue[state] = harness.call("peek", queue=row["name"], state=state, max=1000)["messages"]
        queue["tenants"] = harness.call("tenants", queue=row["name"])["tenants"]
        for listing in "schedules", "subscriptions":
            queue[listing] = harness.call(listing, queue=row["name"])[listing]
        queue["done"] = [
            harness.call("get", queue=row["name"], id=it["id"])["message"] for it in queue["done"]
        ]
        members = [it for it in queue["waiting"] + queue["done"] if "flow" in it]
        queue["flows"] = {it["flow"]: harness.call("flow", name=it["flow"], max=1000) for it in members}
    return json.loads(json.dumps(seen, default=lambda body: {"hex": body.hex()}))


def use_everything(harness, name):
    def call(op, **args):
        return harness.call(op, queue=name, **args)

    def take(**args):
        return call("take", lease_ms=100 * HOUR_MS, **args)["lease"]

    call(
        "configure", settings={"max_attempts": 3, "backoff_ms": 50 * HOUR_MS, "backoff_max_ms": 50 * HOUR_MS}
    )
    call("put", body="done", key="remembered", dedup_ms=100 * HOUR_MS)
    call("put", body="done", key="forgotten", dedup_ms=5)
    call("pop", max=2)
    call("put", bodies=[bytes([number]) * number for number in range(40)], headers={"kind": "bytes"})
    harness.call("ack", lease=take(), all=True, once=[name.encode(), 1, 1])
    harness.call("ack", lease=take(max=3), ids=[call("peek", state="leased", offset=1)["messages"][0]["id"]])
    harness.call("ack", lease=take(), all=True)
    harness.call("nack", lease=take(), all=True, error="backing off")
    harness.call("nack", lease=take(max=12), all=True, dead=True, error="gave up")
    call("redrive", all=True)
    harness.call("nack", lease=take(max=2), all=True, dead=True, error="gave up for good")
    harness.call("release", lease=take(max=2), all=True)
    harness.call("extend", lease=take(), lease_ms=5)
    call("put", bodies=["first", "second", "third"], group="customer", priority=7)
    call("put", body="soon", delay_ms=5)
    call("put", body="stale", ttl_ms=5)
    call("put", body="später", key="later", ttl_ms=100 * HOUR_MS)
    call("reschedule", key="later", delay_ms=100 * HOUR_MS)
    call("insert", offset=6, body="inserted")
    call("remove", offset=8)
    harness.call(
        "atomic", ops=[["put", {"queue": name, "body": "one"}], ["put", {"queue": name, "body": "two"}]]
    )
    harness.call("configure", queue=f"{name}-jobs")
    for key in "handed over", "dead":
        waiting = harness.send("take", queue=f"{name}-jobs", wait_ms=HOUR_MS, lease_ms=100 * HOUR_MS)
        harness.call("put", queue=f"{name}-jobs", body="job", headers={"to": "a waiter"}, key=key)
        lease = harness.result(waiting)["lease"]
    harness.call(
        "nack", lease=lease, all=True, dead=True, error="an error that is too long to stay in its row"
    )
    for due_in in 5, 9, 1, 8, 2, 7, 3, 6, 4, 0:
        for hours in range(100 + due_in, 130, 10):
            harness.call("put", queue=f"{name}-jobs", body="", delay_ms=hours * HOUR_MS, key=f"k{hours}")
    keep_and_replace(harness, f"{name}-kept")
    take_turns(harness, f"{name}-tenants")
    schedule_and_publish(harness, f"{name}-standing")
    form_flows(harness, f"{name}-flows")
    forward(harness, f"{name}-outgoing")
    harness.call("put", queue=f"{name}-by-pattern", body="kept by default")
    harness.call("configure", queue=f"{name}-by-pattern", settings={"max_attempts": 2})
    ids = harness.call("put", queue=f"{name}-by-pattern", bodies=["before", "purged", "after"])["ids"]
    harness.call("purge", queue=f"{name}-by-pattern", state="ready", ids=ids[1:2])
    harness.writer.engine.emit("backed_up", harness.wall_ms)
    harness.call("put", queue=f"{name}-purged", body="gone")
    harness.call("purge", queue=f"{name}-purged", state="all")
    harness.call("delete", queue=f"{name}-purged")
    harness.advance(10)


def keep_and_replace(harness, name):
    def call(op, **args):
        return harness.call(op, queue=name, **args)

    def take():
        return call("take", lease_ms=100 * HOUR_MS)["lease"]

    call("configure", settings={"keep_ms": 100 * HOUR_MS})
    call("put", body="lapsed", keep_ms=5)
    call("pop")
    (id_,) = call("put", body="told", key="story", max_attempts=9)["ids"]
    harness.call("nack", lease=take(), all=True, delay_ms=0, error="an error that is too long for its row")
    lease = take()
    harness.call("progress", lease=lease, id=id_, value="a progress that is too long for its row")
    harness.call("ack", lease=lease, all=True, result=b"a result")
    call("put", body="snoozed", key="snoozed", backoff_ms=7)
    harness.call("release", lease=take(), all=True, delay_ms=100 * HOUR_MS)
    call("reschedule", key="snoozed", priority=3)
    call("put", body="running", key="debounced")
    take()
    for body in "replaced", "follow-up":
        call("put", body=body, key="debounced", replace=True, delay_ms=HOUR_MS, max_delay_ms=2 * HOUR_MS)


def take_turns(harness, name):
    def call(op, **args):
        return harness.call(op, queue=name, **args)

    call(
        "configure", settings={"rate_per_s": 0.5, "rate_burst": 9, "tenant_concurrency": 1, "concurrency": 5}
    )
    call("configure", tenant="slow", settings={"rate_per_s": 1e-6, "weight": 20})
    call("configure", tenant="paused", settings={"paused": True})
    call("put", bodies=["paused", "blocked"], tenant="paused", group="customer")
    for tenant, delay_ms in ("held", 100 * HOUR_MS), ("held briefly", 5):
        call("put", body=tenant, tenant=tenant)
        harness.call("release", lease=call("take")["lease"], all=True, delay_ms=delay_ms, hold_tenant=True)
    call("configure", tenant="gone", settings={"rate_per_s": 1000})
    call("put", body="gone", tenant="gone")
    call("pop")
    call("configure", tenant="gone", reset=True)
    call("put", body="urgent", tenant="slow", priority=1)
    for tenant in None, "busy", "slow":
        call("put", bodies=["one", "two"], tenant=tenant)
    call("take", max=4, lease_ms=100 * HOUR_MS)


def schedule_and_publish(harness, name):
    def call(op, **args):
        return harness.call(op, queue=name, **args)

    call("configure", settings={"max_messages": 5})
    terms = {"headers": {"kind": "report"}, "priority": 2, "group": "g", "tenant": "acme", "keep_ms": HOUR_MS}
    call("schedule", name="nightly", cron="30 2 29 2 *", tz="Europe/Berlin", body="läuft", **terms)
    call("schedule", name="fired", every_ms=1000 * HOUR_MS, start_at_ms=harness.wall_ms, body=b"\xff")
    for schedule in "paused", "removed":
        call("schedule", name=schedule, every_ms=1000 * HOUR_MS, body="", missed="skip", overlap="skip")
    call("trigger", name="nightly")
    call("pause_schedule", name="paused", paused=True)
    call("unschedule", name="removed")
    for pattern in f"{name}.*", "removed":
        call("subscribe", topic=pattern, when_full="skip")
    call("unsubscribe", topic="removed")
    harness.call("subscribe", queue=f"{name}-all", topic=f"{name}.#")
    for bodies in ["one", "two"], ["no", "room"]:
        harness.call("publish", topic=f"{name}.paid", bodies=bodies)


def form_flows(harness, name):
    def put(flow, queue=name, **args):
        return harness.call("put", queue=queue, flow=f"{name}-{flow}", **args)["ids"]

    def take():
        return harness.call("take", queue=name, lease_ms=100 * HOUR_MS)["lease"]

    put("forgotten", body="gone", keep_ms=5)
    harness.call("pop", queue=name)
    parts = put("failed", bodies=["acked", "dead", "leased"])
    parts += put("failed", body="copied", ended={"outcome": "acked", "result": "from another log"})
    put("failed", body="freed", after=parts[:1], delay_ms=100 * HOUR_MS)
    put("failed", body="sum", after=parts[::-1], key="sum")
    put("failed", body="tidy", after="flow", needs="end")
    harness.call("ack", lease=take(), all=True, result="42")
    harness.call("nack", lease=take(), all=True, dead=True, error="gave up")
    take()
    put("swept", body="doomed", after=put("swept", queue=f"{name}-deleted", body="deleted"))
    harness.call("delete", queue=f"{name}-deleted")
    put("cancelled", bodies=["never", "run"], more=True)
    harness.call("cancel_flow", name=f"{name}-cancelled")
    harness.call("put", queue=name, body="ordinary", keep_ms=100 * HOUR_MS)
    harness.call("pop", queue=name)


def forward(harness, name):
    def call(op, **args):
        return harness.call(op, queue=name, **args)

    call("put", bodies=["head", "member"], group="customer")
    call("put", body="not due", delay_ms=100 * HOUR_MS)
    call("take", forward="a forwarder", max=9)
    for number in 1, 2:
        call("put", messages=[{"body": "received"}], receipt=RECEIPT | {"first": number, "last": number})


def make(folder):
    harness = Harness(tuning=TUNING, defaults={"*-by-pattern": {"keep_ms": HOUR_MS, "max_attempts": 7}})
    harness.step_wall(-HOUR_MS)
    use_everything(harness, "in-checkpoint")
    harness.call("compact")
    harness.restart()
    harness.advance(HOUR_MS // 2)
    use_everything(harness, "in-records")
    harness.stop()
    folder.mkdir()
    for name, data in harness.disk.files.items():
        (folder / name).write_bytes(data)
    reopened = Harness(harness.disk, TUNING)
    folder.with_suffix(".json").write_text(json.dumps(contents(reopened), separators=(",", ":")) + "\n")
    reopened.close()


if __name__ == "__main__":
    make(Path(sys.argv[1]))
