// Compiled, never run: what the types must accept, and what they must refuse.

import { Client, QdError, type Message } from "qd-client";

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
