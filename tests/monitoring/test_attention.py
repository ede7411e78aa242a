import pytest

from qd.ops import attention
from qd.settings.access import Right
from qd.writer import activity
from qd.writer.activity import OLD_MS
from tests.support.wire import Refused

HOUR_MS = 3_600_000


def kinds(qd):
    return {it["queue"]: it.get("reason", it["kind"]) for it in qd.call("attention", max=99)["findings"]}


def test_no_consumer_takes_ten_seconds_and_a_restart_begins_them_anew(qd):
    qd.call("put", queue="q", body="x")
    for waited_ms in 10_000, 20_000:
        qd.advance(9_999)
        qd.call("put", queue="q", body="a producer is no consumer")
        assert qd.call("attention") == {"findings": [], "counts": {}}
        qd.advance(1)
        finding = {"kind": "no_consumer", "queue": "q", "oldest_ready_ms": waited_ms}
        assert qd.call("attention")["findings"] == [finding | {"ready": 1 + waited_ms // 10_000}]
        qd.restart()


def test_consumers_that_poll_work_or_are_held_back_are_not_missed(qd):
    settings = {"paused": {"paused": True}, "rated": {"rate_per_s": 0.001}}
    settings["tenant-rated"] = {"tenant_rate_per_s": 0.001}
    for name in "paused", "rated", "tenant-rated", "tenant-paused", "popped", "released", "busy", "deserted":
        qd.call("configure", queue=name, settings=settings.get(name, {}))
        qd.call("put", queue=name, bodies=["x"] * 20, tenant="t" if "tenant" in name else None)
    qd.call("configure", queue="tenant-paused", tenant="t", settings={"paused": True})
    qd.call("put", queue="grouped", bodies=["x"] * 2, group="g")
    qd.fail("grouped", delay_ms=HOUR_MS)
    for name in "rated", "tenant-rated", "deserted":
        qd.call("pop", queue=name)
    lease = qd.call("take", queue="busy", lease_ms=HOUR_MS)["lease"]
    for _ in range(5):
        qd.call("pop", queue="popped")
        qd.call("release", lease=qd.call("take", queue="released")["lease"], all=True)
        qd.advance(9_000)
    assert kinds(qd) == {"deserted": "no_consumer"}
    qd.call("ack", lease=lease, all=True)
    qd.call("configure", queue="paused", settings={"paused": False})
    qd.call("configure", queue="tenant-paused", tenant="t", settings={"paused": False})
    assert kinds(qd) == {"deserted": "no_consumer"}
    qd.advance(10_000)
    assert kinds(qd).keys() == {"deserted", "busy", "paused", "tenant-paused", "popped", "released"}


def test_a_short_lease_counts_from_its_ack_and_a_released_batch_from_its_take(qd):
    qd.put_in_each(["acked", "released"] * 2)
    lease = qd.call("take", queue="acked")["lease"]
    qd.advance(9_000)
    qd.call("ack", lease=lease, all=True)
    qd.call("release", lease=qd.call("take", queue="released", max=2)["lease"], all=True)
    qd.advance(9_999)
    assert kinds(qd) == {}
    qd.advance(1)
    assert kinds(qd) == {"acked": "no_consumer", "released": "no_consumer"}


@pytest.mark.parametrize("others", [0, 300])
def test_a_connected_worker_that_is_busy_with_another_of_its_queues_is_a_consumer(qd, others):
    qd.caller.peers = [qd.caller]
    qd.put_in_each(["first", "first", "second", "deserted"])
    names = ["first", *(f"other.{number}" for number in range(others)), "second"]
    lease = qd.call("take", queue=names, lease_ms=HOUR_MS)["lease"]
    qd.advance(60_000)
    assert kinds(qd) == {"deserted": "no_consumer"}
    qd.call("ack", lease=lease, all=True)
    assert kinds(qd) == {"deserted": "no_consumer"}
    qd.advance(10_000)
    assert kinds(qd).keys() == {"deserted", "first", "second"}


def test_a_poller_with_no_connection_is_a_consumer_of_all_that_it_asks_for(qd):
    qd.put_in_each(["first", "second", "deserted"] * 3)
    for _ in range(3):
        qd.call_as(qd.caller_with({Right.CONSUME: ["*"]}), "take", queue=["first", "second"])
        qd.advance(9_000)
    assert kinds(qd) == {"deserted": "no_consumer"}


def test_an_old_message_has_its_reason(qd):
    settings = {"paused": {"paused": True}, "concurrency": {"concurrency": 1}, "rate": {"rate_per_s": 0.001}}
    settings |= {"tenants": {"tenant_concurrency": 1}, "groups": {}, "slow": {"rate_per_s": 100}}
    options = {"tenants": {"tenant": "t"}, "groups": {"group": "g"}}
    for name, its in settings.items():
        qd.call("configure", queue=name, settings=its)
        qd.call("put", queue=name, bodies=["x"] * 3, **options.get(name, {}))
        qd.call("take", queue=name, lease_ms=HOUR_MS)
    qd.advance(OLD_MS - 1)
    assert kinds(qd) == {}
    qd.advance(1)
    assert kinds(qd) == {name: name for name in settings}


def test_the_worst_of_each_kind_come_first_and_all_are_counted(qd, monkeypatch):
    monkeypatch.setattr(attention, "_SCHEDULES_IN_READ", 2)
    for name, count in {"mine.one": 1, "three": 3, "two": 2}.items():
        qd.call("put", queue=name, bodies=["x"] * count)
        qd.call("nack", lease=qd.call("take", queue=name, max=9)["lease"], all=True, dead=True)
    qd.call("configure", queue="two", settings={"max_messages": 1})
    for number in range(5):
        start = qd.wall_ms + 5000 - number
        qd.call("schedule", queue="two", name=f"s{number}", every_ms=HOUR_MS, start_at_ms=start, body="")
    qd.advance(14_999)
    late = {"kind": "late_schedule", "queue": "two", "reason": "queue_full"}
    assert qd.call("attention", max=2) == {
        "counts": {"dead": 3, "late_schedule": 4},
        "findings": [
            {"kind": "dead", "queue": "three", "dead": 3},
            {"kind": "dead", "queue": "two", "dead": 2},
            late | {"name": "s4", "late_ms": 10_003},
            late | {"name": "s3", "late_ms": 10_002},
        ],
    }
    mine = qd.call_as(qd.caller_with({Right.MONITOR: ["mine.*"]}), "attention")
    assert mine == qd.call("attention", queue="mine.one")
    assert mine["counts"] == {"dead": 1}


def test_failed_flows_are_those_that_flows_lists_also_after_a_checkpoint(qd, monkeypatch):
    monkeypatch.setattr(attention, "_FLOWS_IN_READ", 2)
    monkeypatch.setattr(activity, "_WORK_IN_SLICE", 5)
    for flow, queues in {"a": ("mine.a", "mine.z"), "b": ("mine.b", "other"), "c": ("c", "other")}.items():
        ids = qd.call("put", queue=queues[0], body="", flow=flow)["ids"]
        qd.call("put", queue=queues[1], body="", flow=flow, after=ids)
        qd.call("put", queue="running", body="", flow=f"running {flow}")
        qd.fail(queues[0], dead=True)
    qd.checkpoint()
    qd.restart()

    def failed(caller=qd.caller, **args):
        found = qd.call_as(caller, "attention", **args)
        return found["counts"].get("failed_flow"), [it["flow"] for it in found["findings"] if "flow" in it]

    assert failed(max=2) == (3, ["c", "b"])
    assert qd.call("attention")["findings"][-1] == {
        "kind": "failed_flow",
        "flow": "a",
        "dead": 1,
        "waiting": 1,
    }
    assert failed(queue="other") == (2, ["c", "b"])
    assert failed(qd.caller_with({Right.MONITOR: ["*"]})) == (None, [])
    assert failed(qd.caller_with({Right.MONITOR: ["*"], Right.RESULTS: ["mine.*"]})) == (1, ["a"])
    qd.call("redrive", queue="c", all=True)
    qd.call("cancel_flow", name="a")
    assert failed() == (1, ["b"])


def test_a_filling_disk_is_told_with_figures_only_to_whoever_sees_all(qd):
    mine = qd.caller_with({Right.MONITOR: ["mine.*"]})
    qd.disk.capacity = total = qd.disk.total_bytes() - qd.disk.free_bytes() + 1000
    filling = {"kind": "disk", "full": False, "free_bytes": 1000, "total_bytes": total}
    assert qd.call("attention")["findings"] == [filling]
    assert qd.call_as(mine, "attention")["findings"] == []
    with pytest.raises(Refused, match="disk_full"):
        for _ in range(100):
            qd.call("put", queue="q", body=bytes(100_000))
    assert qd.call_as(mine, "attention")["findings"] == [{"kind": "disk", "full": True}]
