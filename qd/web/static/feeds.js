// What fills a queue by itself: its first schedules, and its first subscriptions.

import { call } from "./api.js";
import { h, replace, setText } from "./dom.js";
import { capital, count, duration, relative, visible } from "./format.js";

const ROWS = 10;
// Firing takes a moment, and the browser's clock is not the daemon's.
const LATE_MS = 2000;

function next({ paused, next_at_ms }) {
  if (paused) return "paused";
  if (!next_at_ms) return "–";
  const lateMs = Date.now() - next_at_ms;
  return lateMs >= LATE_MS ? `late by ${duration(lateMs)}` : relative(next_at_ms);
}

const skipped = ({ skipped_total }) => count(skipped_total);

export const SCHEDULES = {
  op: "schedules",
  args: { bodies: false },
  command: "qd schedule ls",
  columns: {
    Name: ({ name }) => name,
    When: ({ cron, tz, every_ms }) => (cron ? `${cron} (${tz})` : `every ${duration(every_ms)}`),
    Next: next,
    Last: ({ last_at_ms }) => (last_at_ms ? relative(last_at_ms) : "–"),
    Skipped: skipped,
  },
  remarks: ({ schedules_paused: paused, schedule_late_ms: lateMs }) => [
    paused && `${count(paused)} paused`,
    lateMs >= LATE_MS && `up to ${duration(lateMs)} late`,
  ],
};

export const SUBSCRIPTIONS = {
  op: "subscriptions",
  command: "qd subscriptions",
  columns: { Topic: ({ topic }) => topic, "When full": ({ when_full }) => when_full, Skipped: skipped },
  remarks: () => [],
};

const kindOf = (title) => (title === "Skipped" ? "number" : "clipped");

export class Feed {
  constructor(queue, kind) {
    Object.assign(this, { queue, kind, about: h("span", { class: "muted" }), body: h("tbody") });
    const name = capital(kind.op);
    const titles = Object.keys(kind.columns).map((it) => h("th", { scope: "col", class: kindOf(it) }, it));
    const table = h("table", { class: "feed" }, h("thead", {}, h("tr", {}, titles)), this.body);
    this.node = h(
      "section",
      { class: "card", "aria-label": name, hidden: true },
      h("div", { class: "tools" }, h("b", {}, name), this.about),
      h("div", { class: "scroll" }, table),
    );
  }

  /** `counts` are the queue's. */
  async read(counts) {
    const { op, args, command, remarks } = this.kind;
    const all = counts[op];
    const listed = all ? (await call(op, { queue: this.queue, max: ROWS, ...args }))[op] : [];
    const total = all > listed.length && `${count(all)} in all, which ${command} lists`;
    setText(this.about, [total, ...remarks(counts)].filter(Boolean).join(" · "));
    this.node.hidden = !all;
    this.#draw(listed);
  }

  /** In place, so that a name can be selected and copied. */
  #draw(listed) {
    const [, ...others] = Object.keys(this.kind.columns);
    const cells = () => others.map((title) => h("td", { class: kindOf(title) }));
    const emptyRow = () => h("tr", {}, h("th", { scope: "row", class: "clipped" }), cells());
    if (this.body.rows.length !== listed.length) replace(this.body, listed.map(emptyRow));
    listed.forEach((item, row) =>
      Object.values(this.kind.columns).forEach((textOf, cell) =>
        setText(this.body.rows[row].cells[cell], visible(textOf(item))),
      ),
    );
  }
}
