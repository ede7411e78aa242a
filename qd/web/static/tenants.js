// The deepest tenants of a queue, and what holds each.

import { call } from "./api.js";
import { h, replace, setText } from "./dom.js";
import { count, duration, figure, relative, visible } from "./format.js";

const ROWS = 5;
// The daemon looks at every tenant to find the deepest. A rest for each keeps that load level.
const REST_PER_TENANT_MS = 0.1;

/** `ofQueue` are the queue's settings, which hold unless the tenant has its own. */
function heldBy({ held_by, hold_ends_at_ms, settings }, ofQueue) {
  const limit = (name) => figure(settings[name] ?? ofQueue[`tenant_${name}`]);
  if (held_by === "hold") return `hold, ends ${relative(hold_ends_at_ms)}`;
  if (held_by === "concurrency") return `concurrency ${limit("concurrency")}`;
  if (held_by === "rate") return `rate ${limit("rate_per_s")}/s`;
  return held_by ?? "";
}

function texts(tenant, ofQueue) {
  const oldest = tenant.ready ? duration(tenant.oldest_ready_ms) : "–";
  return [visible(tenant.name), count(tenant.ready), count(tenant.leased), oldest, heldBy(tenant, ofQueue)];
}

function emptyRow() {
  const figures = [1, 2, 3].map(() => h("td", { class: "number" }));
  return h("tr", {}, h("th", { scope: "row", class: "clipped" }), figures, h("td"));
}

export class Tenants {
  #nextReadingAt = 0;

  constructor(queue) {
    this.queue = queue;
    this.about = h("span", { class: "muted" });
    this.body = h("tbody");
    const title = (text, kind) => h("th", { scope: "col", class: kind }, text);
    const figures = ["Ready", "Leased", "Oldest"].map((text) => title(text, "number"));
    const head = h("thead", {}, h("tr", {}, title("Tenant"), figures, title("Held by")));
    this.table = h("table", { class: "tenants", hidden: true }, head, this.body);
    this.node = h(
      "section",
      { class: "card", "aria-label": "Tenants", hidden: true },
      h("div", { class: "tools" }, h("b", {}, "Deepest tenants"), this.about),
      h("div", { class: "scroll" }, this.table),
    );
  }

  /** `counts` are the queue's. */
  async read(counts) {
    this.node.hidden = !counts.tenants;
    if (!counts.tenants || performance.now() < this.#nextReadingAt) return;
    const { tenants } = await call("tenants", { queue: this.queue, order: "ready", max: ROWS });
    this.#nextReadingAt = performance.now() + counts.tenants * REST_PER_TENANT_MS;
    this.#draw(tenants, counts);
  }

  /** In place, so that a name can be selected and copied. */
  #draw(tenants, counts) {
    const { tenants: all, tenants_paused: paused, tenants_on_hold: onHold } = counts;
    const about = [
      `${count(all)} in all`,
      paused && `${count(paused)} paused`,
      onHold && `${count(onHold)} on hold`,
    ];
    setText(this.about, about.filter(Boolean).join(" · "));
    this.table.hidden = !tenants.length;
    if (this.body.rows.length !== tenants.length) replace(this.body, tenants.map(emptyRow));
    tenants.forEach((tenant, row) =>
      texts(tenant, counts.settings).forEach((text, cell) => setText(this.body.rows[row].cells[cell], text)),
    );
  }
}
