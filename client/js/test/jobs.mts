// Never run, only compiled: job types are checked from `enqueue` to the handler.

import { Client, GiveUp, Retry, Snooze, Worker, jobHeaders } from "qd-client";
import type { Job, JobHandler, StopReason } from "qd-client";

type Same<One, Other> =
  (<T>() => T extends One ? 1 : 2) extends <T>() => T extends Other ? 1 : 2 ? true : false;
declare function same<One, Other>(proof: Same<One, Other>): void;

interface Jobs {
  mail: { data: { to: string } };
  tidy: {};
  count: { version: 3; data: string[]; result: number };
  resize: { version: 1; data: string } | { version: 2; data: { url: string }; result: { width: number } };
}

const client = new Client<Jobs>();

await client.enqueue("jobs", "mail", { to: "ada@example.com" });
await client.enqueue("jobs", "mail", { to: "ada@example.com" }, { version: 1, priority: 5, key: "k" });
await client.enqueue("jobs", "tidy");
await client.enqueue("jobs", "tidy", null, { delay_ms: 1 });
await client.enqueue("jobs", "resize", "a.png");
const id = await client.enqueue("jobs", "resize", { url: "a.png" }, { version: 2 });
const resized = await client.result("jobs", id);
same<typeof resized, { width: number }>(true);
await client.putMessages("jobs", [client.jobMessage("count", ["a"], { version: 3, priority: 1 })]);

// @ts-expect-error No such type.
await client.enqueue("jobs", "male", { to: "ada@example.com" });
// @ts-expect-error Wrong data.
await client.enqueue("jobs", "mail", { to: 7 });
// @ts-expect-error An unknown field.
await client.enqueue("jobs", "mail", { to: "ada@example.com", cc: "" });
// @ts-expect-error No data.
await client.enqueue("jobs", "mail");
// @ts-expect-error Data for a job that has none.
await client.enqueue("jobs", "tidy", 7);
// @ts-expect-error No such version.
await client.enqueue("jobs", "mail", { to: "ada@example.com" }, { version: 2 });
// @ts-expect-error It has no version 1.
await client.enqueue("jobs", "count", ["a"]);
// @ts-expect-error The data of version 2.
await client.enqueue("jobs", "resize", { url: "a.png" });
// @ts-expect-error The data of version 1.
await client.enqueue("jobs", "resize", "a.png", { version: 2 });
// @ts-expect-error No such option.
await client.enqueue("jobs", "tidy", null, { delay: 1 });
// @ts-expect-error Wrong data.
client.jobMessage("mail", "ada@example.com");

const worker = new Worker(client, ["jobs", "more"], {
  concurrency: 8,
  time_limit_ms: 30_000,
  grace_ms: 10_000,
});

worker.job("mail", (job) => same<typeof job.data, { to: string }>(true));
worker.job("resize", (job) => same<typeof job.data, string>(true));
worker.job("resize", async (job) => ({ width: job.data.url.length }), { version: 2 });
worker.job("count", (job) => job.data.length, { version: 3, decode: (body) => body.toString().split(",") });
worker.job("tidy", async (job) => {
  const reason = job.signal.reason;
  same<typeof reason, StopReason | undefined>(true);
  await fetch("https://example.com", { signal: job.signal });
  job.flow?.enqueue("jobs", "count", [], { version: 3, after: [job.flow.enqueue("jobs", "tidy")] });
  // @ts-expect-error Wrong data.
  job.flow?.enqueue("jobs", "mail", 7);
  for await (const each of job.results<number>()) job.report({ each });
  throw [new Retry("later", { delay_ms: 1 }), new Snooze(1, { hold_tenant: true }), new GiveUp("no")][0];
});

const count: JobHandler<string[], number> = (job) => job.data.length;
worker.job("count", count, { version: 3 });
worker.job("mail", (job: Job<{ to: string }>) => job.data.to);

// @ts-expect-error No such type.
worker.job("male", () => {});
// @ts-expect-error No such field.
worker.job("mail", (job) => job.data.cc);
// @ts-expect-error A handler for other data.
worker.job("mail", count);
// @ts-expect-error A wrong result.
worker.job("count", async () => "three", { version: 3 });
// @ts-expect-error No result.
worker.job("count", () => {}, { version: 3 });
// @ts-expect-error It has no version 1.
worker.job("count", () => 3);
// @ts-expect-error No such version.
worker.job("mail", () => {}, { version: 2 });
// @ts-expect-error It decodes to other data.
worker.job("count", () => 3, { version: 3, decode: (body) => body.length });
// @ts-expect-error No such option.
new Worker(client, "jobs", { timeLimit: 1 });

worker
  .on("timed_out", (job, { duration_ms }) => job.id + duration_ms)
  .on("warning", ({ message }) => message);
// @ts-expect-error No such event.
worker.on("completed", () => {});
await worker.run({ signal: AbortSignal.timeout(1), burst: true });

const untyped = new Client();
await untyped.enqueue("jobs", "anything");
await untyped.enqueue("jobs", "anything", { at: "all" }, { version: 7 });
await untyped.put("jobs", Buffer.alloc(1), { headers: jobHeaders("raw", 2) });
new Worker(untyped, "jobs").job("anything", (job) => job.data.at.all, { version: 7 }).job("else", () => {});

const anyClient: Client = client;
worker satisfies Worker;
const mailOnly: Client<Pick<Jobs, "mail">> = client;
const typedLater: Client<Jobs> = anyClient;
// @ts-expect-error It has another table.
new Worker<{ mail: { data: number } }>(mailOnly ?? typedLater, "jobs");

type Tree = string | Tree[];
interface Meeting {
  at: Date;
  earlier?: Meeting[];
  agenda: Tree;
  extra: unknown;
}
const dated = new Client<{
  meet: { data: Meeting; result: Date };
  raw: { data: Buffer; result: Uint8Array };
}>();
const met = await dated.result(
  "q",
  await dated.enqueue("q", "meet", { at: new Date(), agenda: [], extra: 1 }),
);
same<typeof met, string>(true);
new Worker(dated, "q")
  .job("meet", ({ data }) => {
    same<[typeof data.at, typeof data.agenda, typeof data.extra], [string, Tree, unknown]>(true);
    return new Date(data.earlier?.[0].at.trim() ?? data.at);
  })
  .job("meet", (job) => job.data.at, {
    decode: (body) => ({ at: new Date(`${body}`), agenda: "", extra: 1 }),
  })
  .job("raw", (job) => job.data.reverse(), { decode: (body) => body })
  // @ts-expect-error Without a `decode`, it is a string.
  .job("meet", (job) => job.data.at, { time_limit_ms: 1 });
