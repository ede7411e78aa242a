// The first tab of a queue's page: what is wrong, how much there is, and how it has gone.

import { call } from "./api.js";
import { Charts } from "./charts.js";
import { h, patch } from "./dom.js";
import { Findings } from "./findings.js";
import { count, counted, duration, size } from "./format.js";
import { outlook } from "./outlook.js";
import { seldom } from "./seldom.js";
import { may } from "./session.js";
import { buttonLink, card, facts, figures } from "./widgets.js";

/** The large numbers of a queue, or with no `queue`, of them all. */
export function totals(counts, queue) {
  const tile = (label, state, note, order = state) => ({
    label,
    value: count(counts[order]),
    note,
    tone: state,
    place: queue ? { queue, state } : { order, jump: "queues" },
  });
  const waited = counts.oldest_ready_ms;
  return figures([
    tile("Ready", "ready", "for a worker"),
    tile("Leased", "leased", "with a worker"),
    tile("Dead", "dead", "given up on"),
    tile("Delayed", "delayed", "due later"),
    counts.pending && tile("Waiting", "waiting", "on other messages", "pending"),
    { label: "Oldest", value: waited ? duration(waited) : "–", note: "ready message" },
  ]);
}

function particulars(counts) {
  const some = (number, text = count(number)) => number > 0 && text;
  const { leased, settings } = counts;
  const now = facts([
    ["Size of the bodies", size(counts.bytes)],
    ["Idle workers", count(counts.waiting)],
    [
      "Held at once",
      some(settings.concurrency, `${count(leased)} of at most ${count(settings.concurrency)}`),
    ],
    ["Behind their group", some(counts.blocked)],
    ["Of stopped tenants", some(counts.stopped)],
    ["Kept after their end", some(counts.done, `${count(counts.done)}, in ${size(counts.done_bytes)}`)],
  ]);
  const soFar = facts([
    ["Put", count(counts.put_total)],
    ["Done", count(counts.done_total)],
    ["Failed attempts", some(counts.nacked_total)],
    ["Attempts out of time", some(counts.lease_expired_total)],
    ["Given up on", some(counts.dead_total)],
    ["Expired unseen", some(counts.expired_total)],
    [
      "Missed while full",
      some(counts.publish_skipped_total, counted(counts.publish_skipped_total, "published message")),
    ],
  ]);
  const part = (title, list) => h("div", { class: "stack tight" }, h("h3", {}, title), list);
  return h("div", { class: "columns" }, part("Now", now), part("Since it was made", soFar));
}

function related(counts, queue) {
  const listing = (page, noun) =>
    counts[page] > 0 && buttonLink({ page, queue }, counted(counts[page], noun));
  return [
    may("admin", queue) && buttonLink({ page: "clients", queue }, "Workers"),
    listing("tenants", "tenant"),
    listing("schedules", "schedule"),
    listing("subscriptions", "subscription"),
    may("results", queue) && buttonLink({ page: "flows", queue }, "Flows"),
    may("admin", queue) && buttonLink({ page: "audit", queue }, "Audit trail"),
  ];
}

export class Summary {
  #charts = new Charts();
  #figures = h("div", { class: "stack tight" });
  #particulars = h("div", { class: "padded stack" });

  constructor({ queue }) {
    this.queue = queue;
    this.findings = new Findings(queue);
    this.activity = seldom((signal) => call("activity", { queue }, { signal }));
    const more = card("More about it", this.#particulars);
    this.node = h(
      "div",
      { class: "stack", hidden: true },
      this.findings.node,
      this.#figures,
      this.#charts.node,
      more,
    );
  }

  async read(signal, counts) {
    const [drawFindings, activity] = await Promise.all([this.findings.read(signal), this.activity(signal)]);
    const { tone, verdict, basis } = outlook(activity, counts);
    drawFindings();
    patch(
      this.#figures,
      h("p", { class: `notice outlook ${tone}` }, h("b", {}, `${verdict}.`), " ", basis),
      totals(counts, this.queue),
    );
    this.#charts.draw(activity);
    patch(
      this.#particulars,
      h("div", { class: "buttons" }, related(counts, this.queue)),
      particulars(counts),
    );
    this.node.hidden = false;
  }
}
