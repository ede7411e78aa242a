"""The same requests to two daemons, each on a copy of one log, so that their answers can be compared."""

from tests.release.writing import LONG_MS, outcome_of, pipelined

_STATES = "ready", "delayed", "leased", "dead"
_OF_THE_MOMENT = "deadline_at_ms", "oldest_ready_ms"
_NEW = "put after the upgrade"


def assert_same(found, expected, where="answers"):
    """But for keys that a later version has added."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            assert key in found, f"{where} lacks {key}"
            assert_same(found[key], value, f"{where}[{key!r}]")
    elif isinstance(expected, list) and isinstance(found, list):
        for index, pair in enumerate(zip(found, expected, strict=False)):
            assert_same(*pair, f"{where}[{index}]")
        assert len(found) == len(expected), where
    else:
        assert found == expected, where


def _comparable(values):
    left_out = [*_OF_THE_MOMENT, *["id", "put_at_ms"] * (values.get("body") == _NEW)]
    # A key that a later version adds is no difference, but one of these would be.
    unset = dict.fromkeys(["headers", "priority", "group", "key", "error", "due_at_ms", "damaged"])
    return {key: value for key, value in (unset | values).items() if key not in left_out}


def _names(wire):
    return [row["name"] for row in wire.call("queues")["queues"]]


def _contents(wire):
    seen = {"names": _names(wire)}
    for name in seen["names"]:
        found = {state: wire.call("peek", queue=name, state=state, max=10_000) for state in _STATES}
        seen[name] = {state: list(map(_comparable, it["messages"])) for state, it in found.items()}
        seen[name]["stats"] = _comparable(wire.call("stats", queue=name))
    return seen


def _put_with_keys(wire):
    """Return the holder of each key that was held."""
    keys = "key", "remembered", "later", "ready", "cancelled", "key 2", "key 150", "key 299"
    puts = [(name, key) for name in _names(wire) for key in keys]
    new = {"body": _NEW, "group": "retried"}
    results = pipelined(wire, [("put", new | {"queue": name, "key": key}) for name, key in puts])
    return {put: it["ids"] if it.get("duplicate") else None for put, it in zip(puts, results, strict=True)}


def _drain(wire, name):
    delayed = wire.call("peek", queue=name, state="delayed", max=10)["messages"]
    steps = [("reschedule", {"id": it["id"], "delay_ms": 0}) for it in delayed]
    steps += [("configure", {"settings": {"paused": False}}), ("redrive", {"all": True})]
    pipelined(wire, [(op, args | {"queue": name}) for op, args in steps])
    batches = []
    while (taken := wire.call("take", queue=name, max=1000, lease_ms=LONG_MS))["messages"]:
        batches.append([_comparable(it | {"due_at_ms": None}) for it in taken["messages"]])
        wire.call("ack", lease=taken["lease"], all=True)
    return batches


def answers(daemon, life, restart):
    """With `restart`, the daemon crashes before and after a compaction, which must make no difference."""

    def resend():
        for op, args, outcome in life.resends:
            assert_same(outcome_of(wire, op, args), outcome, f"the resend of {op}")

    seen = {}
    with daemon.connect() as wire:
        resend()
        seen["at first"], seen["keys"] = _contents(wire), _put_with_keys(wire)
    if restart:
        daemon.restart()
    with daemon.connect() as wire:
        wire.call("compact")
    if restart:
        daemon.restart()
    with daemon.connect() as wire:
        resend()
        seen["later"] = _contents(wire)
        hand_back = {"all": True, "delay_ms": 0}
        seen["leases"] = [outcome_of(wire, "nack", {"lease": it} | hand_back) for it in life.leases]
        seen["deliveries"] = {name: _drain(wire, name) for name in _names(wire)}
    return seen
