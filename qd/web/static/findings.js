// What needs attention: each of the daemon's findings in plain words, with its reason and its cure.

import { call } from "./api.js";
import { h, patch } from "./dom.js";
import { count, counted, duration, size, visible } from "./format.js";
import { pauseButton } from "./controls.js";
import { here, push } from "./route.js";
import { may } from "./session.js";
import { LiveTable } from "./table.js";
import { buttonLink, card, name } from "./widgets.js";

/** How many of each kind are listed. */
const FEW = 3;
const MANY = 50;
/** Finding a cause reads dead letters, so it is not done at every reading. */
const CAUSE_REST_MS = 15_000;

const inQueue = (queue) => [" in ", name(queue)];
const settings = (queue) => buttonLink({ queue, tab: "settings" }, "See the settings");
const workers = (queue) => may("admin", queue) && buttonLink({ page: "clients", queue }, "See the workers");
const messages = (queue, state, label) => may("consume", queue) && buttonLink({ queue, state }, label);
const largest = () => buttonLink({ order: "bytes", jump: "queues" }, "See the largest queues");

/** For each reason that a message waits: why, and the cure. */
const WAITS = {
  paused: ["The queue is paused, so nothing is delivered.", (queue) => pauseButton(queue, true)],
  forwarding: [
    "The queue is being forwarded, and the forwarder has stopped, is behind or cannot reach its destination.",
    (queue) => messages(queue, "leased", "See the batch on its way"),
  ],
  concurrency: ["Workers already hold as many messages at once as the queue's settings allow.", settings],
  rate: ["The queue's settings limit how many messages are delivered each second.", settings],
  tenants: [
    "They belong to tenants, the customers who share this queue, that are paused or at their limits.",
    (queue) => buttonLink({ page: "tenants", queue }, "See the tenants"),
  ],
  groups: [
    "The messages of a group go one at a time, and these are behind one that is slow or keeps failing.",
    (queue) => [
      messages(queue, "leased", "See those in work"),
      messages(queue, "delayed", "See the retries"),
    ],
  ],
  slow: ["Workers are not keeping up. Start more of them, or find out what slows them down.", workers],
};
const LATENESS = {
  queue_full: "Its queue is full. It fires as soon as there is room.",
  disk_full: "The disk is full. It fires as soon as there is room.",
};

const KINDS = {
  disk: ({ full, free_bytes: free, total_bytes: total }) => ({
    tone: full ? "danger" : "warning",
    what: [
      full ? "The disk is full" : "The disk is nearly full",
      total && `: ${size(free)} free of ${size(total)}`,
    ],
    why: `${full ? "New messages are" : "Once it is full, new messages are"} refused, while workers can still
      finish those that are queued. Add space, or delete messages that nobody needs.`,
    cure: largest(),
  }),
  no_consumer: ({ queue, ready, oldest_ready_ms: waited }) => ({
    tone: "danger",
    what: ["No worker is taking the ", ready > 1 ? counted(ready, "message") : "message", inQueue(queue)],
    detail: `${ready > 1 ? "The oldest" : "It"} has waited ${duration(waited)}.`,
    why: "Its workers have stopped, cannot connect, or ask for another name. Start one, and it catches up.",
    cure: may("admin")
      ? buttonLink({ page: "clients" }, "See who is connected")
      : buttonLink({ queue }, "See the queue"),
  }),
  dead: ({ queue, dead, cause }) => ({
    tone: "danger",
    what: [counted(dead, "dead letter"), inQueue(queue)],
    detail: cause && [cause.label, h("bdi", { class: "code" }, visible(cause.text, 200))],
    why: "A dead letter is a message that failed and was given up on. It is kept, so you can send it again.",
    cure: messages(queue, "dead", `See why ${dead > 1 ? "they" : "it"} failed`),
  }),
  old: ({ queue, ready, oldest_ready_ms: waited, reason }) => ({
    tone: "warning",
    what: [
      `A message has waited ${duration(waited)}`,
      inQueue(queue),
      ready > 1 && `, one of ${count(ready)}`,
    ],
    why: WAITS[reason][0],
    cure: WAITS[reason][1](queue),
  }),
  late_schedule: ({ queue, name: schedule, late_ms: late, reason }) => ({
    tone: "warning",
    what: ["The schedule ", name(schedule), inQueue(queue), ` is ${duration(late)} late`],
    why: LATENESS[reason] ?? "It has not put its message yet. The daemon may be overloaded.",
    cure: [
      reason === "queue_full" && settings(queue),
      reason === "disk_full" ? largest() : buttonLink({ page: "schedules", queue }, "See the schedule"),
    ],
  }),
  failed_flow: ({ flow, dead, waiting }) => ({
    tone: "danger",
    what: ["The flow ", name(flow), " has failed"],
    detail: `${counted(dead, "member")} died${waiting ? `, and ${count(waiting)} cannot start` : ""}.`,
    why: "A flow is a job of many messages, its members. It goes on once the dead ones are sent again.",
    cure: may("results") && buttonLink({ flow }, "See the flow"),
  }),
};

function statement({ words, repeated }) {
  const { tone, what, detail, why } = words();
  return h(
    "div",
    { class: `finding ${tone}` },
    h("b", {}, what),
    detail && [" ", h("span", { class: "detail" }, detail)],
    !repeated && h("p", { class: "muted" }, why),
  );
}

/** Of the whole daemon, or of one queue. */
export class Findings {
  #table = new LiveTable({
    label: "Findings",
    key: (row) => row.key,
    columns: [
      { title: "Finding", cell: statement },
      { title: "Cure", kind: "actions", cell: (row) => row.words().cure },
    ],
    empty: () =>
      h(
        "div",
        { class: "finding good padded" },
        h("b", {}, "Nothing needs attention"),
        h("p", { class: "muted" }, "No dead letters, no long waits, and no work without a worker."),
      ),
  });
  #more = h("div");
  node = card("What needs attention", this.#table.node, this.#more);
  /** By queue: the commonest cause of its dead letters, and when that was found. */
  #causes = new Map();

  constructor(queue) {
    this.queue = queue;
    this.node.classList.add("findings");
  }

  /** Resolves to a function that draws what was read. */
  async read(signal) {
    const all = Boolean(here().findings);
    const args = { queue: this.queue, max: all ? MANY : FEW };
    const { findings, counts } = await call("attention", args, { signal });
    await this.#findCauses(findings.filter(({ kind }) => kind === "dead").slice(0, FEW), signal);
    return () => this.#draw(findings, counts, all);
  }

  async #findCauses(findings, signal) {
    const readable = findings.filter(({ queue }) => may("consume", queue));
    const known = async ({ queue, dead }) => {
      const last = this.#causes.get(queue);
      const holds = last && (last.dead === dead || performance.now() - last.at < CAUSE_REST_MS);
      return [
        queue,
        holds ? last : { dead, at: performance.now(), cause: await commonestCause(queue, signal) },
      ];
    };
    this.#causes = new Map(await Promise.all(readable.map(known)));
  }

  #draw(findings, counts, all) {
    const explained = new Set();
    const rows = findings.map((finding) => {
      const { kind, queue, name: schedule, flow } = finding;
      const words = () => KINDS[kind]({ ...finding, cause: this.#causes.get(queue)?.cause });
      const { why } = words();
      const repeated = explained.has(why);
      explained.add(why);
      return { key: JSON.stringify([kind, queue, schedule, flow]), words, repeated };
    });
    this.#table.show(rows);
    this.node.classList.toggle("clear", !rows.length);
    const unlisted = Object.values(counts).reduce((sum, number) => sum + number, 0) - rows.length;
    const toggle = h(
      "button",
      { onclick: () => push({ findings: !all && "all" }) },
      all ? "Show fewer" : "Show more",
    );
    const rest = h("span", { class: "muted" }, unlisted > 0 && `And ${count(unlisted)} more of these kinds.`);
    patch(this.#more, (all || unlisted > 0) && h("div", { class: "pager" }, rest, toggle));
  }
}

/** Looks at one part of the dead letters only, and says so if there are more. */
async function commonestCause(queue, signal) {
  const { errors, scanned, cursor } = await call("errors", { queue }, { signal });
  const [commonest] = errors.toSorted((one, other) => other.count - one.count);
  if (!commonest?.cause) return undefined;
  const among = cursor ? ` of the first ${count(scanned)}` : "";
  return {
    label: scanned === 1 ? "Its error: " : `${count(commonest.count)}${among} failed like this: `,
    // The cause is the line of a long error that says most.
    text: commonest.error.includes("\n") ? commonest.cause : commonest.error,
  };
}
