// What several pages ask of a queue, or do to it.

import { actionButton, change } from "./actions.js";
import { call } from "./api.js";
import { may } from "./session.js";

/** `stats` cannot tell: it gives zeros for any name. */
export async function exists(queue, signal) {
  const { queues } = await call("queues", { prefix: queue, max: 1 }, { signal });
  return queues[0]?.name === queue;
}

/** On its own, `configure` would make a deleted queue anew. */
export async function configure(queue, changes, outcome) {
  if (!(await exists(queue))) throw new Error("This queue has been deleted");
  await change("configure", { queue, ...changes }, () => outcome);
}

export function pauseButton(queue, paused) {
  const outcome = paused ? "Resumed." : "Paused. New messages are accepted, and wait until you resume.";
  const act = () => configure(queue, { settings: { paused: !paused } }, outcome);
  return may("admin", queue) && actionButton(paused ? "Resume" : "Pause", act, paused && "solid primary");
}

export function testMessageButton(queue, kind) {
  const act = async () => (await import("./messages/send.js")).sendTestMessage(queue);
  return may("produce", queue) && actionButton("Send a test message", act, kind);
}
