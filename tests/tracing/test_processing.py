import asyncio
from dataclasses import dataclass

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.trace import SpanKind, StatusCode

from qd_client.opentelemetry import processing, uninstrument
from qd_client.worker import GiveUp, Retry, Snooze, enqueue, job_headers

FOREIGN = f"00-{'a' * 32}-{'b' * 16}-01"

RUNNERS = {
    "run": lambda worker, client: worker.run(client, burst=True, concurrency=2),
    "serve": lambda worker, client: asyncio.run(worker.serve(client, burst=True)),
    "drain": lambda worker, client: worker.drain(client),
    "drain_async": lambda worker, client: asyncio.run(worker.drain_async(client)),
}
each_runner = pytest.mark.parametrize("run", RUNNERS.values(), ids=RUNNERS)


@each_runner
@pytest.mark.parametrize("has_async_middleware", [False, True])
def test_a_trace_runs_through_the_middleware_into_the_handler(
    client, queue, worker, spans, run, has_async_middleware
):
    if has_async_middleware:

        @worker.middleware
        async def outer(job):
            yield

    @worker.middleware
    def inner(job):
        with spans.start("middleware"):
            yield

    @worker.job("plain")
    def plain(job):
        with spans.start("work", attributes=baggage.get_all()):
            pass

    @worker.job("async")
    async def asynchronous(job):
        await asyncio.sleep(0)
        plain(job)

    for type in "plain", "async":
        token = context.attach(baggage.set_baggage("type", type))
        with spans.start(type):
            enqueue(client, queue, type)
        context.detach(token)
    run(worker, client)
    assert {span.attributes["type"]: spans.ancestry(span) for span in spans.all("work")} == {
        type: [type, f"send {queue}", f"process {queue}", "middleware", "work"] for type in ("plain", "async")
    }


def test_a_span_follows_the_conventions(client, queue, worker, spans):
    worker.task("job")(lambda text: text)
    id = enqueue(client, queue, "job", {"text": "secret"}, tenant="acme", keep=60)
    worker.run(client, burst=True)
    assert client.get(queue, id).result == '"secret"'
    process = spans.one("process")
    assert process.kind is SpanKind.CONSUMER
    assert dict(process.attributes) == {
        "messaging.system": "qd",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": queue,
        "messaging.message.id": str(id),
        "messaging.qd.attempt": 1,
        "messaging.qd.tenant": "acme",
        "messaging.qd.job.type": "job",
        "messaging.qd.job.version": "1",
    }
    assert "secret" not in spans.text()


def test_each_attempt_joins_the_trace_and_only_failures_mark_it(client, queue, worker, spans):
    endings = [ValueError("no luck"), Snooze(0), Retry("later", delay=0), SystemExit(3), None]

    @worker.job("job")
    def job(job):
        if ending := endings.pop(0):
            raise ending

    enqueue(client, queue, "job", backoff=0, max_attempts=9)
    worker.run(client, burst=True)
    attempts = spans.all("process")
    assert {span.parent.span_id for span in attempts} == {spans.one("send").context.span_id}
    assert [(span.attributes["messaging.qd.attempt"], span.status.description) for span in attempts] == [
        (1, "ValueError: no luck"),
        (2, None),
        (2, "Retry: later"),
        (3, "SystemExit: 3"),
        (4, None),
    ]
    assert [span.status.is_ok for span in attempts] == [False, True, False, False, True]
    assert attempts[0].attributes["error.type"] == "ValueError"
    assert "in job" in attempts[0].events[0].attributes["exception.stacktrace"]


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


@pytest.mark.parametrize("error", [ValueError, GiveUp, Frozen, Unprintable])
def test_a_job_fails_with_the_same_words_as_without_tracing(client, queue, worker, spans, error):
    @worker.job("job")
    def job(job):
        raise error(1)

    def stored_error():
        id = enqueue(client, queue, "job", max_attempts=1)
        worker.run(client, burst=True)
        return client.get(queue, id).error

    traced = stored_error()
    uninstrument()
    assert traced == stored_error()
    assert spans.one("process").attributes["error.type"].endswith(error.__name__)


def test_a_decoder_cannot_quote_the_body_into_a_span(client, queue, worker, spans):
    worker.job("job", decode=int)(print)
    id = client.put(queue, "secret", headers=job_headers("job"))
    worker.run(client, burst=True)
    assert "secret" in client.get(queue, id).error
    assert spans.one("process").attributes["error.type"] == "undecodable"
    assert "secret" not in spans.text()


def test_a_job_without_a_handler_fails_in_its_trace(client, queue, worker, spans):
    worker.job("known")(print)
    enqueue(client, queue, "unknown", max_attempts=1)
    worker.run(client, burst=True)
    process = spans.one("process")
    assert spans.ancestry(process) == [f"send {queue}", f"process {queue}"]
    assert "no handler for 'unknown'" in process.status.description


def test_a_handler_that_a_framework_finds_on_demand_is_traced(client, queue, worker, spans):
    seen = []
    worker._registry.find = lambda job: lambda job: seen.append(trace.get_current_span().get_span_context())
    enqueue(client, queue, "late")
    enqueue(client, queue, "late")
    assert worker.drain(client) == 2
    assert seen == [span.context for span in spans.all("process")]


def test_a_time_limit_marks_the_span(client, queue, worker, spans):
    @worker.job("job", time_limit=0.05)
    async def job(job):
        await asyncio.Event().wait()

    enqueue(client, queue, "job", max_attempts=1)
    worker.run(client, burst=True)
    assert spans.one("process").attributes["error.type"] == "time_limit"


def test_a_shutdown_is_no_error(client, queue, worker, spans):
    async def main():
        @worker.job("job")
        async def job(job):
            serving.cancel()
            await asyncio.Event().wait()

        serving = asyncio.create_task(worker.serve(client, grace=0))
        await asyncio.wait([serving])

    enqueue(client, queue, "job")
    asyncio.run(main())
    process = spans.one("process")
    assert process.status.is_ok
    assert process.attributes["messaging.qd.stop_reason"] == "shutdown"


@pytest.mark.parametrize(
    ("headers", "is_continued"),
    [
        ({"traceparent": FOREIGN, "tracestate": "vendor=1"}, True),
        ({"TraceParent": FOREIGN, "TRACESTATE": "vendor=1"}, True),
        ({"traceparent": FOREIGN[:-4], "baggage": "=;,%"}, False),
        ({"traceparent": f"00-{'0' * 32}-{'b' * 16}-01"}, False),
        ({}, False),
    ],
)
def test_a_job_continues_a_foreign_trace_or_else_begins_its_own(
    client, queue, worker, spans, headers, is_continued
):
    worker.job("job")(print)
    enqueue(client._without_tracing(), queue, "job", headers=headers)
    with spans.start("the worker's whole life"):
        assert worker.drain(client) == 1
    process = spans.one("process")
    if is_continued:
        assert (process.parent.span_id, process.context.trace_state["vendor"]) == (int("b" * 16, 16), "1")
    else:
        assert process.parent is None


def test_a_trace_that_is_not_sampled_stays_so_down_the_line(client, queue, worker, spans):
    worker.job("first")(lambda job: enqueue(job.client, queue, "second"))
    worker.job("second")(print)
    enqueue(client, queue, "first", headers={"traceparent": FOREIGN[:-2] + "00"})
    assert worker.drain(client) == 2
    assert spans.all() == []


@each_runner
def test_members_that_a_handler_adds_continue_its_trace(client, queue, worker, spans, run):
    worker.job("split")(lambda job: [enqueue(job.flow, queue, "part", n) for n in range(2)] and None)
    worker.job("part")(print)
    with spans.start("request"), client.flow("f") as flow:
        enqueue(flow, queue, "split")
    run(worker, client)
    hop = [f"send {queue}", f"process {queue}"]
    assert list(map(spans.ancestry, spans.all("process"))) == [["request", *hop * n] for n in (1, 2, 2)]
    assert [span.attributes["messaging.qd.flow"] for span in spans.all("send")] == [flow.name] * 2


@each_runner
def test_members_that_fit_only_without_their_trace_are_stored(client, queue, worker, spans, run):
    full = {"h": "x" * 1023}

    @worker.job("split")
    def split(job):
        job.flow.put(f"{queue}-parts", "a", headers=full)
        return "done"

    with client.flow("f") as flow:
        member = enqueue(flow, queue, "split")
    run(worker, client)
    assert client.get(queue, member.id).result == '"done"'
    assert [part.headers for part in client.scan(f"{queue}-parts")] == [full]
    assert len(spans.all("send")) == 2


def test_a_consumer_continues_the_trace_of_a_message(client, queue, spans):
    client.put(queue, "a", max_attempts=1)
    message = client.take(queue)
    with spans.start("loop") as loop, pytest.raises(KeyError), message, processing(message) as span:
        assert trace.get_current_span() is span
        raise KeyError
    process = spans.one("process")
    assert spans.ancestry(process) == [f"send {queue}", f"process {queue}"]
    assert [link.context for link in process.links] == [loop.get_span_context()]
    assert process.status.status_code is StatusCode.ERROR
    assert client.get(queue, message.id).state == "dead"


def test_a_batch_links_once_to_each_put(client, queue, spans):
    client.put_many(queue, ["a", "b"])
    client.put(queue, "c")
    client._without_tracing().put(queue, "d")
    with spans.start("loop"):
        for _ in range(2):  # The second is empty.
            with client.take_many(queue, 10) as batch, processing(batch):
                pass
    process = spans.one("process")
    assert spans.ancestry(process) == ["loop", f"process {queue}"]
    assert process.attributes["messaging.batch.message_count"] == 4
    assert [it.context.span_id for it in process.links] == [it.context.span_id for it in spans.all("send")]


def test_processing_records_nothing_while_tracing_is_off(client, queue):
    client.put(queue, "a", headers={"traceparent": FOREIGN})
    with processing(client.pop(queue)) as span:
        assert not span.is_recording()
    with pytest.raises(TypeError, match="a message or a batch, not NoneType"):
        processing(client.pop(queue))
