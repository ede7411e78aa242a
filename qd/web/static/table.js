// A table that is updated in place, holds its rows still under the pointer, and turns into cards on a phone.

import { button, h, patch } from "./dom.js";
import { here, push, userTurn } from "./route.js";

/** A click anywhere on a row follows the link in its first cell, unless text is being selected. */
function follow({ target, currentTarget: row }) {
  const link = row.querySelector("th a");
  if (!link || target.closest("a, button, input, label, summary") || !getSelection().isCollapsed) return;
  link.focus({ preventScroll: true });
  link.click();
}

/**
 * A column has a `title` and `cell(row)`, and the first one names its row. It may have
 * - `kind`: "number", "wide" for long text, or "actions"
 * - `when(rows)`: whether to show it at all
 * - `narrow`: false, or a test of the row, to leave it out of a card
 * - `order`: its value for the address's `order`, which sorts by it. Choosing it again sets `reverse`.
 */
export class LiveTable {
  #table = h("table", {
    // A card's `display` would otherwise take these roles away.
    role: "table",
    onpointerenter: () => (this.#pointedAt = true),
    onpointerleave: () => {
      this.#pointedAt = false;
      // Later, since a finger leaves before its tap has landed.
      if (this.#held) setTimeout(() => this.show(this.#latest), 400);
    },
  });
  #sorter = h("div", { class: "sorter" });
  #empty = h("div");
  node = h("div", { class: "live-table", tabindex: -1 }, this.#sorter, this.#table, this.#empty);
  /** By key, in the order on the screen. */
  #drawn = new Map();
  #latest = [];
  #pointedAt = false;
  #held = false;
  #turn;

  /** `empty()` gives what to show in place of no rows. `order` is in force if the address has none. */
  constructor({ label, columns, key, empty, order }) {
    Object.assign(this, { columns, key, empty, order });
    this.#table.ariaLabel = label;
    this.#table.hidden = true;
  }

  get isPointedAt() {
    return this.#pointedAt;
  }

  show(rows) {
    const fresh = new Map(rows.map((row) => [String(this.key(row)), row]));
    const selecting = !getSelection().isCollapsed && this.#table.contains(getSelection().anchorNode);
    this.#held = (this.#pointedAt || selecting) && this.#turn === userTurn() && rows.length > 0;
    this.#turn = userTurn();
    this.#latest = rows;
    // While held, each row keeps its place. One that has gone is greyed, and some new ones come last.
    const most = Math.max(this.#drawn.size, 2 * rows.length);
    this.#drawn = this.#held ? new Map([...new Map([...this.#drawn, ...fresh])].slice(0, most)) : fresh;

    const columns = this.columns.filter(({ when }) => when?.([...this.#drawn.values()]) ?? true);
    const body = [...this.#drawn].map(([key, row]) => this.#row(columns, key, row, !fresh.has(key)));
    const focusedRow = this.#table.contains(document.activeElement) && document.activeElement.closest("tr");
    const index = focusedRow?.sectionRowIndex;
    patch(this.#table, h("thead", {}, this.#head(columns)), h("tbody", {}, body));
    patch(this.#sorter, rows.length > 1 && this.#sortMenu(columns));
    patch(this.#empty, !rows.length && this.empty?.());
    this.#table.hidden = !rows.length;
    if (focusedRow && !this.#table.contains(document.activeElement)) this.#focusNear(index);
  }

  #focusNear(index) {
    const { rows } = this.#table.tBodies[0];
    const neighbour = rows[Math.min(index, rows.length - 1)]?.querySelector("a, button");
    (neighbour ?? this.node).focus({ preventScroll: true });
  }

  #row(columns, key, row, gone) {
    const cells = columns.map(({ title, cell, kind, narrow = true }, index) => {
      const onCard = typeof narrow === "function" ? narrow(row) : narrow;
      const attributes = { class: [kind, !onCard && "wide-only"].filter(Boolean).join(" ") };
      return index
        ? h("td", { ...attributes, role: "cell", "data-title": title }, cell(row))
        : h("th", { ...attributes, role: "rowheader", scope: "row" }, cell(row));
    });
    return h("tr", { role: "row", "data-key": key, class: gone && "gone", onclick: follow }, cells);
  }

  #head(columns) {
    const { order: current = this.order, reverse } = here();
    const cells = columns.map(({ title, kind, order }) => {
      const chosen = order !== undefined && order === current;
      const direction = (kind === "number") === Boolean(reverse) ? "ascending" : "descending";
      const sort = () => this.#sortBy(order, chosen && !reverse);
      return h(
        "th",
        { scope: "col", class: kind, "aria-sort": chosen && direction },
        order ? button(title, sort) : h("span", { class: kind === "actions" && "unseen" }, title),
      );
    });
    return h("tr", {}, cells);
  }

  /** Cards have no heads to press. */
  #sortMenu(columns) {
    const { order: current = this.order } = here();
    const options = columns
      .filter(({ order }) => order)
      .map(({ title, order }) =>
        h(
          "option",
          { value: order, selected: order === current, "data-key": order === current && `chosen ${order}` },
          title,
        ),
      );
    const onchange = ({ target }) => this.#sortBy(target.value, false);
    return options.length > 0 && h("label", {}, "Sort by", h("select", { onchange }, options));
  }

  #sortBy(order, reverse) {
    push({ order: order !== this.order && order, reverse, offset: 0, after: "" });
  }
}
