"""Mangled requests and frames of the log. An unexpected exception in decoding either would stop the daemon.

For a longer hunt: QD_FUZZ_SEEDS=500 pytest tests/simulation/test_fuzz.py
"""

import math
import random
import socket
from collections import Counter
from contextlib import suppress

import msgpack
import pytest

from qd.ops.decoding import Undecodable, decode_request
from qd.records import parcel
from qd.records.batch import Batch
from qd.records.frame import Frame, decode_header
from qd.records.position import ORIGIN, Damage
from tests.model.model import Model
from tests.simulation.fanout import Fanout
from tests.simulation.process import Connection, Request
from tests.simulation.tenancy import Tenancy
from tests.simulation.workload import Workload
from tests.store.rig import Rig, fuzz_seeds
from tests.support.wire import Wire, frame

SEEDS = fuzz_seeds(8)
NUMBERS = 0, 1, 2, -1, 255, 256, 10_000, 10**12, 3 * 10**12, 2**31, 2**32, 2**53 - 1, 2**53, 2**63, 2**64 - 1
ODDITIES = (
    *NUMBERS,
    *(-(2**63), None, True, False, 1.0, 0.5, 1e300, math.inf, math.nan),
    *("", "a", "\0", "é" * 128, "x" * 3000, "dead", "all", b"", b"a", b"\xff"),
    *([], [[]], [None], [1, 1], [1.0], [True], ["a", "a"], [b"a", "a"], ["c", 1, 1], ["c", 2**53 - 1, 0]),
    *({}, {"a": "b"}, {"a": None}, {b"a": 1}, {1: 1}, {"a": {}}, {"headers": {}}, {"rate_per_s": 2**53 - 1}),
    *(
        5e-324,
        1e-9,
        -0.5,
        "ready",
        {"weight": 1001},
        {"tenant_rate_per_s": 5e-324},
        {"rate_burst": 2**53 - 1},
    ),
    *(msgpack.ExtType(1, b"x"), msgpack.Timestamp(1)),
)
# What the workload leaves out.
OTHERS = [
    ("hello", {"version": 1, "name": "n", "token": "t"}),
    ("take", {"queue": ["a", "c"], "wait_ms": 5, "expire_on_close": True}),
    ("nack", {"lease": 1, "all": True}),
    ("abort", {"tag": 1}),
    ("put", {"queue": "a", "body": "b", "at_ms": 1_800_000_000_010}),
    ("scan", {"queue": "a", "state": "ready", "match": {"group": "g1"}, "cursor": 1, "bodies": True}),
    ("scan", {"queue": "a", "state": "done", "match": {"key": "k1"}, "cursor": 1}),
    ("scan", {"queue": "a", "match": {"tenant": "t"}, "max": 2}),
    ("errors", {"queue": "a"}),
    ("search", {"queue": "a", "state": "dead", "match": {"cause": "", "error_text": "x"}, "max": 2}),
    ("search", {"queue": "a", "state": "ready", "match": {"text": "b", "headers": {}}, "previews": True}),
    ("queues", {"prefix": "a", "after": "", "max": 2}),
    ("configure", {"queue": "a", "settings": {"rate_per_s": 9, "backoff_ms": 5, "max_bytes": 9000}}),
]


def mangle_value(rng, value, names):
    """Change one thing, at any depth."""
    if type(value) is dict and value and rng.random() < 0.95:
        name = rng.choice(list(value))
        without = {other: it for other, it in value.items() if other != name}
        changed = value | {name: mangle_value(rng, value[name], names)}
        return rng.choice(
            [changed, changed, changed, without, value | {rng.choice(names): rng.choice(ODDITIES)}]
        )
    if type(value) is list and value and rng.random() < 0.8:
        at = rng.randrange(len(value))
        return [*value[:at], mangle_value(rng, value[at], names), *value[at + 1 :]]
    return rng.choice(NUMBERS if type(value) is int and rng.random() < 0.6 else ODDITIES)


def mangle_bytes(rng, data):
    at = rng.randrange(len(data))
    nested = rng.choice([b"\x91", b"\x81\xa1k"]) * rng.choice([5, 500, 5000]) + b"\x00"
    patch = rng.choice([b"", rng.randbytes(1), rng.randbytes(1), b"\xdd\xff\xff\xff\xff", b"\xc1", nested])
    return data[:at] + patch + data[at + rng.choice([0, 1, 1, 1, len(data)]) :]


class Fuzzer(Connection):
    def feed(self, tag, payload):
        """Return the request, or None if the frame was refused."""
        try:
            _, op, args = decode_request(payload)
        except Undecodable as problem:
            assert problem.error["code"] in ("bad_frame", "bad_request", "too_large")
            return None
        self.unanswered[tag] = request = Request(op, args)
        self._held.append((tag, op, args))
        self.resume()
        if self._held:
            self._process.run_until_idle()
        assert not self._held, f"{op} is held for good"
        return request

    def resume(self):
        if self._held and self._process.dispatcher.submit(self, *self._held[0]):
            self._held.clear()


def durable_counts(rig):
    queues = rig.call("queues")["queues"]
    tenants = [it for queue in queues for it in rig.call("tenants", queue=queue["name"])["tenants"]]
    names = "name", "ready", "delayed", "leased", "dead", "bytes", "settings", "hold_ends_at_ms"
    return [[row.get(name) for name in names] for row in queues + tenants]


@pytest.mark.parametrize("kind", [Workload, Tenancy, Fanout])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_mangled_request_gets_one_reply_and_leaves_a_log_that_replays(seed, kind):
    rng, rig = random.Random(seed), Rig().start()
    model, fuzzer, sent = Model(rig.time.wall_ms), Fuzzer(rig.process, "fuzzer"), []
    workload = kind(rng, model)
    operations = rig.process.dispatcher.operations
    names = sorted({"once", *[name for operation in operations.values() for name in operation.checks]})
    while len(sent) < 1500:
        model.past_leases = set(rig.process.writer.engine.state.leases)
        for op, args in [*[(it.op, it.args) for it in workload.burst()], rng.choice(OTHERS)]:
            value, how = [len(sent), op, args], rng.random()
            if how < 0.6:
                value = [len(sent), op, mangle_value(rng, args, names)]
            elif how < 0.65:
                value = mangle_value(rng, value, names)
            payload = msgpack.packb(value)
            sent.append(fuzzer.feed(len(sent), mangle_bytes(rng, payload) if how > 0.8 else payload))
        rig.pass_time(rng.choice([0, 1, 50]))
    rig.process.dispatcher.end(fuzzer)
    rig.process.run_until_idle()
    assert not fuzzer.unanswered
    outcomes = Counter((it.reply[0] or {"code": "ok"})["code"] if it else "undecodable" for it in sent)
    assert min(outcomes["ok"], outcomes["bad_request"], outcomes["undecodable"]) > 50
    before = durable_counts(rig)
    assert durable_counts(rig.start()) == before
    rig.kill()


def test_a_mangled_stream_costs_no_more_than_its_own_connection(qd_daemon, wire):
    rng, codes = random.Random(0), Counter()
    wire.call("put", queue="bystander", body="kept")
    for _ in range(20 * len(SEEDS)):
        frames = [frame([tag, "put", {"queue": "a", "body": rng.randbytes(9)}]) for tag in range(1, 5)]
        whole = rng.randrange(len(frames))
        with Wire(qd_daemon.port) as mangler:
            replies = []
            with suppress(ConnectionError):
                mangler.socket.sendall(b"".join(frames[:whole]) + mangle_bytes(rng, b"".join(frames[whole:])))
                with suppress(OSError):  # The daemon may have hung up already.
                    mangler.socket.shutdown(socket.SHUT_WR)
                while True:
                    replies.append(mangler.receive())
        assert {tag for tag, error, _ in replies if not error} >= set(range(1, whole + 1))
        codes.update(error["code"] for _, error, _ in replies if error)
    assert codes["bad_frame"] and codes["bad_request"]
    assert wire.call("pop", queue="bystander")["messages"][0]["body"] == "kept"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mangled_frame_of_the_log_never_verifies_nor_yields_a_wrong_body(seed):
    rng, position, outcomes = random.Random(seed), ORIGIN.position, Counter()
    for _ in range(1000):
        batch = Batch(position)
        bodies = [rng.choice([rng.randbytes(30), rng.randbytes(9).hex()]) for _ in range(rng.randint(1, 4))]
        *_, at, length, _ = batch.add_parcel(("q", 1, 0, None), parcel.contents_of(bodies))
        batch.records.append(("ack", 1, None))
        whole = b"".join(batch.seal(seed, 1, ORIGIN)[0])
        Frame(header := decode_header(seed, position, whole), whole).verify()
        if (data := mangle_bytes(rng, whole)[: len(whole)]) == whole:
            continue
        if found := decode_header(seed, position, data):
            assert found == header
            with pytest.raises(Damage):
                Frame(found, data).verify()
        try:
            read = parcel.decode(at, data[at - position :][:length]).bodies
        except Damage:
            outcomes["parcel refused"] += 1
        else:
            assert all(body in (None, sent) for body, sent in zip(read, bodies, strict=True))
            outcomes["body lost" if None in read else "bodies whole"] += 1
    assert len(outcomes) == 3
