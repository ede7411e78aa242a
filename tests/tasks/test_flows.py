"""Typed tasks as members of flows."""

import asyncio
from dataclasses import dataclass
from datetime import date, timedelta

import pytest

import qd
from qd_client import AsyncClient
from qd_client.worker import JobFailed, ResultLost, current_job


@pytest.fixture
def client(tmp_path):
    with qd.open(tmp_path / "data") as client:
        yield client


@dataclass
class Row:
    day: date


def test_results_are_typed_for_the_producer_and_for_a_dependant(client, worker):
    @worker.task("parse", keep=1)
    def parse(day: int) -> Row:
        return Row(date(2030, 1, day))

    @worker.task("latest")
    def latest(as_type: bool = False) -> date:
        return max(row.day for row in current_job().results(Row if as_type else parse))

    @worker.task("tidy")
    def tidy() -> None:
        current_job().flow.add(parse, 9)

    with client.flow("import") as flow:
        parts = [flow.add(parse, day) for day in (3, 1)]
        totals = [flow.add(latest, after=parts), flow.add(latest, as_type=True, after=parts)]
        last = flow.add(tidy, after="flow", needs="end")
        assert "to be" in repr(last)
    assert last.state() == "waiting"
    with pytest.raises(TimeoutError, match="it is waiting"):
        last.result(timeout=0)
    assert [it.info().keep for it in parts] == [timedelta(days=1), timedelta(seconds=1)]

    assert worker.drain(client) == 6
    assert flow.wait(timeout=600).status == "done"
    assert [it.result() for it in (*totals, last)] == [date(2030, 1, 3), date(2030, 1, 3), None]


def test_a_result_of_another_type_is_lost_to_its_reader(client, worker):
    @worker.task("word")
    def word() -> str:
        return "many"

    @worker.task("add-up")
    def add_up() -> int:
        return sum(current_job().results(int))

    with client.flow("f") as flow:
        flow.add(add_up, after=flow.add(word))
    with pytest.raises(ResultLost, match="valid integer"):
        worker.drain(client)


def test_options_and_prepared_calls_join_and_no_name_is_ambiguous(client, worker):
    @worker.task("since", priority=1)
    def since(after: int = 0, task: int = 0) -> int:
        return after + task

    with client.flow("f") as flow:
        plain = flow.add(since, task=5)
        urgent = flow.add(since.options(priority=9, queue="other"))
        prepared = flow.add(since.options(tenant="a").prepare(after=7), after=plain)
        with pytest.raises(TypeError, match=r"task\.prepare"):
            flow.add(since, after=plain)
        with pytest.raises(TypeError, match="has its arguments"):
            flow.add(since.prepare(), 1)
        with pytest.raises(TypeError, match="unknown option 'flow'"):
            flow.add(since.options(flow="another"))
        with pytest.raises(ValueError, match="valid integer"):
            flow.add(since, "x")
    later = since.options(client=client, flow=flow.name, after=iter([urgent])).enqueue()

    worker.drain(client)
    assert (plain.result(), prepared.result(), prepared.info().tenant) == (5, 7, "a")
    assert (plain.info().priority, urgent.info().priority, urgent.queue) == (1, 9, "other")
    assert urgent.cancel()
    with pytest.raises(JobFailed, match="was cancelled"):
        later.result(timeout=5)


def test_an_async_client_makes_a_flow_of_async_tasks(qd_daemon, qd_client, worker):
    @worker.task("double")
    async def double(n: int) -> int:
        return 2 * n + sum([each async for each in current_job().results_async(double)])

    async def main():
        async with AsyncClient(qd_daemon.url) as client:
            async with client.flow("f") as flow:
                total = flow.add(double, 0, after=[flow.add(double, n) for n in (1, 2)])
            await worker.drain_async(qd_client)
            return (await flow.wait(30)).status, await total.result_async()

    assert asyncio.run(main()) == ("done", 6)
