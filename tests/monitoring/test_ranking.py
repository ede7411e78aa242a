import random

import pytest

from qd.ops.ranking import ORDERS
from qd.settings.access import Right
from qd.writer import activity
from qd.writer.activity import STEP_MS
from tests.support.wire import Refused


def names(page):
    return [row["name"] for row in page["queues"]]


def test_every_order_and_page_agrees_with_a_sort_of_the_rows(qd, monkeypatch):
    monkeypatch.setattr(activity, "_WORK_IN_SLICE", 7)
    rng = random.Random(0)
    for name in map(str, rng.sample(range(100), 25)):
        qd.advance(100)
        for _ in range(rng.randrange(1, 5)):
            options = {"delay_ms": rng.choice([0, 0, 10**6]), "tenant": rng.choice("abc"), "flow": name}
            (last,) = qd.call("put", queue=name, body="x" * rng.randrange(9), **options)["ids"]
        if rng.random() < 0.3:
            qd.call("put", queue=name, body="", flow=name, after=[last])
        if (lease := qd.call(rng.choice(["take", "pop"]), queue=name).get("lease")) and rng.random() < 0.5:
            qd.call("nack", lease=lease, all=True, dead=True)
    rows = qd.call("ranking")["queues"]
    listed = qd.call("queues")["queues"]
    assert all(plain.items() < row.items() for plain, row in zip(listed, rows, strict=True))
    qd.advance(1)
    for order in ORDERS.keys() - {"name"}:
        assert len({row[order] for row in rows}) > 1
        wanted = [row["name"] for row in sorted(rows, key=lambda row: -row[order] if row[order] else 1)]
        if order != "oldest_ready_ms":
            assert names(qd.call("ranking", order=order, reverse=True)) == wanted[::-1]
        page = qd.call("ranking", order=order, offset=3, max=5)
        assert (names(page), page["total"]) == (wanted[3:8], 25)


def test_filters_and_the_token_narrow_the_rows_and_the_total(qd):
    qd.put_in_each(["mine.Straße", "mine.plain", "other.STRASSE"])
    qd.call("subscribe", queue="mine.plain", topic="t")
    qd.call("put", queue="other.STRASSE", body="", tenant="t")
    qd.call("schedule", queue="mine.Straße", name="n", cron="@daily", body="")
    assert names(qd.call("ranking", contains="strasse")) == ["mine.Straße", "other.STRASSE"]
    found = [names(qd.call("ranking", only=it)) for it in ("subscriptions", "tenants", "schedules")]
    assert found == [["mine.plain"], ["other.STRASSE"], ["mine.Straße"]]
    mine = qd.caller_with({Right.MONITOR: ["mine.*"]})
    assert qd.call_as(mine, "ranking", offset=5) == {"queues": [], "total": 2}
    for op in "activity", "attention":
        with pytest.raises(Refused, match="forbidden"):
            qd.call_as(mine, op, queue="other.STRASSE")


def test_rates_cover_the_open_step_and_the_one_before(qd):
    def rates():
        (row,) = qd.call("ranking")["queues"]
        return row["put_per_s"], row["done_per_s"]

    qd.call("put", queue="q", bodies=["x"] * 300)
    qd.advance(STEP_MS)
    qd.call("pop", queue="q", max=30)
    qd.advance(STEP_MS // 2)
    assert rates() == (20, 2)
    qd.advance(STEP_MS // 2)
    assert rates() == (0, 3)


@pytest.mark.parametrize("op", ["ranking", "attention", "activity"])
def test_a_survey_takes_turns_and_outlives_the_queues_that_it_looks_at(qd, monkeypatch, op):
    monkeypatch.setattr(activity, "_WORK_IN_SLICE", 5)
    qd.put_in_each(map(str, range(30)))
    survey = qd.send(op)
    others = [qd.send("delete", queue=str(number)) for number in range(30)]
    qd.settle()
    assert list(qd.caller.replies) == [*others, survey]
    assert qd.result(survey)
