"""Results, progress, waiting and debounce through the Node client."""

import pytest

from tests.languages.node import run_node, start_node
from tests.languages.peer import Peer, losing_first_replies
from tests.support.environment import eventually
from tests.support.proxy import Proxy

CLIENT = """
const client = new Client(undefined, { name: "node" });
const get = (args, options) => client.call("get", { queue: "q", ...args }, options);
"""


@pytest.fixture
def node(qd_daemon):
    return lambda code: run_node(CLIENT + code, QD_URL=qd_daemon.url)


def test_a_job_tells_its_story(node):
    node("""
    const id = await client.put("q", "x", { key: "k", keep_ms: 60_000, max_attempts: 2, backoff_ms: 0 });
    const waiting = get({ key: "k", wait_ms: 600_000 });
    await (await client.take("q")).nack({ error: "first" });
    await (await client.take("q")).release({ delay_ms: 600_000 });
    assert.equal((await client.call("reschedule", { queue: "q", id, priority: 9 })).state, "delayed");
    await client.call("reschedule", { queue: "q", id, delay_ms: 0 });

    const job = await client.take("q");
    await job.report("half");
    assert.equal((await get({ id })).message.progress, "half");
    await assert.rejects(job.release(5000), TypeError);
    await assert.rejects(job.ack({ width: 64 }), { code: "bad_request", message: /result/ });
    await job.ack(Buffer.from([0, 255]));

    const { state, message } = await waiting;
    assert.deepEqual([state, message.outcome, message.attempt, message.priority], ["done", "acked", 2, 9]);
    assert.deepEqual(message.result, Buffer.from([0, 255]));
    assert.deepEqual(message.failures.map(({ holder, error }) => [holder, error]), [["node", "first"]]);
    const found = await client.call("scan", { queue: "q", state: "done", match: { key: "k" } });
    assert.equal(found.messages[0].id, id);
    """)


def test_put_messages_tells_what_it_replaced_and_skipped(node):
    node("""
    const first = await client.putMessages("q", [{ body: "old", key: "a" }, { body: "held", key: "b" }]);
    assert.deepEqual([first.duplicates, first.replaced], [[], []]);
    const messages = [{ body: "new", key: "a", replace: true }, { body: "twin", key: "b" }];
    const { ids, duplicates, replaced } = await client.putMessages("q", messages, { priority: 3 });
    assert.deepEqual([ids[1], duplicates, replaced], [first.ids[1], [1], [first.ids[0]]]);
    assert.equal((await get({ key: "a" })).message.priority, 3);
    await assert.rejects(client.putMessages("q", [{ body: "" }, {}]), { code: "bad_request", index: 1 });
    """)


def test_what_a_handler_returns_is_the_result_and_never_fails_the_job(node):
    warnings = node("""
    process.on("warning", ({ message }) => print(message));
    const stored = [["text", '"text"'], [Buffer.from([1]), Buffer.from([1])], [{ a: 1 }, '{"a":1}']];
    stored.push([null, "null"], [undefined, "null"]);
    const unfit = [[1n, /BigInt/], [() => {}, /function/], [Buffer.alloc(17 << 20), /result/]];
    const cases = [...stored, ...unfit, [Buffer.alloc(33 << 20), /limit/]];
    await client.put("q", String(stored.length)); // Not kept, so nothing is lost and nobody is warned.
    const ids = await client.putMany("q", cases.map((_, index) => String(index)), { keep_ms: 60_000 });

    const stop = new AbortController();
    const consuming = client.consume("q", (job) => cases[job.json()][0], { signal: stop.signal });
    for (const [index, id] of ids.entries()) {
      const { message } = await get({ id, wait_ms: 30_000 });
      const [, expected] = cases[index];
      assert.deepEqual([message.outcome, message.attempt], ["acked", 1]);
      if (expected instanceof RegExp) assert.match(message.result.split("result lost: ")[1], expected);
      else assert.deepEqual(message.result, expected);
    }
    stop.abort();
    await consuming;
    """)
    assert ["acked without its result" in text for text in warnings] == [True] * 4


def test_a_wait_lasts_its_time_beyond_the_timeout(node):
    node("""
    const id = await client.put("q", "x", { keep_ms: 60_000 }), started = performance.now();
    assert.equal((await get({ id, wait_ms: 1500 }, { timeout_ms: 1000 })).state, "ready");
    assert.ok(performance.now() - started >= 1500);
    await assert.rejects(get({ id: await client.put("q", "x"), wait_ms: 600_000 }), { code: "bad_request" });
    """)


def test_a_signal_rejects_waits_and_frees_their_places_in_the_daemon(node):
    node("""
    const id = await client.put("q", "x", { keep_ms: 60_000 });
    const stops = Array.from({ length: 1000 }, () => new AbortController());
    const waits = stops.map(({ signal }) => get({ id, wait_ms: 600_000 }, { signal }));
    await assert.rejects(get({ id, wait_ms: 1000 }), { code: "busy" });
    for (const stop of stops) stop.abort();
    await Promise.all(waits.map((wait) => assert.rejects(wait, { name: "AbortError" })));
    assert.equal((await get({ id, wait_ms: 10 })).state, "ready");
    await assert.rejects(get({ id }, { signal: stops[0].signal }), { name: "AbortError" });
    """)


def test_close_rejects_a_wait_and_finishes_a_plain_get(node):
    node("""
    const id = await client.put("q", "x", { keep_ms: 60_000 });
    const waiting = assert.rejects(get({ id, wait_ms: 600_000 }), { code: "closed" }), plain = get({ id });
    await Promise.all([client.close(), waiting]);
    assert.equal((await plain).state, "ready");
    """)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_wait_goes_on_across_a_restart(qd_daemon, qd_client, end):
    qd_client.put("q", "x", key="k", keep=60)
    code = CLIENT + 'print((await get({ key: "k", wait_ms: 600_000 })).message.result);'
    with Proxy(qd_daemon.port) as proxy, start_node(code, QD_URL=proxy.url) as script:
        eventually(lambda: b"wait_ms" in proxy.sent)
        qd_client.ping()
        getattr(qd_daemon, end)()
        qd_daemon.start()
        qd_client.take("q").ack("after the restart")
        assert script.values() == ["after the restart"]


def test_a_daemon_that_stops_for_good_is_an_error_and_no_timeout(qd_daemon, qd_client):
    qd_client.put("q", "x", key="k", keep=60)
    code = 'print(await get({ key: "k", wait_ms: 600_000 }, { timeout_ms: 2000 }).catch(({ code }) => code));'
    with Proxy(qd_daemon.port) as proxy, start_node(CLIENT + code, QD_URL=proxy.url) as script:
        eventually(lambda: b"wait_ms" in proxy.sent)
        qd_daemon.stop()
        assert script.values() == ["unreachable"]


def test_a_report_whose_reply_is_lost_is_sent_again(wire):
    code = 'await client.put("q", "x"); await (await client.take("q")).report("half");'
    with Peer(losing_first_replies(wire, "progress")) as relay:
        run_node(CLIENT + code, QD_URL=relay.address)
    first, second = relay.seen("progress")
    assert first["once"] == second["once"]
    assert wire.call("peek", queue="q", state="leased")["messages"][0]["progress"] == "half"


def test_an_error_alone_is_the_reason_for_a_nack(node):
    node("""
    const id = await client.put("q", "x", { keep_ms: 60_000, backoff_ms: 0 });
    await (await client.take("q")).nack(Object.assign(new RangeError("thrown"), { dead: true }));
    const job = await client.take("q");
    await assert.rejects(client.atomic([["nack", job, new Error("not options")]]), TypeError);
    await job.nack("written", { dead: true });

    const { state, message } = await get({ id });
    const reasons = message.failures.map(({ error }) => error.split("\\n")[0]);
    assert.deepEqual([state, reasons], ["dead", ["RangeError: thrown", "written"]]);
    """)
