"""The table "How a job ends", and what is stored with each ending."""

import re


def test_what_a_handler_does_decides_how_its_job_ends(node):
    node.run("""
        const worker = watched({ concurrency: 4 });
        worker.job("return", (job) => job.data + 1).job("return", () => "two", { version: 2 });
        worker.job("throw", function mine() { throw new RangeError("no", { cause: new Error("why") }); });
        worker.job("retry", () => { throw new Retry("later", { delay_ms: 60_000.5 }); });
        worker.job("snooze", () => { throw new Snooze(60_000); });
        worker.job("give-up", async () => { throw new GiveUp("never"); });
        const headers = jobHeaders("return");
        const cases = [
          [client.enqueue(Q, "return", 1), "done", "done", 1, { result: "2" }],
          [client.enqueue(Q, "return", 1, { version: 2 }), "done", "done", 1, { result: '"two"' }],
          [client.put(Q, "1", { headers: { "job-type": "return" } }), "done", "done", 1, { result: "2" }],
          [client.enqueue(Q, "throw"), "failed", "delayed", 1, /^RangeError: no\\n.*mine[^]*Error: why/],
          [client.enqueue(Q, "retry"), "retry", "delayed", 1, /^later$/],
          [client.enqueue(Q, "snooze"), "snoozed", "delayed", 0, { error: undefined }],
          [client.enqueue(Q, "give-up"), "dead", "dead", 1, /^never$/],
          [client.enqueue(Q, "return", 1, { version: 3 }), "failed", "delayed", 1, /no handler .* version 3/],
          [client.enqueue(Q, "constructor"), "failed", "delayed", 1, /no handler/],
          [client.put(Q, "1"), "dead", "dead", 1, /no job-type header/],
          [client.put(Q, "{", { headers }), "dead", "dead", 1, /cannot decode the body: SyntaxError/],
          [client.put(Q, Buffer.from([34, 255, 34]), { headers }), "dead", "dead", 1, /cannot decode/],
        ];
        const ids = await Promise.all(cases.map(([id]) => id));
        const named = [];
        for (const name of ["done", "failed", "retry", "snoozed", "dead"]) {
          worker.on(name, (job) => (named[ids.indexOf(job.id)] = name));
        }
        await worker.run({ burst: true });
        assert.deepEqual(named, cases.map(([, outcome]) => outcome));
        assert.deepEqual(worker.outcomes(ids), named);
        for (const [at, [, , state, attempt, expected]] of cases.entries()) {
          const stored = await get(ids[at]);
          assert.deepEqual([at, stored.state, stored.attempt], [at, state, attempt]);
          if (expected instanceof RegExp) assert.match(stored.error, expected);
          else for (const name in expected) assert.equal(stored[name], expected[name]);
        }
        assert.ok((await get(ids[4])).due_at_ms < Date.now() + 61_000, "the delay replaces the backoff");
        assert.equal(worker.endings.get(ids[0]).result, 2);
        assert.ok(worker.endings.get(ids[3]).error instanceof RangeError);
    """)


def test_anything_may_be_thrown(node):
    node.run("""
        const { proxy, revoke } = Proxy.revocable({}, {});
        revoke();
        const loop = new Error("loop");
        loop.cause = loop;
        const deep = new Error("deep");
        const library = `\\n    at f (/app/node_modules/${"x".repeat(200)}.js:1:1)`.repeat(30);
        deep.stack = `Error: deep${library}\\n    at mine (/app/mine.js:1:1)${library}`;
        const cases = [
          [undefined, /^undefined$/], [null, /^null$/], ["", /^''$/], ["text", /^text$/], [7n, /^7n$/],
          [Symbol("odd"), /odd/], [{ code: 7 }, /code: 7/], [Object.create(null), /null prototype/],
          [new Error("half \\ud83d an emoji"), /half \\ufffd an emoji/], [new Retry("\\ud83d"), /^\\ufffd$/],
          [new Error(`begin${"😀".repeat(3e6)}end`), /^Error: begin.*bytes.*end\\n +at /u],
          [new GiveUp(`begin${"x".repeat(1e6)}end`), /^begin.*end$/],
          [Object.defineProperty(new Error(), "message", { get() { throw 1; } }), /cannot be described/],
          [loop, /^Error: loop/], [proxy, /./],
          [new AggregateError([new TypeError("inner")]), /TypeError: inner/],
          [Object.assign(new Error("401"), { token: "secret" }), /^(?![^]*secret)Error: 401/],
          [deep, /at mine/],
        ];
        const ids = await Promise.all(cases.map((_, at) => client.enqueue(Q, "throw", at)));
        await watched().job("throw", (job) => { throw cases[job.data][0]; }).run({ burst: true });
        for (const [at, id] of ids.entries()) {
          const { state, error } = await get(id);
          assert.notEqual(state, "leased");
          assert.match(error, cases[at][1]);
          assert.ok(Buffer.byteLength(error) <= 4000);
        }
    """)


def test_a_result_that_cannot_be_stored_leaves_a_note_and_spares_its_batch(node):
    node.run("""
        const cycle = {};
        cycle.cycle = cycle;
        const kept = [[undefined, "null"], [new Uint8Array([255]), Buffer.from([255])], [[1], "[1]"]];
        const lost = [7n, NaN, { a: new Map() }, cycle, () => {}, "x".repeat(70_000)];
        const values = [...kept.map(([value]) => value), ...lost];
        const ids = await Promise.all(values.map((_, at) => client.enqueue(Q, "give", at)));
        await client.enqueue(Q, "give", kept.length, { keep_ms: 0 });
        const worker = watched({ concurrency: 16 }).job("give", (job) => values[job.data]);
        await worker.run({ burst: true });
        const results = await Promise.all(ids.map(async (id) => (await get(id)).result));
        assert.deepEqual(results.slice(0, kept.length), kept.map(([, stored]) => stored));
        for (const note of results.slice(kept.length)) assert.match(note, /^result lost: ./);
        assert.deepEqual([...worker.endings.values()].map((it) => it.outcome), Array(10).fill("done"));
        assert.equal(worker.warnings.length, lost.length);
    """)


def test_progress_is_throttled_and_the_latest_is_stored(node):
    node.run("""
        const worker = watched(), sent = [], cycle = [];
        cycle.push(cycle);
        worker.on("progress", (job, value) => sent.push(value));
        worker.job("count", async ({ id, report }) => {
          report({ step: 0 });
          await until(async () => (await get(id)).progress === '{"step":0}');
          for (const odd of [cycle, 7n, undefined]) report(odd);
          for (let step = 1; step <= 10_000; step++) report(step);
        });
        worker.job("long", (job) => job.report(`begin\\ud83d${"é".repeat(2000)}end`));
        const ids = [await client.enqueue(Q, "count"), await client.enqueue(Q, "long")];
        await worker.run({ burst: true });
        assert.deepEqual(sent.slice(0, -1), [{ step: 0 }, 10_000]);
        assert.equal((await get(ids[0])).progress, "10000");
        assert.match((await get(ids[1])).progress, /^begin.*bytes.*end$/);
    """)


def test_a_job_with_a_follow_up_is_replaced_when_it_fails(node):
    node.run("""
        const worker = watched().job("sync", async (job) => {
          if (job.data === "old") await client.enqueue(Q, "sync", "new", { key: job.key, replace: true });
          if (job.data !== "new") throw new Error("no");
        });
        await client.enqueue(Q, "sync", "old", { key: "a" });
        await client.enqueue(Q, "sync", "alone", { key: "b" });
        await worker.run({ burst: true });
        const ids = [...worker.endings.keys()].sort((one, other) => one - other);
        assert.deepEqual(worker.outcomes(ids), ["replaced", "failed", "done"]);
    """)


def test_a_hold_keeps_the_tenants_next_job_from_starting(node):
    node.run("""
        const ran = [];
        for (const tenant of ["busy", "busy", "busy"]) await client.enqueue(Q, "call", null, { tenant });
        await client.enqueue(Q, "call");
        await client.enqueue(Q, "call");
        await watched().job("call", (job) => {
          ran.push(job.tenant ?? "none");
          throw new Snooze(60_000, { hold_tenant: true });
        }).run({ burst: true });
        assert.deepEqual(ran.sort(), ["busy", "none", "none"]);
    """)


def test_a_job_that_crosses_its_tenants_hold_on_the_way_is_released(node):
    node.run("""
        const put = () => client.enqueue(Q, "call", null, { tenant: "busy" });
        let crossing, started = 0;
        const worker = watched({ concurrency: 2 }).job("call", async () => {
          if (++started > 1) return;
          await until(async () => (await client.call("stats", { queue: Q })).waiting);
          crossing = put();
          await new Promise(process.nextTick);
          block(300); // The daemon hands it to the waiting take, and the reply stays unread.
          throw new Snooze(60_000, { hold_tenant: true });
        });
        const first = await put(), running = worker.run({ signal });
        await once(worker, "snoozed");
        stop.abort();
        await running;
        assert.equal(worker.endings.get(first).outcome, "snoozed");
        assert.equal(started, 1);
        const { state, attempt } = await get(await crossing);
        assert.deepEqual([state, attempt], ["ready", 0]);
    """)


def test_failures_show_on_standard_error_unless_they_are_listened_for(node):
    with node.start("""
        const worker = new Worker(client, [Q, "misspelt"]).job("fine", () => {}).on("dead", () => {});
        worker.job("throw", () => { throw new Error("no\\nqd worker: forged \\x1b[2J"); });
        worker.job("heard", () => { throw new GiveUp("heard"); });
        for (const type of ["fine", "throw", "heard", "odd\\nqd worker: forged"]) {
          await client.enqueue(Q, type);
        }
        await worker.run({ burst: true });
    """) as script:
        assert script.lines() == []
        errors = script.errors
    missing, threw, unknown = sorted(re.findall(r"^\S.*", errors, re.MULTILINE), key=len)
    assert missing == 'qd worker: there is no queue "misspelt" yet'
    assert re.fullmatch(r"qd worker: job \d+ throw failed after \d+ ms \(.*attempt 1\): Error: no .*", threw)
    assert "no handler" in unknown
    assert "\n        at " in errors
    assert "\x1b" not in errors


def test_a_listener_that_throws_loses_no_job(node):
    node.run("""
        const worker = watched().job("work", (job) => (job.report("half"), 7));
        const names = ["connected", "started", "progress", "done", "ended"], heard = [];
        for (const name of names) {
          worker.prependListener(name, () => { throw new Error("at once"); });
          worker.prependListener(name, async () => { throw new Error("later"); });
          worker.once(name, () => heard.push(name));
        }
        worker.on("warning", () => { throw new Error("even here"); });
        const running = worker.run({ signal });
        const id = await client.enqueue(Q, "work");
        await until(() => worker.endings.size);
        stop.abort();
        await running;
        assert.deepEqual(heard, names);
        assert.equal((await get(id)).result, "7");
        assert.equal(worker.warnings.length, 2 * names.length);
    """)


def test_mistakes_throw_clearly_and_store_nothing(node):
    node.run("""
        const make = (options) => () => new Worker(client, Q, options);
        const worker = new Worker(client, Q), handler = () => {};
        await assert.rejects(worker.run(), /no handler/);
        worker.job("a", handler);
        for (const [mistake, text] of [
          [() => new Worker("jobs", handler), /qd Client/], [() => new Worker(client, []), /queue's name/],
          [make(handler), /options are an object/], [make({ timeLimit: 1 }), /unknown option "timeLimit"/],
          [make({ concurrency: 0 }), /concurrency/], [make({ concurrency: "8" }), /concurrency/],
          [make({ time_limit_ms: 0 }), /time_limit_ms/], [make({ grace_ms: NaN }), /grace_ms/],
          [make({ lease_ms: Infinity }), /lease_ms/], [() => worker.job("a", handler), /a handler already/],
          [() => worker.job("", handler), /type/], [() => worker.job("b", {}, handler), /worker.job\\(type/],
          [() => worker.job("b", handler, { version: 1.5 }), /version/],
          [() => worker.job("b", handler, { decode: "json" }), /decode/],
          [() => worker.job("b", handler, { cron: "@daily" }), /unknown option "cron"/],
          [() => new Snooze(), /delay_ms/], [() => new Snooze(1, { holdTenant: true }), /holdTenant/],
          [() => new Retry("x", { delay: 1 }), /"delay"/],
          [() => new Retry({ delay_ms: 1 }), /Retry\\(reason/],
          [() => new Retry("x", { delay_ms: -1 }), /delay_ms/], [() => worker.run(signal), /{ signal }/],
          [() => worker.run({ signal: stop }), /AbortSignal/], [() => worker.run({ drain: true }), /"drain"/],
          [() => client.enqueue(Q, "a", NaN), /NaN/], [() => client.enqueue(Q, "a", [new Set()]), /Set/],
          [() => client.enqueue(Q, "a", Buffer.from("x")), /jobHeaders/],
          [() => client.enqueue(Q, "a", { at: new Date("soon") }), /invalid Date/],
          [() => client.enqueue(Q, "a", 1, { headers: new Map() }), /plain object/],
          [() => client.enqueue(Q, "a", 1, { delay: 1 }), /delay/],
        ]) await assert.rejects(async () => mistake(), text);
        const running = worker.run({ burst: true });
        await assert.rejects(worker.run(), /running already/);
        await running;
        assert.equal((await client.call("stats", { queue: Q })).put_total, 0);
    """)
