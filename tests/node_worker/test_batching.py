"""Few requests, and no more jobs than slots."""

from collections import Counter

import msgpack
import pytest

from qd.testing import Daemon
from tests.node_worker.snippets import Node
from tests.support.proxy import Proxy

JOBS, SLOTS = 960, 32


def requests_in(sent):
    at = 0
    while at < len(sent):
        length = int.from_bytes(sent[at : at + 4], "big")
        yield msgpack.unpackb(sent[at + 4 : at + 4 + length])[1:]
        at += 4 + length


@pytest.mark.parametrize(("keep", "settling"), [(0, "ack"), (60, "atomic")])
def test_acks_and_takes_are_batched(node, daemon, client, keep, settling):
    client.put_many(node.queue, ["null"] * JOBS, headers={"job-type": "empty"}, keep=keep)
    with Proxy(daemon.port) as proxy:
        Node(proxy.url, node.queue).run(f"""
            const worker = watched({{ concurrency: {SLOTS} }}).job("empty", async () => {{}});
            await worker.on("ended", () => worker.endings.size === {JOBS} && stop.abort()).run({{ signal }});
        """)
    counts = Counter(op for op, _ in requests_in(bytes(proxy.sent)))
    assert client.stats(node.queue)["done_total"] == JOBS
    # 60 each at best. A loaded machine splits some batches.
    assert 0 < counts[settling] < JOBS / 5
    assert counts["take"] < JOBS / 5
    assert counts.total() < JOBS / 2.5


def test_a_worker_holds_no_more_jobs_than_it_has_slots(node):
    node.run("""
        const worker = watched({ concurrency: 40 }), gates = [];
        worker.job("wait", () => signal.aborted || gates[gates.push(gate()) - 1]);
        await client.putMessages(Q, Array(200).fill(client.jobMessage("wait")));
        const running = worker.run({ signal });
        for (const ended of [0, 1, 7, 40]) {
          for (const each of gates.slice(0, ended)) each.open();
          await until(() => gates.length >= 40 + ended && worker.endings.size === ended);
          assert.equal((await client.call("stats", { queue: Q })).leased, 40);
          assert.equal(gates.length, 40 + ended);
        }
        stop.abort();
        for (const each of gates) each.open();
        await running;
    """)


def test_queues_take_turns_and_a_burst_waits_out_a_rate(node):
    node.run("""
        const queues = [Q, `${Q}-2`], order = [];
        for (const queue of queues) await client.putMessages(queue, Array(3).fill(client.jobMessage("work")));
        const worker = watched({}, queues).job("work", (job) => order.push(queues.indexOf(job.queue)));
        await worker.run({ burst: true });
        assert.deepEqual(order, [0, 1, 0, 1, 0, 1]);

        await client.call("configure", { queue: Q, settings: { rate_per_s: 5, rate_burst: 1 } });
        await client.putMessages(Q, Array(3).fill(client.jobMessage("work")));
        await client.enqueue(Q, "work", null, { delay_ms: 60_000 });
        await worker.run({ burst: true });
        assert.equal(order.length, 9);
    """)


def test_a_daemon_with_small_limits_is_served(tmp_path):
    with Daemon(tmp_path, "--max-messages", "4", "--max-waiting", "1") as daemon:
        Node(daemon.url).run("""
            await client.call("configure", { queue: Q });
            const worker = watched({ concurrency: 64 }).job("work", () => {});
            const running = worker.run({ signal });
            await until(async () => (await client.call("stats", { queue: Q })).waiting);
            await Promise.all(Array.from({ length: 100 }, () => client.enqueue(Q, "work")));
            await until(() => worker.endings.size === 100);
            stop.abort();
            await running;
            assert.deepEqual(worker.warnings, []);
        """)
