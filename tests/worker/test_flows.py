"""Jobs in flows: reading inputs and adding members, in every way to run a worker."""

import contextlib
import logging
import sys

import pytest

from qd_client import Client, DiskFull, NotFound, QueueFull, TooLarge
from qd_client.worker import GiveUp, Handle, JobFailed, ResultLost, Retry, enqueue
from tests.client.full_disk import FillableDaemon
from tests.worker.test_results import WAYS


@pytest.fixture(params=WAYS)
def work(request):
    return WAYS[request.param]


def result(client, member):
    return Handle(member.queue, member.id, client=client).result(timeout=30)


def test_jobs_add_members_and_the_final_step_reads_all_results(client, worker, work):
    @worker.job("split")
    def split(job):
        halves = [enqueue(job.flow, "jobs", "leaf", n) for n in job.data]
        enqueue(job.flow, "jobs", "gather", after=[job, *reversed(halves)])
        return 100

    @worker.job("leaf")
    async def leaf(job):
        if job.data:
            enqueue(job.flow, "jobs", "leaf", 0)
            return job.data
        return None

    @worker.job("gather")
    async def gather(job):
        return [each async for each in job.results_async()]

    worker.job("final")(lambda job: sorted(job.results(), key=str))
    with client.flow("f") as flow:
        final = enqueue(flow, "jobs", "final", after="flow")
        enqueue(flow, "jobs", "split", [1, 2])
    work(worker, client)
    assert result(client, final) == [1, 100, 2, None, None, [100, 2, 1]]


def test_a_failed_attempt_adds_nothing_and_an_ended_job_cannot_add(client, worker):
    flows = []

    @worker.job("split")
    def split(job):
        flows.append(job.flow)
        job.flow.put("added", json=job.attempt)
        if job.attempt == 1:
            raise Retry(delay=0)

    enqueue(client, "jobs", "split", flow="f")
    worker.run(client, burst=True)
    assert [it.json() for it in client.peek("added", 9)] == [2]
    with pytest.raises(RuntimeError, match="its job has ended"):
        flows[-1].put("added", "late")


def test_a_job_whose_flow_was_cancelled_ends_quietly(client, worker, work, caplog):
    @worker.job("split")
    def split(job):
        job.flow.put("added", "x")
        client.cancel_flow(job.flow.name)
        return 7

    job = Handle("jobs", enqueue(client, "jobs", "split", flow="f"), client=client)
    work(worker, client)
    assert (job.result(0), job.info().attempt, client.length("added")) == (7, 1, 0)
    assert client.flow(name="f").wait(30).status == "cancelled"
    assert [it for it in caplog.records if it.levelno > logging.INFO] == []


@pytest.mark.parametrize("way", ["run", "drain"])
@pytest.mark.parametrize(
    ("add", "error", "state"),
    [
        (lambda flow: flow.put_many("added", ["x"] * 2), QueueFull, "delayed"),
        (lambda flow: flow.put_many("other", ["x"] * 10_000), TooLarge, "dead"),
        (lambda flow: flow.put_many("other", [bytes(12 << 20)] * 3), TooLarge, "dead"),
        (lambda flow: flow.put("other", "x", after=2**40), NotFound, "dead"),
    ],
)
def test_refused_additions_fail_the_job_with_the_reason(client, worker, caplog, way, add, error, state):
    worker.job("split")(lambda job: add(job.flow) and None)
    client.configure("added", max_messages=1)
    id = enqueue(client, "jobs", "split", flow="f", backoff=600)
    with pytest.raises(error) if way == "drain" else contextlib.nullcontext():
        WAYS[way](worker, client)

    job = client.get("jobs", id)
    assert job.state == state and "the members that it added to its flow were refused" in job.error
    assert ("fit one request" in job.error) == (error is TooLarge)
    assert client.flow(name="f").info().counts["total"] == 1
    assert [it.levelname for it in caplog.records] == (["ERROR"] if way == "run" else [])


@pytest.mark.parametrize("returned", [object, lambda: "x" * (17 << 20)])
def test_a_lost_result_keeps_the_additions_and_fails_its_reader(client, worker, returned):
    @worker.job("split")
    def split(job):
        enqueue(job.flow, "jobs", "sum", after=job)
        return returned()

    worker.job("sum")(lambda job: sum(job.results()))
    enqueue(client, "jobs", "split", flow="f")
    with pytest.raises(ResultLost, match="result lost"):
        worker.drain(client)
    assert client.flow(name="f").info().status == "failed"


def test_a_full_disk_acks_no_member_without_its_result(tmp_path, worker):
    @worker.job("part")
    def part(job):
        daemon.fill()
        return job.data

    with FillableDaemon(tmp_path) as daemon, Client(daemon.url) as client:
        quiet, needed = (enqueue(client, "jobs", "part", data, flow="f") for data in (None, 5))
        with pytest.raises(DiskFull):
            worker.drain(client)
        assert [client.get("jobs", it).state for it in (quiet, needed)] == ["done", "leased"]
        assert Handle("jobs", quiet, client=client).result(0) is None


def test_an_input_that_was_acked_without_a_result_reads_as_none(client, worker):
    @worker.job("read")
    def read(job):
        with pytest.raises(ResultLost):
            list(job.results(int))
        return [*job.results(), *job.results(int | None)]

    with client.flow("f") as flow:
        reader = enqueue(flow, "jobs", "read", after=flow.put("plain", "x"))
    client.take("plain").ack()
    worker.drain(client)
    assert result(client, reader) == [None, None]


def test_a_step_that_needs_only_the_end_sees_each_outcome(client, worker):
    @worker.job("part")
    def part(job):
        if job.data is None:
            raise GiveUp("bad row")
        return job.data

    @worker.job("report")
    def report(job):
        with pytest.raises(JobFailed, match="is dead: bad row"):
            sum(job.results())
        return [[it.state, it.outcome, it.value() if it.result else it.error] for it in job.inputs()]

    with client.flow("f") as flow:
        parts = [enqueue(flow, "jobs", "part", data) for data in (5, None, 6)]
        last = enqueue(flow, "jobs", "report", after=parts, needs="end")
    client.cancel("jobs", parts[2].id)
    worker.run(client, burst=True)
    assert result(client, last) == [
        ["done", "acked", 5],
        ["dead", None, "bad row"],
        ["done", "cancelled", None],
    ]


def test_inputs_are_read_through_every_page(client, worker):
    worker.job("count")(lambda job: [it.id for it in job.inputs()])
    with client.flow("f") as flow:
        parts = flow.put_many("parts", ["x"] * 2500)
        last = enqueue(flow, "jobs", "count", after="flow")
    client.take_many("parts", 2500).ack()
    worker.drain(client)
    assert result(client, last) == [it.id for it in parts]


def test_a_job_outside_a_flow_has_none_and_no_inputs(client, worker):
    seen = []
    worker.job("alone")(lambda job: seen.extend([job.flow, *job.results()]))
    enqueue(client, "jobs", "alone")
    worker.drain(client)
    assert seen == [None]


def test_in_child_processes_additions_are_stored_once_or_not_at_all(qd_client, processes, start):
    with qd_client.flow("crash") as crash:
        enqueue(crash, "jobs", "split", backoff=0)
        gathered = enqueue(crash, "jobs", "gather", after="flow")
    process = start("tests.worker.flows:worker")
    assert result(qd_client, gathered) == [{"attempt": 2}, 2]

    assert result(qd_client, Handle("jobs", enqueue(qd_client, "jobs", "part", flow="part", backoff=0))) == {
        "attempt": 2
    }

    enqueue(qd_client, "jobs", "too-many", flow="refused")
    assert qd_client.flow(name="refused").wait(30).status == "failed"
    processes.await_log("the members that it added to its flow were refused")

    quiet = enqueue(qd_client, "jobs", "gated", flow="cancelled")
    processes.await_mark("gated")
    qd_client.cancel_flow("cancelled")
    processes.open("gate")
    assert qd_client.get("jobs", quiet, wait=30).outcome == "acked"
    assert qd_client.length("added") == 0 and process.poll() is None


def test_a_command_knows_its_flow_and_its_output_is_the_result(qd_client, start):
    id = qd_client.put("words", "x", flow="f")
    code = "import os; print(os.environ['QD_JOB_FLOW'])"
    assert start("words", "--burst", "--", sys.executable, "-c", code).wait(60) == 0
    assert qd_client.get("words", id).result == b"f\n"


def test_a_burst_waits_for_dependants_that_are_being_freed(client, worker, work):
    worker.job("step")(lambda job: None)
    with client.flow("f") as flow:
        first = enqueue(flow, "jobs", "step")
        # The daemon tells all of these before it frees any, which takes many commits.
        for number in range(9000):
            flow.put("elsewhere", "", after=first, key=str(number))
        last = enqueue(flow, "jobs", "step", after=first)
        behind = enqueue(flow, "jobs", "step", after="flow")
    work(worker, client)
    assert [client.get("jobs", it.id).state for it in (last, behind)] == ["done", "waiting"]


@pytest.mark.parametrize("on_loop", [False, True])
def test_a_handler_that_raises_adds_nothing_though_a_middleware_swallows_it(client, worker, on_loop):
    def swallow(job):
        try:
            yield
        except ValueError:
            job.flow.put("added", "by the middleware")

    async def swallow_async(job):
        with contextlib.contextmanager(swallow)(job):
            yield

    @worker.job("split")
    def split(job):
        job.flow.put("added", "half")
        raise ValueError("bad row")

    worker.middleware(swallow_async if on_loop else swallow)
    enqueue(client, "jobs", "split", flow="f")
    worker.drain(client)
    assert [it.body for it in client.scan("added", bodies=True)] == ["by the middleware"]
