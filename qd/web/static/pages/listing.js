// What the pages that list one kind of thing share: a heading, a table, and the way from page to page.

import { call } from "../api.js";
import { exists } from "../controls.js";
import { h, patch } from "../dom.js";
import { count, visible } from "../format.js";
import { here } from "../route.js";
import { may, session } from "../session.js";
import { LiveTable } from "../table.js";
import { card, emptyState, filterBox, heading, lacks, linkTo, name, pager, queueLink } from "../widgets.js";

const ROWS = 50;
const SHORTEST_REST_MS = 1000;
const LONGEST_REST_MS = 30_000;

/** It leaves room to ask for one more, which tells whether there is a next page. */
export const pageSize = (most = ROWS) => Math.max(1, Math.min(most, session.limits.messages - 1));

/** Some listings look at every tenant or flow. A rest in proportion keeps that load level. */
export function restAfter(beganAt) {
  return Math.min(Math.max(SHORTEST_REST_MS, 5 * (performance.now() - beganAt)), LONGEST_REST_MS);
}

/** A page of an operation whose own can be short or empty. `field` is the list in its result. */
export async function byCursor(op, field, args, size, signal) {
  const rows = [];
  let { cursor } = args;
  do {
    const page = await call(op, { ...args, cursor, max: size - rows.length }, { signal });
    rows.push(...page[field]);
    cursor = page.cursor;
  } while (cursor !== null && rows.length < size);
  return { rows, next: cursor };
}

/** A page of an operation that goes on from the `key` of a row. `field` is the list in its result. */
export async function byKey(op, field, args, key, signal) {
  const size = pageSize();
  const found = (await call(op, { ...args, max: Math.min(size + 1, session.limits.messages) }, { signal }))[
    field
  ];
  const rows = found.slice(0, size);
  const hasMore = found.length > size || found.length === session.limits.messages;
  return { rows, next: hasMore && rows.at(-1)[key] };
}

/** Pages by the address's `after`. The daemon goes only forward, so this recalls the way back. */
export class Pages {
  #before = new Map();

  pager({ rows, next }) {
    const { after = "" } = here();
    if (next) this.#before.set(String(next), after);
    return pager({
      text: `${count(rows.length)} on this page`,
      previous: after && { after: this.#before.get(after) ?? "" },
      next: next && { after: next },
    });
  }
}

export const pastTheEnd = () => emptyState("Nothing further", "The list ends before this page.");

/** Left out where the page is that of one queue. */
export const queueColumn = {
  title: "Queue",
  cell: (row) => queueLink(row.queue),
  when: () => !here().queue,
};

/** Those of the parts that are there, with dots between them. */
export function dotted(parts) {
  const present = parts.filter(Boolean);
  return present.length > 0 && present.map((part, index) => [index > 0 && " · ", part]);
}

/** A value, with a remark in small type beneath it. */
export const remarked = (value, remark) => [value, remark && h("small", { class: "remark" }, remark)];

/**
 * A subclass has `list(signal)`, which resolves to `rows` and to `next`, the `after` of the next page. It
 * may add `above` and `below`, nodes to show around the table, and a `pager` of its own.
 */
export class Listing {
  #above = h("div", { class: "stack tight" });
  #below = h("div");
  #pages = new Pages();
  #filter;
  #table;
  #allowed;
  #isQueueMissing;

  /** `search` is the label of a filter box, if there is to be one. Other terms are a `LiveTable`'s. */
  constructor({ page, queue }, { title, about, right, search, empty, ...table }) {
    this.title = queue ? `${title} of ${visible(queue)}` : title;
    this.#allowed = may(right, queue);
    this.#filter = search && filterBox(search);
    this.#table = new LiveTable({ ...table, label: title, empty: () => this.#whyEmpty() ?? empty() });
    const head = heading({
      title: queue ? [title, " of ", name(queue)] : title,
      trail: queue && [
        ["Overview", {}],
        [name(queue), { queue }],
      ],
      about: [about, queue && [" ", linkTo({ page }, "Show all queues.")]],
    });
    const tools = search && h("div", { class: "tools" }, this.#filter.node);
    const content = this.#allowed ? [tools, this.#table.node, this.#below] : lacks(right, queue);
    this.node = h("div", { class: `stack listing of-${page}` }, head, this.#above, card(undefined, content));
  }

  go(place) {
    this.place = place;
    this.#filter?.go(place);
  }

  async read(signal) {
    if (!this.#allowed) return;
    const beganAt = performance.now();
    const page = await this.list(signal);
    const { queue } = this.place;
    this.#isQueueMissing = queue && !page.rows.length && !(await exists(queue, signal));
    this.restMs = restAfter(beganAt);
    patch(this.#above, page.above);
    this.#table.show(page.rows);
    patch(this.#below, page.pager ?? this.#pages.pager(page), page.below);
  }

  #whyEmpty() {
    const { after, offset, filter } = this.place;
    if (this.#isQueueMissing) return emptyState("No such queue", "Its name is mistyped, or it was deleted.");
    if (after || offset) return pastTheEnd();
    return filter && emptyState("Nothing matches", ["No name here fits ", h("q", {}, name(filter)), "."]);
  }
}
