"""The comparison itself: it tells whether a request whose reply was lost took effect."""

from contextlib import closing

import pytest

from tests.model.model import Model
from tests.model.verify import verify
from tests.support.harness import Harness

LOST = {
    "put": lambda lease: {"queue": "q", "bodies": ["c", "d"], "delay_ms": 50},
    "insert": lambda lease: {"queue": "q", "offset": 0, "body": "c", "once": ["client", 1, 1]},
    "take": lambda lease: {"queue": "q"},
    "pop": lambda lease: {"queue": "q"},
    "ack": lambda lease: {"lease": lease, "all": True, "result": b""},
    "nack": lambda lease: {"lease": lease, "all": True},
    "extend": lambda lease: {"lease": lease, "lease_ms": 5},
    "atomic": lambda lease: {
        "ops": [["put", {"queue": "new", "body": "c", "key": "k"}]],
        "once": ["client", 1, 1],
    },
    "release": lambda lease: {"lease": lease, "all": True, "delay_ms": 50},
    "progress": lambda lease: {"lease": lease, "id": 1, "value": "half"},
    "reschedule": lambda lease: {"queue": "q", "id": 2, "priority": 1},
    "configure": lambda lease: {"queue": "q", "settings": {"max_attempts": 2}},
}


@pytest.mark.parametrize("op", LOST)
def test_only_the_model_that_applied_a_lost_request_matches(op):
    with closing(Harness()) as daemon:
        without = Model(daemon.wall_ms, daemon.caller.name)
        without.check(daemon.call, "configure", queue="q", settings={"keep_ms": 1000})
        without.check(daemon.call, "put", queue="q", bodies=["a", "b"])
        args = LOST[op](without.check(daemon.call, "take", queue="q")["lease"])
        applied = without.copy()
        applied.apply(op, args)
        with pytest.raises(AssertionError):
            verify(applied.copy(), daemon.call)
        daemon.call(op, **args)
        with pytest.raises(AssertionError):
            verify(without, daemon.call)
        verify(applied, daemon.call)
        if "once" in args:
            applied.check(daemon.call, op, **args)


def test_a_failure_that_only_get_shows_is_compared():
    with closing(Harness()) as daemon:
        model = Model(daemon.wall_ms, daemon.caller.name)
        model.check(daemon.call, "put", queue="q", body="a", keep_ms=1000)
        for error in "first", "second":
            lease = model.check(daemon.call, "take", queue="q")["lease"]
            model.check(daemon.call, "nack", lease=lease, all=True, delay_ms=0, error=error)
        model.check(daemon.call, "pop", queue="q")
        verify(model, daemon.call)
        model.queues["q"].history.messages[0].failures[0]["error"] = "another"
        with pytest.raises(AssertionError):
            verify(model, daemon.call)
