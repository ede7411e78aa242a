"""Which requests leave an event in the audit trail, what it holds, and when it is written."""

import asyncio
import logging

import pytest

from qd.ops import rights
from qd.ops.audit import AUDITED
from qd.ops.table import operations
from qd.settings.config import Limits
from qd.writer.trail import KEPT_EVENTS
from tests.protocol.helpers import HOUR
from tests.support.guarded import outcome

HIDDEN = {"body_and_headers": "(not shown)"}


@pytest.fixture
def event_of(harness):
    """Sends a request, and returns its event without who sent it and when, or None."""

    def send(op, /, **args):
        earlier = harness.call("audit")["events"]
        harness.call(op, **args)
        if (events := harness.call("audit")["events"]) == earlier:
            return None
        event, *rest = events
        assert rest == earlier and (event["action"], event["address"]) == (op, "harness")
        assert event.get("queue") == args.get("queue", event.get("queue"))
        return {name: event[name] for name in event.keys() & {"count"}} | event.get("details", {})

    return send


def test_all_that_only_an_admin_can_change_is_audited():
    of_admins = rights.admin, rights.admin_of_all, rights.subscribe
    table = operations(Limits())
    assert {op for op, it in table.items() if it.right in of_admins} | {"cancel", "cancel_flow"} == {*AUDITED}


def test_what_removes_or_revives_messages_is_counted_even_if_it_finds_none(harness, event_of):
    ids = harness.call("put", queue="q", bodies=["x"] * 20)["ids"]
    harness.call("nack", lease=harness.call("take", queue="q", max=15)["lease"], all=True, dead=True)
    assert event_of("redrive", queue="q", ids=ids[:12]) == {"count": 12, "ids": ids[:10]}
    assert event_of("purge", queue="q", state="dead", ids=ids[12:13]) == {
        "count": 1,
        "state": "dead",
        "ids": ids[12:13],
    }
    assert event_of("purge", queue="q", state="dead") == {"count": 2, "state": "dead"}
    assert event_of("purge", queue="q", state="dead") == {"count": 0, "state": "dead"}
    assert event_of("redrive", queue="q", all=True) == {"count": 0}
    assert event_of("remove", queue="q", offset=1, max=3) == {"count": 3, "offset": 1}
    assert event_of("remove", queue="q", offset=99) == {"count": 0, "offset": 99}
    assert [event_of("delete", queue="q") for _ in range(2)] == [{"count": 14}, {"count": 0}]


def test_a_cancel_is_an_event_only_if_it_removes_a_leased_or_dead_message(harness, event_of):
    dead, leased, ready = harness.call("put", queue="q", bodies=["x"] * 3)["ids"]
    harness.call("nack", lease=harness.call("take", queue="q")["lease"], all=True, dead=True)
    harness.call("take", queue="q")
    assert event_of("cancel", queue="q", id=ready, force=True) is None
    assert event_of("cancel", queue="q", id=leased) is None
    assert event_of("cancel", queue="q", id=leased, force=True) == {
        "count": 1,
        "id": leased,
        "state": "leased",
    }
    assert event_of("cancel", queue="q", id=dead) == {"count": 1, "id": dead, "state": "dead"}


def test_a_cancelled_flow_belongs_to_its_queue_only_if_it_has_no_other(harness, event_of):
    harness.call("put", queue="a", bodies=["x"] * 100, flow="narrow")
    for queue in "a", "b":
        harness.call("put", queue=queue, body="x", flow="wide")
    assert event_of("cancel_flow", name="narrow") == {"count": 100, "name": "narrow"}
    assert event_of("cancel_flow", name="wide", force=True) == {"count": 2, "name": "wide", "force": True}
    assert [it.get("queue") for it in harness.call("audit")["events"]] == [None, "a"]


def test_settings_show_what_differs_and_sending_them_again_is_no_event(harness, event_of):
    harness.defaults = {"q*": {"max_attempts": 7}}
    harness.restart()
    settings = {"max_attempts": 2, "paused": False}
    assert [event_of("configure", queue="q", settings=settings) for _ in range(2)] == [
        {"old": {"max_attempts": 7}, "new": {"max_attempts": 2}},
        None,
    ]
    tenant = {"queue": "q", "tenant": "t"}
    assert [event_of("configure", **tenant, settings={"weight": n}) for n in (2, 2, 3)] == [
        {"tenant": "t", "old": {}, "new": {"weight": 2}},
        None,
        {"tenant": "t", "old": {"weight": 2}, "new": {"weight": 3}},
    ]
    assert event_of("configure", **tenant, lift_hold=True) is None
    assert event_of("configure", **tenant, reset=True) == {
        "tenant": "t",
        "reset": True,
        "old": {"weight": 3},
        "new": {},
    }


def test_schedules_and_subscriptions_show_what_differs_but_no_body(event_of):
    name = {"name": "tick"}
    schedule = name | {"queue": "q", "body": "one", "every_ms": HOUR}
    terms = {"every_ms": HOUR, "tz": "UTC", "missed": "once", "overlap": "allow"} | HIDDEN
    assert [event_of("schedule", **schedule) for _ in range(2)] == [name | {"old": {}, "new": terms}, None]
    assert event_of("schedule", **schedule, priority=3) == name | {"old": {}, "new": {"priority": 3}}
    assert event_of("schedule", **schedule | {"body": "two"}) == name | {
        "old": {"priority": 3} | HIDDEN,
        "new": HIDDEN,
    }
    pauses = [event_of("pause_schedule", queue="q", **name, paused=it) for it in (True, True, False)]
    assert pauses == [name | {"paused": True}, None, name | {"paused": False}]
    assert event_of("trigger", queue="q", **name) == name | {"ids": [1]}
    removals = [event_of("unschedule", queue="q", **name) for _ in range(2)]
    assert removals == [name | {"old": terms, "new": {}}, None]
    topic, refusing = {"topic": "a.*"}, {"when_full": "refuse"}
    assert [event_of(op, queue="q", **topic) for op in ["subscribe"] * 2 + ["unsubscribe"] * 2] == [
        topic | {"old": {}, "new": refusing},
        None,
        topic | {"old": refusing, "new": {}},
        None,
    ]


def test_a_backup_has_an_event_at_each_end_and_a_compaction_one(harness, event_of):
    assert event_of("backup") == {"taken_at_ms": harness.wall_ms}
    assert event_of("backup", position=1 << 32 | 4096, length=1) is None
    assert event_of("backup", done=True) == {"done": True}
    assert event_of("compact").keys() == {"reclaimed_bytes"}


def test_a_resend_and_a_refusal_are_no_events(harness, event_of):
    assert event_of("delete", queue="q", once=["c", 1, 1]) == {"count": 0}
    assert event_of("delete", queue="q", once=["c", 1, 1]) is None
    assert outcome(harness, "trigger", queue="q", name="none") == "not_found"
    assert len(harness.call("audit")["events"]) == 1


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_line_is_written_only_once_the_change_is_durable(harness, caplog, succeeds):
    harness.call("put", queue="q", body="x")
    caplog.set_level(logging.INFO, "qd.audit")
    go_on, commit = asyncio.Event(), harness.disk.commit

    async def slow_commit(*args):
        await go_on.wait()
        if not succeeds:
            raise RuntimeError("the write failed")
        await commit(*args)

    harness.disk.commit = slow_commit
    harness.send("purge", queue="q", state="all")
    harness.settle()
    assert caplog.messages == []
    go_on.set()
    if succeeds:
        harness.settle()
        assert caplog.messages == ['audit: purge queue="q" count=1 address="harness" state="all"']
    else:
        with pytest.raises(RuntimeError, match="the write failed"):
            harness.settle()
        assert caplog.messages == []


def test_an_event_is_there_before_its_reply_leaves(harness, monkeypatch):
    caller, seen = harness.caller, []
    monkeypatch.setattr(caller, "send", lambda _: seen.extend(caller.trail.newest_first()))
    harness.send("ping")
    harness.send("delete", queue="q")
    harness.settle()
    assert [event["action"] for event in seen] == ["delete"]


def test_the_latest_events_are_kept_and_listed_in_pages(harness):
    total = KEPT_EVENTS + 10
    tags = [harness.send("delete", queue=f"q{number % 2}") for number in range(1, total + 1)]
    harness.result(tags[-1])

    def numbers(**args):
        return [it["number"] for it in harness.call("audit", **args)["events"]]

    assert numbers(max=5000) == list(range(total, 10, -1))
    assert numbers(before=100, max=2) == [99, 98]
    assert numbers(before=16, queue="q1") == [15, 13, 11]
