from qd.ops import express
from qd.writer.delays import BOUNDS_MS


def test_each_way_of_delivery_counts_each_message_once_with_its_wait(qd):
    waiting = qd.send("take", queue="awaited", wait_ms=1000)
    qd.call("configure", queue="awaited", settings={})
    qd.call("put", queue="awaited", body="handed over")
    qd.result(waiting)
    qd.call("put", queue="q", bodies=["x"] * 20)
    qd.call("put", queue="later", body="x", delay_ms=5000)
    for tenant in "ab":
        qd.call("put", queue="shared", body="x", tenant=tenant)
    qd.advance(100)
    for tag in [qd.send("take", queue="q") for _ in range(3)]:
        qd.result(tag)
    qd.advance(900)
    qd.call("take", queue="shared")
    qd.call("pop", queue="q", max=4)
    qd.call("peek", queue="q", max=4)
    qd.advance(4000)
    qd.call("take", queue="q", max=5)
    qd.advance(25)
    qd.call("take", queue="later")
    counts, total_ms = qd.writer.waiters.delays.histogram()
    found = {bound: count for bound, count in zip(BOUNDS_MS, counts, strict=False) if count}
    assert found == {1: 1, 25: 1, 100: 3, 1000: 5, 5000: 5}
    assert total_ms == 25 + 300 + 5000 + 25_000


def test_messages_with_headers_of_their_own_are_counted_in_bounded_memory(qd, monkeypatch):
    monkeypatch.setattr(express, "MOST_SINGLES", 3)
    for number in range(7):
        qd.call("put", queue="q", body="x", headers={"number": str(number)})
    for ms in 0, 1, 1, 3, 1, 30_000_000:
        qd.advance(ms)
        qd.call("take", queue="q", lease_ms=40_000_000)
    qd.step_wall(-40_000_000)
    qd.call("take", queue="q")
    assert len(qd.writer.waiters.delays.singles) == 1
    assert qd.writer.waiters.delays.histogram() == ([3, 2, 1, *[0] * 10, 1], 30_000_020)
