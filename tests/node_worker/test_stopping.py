"""`job.signal`, handlers that ignore it or block the event loop, and the end of a run."""


def test_the_time_limit_fails_a_job_whatever_its_handler_then_does(node):
    node.run("""
        const worker = watched({ concurrency: 3, time_limit_ms: 100 }), reasons = [];
        worker.job("return", async (job) => reasons.push(await aborted(job)));
        worker.job("throw", (job) => sleep(60_000, null, { signal: job.signal }));
        worker.job("block", () => block(150));
        worker.job("own-limit", () => sleep(300), { time_limit_ms: Infinity });
        worker.job("decode", (job) => reasons.push("started late"), { decode: () => sleep(300) });
        const ids = [];
        for (const type of ["return", "throw", "block", "decode", "own-limit"]) {
          ids.push(await client.enqueue(Q, type));
        }
        await worker.run({ burst: true });
        assert.deepEqual(worker.outcomes(ids), [...Array(4).fill("timed_out"), "done"]);
        assert.deepEqual(reasons.map(({ name, code }) => [name, code]), [["AbortError", "time_limit"]]);
        const { state, attempt, error } = await get(ids[0]);
        assert.deepEqual([state, attempt, error], ["delayed", 1, "stopped at the time limit of 100 ms"]);
    """)


def test_a_handler_that_ignores_its_signal_is_abandoned_and_one_with_a_group_later(node):
    node.run("""
        const worker = watched({ concurrency: 3, lease_ms: 1500 }), late = gate();
        worker.job("deaf", () => late, { time_limit_ms: 50 }).job("quick", () => {});
        const grouped = await client.enqueue(Q, "deaf", null, { group: "g" });
        const [deaf, neighbour] = [await client.enqueue(Q, "deaf"), await client.enqueue(Q, "quick")];
        await worker.run({ burst: true });
        assert.deepEqual([...worker.endings.keys()], [neighbour, deaf, grouped]);
        assert.ok(worker.endings.get(grouped).duration_ms > 2500);
        late.open("too late");
        await client.call("ping");
        assert.deepEqual(worker.outcomes([neighbour, deaf, grouped]), ["done", "timed_out", "timed_out"]);
        for (const id of [deaf, grouped]) assert.equal((await get(id)).state, "delayed");
        assert.match(worker.warnings[0], /ignored job.signal/);
    """)


def test_by_default_a_handler_that_hangs_holds_neither_its_lease_nor_a_stop_for_ever(node):
    node.run("""
        const clock = performance.now.bind(performance);
        let skipped = 0;
        performance.now = () => clock() + skipped;
        const worker = watched().job("hang", aborted), running = worker.run({ signal });
        const start = () => Promise.all([client.enqueue(Q, "hang"), once(worker, "started")]);
        const [first] = await start();
        skipped += 3_600_000;
        await once(worker, "ended");
        const [second] = await start();
        stop.abort();
        skipped += 25_000;
        await running;
        assert.deepEqual(worker.outcomes([first, second]), ["timed_out", "released"]);
    """)


def test_abandoned_handlers_do_not_pile_up(node):
    """Those that end do not count. The clock runs fast, to spare the second that each is given."""
    node.run(
        """
        const clock = performance.now.bind(performance);
        performance.now = () => clock() * 20;
        const worker = watched({ concurrency: 10, time_limit_ms: 1, grace_ms: Infinity });
        worker.job("slow", (job) => until(() => worker.endings.has(job.id))).job("hang", never);
        const put = (type) => client.putMessages(Q, Array(120).fill(client.jobMessage(type)));
        await put("slow");
        await worker.run({ burst: true });
        assert.equal(worker.endings.size, 120);
        await put("hang");
        await assert.rejects(worker.run(), /handlers have ignored job.signal/);
        await assert.rejects(worker.run({ burst: true }), /handlers have ignored job.signal/);
        const { ready, leased } = await client.call("stats", { queue: Q });
        assert.ok(ready >= 10 && ready <= 20 && leased === 0);
        """,
        client='{"timeout_ms": 600000}',
    )


def test_a_forced_cancel_aborts_its_job_and_spares_the_batch(node):
    node.run("""
        const worker = watched({ concurrency: 6 }), told = gate(), cancelled = gate();
        const cancel = (id) => client.call("cancel", { queue: Q, id, force: true });
        worker.job("long", async (job) => told.open((await cancel(job.id), await aborted(job)).code));
        worker.job("unaware", async (job) => cancelled.open(await cancel(job.id)));
        worker.job("beside-unaware", () => cancelled);
        worker.job("beside-long", async (job) => (await told, job.signal.aborted));
        const ids = [await client.enqueue(Q, "long", null, { keep_ms: 0 })];
        for (const type of ["unaware", "beside-unaware", "beside-long"]) {
          ids.push(await client.enqueue(Q, type));
        }
        await worker.run({ burst: true });
        assert.equal(await told, "cancelled");
        assert.deepEqual(worker.outcomes(ids), ["cancelled", "cancelled", "done", "done"]);
        assert.equal((await get(ids[3])).result, "false");
    """)


def test_a_stop_lets_jobs_finish_and_releases_those_that_outlast_the_grace(node):
    node.run("""
        const worker = watched({ concurrency: 3, grace_ms: 300 });
        let reason;
        worker.job("finish", () => once(signal, "abort").then(() => "finished"));
        worker.job("obey", async (job) => (reason = await aborted(job)));
        worker.job("deaf", () => (stop.abort(), never()));
        const ids = [];
        for (const type of ["finish", "obey", "deaf", "finish"]) ids.push(await client.enqueue(Q, type));
        await worker.run({ signal });
        assert.equal(reason.code, "shutdown");
        assert.deepEqual(worker.outcomes(ids), ["done", "released", "released", undefined]);
        for (const id of ids.slice(1)) {
          const { state, attempt } = await get(id);
          assert.deepEqual([state, attempt], ["ready", 0]);
        }
    """)


def test_a_stop_releases_jobs_that_have_not_started(node):
    node.run("""
        let started = 0;
        const worker = watched({ concurrency: 32 }).job("work", () => (started++, stop.abort()));
        const { ids } = await client.putMessages(Q, Array(32).fill(client.jobMessage("work")));
        await worker.run({ signal });
        assert.equal(started, 1);
        assert.deepEqual(worker.outcomes(ids), ["done", ...Array(31).fill("released")]);
        const { messages } = await client.call("peek", { queue: Q, max: 32 });
        assert.deepEqual(messages.map(({ attempt }) => attempt), Array(31).fill(0));
        await worker.run({ signal });
        assert.equal(started, 1);
    """)


def test_handlers_that_compute_in_turn_keep_their_lease(node):
    node.run("""
        const worker = watched({ concurrency: 16, lease_ms: 1500 });
        worker.job("compute", () => block(130), { decode: String });
        const { ids } = await client.putMessages(Q, Array(16).fill(client.jobMessage("compute")));
        await worker.run({ burst: true });
        for (const id of ids) assert.equal((await get(id)).attempt, 1);
        assert.deepEqual(worker.outcomes(ids), Array(16).fill("done"));
    """)


def test_a_handler_that_blocks_for_longer_than_its_lease_runs_again(node):
    node.run(
        """
        const worker = watched({ lease_ms: 600 }), outcomes = [];
        worker.job("block", (job) => job.attempt === 1 && block(1500));
        worker.on("ended", (job, { outcome }) => outcomes.push(outcome)).on("done", () => stop.abort());
        await client.enqueue(Q, "block");
        await worker.run({ signal });
        assert.deepEqual([outcomes[0], outcomes.at(-1)], ["lease_lost", "done"]);
        """,
        client='{"timeout_ms": 1000}',
    )


def test_closing_the_client_ends_the_run(node):
    node.run("""
        let reason;
        const worker = watched();
        worker.job("work", async (job) => (await client.close(), reason = await aborted(job)));
        await client.enqueue(Q, "work");
        await assert.rejects(worker.run(), { code: "closed" });
        assert.equal(reason.code, "shutdown");
    """)


def test_workers_share_a_client_and_a_signal_and_leave_nothing_behind(node):
    node.run("""
        const workers = Array.from({ length: 20 }, () => watched({ concurrency: 40 }).job("work", () => {}));
        const runs = workers.map((worker) => worker.run({ signal }));
        await client.putMessages(Q, Array(2000).fill(client.jobMessage("work")));
        await until(() => workers.reduce((sum, { endings }) => sum + endings.size, 0) === 2000);
        stop.abort();
        await Promise.all(runs);
        assert.deepEqual(getEventListeners(signal, "abort"), []);
        assert.deepEqual([client.eventNames(), client.getMaxListeners()], [[], 10]);
        assert.equal((await client.call("stats", { queue: Q })).waiting, 0);
    """)


def test_a_cancel_frees_the_slot_of_a_handler_that_hangs_and_has_no_time_limit(node):
    node.run("""
        const worker = watched({ time_limit_ms: Infinity, lease_ms: 600 }).job("next", () => {});
        worker.job("hang", (job) => client.cancel(Q, job.id, { force: true }).then(never));
        const ids = [await client.enqueue(Q, "hang"), await client.enqueue(Q, "next")];
        await worker.run({ burst: true });
        assert.deepEqual(worker.outcomes(ids), ["cancelled", "done"]);
        assert.match(worker.warnings[0], /ignored job.signal/);
    """)


def test_a_worker_that_thaws_starts_no_job_whose_lease_has_run_out(node, client):
    """It is blocked, until the test proceeds, with a job that it has not started and a take that waits."""
    code = """
        const { readSync } = await import("node:fs");
        const worker = watched({ concurrency: 32, lease_ms: 1000 }), started = [];
        worker.job("work", (job) => {
          if (started.push(job.id) > 1) return;
          print("frozen");
          readSync(0, Buffer.alloc(1));
        });
        const running = worker.run({ signal }), stats = () => client.call("stats", { queue: Q });
        const work = client.jobMessage("work");
        await until(async () => (await stats()).waiting === 2);
        const { ids } = await client.putMessages(Q, [work, work]);
        await until(() => worker.endings.size === 3);
        stop.abort();
        await running;
        assert.deepEqual(started, [ids[0]]);
        assert.deepEqual(worker.outcomes([...worker.endings.keys()]), Array(3).fill("lease_lost"));
    """
    with node.start(code) as script:
        assert script.value() == "frozen"
        client.put(node.queue, "null", headers={"job-type": "work"})
        for _ in range(3):
            client.take(node.queue, wait=30, lease=60).ack()
        script.proceed()
        assert script.values() == []
