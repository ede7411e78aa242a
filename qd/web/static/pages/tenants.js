// The queues that have tenants, and the tenants of one queue with what holds each.

import { actionButton } from "../actions.js";
import { call } from "../api.js";
import { configure } from "../controls.js";
import { h } from "../dom.js";
import { count, counted, duration, figure, relative, visible } from "../format.js";
import { may } from "../session.js";
import { badge, emptyState, linkTo, name, notice, offsetPager, tabs, tally } from "../widgets.js";
import { Listing, byKey, dotted, pageSize, remarked } from "./listing.js";

const SHARED = {
  title: "Tenants",
  about:
    "A tenant is whose work a message is, such as a customer. They take turns, so none crowds out the rest.",
  right: "monitor",
  key: (row) => row.name,
  empty: () =>
    emptyState("No tenants", [
      ["A tenant appears when a producer names it in a put, as with the option ", h("code", {}, "--tenant")],
      [" of ", h("code", {}, "qd put"), ". It needs no setting up, and goes when it has nothing left."],
    ]),
};

const longestWait = {
  title: "Longest wait",
  kind: "number",
  cell: (row) => (row.ready ? duration(row.oldest_ready_ms) : h("span", { class: "zero" }, "–")),
};

const numberOf = (title, field, tone) => ({
  title,
  kind: "number",
  cell: (row) => tally(row[field], tone),
  narrow: (row) => row[field] > 0,
});

class QueuesWithTenants extends Listing {
  constructor(place) {
    super(place, {
      ...SHARED,
      search: "Find a queue",
      order: "tenants",
      columns: [
        {
          title: "Queue",
          order: "name",
          cell: (row) => linkTo({ page: "tenants", queue: row.name }, name(row.name)),
        },
        { ...numberOf("Tenants", "tenants"), order: "tenants" },
        numberOf("Paused", "tenants_paused", "paused"),
        numberOf("On hold", "tenants_on_hold", "paused"),
        { ...numberOf("Ready", "ready"), order: "ready" },
        { ...longestWait, order: "oldest_ready_ms" },
      ],
    });
  }

  async list(signal) {
    const { filter: contains, order = "tenants", reverse, offset } = this.place;
    const args = { only: "tenants", contains, order, reverse: Boolean(reverse), offset, max: pageSize() };
    const { queues, total } = await call("ranking", args, { signal });
    return { rows: queues, pager: offsetPager(total, pageSize()) };
  }
}

/** `ofQueue` are the queue's settings, which hold unless the tenant has its own. */
function heldBy({ held_by, hold_ends_at_ms, settings }, ofQueue) {
  const limit = (setting) => figure(settings[setting] ?? ofQueue[`tenant_${setting}`]);
  switch (held_by) {
    case "paused":
      return remarked(badge("Paused", "paused"), "Gets nothing until it is resumed.");
    case "hold":
      return remarked(
        badge("On hold", "paused"),
        `A worker asked for a rest, which ends ${relative(hold_ends_at_ms)}.`,
      );
    case "concurrency":
      return remarked(
        badge("At its limit"),
        `Workers may hold ${limit("concurrency")} of its messages at once.`,
      );
    case "rate":
      return remarked(badge("At its rate"), `It may have ${limit("rate_per_s")} delivered a second.`);
    default:
      return h("span", { class: "zero" }, "Nothing");
  }
}

function actionsOf(queue, { name: tenant, paused, settings, hold_ends_at_ms }) {
  const act = (label, args, outcome) =>
    actionButton(label, () => configure(queue, { tenant, ...args }, `${outcome} ${visible(tenant)}.`));
  // A setting of its own, even `paused: false`, would keep the tenant listed for ever.
  const resumption = Object.keys(settings).length > 1 ? { settings: { paused: false } } : { reset: true };
  return [
    hold_ends_at_ms && h("span", {}, act("Lift hold", { lift_hold: true }, "Lifted the hold on")),
    paused ? act("Resume", resumption, "Resumed") : act("Pause", { settings: { paused: true } }, "Paused"),
  ];
}

function aboutQueue({ tenants, tenants_paused: paused, tenants_on_hold: onHold, leased, settings }) {
  const parts = [
    counted(tenants, "tenant"),
    paused && `${count(paused)} paused`,
    onHold && `${count(onHold)} on hold`,
  ];
  const isFull = settings.concurrency > 0 && leased >= settings.concurrency;
  return [
    settings.paused && notice("warning", "The whole queue is paused, so no tenant gets anything."),
    isFull &&
      notice(
        "neutral",
        `Every tenant waits: the queue is at its concurrency of ${count(settings.concurrency)}.`,
      ),
    tenants > 0 && h("p", { "data-key": "sum" }, h("b", {}, dotted(parts))),
  ];
}

class TenantsOfQueue extends Listing {
  #settings;

  constructor(place) {
    const { queue } = place;
    const messages = (title, state) => ({
      title,
      kind: "number",
      cell: (row) =>
        row[state] && may("consume", queue)
          ? linkTo({ queue, state, by: "tenant", search: row.name }, count(row[state]))
          : tally(row[state]),
    });
    super(place, {
      ...SHARED,
      search: "Find a tenant",
      columns: [
        { title: "Tenant", cell: (row) => name(row.name) },
        messages("Ready", "ready"),
        messages("Leased", "leased"),
        longestWait,
        {
          title: "Held back by",
          kind: "wide",
          narrow: (row) => row.held_by,
          cell: (row) => heldBy(row, this.#settings),
        },
        {
          title: "Actions",
          kind: "actions",
          when: () => may("admin", queue),
          cell: (row) => actionsOf(queue, row),
        },
      ],
    });
  }

  async list(signal) {
    const { queue, filter: contains, order, after } = this.place;
    const byName = order === "name";
    const args = byName ? { queue, contains, after } : { queue, contains, order: "ready" };
    const [counts, { rows, next }] = await Promise.all([
      call("stats", { queue }, { signal }),
      byKey("tenants", "tenants", args, "name", signal),
    ]);
    this.#settings = counts.settings;
    const inOrder = (order) => ({ page: "tenants", queue, filter: contains, order });
    const orders = tabs("Order", [
      { label: "Most ready first", place: inOrder(), current: !byName },
      { label: "By name", place: inOrder("name"), current: byName },
    ]);
    const rest = [
      `These are the ${count(rows.length)} with the most ready. `,
      linkTo(inOrder("name"), "See all by name."),
    ];
    return {
      rows,
      next: byName && next,
      above: [aboutQueue(counts), counts.tenants > 1 && orders],
      below: !byName && next && h("p", { class: "pager" }, h("span", {}, rest)),
    };
  }
}

export default function Tenants(place) {
  return place.queue ? new TenantsOfQueue(place) : new QueuesWithTenants(place);
}
