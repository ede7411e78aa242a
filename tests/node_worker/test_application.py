"""The worker beside what else an application's process holds."""


def test_each_job_starts_from_the_async_context_of_the_run(node):
    node.run("""
        const storage = new (await import("node:async_hooks")).AsyncLocalStorage(), seen = [];
        const worker = watched({ concurrency: 2 }).on("done", () => storage.enterWith("a listener's"));
        worker.on("started", (job) => (seen.push(storage.getStore()), storage.enterWith(job.id)));
        worker.job("work", async (job) => (await sleep(1), assert.equal(storage.getStore(), job.id)));
        const { ids } = await client.putMessages(Q, Array(6).fill(client.jobMessage("work")));
        await storage.run("the app's", () => worker.run({ burst: true }));
        assert.deepEqual(seen, Array(6).fill("the app's"));
        assert.deepEqual(worker.outcomes(ids), Array(6).fill("done"));
    """)


def test_fake_timers_hold_up_neither_jobs_nor_time_limits(node):
    node.run("""
        const worker = watched({ concurrency: 2 }).job("slow", () => block(20));
        worker.job("hang", aborted, { time_limit_ms: 50 });
        const ids = [await client.enqueue(Q, "slow"), await client.enqueue(Q, "hang")];
        for (const name of ["Immediate", "Interval", "Timeout"]) {
          globalThis[`set${name}`] = globalThis[`clear${name}`] = () => {};
        }
        globalThis.performance = { now: () => 0 };
        await worker.run({ burst: true });
        assert.deepEqual(worker.outcomes(ids), ["done", "timed_out"]);
    """)
