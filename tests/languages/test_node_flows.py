"""Flows through the Node client."""

import pytest

from qd.testing import Daemon
from tests.languages.node import run_node
from tests.languages.peer import Peer, losing_first_replies

CLIENT = """
const client = new Client();
const ready = async (queue) => (await client.call("stats", { queue })).ready;
async function all(iterator, field) {
  const items = [];
  for await (const item of iterator) items.push(item[field]);
  return items;
}
async function ackAll(queue) {
  for (let message; (message = await client.take(queue)); ) await message.ack(message.body);
}
"""


@pytest.fixture
def node(qd_daemon):
    return lambda code: run_node(CLIENT + code, QD_URL=qd_daemon.url)


@pytest.fixture
def cramped(tmp_path):
    """As `node`, where a request holds three messages or 280 KiB."""
    flags = "--max-messages", "3", "--max-body", "100KiB", "--max-frame", "280KiB"
    with Daemon(tmp_path, *flags) as daemon:
        yield lambda code: run_node(CLIENT + code, QD_URL=daemon.url)


def test_a_failed_flow_resumes_and_its_last_step_reads_the_results(node):
    node("""
    const flow = client.newFlow("import");
    assert.notEqual(flow.name, client.newFlow("import").name);
    const reused = Buffer.from([255]);
    const steps = [flow.add("a", reused), flow.add("b", "text", { key: "k" }), flow.add("a", "third")];
    reused[0] = 0;
    const last = flow.add("last", "", { after: steps.toReversed() });
    await Promise.all([flow.submit(), flow.submit()]);
    const { state, message } = await client.call("get", last);
    assert.deepEqual([state, message.flow], ["waiting", flow.name]);

    for (const queue of "aba") await (await client.take(queue)).nack({ error: queue, dead: true });
    const { status, counts } = await flow.wait();
    assert.deepEqual([status, counts.dead, counts.total], ["failed", 3, 4]);
    assert.deepEqual(await all(client.flowMembers(flow.name, { state: "dead" }), "error"), [..."aba"]);
    assert.deepEqual(await all(client.flows({ status: "failed" }), "name"), [flow.name]);
    await client.put("a", "no member");
    await (await client.take("a")).nack({ dead: true });

    assert.equal(await flow.redrive(), 3);
    const ended = flow.wait();
    await ackAll(["a", "b"]);
    const stop = new AbortController();
    async function handle(message) {
      stop.abort();
      assert.deepEqual(await all(message.inputs(), "result"), ["third", "text", Buffer.from([255])]);
      return { rows: 3 };
    }
    await client.consume("last", handle, { signal: stop.signal });
    assert.equal((await client.call("get", last)).message.result, '{"rows":3}');
    assert.equal((await ended).status, "done");
    """)


def test_a_flow_that_fits_one_request_is_stored_all_or_none(node):
    node("""
    const flow = client.newFlow("f");
    flow.add("b", "", { after: [flow.add("a", "")], delay: 5 });
    await assert.rejects(flow.submit(), { code: "bad_request" });
    await assert.rejects(flow.wait(), { code: "bad_request" });
    assert.deepEqual(await all(client.flows(), "name"), []);
    """)


def test_mistakes_are_refused_and_an_empty_flow_ends(node):
    node("""
    const flow = client.newFlow("f");
    const foreign = client.newFlow("f").add("q", "");
    for (const after of [[foreign], [1], foreign, "all", null]) {
      assert.throws(() => flow.add("q", "", { after }), TypeError);
    }
    await assert.rejects(flow.wait(), /submit/);
    await flow.submit();
    assert.throws(() => flow.add("q", ""), /submitted/);
    assert.deepEqual([(await flow.wait()).status, await flow.cancel(), await flow.redrive()], ["done", 0, 0]);

    const noInputs = client.newFlow("f");
    noInputs.add("q", "", { after: [], needs: "end" });
    await noInputs.submit();
    const member = await client.take("q");
    await assert.rejects(member.requeue(), { code: "bad_request", message: /release/ });
    await member.ack();
    assert.equal((await noInputs.wait()).status, "done");
    """)


def test_a_job_adds_work_and_a_cancelled_flow_refuses_more(node):
    node("""
    const first = await client.put("work", "", { flow: "f" });
    await client.putMessages("last", [{ body: "", after: "flow" }], { flow: "f" });
    const { lease, flow } = await client.take("work");
    const child = ["put", { queue: "work", body: "", flow, after: [first] }];
    const grandchild = ["put", { queue: "work", body: "", flow, after_ops: [1] }];
    await client.call("atomic", { ops: [["ack", { lease, all: true }], child, grandchild] });
    assert.equal((await client.call("stats")).pending, 2);
    await client.take("work");
    assert.equal(await client.cancelFlow("f"), 2);
    assert.equal(await client.cancelFlow("f", { force: true }), 1);
    await assert.rejects(client.put("work", "", { flow }), { code: "flow_cancelled" });
    """)


def test_parts_keep_the_order_of_inputs_and_put_final_steps_last(cramped):
    cramped("""
    const flow = client.newFlow("f");
    const final = flow.add("final", "", { after: "flow" });
    const parts = [..."abcd"].map((body) => flow.add("work", body));
    const afterFinal = flow.add("final", "", { after: [parts[0], final] });
    const sum = flow.add("work", "sum", { after: parts.toReversed() });
    const large = [..."vwxyz"].map((letter) => flow.add("work", letter.repeat(100_000)));
    await flow.submit();
    const ids = (steps) => steps.map(({ id }) => id);
    const inOrder = [...parts, sum, ...large, final, afterFinal];
    assert.deepEqual(await all(client.flowMembers(flow.name), "id"), ids(inOrder));
    assert.deepEqual(await all(client.inputs("work", sum.id), "id"), ids(parts).reverse());
    assert.equal(await ready("final"), 0);
    await ackAll("work");
    assert.equal(await ready("final"), 1);

    for (const name of "abcd") await client.put("q", "", { flow: `page-${name}` });
    assert.equal((await all(client.flows({ prefix: "page-" }), "name")).length, 4);
    """)


def test_half_of_a_flow_runs_no_final_step_and_is_not_done(cramped):
    cramped("""
    function build(lastBody) {
      const flow = client.newFlow("f");
      flow.add("final", "", { after: "flow", needs: "end" });
      for (const body of "abc") flow.add("work", body);
      flow.add("full", lastBody);
      return flow;
    }
    await assert.rejects(build("x".repeat(200_000)).submit(), { code: "too_large" });
    await assert.rejects(build({ not: "text" }).submit(), { code: "bad_request" });
    assert.equal(await ready("work"), 0);

    await client.call("configure", { queue: "full", settings: { max_bytes: 1 } });
    const flow = build("too much");
    await assert.rejects(flow.submit(), { code: "queue_full" });
    await ackAll("work");
    const { status, counts } = await client.flow(flow.name);
    assert.deepEqual([status, counts.acked, await ready("final")], ["cancelled", 3, 0]);
    await assert.rejects(flow.wait(), { code: "queue_full" });
    """)


def test_many_headers_do_not_take_a_part_over_the_limit_on_values(node):
    node("""
    const flow = client.newFlow("f");
    const shared = Object.fromEntries(Array.from({ length: 500 }, (_, at) => [at, ""]));
    for (let at = 0; at < 520; at++) flow.add("q", "", { headers: { ...shared, own: String(at) } });
    await flow.submit();
    assert.equal(await ready("q"), 520);
    """)


def test_a_batch_is_one_put_and_lost_replies_double_nothing(wire):
    code = """
    const flow = client.newFlow("f");
    for (const body of "abc") flow.add("work", body, { headers: { type: "row" } });
    flow.add("last", "", { after: "flow" });
    await flow.submit();
    print([await flow.cancel(), (await flow.wait()).counts.total]);
    """
    with Peer(losing_first_replies(wire, "atomic", "cancel_flow", "flow")) as relay:
        assert run_node(CLIENT + code, QD_URL=relay.address) == [[4, 4]]
    assert [[put["bodies"] for _, put in sent["ops"]] for sent in relay.seen("atomic")] == [
        [list("abc"), [""]]
    ] * 2


def test_a_wait_ends_by_its_time_its_signal_or_a_close(node):
    node("""
    const flow = client.newFlow("f");
    flow.add("q", "");
    await flow.submit();
    assert.equal((await flow.wait({ wait_ms: 20 })).status, "running");
    await assert.rejects(flow.wait({ signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
    await assert.rejects(client.flow(flow.name, { signal: AbortSignal.abort() }), { name: "AbortError" });
    const closed = assert.rejects(client.flow(flow.name, { wait_ms: 600_000 }), { code: "closed" });
    await client.close();
    await closed;
    """)


def test_a_wait_that_a_stopping_daemon_cuts_short_goes_on():
    statuses = iter(["running", "done"])
    code = 'print((await client.flow("f", { wait_ms: 60_000 })).status)'
    with Peer(lambda op, _: {"status": next(statuses)} if op == "flow" else {}) as peer:
        assert run_node(CLIENT + code, QD_URL=peer.address) == ["done"]
