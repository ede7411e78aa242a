import asyncio
import copy
import subprocess
import sys

import pytest
from opentelemetry import baggage, context
from opentelemetry.trace import SpanKind, StatusCode

import qd
from qd_client import AsyncClient, BadRequest, Client, QueueFull, TooLarge, _tracing
from qd_client.opentelemetry import instrument, uninstrument
from tests.support.proxy import Proxy
from tests.tracing.conftest import Spans, traceparent

FOREIGN = f"00-{'a' * 32}-{'b' * 16}-01"
FULL = {"h": "x" * 1023}


def headers_in(client, queue):
    return [dict(message.headers) for message in client.scan(queue)]


def in_group(client, queue):
    with client.atomic() as group:
        group.put(queue, "a")
        group.put_many(queue, ["b", "c"])


def in_flow(client, queue):
    with client.flow("f") as flow:
        flow.put(queue, "b", after=flow.put(queue, "a"))


def published(client, queue):
    client.subscribe(queue, queue)
    client.publish(queue, "a")


WAYS = {
    "put": (1, lambda client, queue: client.put(queue, "a")),
    "bodies": (2, lambda client, queue: client.put_many(queue, ["a", "b"])),
    "messages": (
        2,
        lambda client, queue: client.put_many(queue, messages=[{"body": "a"}, {"body": "b", "headers": {}}]),
    ),
    "insert": (1, lambda client, queue: client.insert(queue, 0, "a")),
    "call": (1, lambda client, queue: client.call("put", queue=queue, body="a")),
    "publish": (1, published),
    "atomic": (3, in_group),
    "flow": (2, in_flow),
}


@pytest.mark.parametrize(("count", "put"), WAYS.values(), ids=WAYS)
def test_each_way_to_put_has_one_span_which_its_messages_name(client, queue, spans, count, put):
    with spans.start("request"):
        put(client, queue)
    send = spans.one("send")
    assert spans.ancestry(send) == ["request", f"send {queue}"]
    assert send.attributes.get("messaging.batch.message_count", 1) == count
    assert headers_in(client, queue) == [{"traceparent": traceparent(send)}] * count


def test_a_span_follows_the_conventions_and_tells_nothing_private(daemon, queue, spans):
    with Client(daemon.url, token="secret-token") as client:
        id = client.put(queue, "secret-body", key="secret-key", headers={"h": "secret-header"})
    send = spans.one("send")
    assert send.kind is SpanKind.PRODUCER
    assert dict(send.attributes) == {
        "messaging.system": "qd",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.destination.name": queue,
        "messaging.message.id": str(id),
        "server.address": "127.0.0.1",
        "server.port": daemon.port,
    }
    assert "secret" not in spans.text()


def test_concurrent_async_puts_each_keep_to_their_own_trace(daemon, client, queue, spans):
    async def request(shared, name):
        with spans.start(name):
            await shared.put(queue, name)
            async with shared.flow("f") as flow:
                flow.put(queue, name)

    async def main():
        async with AsyncClient(daemon.url) as shared:
            await asyncio.gather(request(shared, "a"), request(shared, "b"))

    asyncio.run(main())
    roots = {traceparent(span): spans.ancestry(span)[0] for span in spans.all("send")}
    messages = client.peek(queue, 10)
    assert sorted((it.body, roots[it.headers["traceparent"]]) for it in messages) == [
        *[("a", "a")] * 2,
        *[("b", "b")] * 2,
    ]


def test_typed_tasks_take_the_trace_of_each_call(client, queue, worker, spans):
    @worker.task("add", client=client)
    def add(number: int) -> None: ...

    for name in "first", "second":
        with spans.start(name):
            add.enqueue(1)
            asyncio.run(add.enqueue_async(2))
            add.enqueue_many([add.options(key=name).prepare(3), add.prepare(4)])
            with client.flow("f") as flow:
                flow.add(add, 5)
    assert worker.drain(client) == 10
    assert [spans.ancestry(span)[0] for span in spans.all("process")] == ["first"] * 5 + ["second"] * 5


def test_the_embedded_client_is_traced(tmp_path, spans):
    with qd.open(tmp_path / "data") as client:
        client.put("jobs", "a")
        assert headers_in(client, "jobs") == [{"traceparent": traceparent(spans.one("send jobs"))}]


def test_a_group_outside_any_trace_is_one_trace_with_a_span_for_each_queue(client, queue, spans):
    with client.atomic() as group:
        group.cancel(queue, key="none")
        group.put(queue, "a")
        group.put(f"{queue}-b", "b")
    first, second = spans.all()
    assert spans.ancestry(second) == [f"send {queue}", f"send {queue}-b"]
    assert [int(span.attributes["messaging.message.id"]) for span in (first, second)] == group.ids
    assert headers_in(client, f"{queue}-b") == [{"traceparent": traceparent(second)}]


def test_a_flow_of_many_full_requests_is_one_trace(client, queue, spans):
    token = context.attach(baggage.set_baggage("note", "x" * 200))
    with client.flow("f") as flow:
        for number in range(400):
            flow.put(queue, "x" * 300, headers={"n": str(number)})
    context.detach(token)
    sends = spans.all("send")
    assert len(sends) > 2
    assert {tuple(spans.ancestry(span)) for span in sends} == {("flow", f"send {queue}")}
    assert {it.get("traceparent") for it in headers_in(client, queue)} == set(map(traceparent, sends))


def test_the_callers_maps_stay_as_they_were(client, queue, spans):
    messages = [{"body": "a", "headers": {"own": "1"}}, {"body": "b"}]
    ops = [["put", {"queue": queue, "headers": {"shared": "1"}, "messages": messages}]]
    before = copy.deepcopy(ops)
    client.call("atomic", ops=ops)
    assert ops == before
    trace = {"traceparent": traceparent(spans.one("send"))}
    assert headers_in(client, queue) == [{"own": "1"} | trace, {"shared": "1"} | trace]


@pytest.mark.parametrize("name", ["traceparent", "Traceparent"])
def test_a_message_keeps_the_trace_that_it_carries(client, queue, spans, name):
    with spans.start("request"):
        client.put_many(queue, messages=[{"body": "a", "headers": {name: FOREIGN}}, {"body": "b"}])
    send = spans.one("send")
    assert headers_in(client, queue) == [{name: FOREIGN}, {"traceparent": traceparent(send)}]
    assert [link.context.trace_id for link in send.links] == [int("a" * 32, 16)]


def test_passing_a_message_on_begins_no_trace(client, queue, spans):
    client.put(queue, "a", headers={"traceparent": FOREIGN})
    client.take(queue).requeue()
    assert headers_in(client, queue) == [{"traceparent": FOREIGN}]
    assert spans.all() == []


def test_a_malformed_traceparent_is_replaced_but_no_other_header(client, queue, spans):
    token = context.attach(baggage.set_baggage("plan", "gold"))
    client.put(queue, "a", headers={"traceparent": "", "Baggage": "own=1"})
    context.detach(token)
    assert headers_in(client, queue) == [{"traceparent": traceparent(spans.one("send")), "Baggage": "own=1"}]


def test_a_resend_is_the_same_message_in_the_same_span(daemon, client, queue, spans):
    with Proxy(daemon.port) as proxy, Client(proxy.url) as flaky:
        proxy.drop_reply(to=b"traceparent")
        flaky.put(queue, "a")
        assert proxy.dropped_replies == 1
    send = spans.one("send")
    assert headers_in(client, queue) == [{"traceparent": traceparent(send)}]
    assert send.status.is_ok


def test_a_refusal_marks_the_span(client, queue, spans):
    client.configure(queue, max_messages=1)
    with pytest.raises(QueueFull):
        client.put_many(queue, ["a", "b"])
    send = spans.one("send")
    assert send.status.status_code is StatusCode.ERROR
    assert send.attributes["error.type"].endswith(".QueueFull")


@pytest.mark.parametrize(
    "args",
    [
        {"body": "a", "headers": "text"},
        {"body": "a", "headers": {"traceparent": 1, "n": 2}},
        {"body": "a", "headers": {b"n": "1"}},
        {"messages": ["a"]},
        {"messages": 7},
        {"body": "a", "queue": ["a"]},
    ],
    ids=repr,
)
def test_bad_input_is_refused_as_without_tracing(client, queue, spans, args):
    args = {"queue": queue} | args
    for op, given in ("put", args), ("atomic", {"ops": [["put", args], 7]}), ("atomic", {"ops": None}):
        with pytest.raises(BadRequest):
            client.call(op, **given)


def test_an_empty_put_stores_nothing(client, queue, spans):
    assert client.call("put", queue=queue, bodies=[])["ids"] == []
    assert client.call("put", queue=queue, messages=[])["ids"] == []


async def put_async(url, queue):
    async with AsyncClient(url) as client:
        await client.put(queue, "a", headers=FULL)


TIGHT = {
    "headers": (1, lambda client, queue, url: client.put(queue, "a", headers=FULL)),
    "async": (1, lambda client, queue, url: asyncio.run(put_async(url, queue))),
    "frame": (
        1000,
        lambda client, queue, url: client.put_many(queue, messages=[{"body": "a", "headers": {}}] * 1000),
    ),
    "own once": (
        1,
        lambda client, queue, url: client.call(
            "put", queue=queue, body="a", headers=FULL, once=[queue, 1, 1]
        ),
    ),
}


@pytest.mark.parametrize(("count", "put"), TIGHT.values(), ids=TIGHT)
def test_what_fits_only_without_its_trace_is_stored_once(daemon, client, queue, spans, count, put):
    put(client, queue, daemon.url)
    assert ["traceparent" in headers for headers in headers_in(client, queue)] == [False] * count
    send = spans.one("send")
    assert send.status.is_ok
    assert send.attributes["messaging.qd.trace_dropped"]


def test_what_is_too_large_either_way_is_refused_for_its_own_size(client, queue, spans):
    with pytest.raises(TooLarge, match="1025 bytes"):
        client.put(queue, "a", headers={"h": "x" * 1024})
    assert not spans.one("send").status.is_ok


def test_a_schedule_holds_no_trace(client, queue, spans):
    with spans.start("deploy"):
        client.schedule(queue, "hourly", "a", every=3600)
        client.trigger(queue, "hourly")
    assert headers_in(client, queue) == [{}]


def test_a_stored_put_takes_as_much_of_the_trace_as_any_daemon_accepts(client, queue, spans):
    puts = [{"queue": queue, "body": "a", "headers": {"h": "x" * size}} for size in (1, 950, 1000)]
    before = copy.deepcopy(puts)
    token = context.attach(baggage.set_baggage("plan", "gold"))
    with spans.start("request"):
        stamped = list(map(_tracing.stamped, puts))
    context.detach(token)
    assert puts == before
    sends = spans.all("send")

    with _tracing.quiet():  # As a relay does.
        for put in stamped:
            client.call("put", **put)
    first, second, _ = ({"traceparent": traceparent(it)} for it in sends)
    added = [{name: it for name, it in each.items() if name != "h"} for each in headers_in(client, queue)]
    assert added == [first | {"baggage": "plan=gold"}, second, {}]
    assert spans.all("send") == sends


def test_the_client_of_a_framework_with_its_own_instrumentation_is_left_alone(client, queue, spans):
    client._without_tracing().put(queue, "a")
    assert (headers_in(client, queue), spans.all()) == ([{}], [])


def test_the_switch_can_be_thrown_any_number_of_times(client, queue, spans):
    other = Spans()
    instrument(other.provider)
    instrument(other.provider)
    client.put(queue, "on")
    uninstrument()
    uninstrument()
    client.put(queue, "off")
    assert headers_in(client, queue) == [{"traceparent": traceparent(other.one("send"))}, {}]
    assert spans.all() == []


def test_nothing_of_opentelemetry_is_imported_while_it_is_off(daemon, queue):
    program = f"""
import sys
from qd_client import Client
from qd_client.worker import Worker, enqueue
worker, client = Worker({queue!r}), Client({daemon.url!r})
worker.job("job")(print)
enqueue(client, {queue!r}, "job")
assert worker.drain(client) == 1
sys.exit(any("opentelemetry" in name for name in sys.modules))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
