"""A daemon that is away, cut off, replaced, full or forbidding."""

import time

from qd.testing import Daemon
from qd_client import Client
from tests.client.full_disk import FillableDaemon
from tests.languages.peer import closed_port
from tests.node_worker.snippets import Node
from tests.support.environment import eventually
from tests.support.guarded import Guarded
from tests.support.proxy import Proxy

IMPATIENT = '{"timeout_ms": 200}'
OUTAGE_S = 0.8  # Several of those timeouts.


def test_outages_are_sat_out_and_results_are_delivered_afterwards(qd_daemon, qd_client):
    id_ = qd_client.put("jobs", "null", headers={"job-type": "work"}, keep=60)
    qd_daemon.kill()
    code = """
        const worker = new Worker(client, Q, { lease_ms: 2000 }).on("warning", () => {});
        worker.job("work", async (job) => {
          print("started");
          await once(client, "disconnected");
          job.report("nearly");
          print("returning");
          return job.attempt;
        });
        worker.on("ended", (job, { outcome }) => (print(outcome), stop.abort()));
        await worker.run({ signal });
    """
    with Node(qd_daemon.url).start(code, IMPATIENT) as script:
        eventually(lambda: "cannot reach the daemon" in script.errors)
        time.sleep(OUTAGE_S)
        qd_daemon.start()
        assert script.value() == "started"
        qd_daemon.kill()
        assert script.value() == "returning"
        time.sleep(2)  # Longer than the lease, too.
        qd_daemon.start()
        assert script.values() == ["done"]
        assert script.errors.count("the daemon answers again") == 2
    stored = qd_client.get("jobs", id_)
    assert (stored.result, stored.progress) == ("1", "nearly")


def test_an_ack_whose_reply_is_lost_in_a_long_outage_is_still_done(node, daemon, client):
    client.put(node.queue, "null", headers={"job-type": "work"})
    code = """
        const worker = watched().job("work", () => {}).on("ended", () => stop.abort());
        for (const name of ["connected", "disconnected"]) worker.on(name, () => print(name));
        await worker.run({ signal });
        print([...worker.endings.values()][0].outcome);
    """
    with Proxy(daemon.port) as proxy:
        proxy.drop_reply(b"\xa3ack", then=lambda: setattr(proxy, "refusing", True))
        with Node(proxy.url, node.queue).start(code, IMPATIENT) as script:
            assert [script.value(), script.value()] == ["connected", "disconnected"]
            time.sleep(OUTAGE_S)
            proxy.refusing = False
            assert script.values() == ["connected", "done"]


WAITS_FOR_ITS_SIGNAL = """
    const worker = watched({ lease_ms: Number(process.env.LEASE_MS) }).job("work", async (job) => {
      print("started");
      print((await aborted(job)).code);
      stop.abort();
    });
    const id = await client.enqueue(Q, "work");
    await worker.run({ signal });
    print(worker.endings.get(id).outcome);
"""


def test_a_lease_that_ran_out_behind_a_broken_link_aborts_its_job(node, daemon, client):
    with (
        Proxy(daemon.port) as proxy,
        Node(proxy.url, node.queue).start(WAITS_FOR_ITS_SIGNAL, LEASE_MS=500) as script,
    ):
        assert script.value() == "started"
        proxy.freeze()
        successor = client.take(node.queue, wait=30, lease=60)
        proxy.thaw()
        assert script.values() == ["lease_lost", "lease_lost"]
    successor.ack()


def test_a_changed_log_aborts_the_job_and_its_namesake_there_is_left_alone(tmp_path, qd_daemon):
    with (
        Daemon(tmp_path / "other") as other,
        Proxy(qd_daemon.port) as proxy,
        Node(proxy.url).start(WAITS_FOR_ITS_SIGNAL, LEASE_MS=60_000) as script,
        Client(other.url) as stranger,
    ):
        assert script.value() == "started"
        stranger.put("jobs", "another's")
        namesake = stranger.take("jobs", lease=60)
        proxy.target_port = other.port
        proxy.cut()
        assert script.values() == ["lease_lost", "lease_lost"]
        namesake.ack()


def test_a_run_ends_and_frees_the_process_while_the_daemon_is_frozen(node, daemon):
    """Under timeouts so long that only the worker's own bound can end it."""
    code = """
        const idle = watched({}, `${Q}-idle`).job("work", () => {});
        const worker = watched({ concurrency: 4, grace_ms: 100 });
        worker.job("work", async () => (print("started"), await proceed(), stop.abort()));
        const id = await client.enqueue(Q, "work");
        await Promise.all([idle.run({ signal }), worker.run({ signal })]);
        await client.close();
        print(worker.endings.get(id).outcome);
    """
    with (
        Proxy(daemon.port) as proxy,
        Node(proxy.url, node.queue).start(code, '{"timeout_ms": 600000, "silence_ms": 600000}') as script,
    ):
        assert script.value() == "started"
        proxy.freeze()
        script.proceed()
        assert script.values() == ["lease_lost"]


def test_a_burst_gives_up_on_a_daemon_that_is_away_and_a_stop_does_not_wait_for_it():
    with closed_port() as address:
        Node(f"qd://{address}").run(
            """
            const worker = watched().job("work", () => {});
            await assert.rejects(worker.run({ burst: true }), { code: "unreachable" });
            const running = worker.run({ signal });
            await once(worker, "warning");
            assert.match(worker.warnings[0], /cannot take jobs, still trying/);
            stop.abort();
            await running;
            """,
            client=IMPATIENT,
        )


def test_a_full_disk_is_drained(tmp_path):
    code = """
        const worker = watched({ concurrency: 2, lease_ms: 1000 });
        worker.job("work", async (job) => (job.report("half"), await sleep(job.data), "result"));
        worker.job("fail", (job) => assert.equal(job.attempt, 2));
        const ids = [];
        for (const ms of [300, 0, 0, 0]) ids.push(await client.enqueue(Q, "work", ms, { keep_ms: 60_000 }));
        const failing = await client.enqueue(Q, "fail");
        const member = await client.enqueue("flow", "work", 0, { flow: "f" });
        print("put");
        await proceed();
        const outcomes = [];
        worker.on("ended", (job, { outcome }) => job.id === failing && outcomes.push(outcome));
        const running = worker.run({ signal });
        await until(() => outcomes.length === 2);
        stop.abort();
        await running;
        assert.deepEqual(outcomes, ["lease_lost", "done"]);
        assert.deepEqual(worker.outcomes(ids), Array(4).fill("done"));
        assert.equal(worker.warnings.filter((text) => /cannot take/.test(text)).length, 1);
        assert.equal(worker.warnings.filter((text) => /result lost/.test(text)).length, 4);

        const after = new AbortController();
        await watched({}, "flow").job("work", () => (after.abort(), "result")).run({ signal: after.signal });
        assert.notEqual((await get(member, "flow")).state, "done", "its flow may need the result");
    """
    with FillableDaemon(tmp_path) as daemon, Node(daemon.url).start(code) as script:
        assert script.value() == "put"
        daemon.fill()
        script.proceed()
        assert script.values() == []
        assert daemon.refused_takes() > 0


def test_errors_that_cannot_heal_reject_the_run_and_the_right_to_consume_is_enough(tmp_path):
    code = """
        const run = (token, queue) =>
          new Worker(new Client(undefined, { token }), queue).job("work", () => {}).run({ signal });
        await assert.rejects(run("wrong", "mine.a"), { code: "unauthorized" });
        await assert.rejects(run(process.env.CONSUME, "theirs"), { code: "forbidden" });
        await assert.rejects(run(process.env.QD_TOKEN, "bad\\nname"), { code: "bad_request" });
        const id = await client.enqueue("mine.a", "work", null, { keep_ms: 60_000 });
        const worker = new Worker(new Client(undefined, { token: process.env.CONSUME }), "mine.a");
        await worker.job("work", () => 7).run({ burst: true });
        assert.equal((await get(id, "mine.a")).result, "7");
    """
    with Guarded(tmp_path) as daemon:
        Node(daemon.url).run(code, QD_TOKEN=daemon.secrets["root"], CONSUME=daemon.secrets["consume"])
