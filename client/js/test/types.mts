// Compiled, never run: what the types must accept, and what they must refuse.

import { Client, QdError, Shards, type Message, type Published, type Schedule } from "qd-client";

const client = new Client("qd://localhost", { token: "secret", timeout_ms: 1000 });

const id: number = await client.put("mail", Buffer.from("x"), { delay_ms: 5, key: "k" });
const message: Message | undefined = await client.take(["a", "b"], { signal: AbortSignal.timeout(1) });
await client.consume("mail", async (job) => job.nack({ error: new Error(job.headers.type), dead: true }));
(await client.call("stats")).ready satisfies number;
(await client.call("configure", { queue: "mail" })).settings.paused satisfies boolean;
await client.call("atomic", { ops: [["cancel", { queue: "mail", id, must: true }]] });
(await client.call("cancel", { queue: "mail", id })).delivered === false;
await client.call("compact", {}, { timeout_ms: 600_000 }).catch((error) => {
  return error instanceof QdError && error.code === "unreachable";
});

await client.put("mail", "x", { key: "k", replace: true, max_delay_ms: 5, keep_ms: 5, max_attempts: 1 });
(await client.putMessages("mail", [{ body: "x", key: "k" }], { replace: true })).replaced satisfies number[];
await client.call("atomic", { ops: [["put", { queue: "mail", messages: [{ body: "x", backoff_ms: 1 }] }]] });
await client.call("reschedule", { queue: "mail", id, priority: 9 });
await client.call("scan", { queue: "mail", state: "done", match: { key: "k" } });
await client.call("purge", { queue: "mail", state: "done" });
await Promise.all([message?.report("half"), message?.release({ delay_ms: 5 }), message?.ack("done")]);
const ended = await client.call("get", { queue: "mail", id, wait_ms: 5 }, { signal: AbortSignal.timeout(1) });
ended.message.failures?.[0].error satisfies string | null | undefined;

await client.putMessages("hooks", [{ body: "x", tenant: "acme" }], { tenant: message?.tenant });
await message?.release({ delay_ms: 5, hold_tenant: true });
(await message?.requeue({ delay_ms: 5 })) satisfies number | undefined;
const queue = "hooks";
await client.call("scan", { queue, match: { tenant: "acme" } });
(await client.call("configure", { queue, settings: { tenant_rate_per_s: 0.5 } })).settings
  .rate_burst satisfies number;
const acme = await client.call("configure", { queue, tenant: "acme", reset: true, settings: { weight: 2 } });
acme.settings.weight satisfies number;
(await client.call("tenants", { queue, order: "ready", max: 5 })).tenants[0].held_by === "hold";
(await client.call("stats", { queue })).tenants_on_hold satisfies number;

(await client.schedule(queue, "nightly", "", { cron: "@daily", tz: "Asia/Tokyo" }))[4] satisfies number;
await client.schedule(queue, "poll", Buffer.from("x"), { every_ms: 1000, overlap: "skip", keep_ms: 5 });
(await client.schedules(undefined, { prefix: "n", bodies: false }))[0].last_id satisfies number | null;
(await client.trigger(queue, "poll")) satisfies number;
(await client.pauseSchedule(queue, "poll", false)) satisfies number | null;
(await client.unschedule(queue, "poll")) satisfies boolean;
await client.call("schedules", { cursor: (await client.call("schedules")).cursor });
await client.subscribe(queue, "orders.#", { when_full: "skip" });
(await client.subscriptions(queue))[0].when_full satisfies "refuse" | "skip";
(await client.publish("orders.paid", "x", { key: "k", must: false })).queues[queue] satisfies number[];
(await client.publishMessages("orders.paid", [{ body: "x", key: "k" }])).skipped satisfies string[];
await client.call("atomic", { ops: [["publish", { topic: message?.topic ?? "orders", bodies: ["x"] }]] });
await client.call("put", { queue, body: "x", origin: { schedule: "poll", due_at_ms: 5 } });
(await client.publishMany("orders.paid", ["x"])) satisfies Published;
(await client.schedules()) satisfies Schedule[];
(await client.call("stats")).schedule_late_ms satisfies number;
message?.schedule satisfies string | undefined;

const flow = client.newFlow("import");
const part = flow.add(queue, "x", { key: "k", max_attempts: 1 });
flow.add(queue, "", { after: [part, flow.add(queue, "", { after: "flow", needs: "end" })] });
(await flow.wait({ signal: AbortSignal.timeout(1) })).counts.waiting satisfies number;
await client.putMessages(queue, [{ body: "x", after: [id] }], { flow: message?.flow, needs: "end" });
await client.call("atomic", { ops: [["put", { queue, body: "x", flow: flow.name, after_ops: [0] }]] });
await client.call("flow", {
  name: "f",
  state: "acked",
  cursor: (await client.call("inputs", { queue, id })).cursor,
});
(await client.call("flow", { name: "f", view: "steps" })).steps[0].last_id satisfies number;
(await client.call("flow", { name: "f", view: "spans", last_id: 9 })).spans[0].count satisfies number;
(await client.call("get", { queue, id, bodies: false })).message.size satisfies number;
(await client.call("scan", { queue, group_places: true })).messages[0].group_place === 0;
await client.call("purge", { queue, state: "waiting" });
(await client.call("stats")).pending satisfies number;
for await (const { name } of client.flows({ status: "failed" })) await client.redriveFlow(name);
for await (const input of message?.inputs() ?? []) input.result satisfies string | Buffer | undefined;

client.on("connected", ({ address }) => address satisfies string);
client.on("disconnected", (error) => error.code === "unreachable");
(await client.cancel(queue, { key: "k" }, { force: true })).undone satisfies boolean;
(await client.reschedule(queue, id, { delay_ms: 0 })) satisfies boolean;
(await client.get(queue, id, { wait_ms: 5 })).state === "done";
await client.consume(queue, async (job) => {
  const [acked, put] = await client.atomic([
    ["ack", job, { result: "x" }],
    ["put", { queue, ...client.jobMessage("next", 1) }],
    ["nack", job, { error: new Error() }],
    ["release", { lease: job.lease, all: true }],
  ]);
  [acked.count, put.ids[0]] satisfies number[];
  // @ts-expect-error: each step has its own result
  acked.ids;
  // @ts-expect-error: a step cannot extend
  await client.atomic([["extend", job]]);
  // @ts-expect-error: an option of nack
  await client.atomic([["ack", job, { dead: true }]]);
});
const typed = new Client<{ measure: { data: string; result: number } }>();
const measured = await typed.result(queue, await typed.enqueue(queue, "measure", "x"));
measured satisfies number;
(await typed.result<string>(queue, { key: "k" })) satisfies string;
typed.newFlow("f").enqueue(queue, "measure", "x", { after: "flow" });

const shards = new Shards<{ measure: { data: string } }>({ a: process.env.A }, { timeout_ms: 5 });
await shards.clientFor("k").enqueue(queue, "measure", new Shards(new Map([["a", "b"]])).nameFor("k"));
for (const each of Object.values(shards.clients)) await each.call("configure", { queue });

const batch = await client.call("take", { queue, forward: "me", max: 5 });
const copies = batch.messages.map(({ body, headers, options }) => ({ ...options, body, headers }));
const receipt = { source: "s", forwarder: 1, batch: 1, first: batch.messages[0].number, last: 9 };
(await client.call("put", { queue, messages: copies, receipt })).receipt?.last satisfies number | undefined;

// @ts-expect-error: a shard's jobs are checked too
await shards.clientFor("k").enqueue(queue, "measure", 5);
// @ts-expect-error: shards have names
new Shards(["qd://a", "qd://b"]);
// @ts-expect-error: an outgoing batch is held without a time limit
await client.call("take", { queue, forward: "me", lease_ms: 5 });
// @ts-expect-error: a receipt needs `messages`
await client.call("put", { queue, body: "x", receipt });
// @ts-expect-error: not within an atomic
await client.call("atomic", { ops: [["put", { queue, messages: copies, receipt }]] });
// @ts-expect-error: the result has the job's type
measured satisfies string;
// @ts-expect-error: a flow's jobs are checked too
typed.newFlow("f").enqueue(queue, "measure", 5);
// @ts-expect-error: a key is given as { key }
await client.cancel(queue, "k");
// @ts-expect-error: neither a time nor a priority
await client.reschedule(queue, id, {});
// @ts-expect-error: a builder's steps wait for steps, not ids
flow.add(queue, "", { after: [id] });
// @ts-expect-error: only within an atomic
await client.call("put", { queue, body: "x", flow: "f", after_ops: [0] });
// @ts-expect-error: a publish joins no flow
await client.publish("orders.paid", "x", { flow: "f" });
// @ts-expect-error: neither cron nor every_ms
await client.schedule(queue, "poll", "", { priority: 1 });
// @ts-expect-error: both
await client.schedule(queue, "poll", "", { cron: "@daily", every_ms: 1000 });
// @ts-expect-error: a schedule's messages have no key
await client.schedule(queue, "poll", "", { cron: "@daily", key: "k" });
// @ts-expect-error: no such policy
await client.subscribe(queue, "orders.#", { when_full: "drop" });
// @ts-expect-error: a key needs a single body
await client.publishMany("orders.paid", ["x"], { key: "k" });
// @ts-expect-error: only a put has an origin
await client.call("publish", { topic: "orders.paid", body: "x", origin: { topic: "other" } });
// @ts-expect-error: for a message without a tenant, this would pause the whole queue
await client.call("configure", { queue, tenant: message?.tenant, settings: { paused: true } });
// @ts-expect-error: a queue has no weight
await client.call("configure", { queue, settings: { weight: 2 } });
// @ts-expect-error: a tenant has only its four settings
acme.settings.lease_ms;
// @ts-expect-error: only the order by name has pages
await client.call("tenants", { queue, order: "ready", after: "acme" });
// @ts-expect-error: a result is text or bytes
await message?.ack({ width: 64 });
// @ts-expect-error: each message needs a body
await client.putMessages("mail", [{ key: "k" }]);
// @ts-expect-error: neither a time nor a priority
await client.call("reschedule", { queue: "mail", id });
// @ts-expect-error: a take may find nothing
message.ack();
// @ts-expect-error: a misspelt option
await client.put("mail", "x", { delay: 5 });
// @ts-expect-error: a body is text or bytes
await client.put("mail", { to: "ada" });
// @ts-expect-error: a key needs a single body
await client.putMany("mail", ["x"], { key: "k" });
// @ts-expect-error: neither ids nor all
await client.call("ack", { lease: 1 });
// @ts-expect-error: arguments are required
await client.call("delete");
// @ts-expect-error: not allowed in an atomic
await client.call("atomic", { ops: [["delete", { queue: "mail" }]] });
// @ts-expect-error: no such operation
await client.call("push", {});
