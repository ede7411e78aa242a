"""A job reads its inputs, and adds to its flow."""


def test_jobs_add_to_their_flow_and_read_their_inputs(node):
    node.run("""
        const worker = watched({ concurrency: 4 });
        let kept;
        worker.job("split", (job) => {
          const squares = job.data.map((number) => job.flow.enqueue(Q, "square", number));
          job.flow.enqueue(Q, "list", null, { after: squares.toReversed() });
          kept = job.flow;
          if (job.attempt === 1) throw new Retry("a failed attempt adds nothing", { delay_ms: 0 });
        });
        worker.job("square", (job) => job.data ** 2);
        worker.job("list", async (job) => {
          const results = [];
          for await (const result of job.results()) results.push(result);
          return results;
        });
        await client.enqueue(Q, "split", [2, 3], { flow: Q });
        const last = await client.enqueue(Q, "list", null, { flow: Q, after: "flow" });
        const outside = await client.enqueue(Q, "list");
        await worker.run({ burst: true });
        assert.equal((await get(last)).result, "[null,4,9,[9,4]]");
        assert.equal((await get(outside)).result, "[]");
        assert.throws(() => kept.enqueue(Q, "square", 4), TypeError);
    """)


def test_an_input_without_a_result_is_never_passed_over(node):
    node.run("""
        const worker = watched().job("lose", () => 7n).job("die", () => { throw new GiveUp("no"); });
        worker.job("read", async (job) => { for await (const result of job.results()); });
        const ids = [];
        for (const type of ["lose", "die"]) {
          const after = [await client.enqueue(Q, type, null, { flow: Q })];
          ids.push(await client.enqueue(Q, "read", null, { flow: Q, after, needs: "end" }));
        }
        await worker.run({ burst: true });
        assert.deepEqual(worker.outcomes(ids), ["dead", "failed"]);
        assert.match((await get(ids[0])).error, /result lost/);
    """)


def test_additions_that_are_refused(node):
    node.run("""
        const full = `${Q}-full`;
        await client.call("configure", { queue: full, settings: { max_messages: 1 } });
        await client.put(full, "");
        const handlers = {
          invalid: (job) => job.flow.add(Q, "", { priority: -1 }),
          "no-body": (job) => job.flow.add(Q, 7),
          large: (job) => job.flow.add(Q, "x".repeat(70_000)),
          many: (job) => { for (let count = 0; count < 10_001; count++) job.flow.add(Q, ""); },
          full: (job) => job.flow.add(full, ""),
          cancelled: (job) => (job.flow.add(Q, ""), client.cancelFlow(job.flow.name)),
          "large-result": (job) => (job.flow.add(`${Q}-next`, ""), "x".repeat(70_000)),
        };
        const worker = watched({ concurrency: 8 }), ids = [];
        for (const [type, handler] of Object.entries(handlers)) {
          worker.job(type, handler);
          ids.push(await client.enqueue(Q, type, null, { flow: `${Q}-${type}` }));
        }
        await worker.run({ burst: true });
        assert.deepEqual(worker.outcomes(ids), ["dead", "dead", "dead", "dead", "failed", "done", "done"]);
        for (const id of ids.slice(0, 5)) assert.match((await get(id)).error, /its flow were refused/);
        assert.equal((await client.flow(`${Q}-cancelled`)).status, "cancelled");
        assert.match((await get(ids[6])).result, /^result lost: /);
        assert.equal((await client.flow(`${Q}-large-result`)).counts.ready, 1);
    """)
