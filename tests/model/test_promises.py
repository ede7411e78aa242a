"""The promises fail by themselves, before the model's rotation and rates are consulted."""

import pytest

from tests.model.model import Model
from tests.model.promises import Broken

T1, T2, T3, T4, U1, U2 = range(1, 7)


@pytest.fixture
def model():
    model = Model(1_800_000_000_000)
    model.apply("put", {"queue": "q", "tenant": "t", "bodies": [""] * 4}, {"ids": [T1, T2, T3, T4]})
    model.apply("put", {"queue": "q", "tenant": "u", "bodies": [""] * 2}, {"ids": [U1, U2]})
    return model


def take(model, *ids):
    """As if a daemon had given these."""
    reply = {"queue": "q", "messages": [{"id": number} for number in ids]}
    return model.apply("take", {"queue": "q", "max": len(ids)}, reply)


def test_a_tenant_may_not_have_more_than_its_weight_while_another_waits(model):
    model.apply("configure", {"queue": "q", "tenant": "t", "settings": {"weight": 2}})
    take(model, T1)
    take(model, T2)
    model.restart()
    with pytest.raises(Broken, match="t had 3 deliveries while u waited"):
        take(model, T3)


@pytest.mark.parametrize(
    ("tenant", "settings", "complaint"),
    [
        (None, {"concurrency": 2}, "the queue uses 3 slots"),
        (None, {"tenant_concurrency": 1}, "t uses 2 slots"),
        ("t", {"concurrency": 1}, "t uses 2 slots"),
        (None, {"rate_per_s": 0.5, "rate_burst": 2}, "the queue had 3 deliveries in 1999 ms"),
        (None, {"tenant_rate_per_s": 0.5}, "t had 2 deliveries in 1999 ms"),
        ("t", {"rate_per_s": 0.5}, "t had 2 deliveries in 1999 ms"),
    ],
)
def test_a_limit_may_not_be_exceeded_across_a_restart(model, tenant, settings, complaint):
    model.apply("configure", {"queue": "q", "tenant": tenant, "settings": settings})
    take(model, T1, U1)
    model.advance(1999)
    model.restart()
    with pytest.raises(Broken, match=complaint):
        take(model, T2)


def test_nothing_may_go_to_a_tenant_that_is_paused_or_on_hold(model):
    lease = take(model, T1)["lease"]
    model.apply("release", {"lease": lease, "all": True, "delay_ms": 10, "hold_tenant": True})
    model.apply("configure", {"queue": "q", "tenant": "u", "settings": {"paused": True}})
    with pytest.raises(Broken, match="t, which is on hold"):
        take(model, T2)
    with pytest.raises(Broken, match="u, which is paused"):
        take(model, U1)
