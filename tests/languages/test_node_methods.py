"""The Node client's methods for one message: cancel, reschedule, get, result and atomic."""

import pytest

from tests.languages.node import run_node, start_node
from tests.languages.peer import Peer

CLIENT = "const client = new Client(), keep_ms = 60_000;\n"


@pytest.fixture
def node(qd_daemon):
    return lambda code: run_node(CLIENT + code, QD_URL=qd_daemon.url)


def test_cancel_reschedule_and_get_by_id_or_key(node):
    node("""
    const key = { key: "k" }, id = await client.put("q", "x", { ...key, delay_ms: 600_000 });
    assert.equal(await client.reschedule("q", key, { delay_ms: 0, priority: 7 }), true);
    const { queue, state, priority, headers } = await client.get("q", id);
    assert.deepEqual([queue, state, priority, headers], ["q", "ready", 7, {}]);

    await client.take("q");
    assert.equal(await client.reschedule("q", id, { delay_ms: 5 }), false);
    const running = { state: "leased", attempt: 1, delivered: true, undone: false };
    assert.deepEqual(await client.cancel("q", id), { ...running, cancelled: false });
    assert.deepEqual(await client.cancel("q", key, { force: true }), { ...running, cancelled: true });
    assert.equal((await client.cancel("q", await client.put("q", "x"))).undone, true);
    assert.equal((await client.cancel("q", id)).undone, false);
    await assert.rejects(client.get("q", id), { code: "not_found" });

    for (const method of ["cancel", "reschedule", "get", "result"]) {
      for (const which of [String(id), undefined, {}]) {
        await assert.rejects(client[method]("q", which), { name: "TypeError", message: /{ key }/ });
      }
    }
    """)


def test_result_gives_the_value_or_says_why_there_is_none(node):
    node("""
    async function ended(end, options = { keep_ms }) {
      const id = await client.put("q", "x", options);
      const [result] = await Promise.allSettled([client.result("q", id), client.take("q").then(end)]);
      if (result.reason) throw result.reason;
      return result.value;
    }
    assert.deepEqual(await ended((it) => it.ack('{"a": 1}')), { a: 1 });
    assert.equal(await ended((it) => it.ack("null")), null);
    assert.deepEqual(await ended((it) => it.ack(Buffer.from("1"))), Buffer.from("1"));
    assert.equal(await ended((it) => it.ack(), { flow: "f" }), null);

    for (const [result, message] of [
      [undefined, /its ack gave none/],
      ["result lost: too big", /too big/],
      ["plain text", /only `get`/],
      ["9007199254740993", /round/],
    ]) await assert.rejects(ended((it) => it.ack(result)), { code: "result_lost", message });

    const failed = (outcome, message) => ({ code: "job_failed", outcome, message });
    await assert.rejects(ended((it) => it.nack({ error: "no", dead: true })), failed("dead", /is dead: no$/));
    const cancel = ({ id }) => client.cancel("q", id, { force: true });
    await assert.rejects(ended(cancel), failed("cancelled", /was cancelled/));
    const expiring = await client.put("idle", "x", { keep_ms, ttl_ms: 1 });
    await assert.rejects(client.result("idle", expiring), failed("expired", /has expired/));

    const unkept = await client.put("idle", "x");
    for (const [id, options] of [[unkept], [unkept, { wait_ms: 0 }], [unkept + 1000]]) {
      await assert.rejects(client.result("idle", id, options), { code: "not_kept", message: /keep_ms/ });
    }

    const slow = await client.put("idle", "x", { keep_ms, key: "k" });
    const timedOut = { name: "TimeoutError" };
    for (const wait_ms of [0, 20]) {
      const timeout = { code: "timeout", message: /still ready/ };
      await assert.rejects(client.result("idle", { key: "k" }, { wait_ms }), timeout);
    }
    await assert.rejects(client.result("idle", slow, { signal: AbortSignal.timeout(1) }), timedOut);
    await assert.rejects(client.result("idle", slow, { wait: 5 }), { code: "bad_request", message: /wait/ });
    await Promise.all([assert.rejects(client.result("idle", slow), { code: "closed" }), client.close()]);
    """)


def test_a_damaged_result_is_lost_and_not_null():
    done = {"state": "done", "message": {"id": 1, "flow": "f", "outcome": "acked", "result_lost": True}}
    with Peer(lambda op, args: done if op == "get" else {}) as peer:
        code = "await assert.rejects(client.result('q', 1), { code: 'result_lost', message: /damaged/ });"
        run_node(CLIENT + code, QD_URL=peer.address)


def test_result_sits_out_an_outage_within_its_wait(qd_daemon, qd_client):
    code = """
    const client = new Client(undefined, { timeout_ms: 200 });
    const result = client.result("q", { key: "k" }, { wait_ms: 600_000 });
    await client.result("q", { key: "k" }).catch(({ code }) => print(code));
    print(await result);
    """
    qd_client.put("q", "x", key="k", keep=60)
    qd_client.take("q").ack(json=5)
    qd_daemon.kill()
    with start_node(code, QD_URL=qd_daemon.url) as script:
        assert script.value() == "unreachable"
        qd_daemon.start()
        assert script.values() == [5]


def test_atomic_settles_messages_with_their_options_or_changes_nothing(node):
    node("""
    await client.putMany("q", ["a", "b", "c"], { keep_ms });
    const [a, b, c] = await client.takeMany("q", 3);
    const error = Object.assign(new RangeError("too far"), { request: { authorization: "secret" } });
    const steps = [
      ["ack", a, { result: "1" }],
      ["nack", b, { error, dead: true }],
      ["release", c, { delay_ms: 600_000 }],
      ["put", { queue: "next", body: "x" }],
    ];
    const absent = ["cancel", { queue: "q", key: "absent", must: true }];
    await assert.rejects(client.atomic([...steps, absent]), { code: "not_found", index: 4 });
    await assert.rejects(client.atomic([["ack", a, "1"]]), { name: "TypeError", message: /{ result }/ });
    await assert.rejects(client.atomic([["put", a]]), { name: "TypeError", message: /not put/ });
    await assert.rejects(client.atomic(steps, { log_id: "other" }), { code: "lease_lost", index: 0 });

    const [acked, , , { ids }] = await client.atomic(steps);
    assert.deepEqual([acked, await client.result("q", a.id)], [{ count: 1 }, 1]);
    assert.match((await client.get("q", b.id)).error, /^RangeError: too far\\n +at (?!.*secret)/s);
    assert.equal((await client.get("q", c.id)).state, "delayed");
    assert.deepEqual((await client.takeMany("next", 9)).map(({ id }) => id), ids);
    """)


def test_a_flow_tells_of_a_missing_part_and_a_publish_of_the_full_queue(node):
    node("""
    await client.put("q", "x", { flow: "f", more: true });
    assert.equal((await client.flow("f")).more, true);

    await client.call("configure", { queue: "q", settings: { max_messages: 1 } });
    await client.subscribe("q", "news");
    await assert.rejects(client.publish("news", "x"), { code: "queue_full", queue: "q" });

    const flow = client.newFlow("jobs");
    const step = flow.enqueue("jobs", "resize", { width: 64 }, { version: 2, priority: 3 });
    await flow.submit();
    const { body, headers, priority } = await client.get("jobs", step.id);
    assert.deepEqual([body, priority], ['{"width":64}', 3]);
    assert.deepEqual(headers, { "job-type": "resize", "job-version": "2" });
    """)
