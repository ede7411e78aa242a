"""A released daemon's life, with every feature in use both before its last checkpoint and after it."""

from tests.support.environment import eventually
from tests.support.wire import Refused, Wire

LONG_MS = 100 * 3_600_000
# Enough rows for several pages, which a checkpoint stores by column.
MANY = 300


def outcome_of(wire, op, args):
    try:
        return wire.call(op, **args)
    except Refused as refusal:
        return refusal.code


class Life:
    """It ends in `kill -9`, just after a backup."""

    def __init__(self, program, log, backup):
        self.log, self.backup = log, backup
        self.leases = []
        """All that were given out, be they open or not."""
        self.resends = []
        """Each request that had `once`, with the outcome that it must get again."""
        with program.daemon(log) as daemon:
            with daemon.connect() as wire:
                wire.call("put", queue="plain", body="from a forgotten client", once=["forgotten", 1, 1])
            _pop_a_damaged_body(daemon, log, "damaged-in-checkpoint")
            with _Recording(daemon, self.leases) as wire:
                self.resends += _use_everything(wire, "in-checkpoint")
            _pop_a_damaged_body(daemon, log, "damaged-in-records")
            with _Recording(daemon, self.leases) as wire:
                self.resends += _use_everything(wire, "in-records")
                wire.call("take", queue="plain", lease_ms=LONG_MS, expire_on_close=True)
                program.qd("backup", backup, "--url", daemon.url)
                daemon.kill()


class _Recording(Wire):
    def __init__(self, daemon, leases):
        super().__init__(daemon.port)
        self._leases = leases

    def result(self, tag):
        result = super().result(tag)
        if "lease" in result:
            self._leases.append(result["lease"])
        return result


def _pop_a_damaged_body(daemon, log, queue):
    """It must lie before a checkpoint, or the damage would stop the start."""
    body = f"the body in {queue}".encode()
    with daemon.connect() as wire:
        wire.call("put", queue=queue, body=body, key="key", group="group", priority=2, dedup_ms=LONG_MS)
        wire.call("put", queue=queue, body="sound", group="group")
        wire.call("compact")
    assert daemon.stop() == 0
    log.damage(body)
    daemon.start()
    with daemon.connect() as wire:
        wire.call("pop", queue=queue)
        [dead] = wire.call("peek", queue=queue, state="dead")["messages"]
        assert dead["damaged"]


def _use_everything(wire, name):
    wire.call("hello", version=1, name=f"worker of {name}")
    _every_state(wire, name)
    _plain_singles(wire, f"{name}-plain")
    _every_setting(wire, f"{name}-settings")
    _many_rows(wire, f"{name}-many")
    _cut_short(wire, name)
    return _requests_with_once(wire, f"{name}-once")


def _every_state(wire, queue):
    def call(op, **args):
        return wire.call(op, queue=queue, **args)

    def take(**args):
        return call("take", lease_ms=LONG_MS, **args)

    def settle(op, most=1, **args):
        taken = take(max=most)
        wire.call(op, lease=taken["lease"], all=True, **args)
        return [it["id"] for it in taken["messages"]]

    def run_out():
        leased = call("stats")["leased"]
        wire.call("extend", lease=take()["lease"], lease_ms=1)
        eventually(lambda: call("stats")["leased"] == leased)

    call("configure", settings={"max_attempts": 2, "backoff_ms": LONG_MS, "backoff_max_ms": LONG_MS})
    call("put", body="done", key="remembered", dedup_ms=LONG_MS)
    call("put", body="done", key="forgotten", dedup_ms=50)
    call("pop", max=2)
    call("put", bodies=["backs off", "waits", "waits too"], group="retried")
    settle("nack", error="backing off")
    call("put", bodies=["leased", "waits"], group="busy", headers={"of": "busy"})
    take()
    call("put", bodies=[bytes([number]) * number for number in range(40)], headers={"kind": "bytes"})
    settle("ack")
    partly = take(max=4)
    for op, message in zip(["ack", "nack", "release"], partly["messages"], strict=False):
        wire.call(op, lease=partly["lease"], ids=[message["id"]])
    call("redrive", ids=settle("nack", 6, dead=True, error="gave up")[::2])
    settle("nack", 2, dead=True, error="é" * 2000)
    settle("nack", delay_ms=0, error="at once")
    settle("release", 2)
    for _ in range(3):  # The first message dies of it, and the second is then to be delivered alone.
        run_out()
    call("put", bodies=["first", "second", "third"], group="customer", priority=7)
    call("put", body="most urgent", priority=255, key="ready", ttl_ms=LONG_MS)
    call("put", body="soon", delay_ms=20)
    call("put", body="stale", ttl_ms=1)
    call("put", body="in 2100", at_ms=4_102_444_800_000, group="customer", priority=1)
    call("put", body="später", key="later", ttl_ms=LONG_MS)
    call("reschedule", key="later", delay_ms=LONG_MS)
    call("put", body="cancelled", key="cancelled", delay_ms=LONG_MS)
    call("cancel", key="cancelled")
    call("put", bodies=[b"", "", bytes(100_000)])
    for number in range(12):
        call("insert", offset=10 + number // 2, body=f"inserted {number}", headers={"n": str(number)})
    call("insert", offset=1, body="inserted among the urgent")
    call("remove", offset=28)
    eventually(lambda: (it := call("stats"))["expired_total"] == 1 and it["delayed"] == 4)
    eventually(lambda: "duplicate" not in call("put", body="again", key="forgotten"))
    wire.call("put", queue=f"{queue}-deleted", body="gone")
    wire.call("delete", queue=f"{queue}-deleted")


def pipelined(wire, requests):
    return [wire.result(tag) for tag in [wire.send(op, **args) for op, args in requests]]


def _plain_singles(wire, queue):
    """The daemon gathers these into records of their own kinds."""
    pipelined(wire, [("put", {"queue": queue, "body": f"plain {number}"}) for number in range(12)])
    taken = pipelined(wire, [("take", {"queue": queue, "lease_ms": LONG_MS})] * 8)
    pipelined(wire, [("ack", {"lease": it["lease"], "all": True}) for it in taken[:5]])


def _every_setting(wire, queue):
    times = dict.fromkeys(["lease_ms", "backoff_ms", "backoff_max_ms", "dedup_ms", "ttl_ms"], LONG_MS)
    counts = {"max_attempts": 0, "max_messages": 9, "max_bytes": 900, "rate_per_s": 9000}
    wire.call("configure", queue=queue, settings=times | counts | {"paused": True})
    wire.call("put", queue=queue, body="with the queue's defaults", key="key")


def _put_many(wire, queue, **options):
    def put(number):
        distinct = {"key": f"key {number}", "group": f"group {number % 200}", "priority": number % 3}
        return "put", {"queue": queue, "body": f"row {number}", "ttl_ms": LONG_MS} | distinct | options

    pipelined(wire, map(put, range(MANY)))


def _kill_all(wire, queue):
    while (taken := wire.call("take", queue=queue, max=MANY))["messages"]:
        wire.call("nack", lease=taken["lease"], all=True, dead=True, error=f"of {taken['lease']}")


def _many_rows(wire, queue):
    _put_many(wire, queue)
    _kill_all(wire, queue)
    _put_many(wire, queue, dedup_ms=LONG_MS)
    wire.call("pop", queue=queue, max=20)
    wire.call("take", queue=queue, max=20, lease_ms=LONG_MS)
    _put_many(wire, queue, key=None, delay_ms=LONG_MS)


def _cut_short(wire, name):
    redriven, purged = f"{name}-redriven", f"{name}-purged"
    _put_many(wire, redriven)
    _kill_all(wire, redriven)
    _put_many(wire, purged)
    wire.call("put", queue=purged, body="spared", delay_ms=LONG_MS)
    assert wire.call("redrive", queue=redriven, all=True) == {"count": MANY}
    assert wire.call("purge", queue=purged, state="ready") == {"count": MANY}


def _requests_with_once(wire, queue):
    ids = wire.call("put", queue=queue, bodies=list("abcdefgh"))["ids"]
    lease = wire.call("take", queue=queue, max=5, lease_ms=LONG_MS)["lease"]
    put = {"queue": queue, "body": "only once"}
    requests = [
        ("put", put),
        ("put", put | {"key": "key"}),
        ("put", put | {"key": "key"}),
        ("insert", put | {"offset": 0}),
        ("ack", {"lease": lease, "ids": ids[:1]}),
        ("ack", {"lease": lease, "ids": ids[:1]}),
        ("nack", {"lease": lease, "ids": ids[1:2], "dead": True}),
        ("release", {"lease": lease, "ids": ids[2:3]}),
        ("extend", {"lease": lease, "lease_ms": 2 * LONG_MS}),
        ("atomic", {"ops": [["ack", {"lease": lease, "ids": ids[3:4]}], ["put", put]]}),
        ("cancel", {"queue": queue, "id": ids[5]}),
        ("reschedule", {"queue": queue, "id": ids[6], "delay_ms": LONG_MS}),
        ("redrive", {"queue": queue, "ids": ids[1:2]}),
        ("purge", {"queue": queue, "state": "delayed"}),
        ("configure", {"queue": queue, "settings": {"max_attempts": 4}}),
        ("delete", {"queue": f"{queue}-none"}),
    ]
    below_the_floor = put | {"once": [queue.encode(), 1, 1]}
    wire.call("put", **below_the_floor)
    numbered = [(op, args | {"once": [queue.encode(), seq, 2]}) for seq, (op, args) in enumerate(requests, 2)]
    resends = [(op, args, outcome_of(wire, op, args)) for op, args in numbered]
    return [*resends, ("put", below_the_floor, "outcome_unknown")]
