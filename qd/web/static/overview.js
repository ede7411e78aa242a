// The first page: the daemon's totals, and a table of its queues that draws one page of rows.

import { token } from "./api.js";
import { charts, sparkline } from "./charts.js";
import { button, h, linkedRow, replace, setText } from "./dom.js";
import { QUEUED_STATES, capital, count, counted, duration, inState, rate, size, visible } from "./format.js";
import { link } from "./route.js";

const ROWS = 50;
const NAME = { title: "Queue" };
const FIGURES = [
  ...QUEUED_STATES.map((state) => ({
    title: capital(state),
    of: (queue) => inState(queue.counts, state),
    show: count,
    state,
  })),
  { title: "Put/s", of: (queue) => queue.latest.put, show: rate },
  { title: "Done/s", of: (queue) => queue.latest.done, show: rate },
  { title: "Oldest", of: (queue) => queue.counts.oldest_ready_ms, show: (ms) => (ms ? duration(ms) : "–") },
  { title: "Size", of: (queue) => queue.counts.bytes, show: size },
];

/** Changed in place, so that it keeps the focus and a selection. */
class Row {
  constructor(name) {
    const open = h("a", { href: link({ queue: name }), class: "name", title: visible(name) }, visible(name));
    this.paused = h("span", { class: "badge" }, "paused");
    this.trend = h("td", { class: "trend" });
    this.figures = FIGURES.map(({ state }) =>
      state ? h("a", { href: link({ queue: name, state }), tabindex: -1 }) : h("span"),
    );
    const cells = FIGURES.map(({ state }, index) =>
      h("td", { class: "number", "data-state": state }, this.figures[index]),
    );
    this.node = linkedRow(
      open,
      h("th", { scope: "row" }, h("div", {}, open, this.paused)),
      this.trend,
      cells,
    );
  }

  draw(queue) {
    this.paused.hidden = !queue.counts.paused;
    replace(this.trend, sparkline(queue));
    FIGURES.forEach(({ of, show, state }, index) => {
      setText(this.figures[index], show(of(queue)));
      this.figures[index].className = !of(queue) ? "zero" : state === "dead" ? "alarming" : "";
    });
  }
}

function firstSteps() {
  const header = token.get() ? ' -H "Authorization: Bearer $QD_TOKEN"' : "";
  const url = new URL("enqueue/jobs", location.href);
  return [
    h("h2", {}, token.get() ? "No queues that this token can see" : "No queues yet"),
    h("p", {}, "A queue appears with its first message. Put one from a terminal:"),
    h("pre", {}, "qd put jobs hello"),
    h("p", {}, "Or over HTTP:"),
    h("pre", {}, `curl '${url}'${header} -d '{"payload": "hello"}'`),
  ];
}

export class Overview {
  title = "Queues";
  #rows = new Map();
  #order = { column: NAME, reversed: false };
  #page = 0;

  constructor(activity) {
    this.activity = activity;
    this.charts = charts();
    this.about = h("p", { class: "muted" });
    this.filter = h("input", {
      type: "search",
      placeholder: "Filter by name",
      "aria-label": "Filter by name",
      oninput: () => this.#turnTo(0),
    });
    this.heads = new Map(
      [NAME, ...FIGURES].map((column) => [
        column,
        h(
          "th",
          { scope: "col", class: column !== NAME && "number", "data-state": column.state },
          button(column.title, () => this.#sortBy(column)),
        ),
      ]),
    );
    const [name, ...figures] = this.heads.values();
    const head = h("tr", {}, name, h("th", { scope: "col", class: "trend" }, "Trend of ready"), figures);
    this.body = h("tbody");
    this.place = h("span", { class: "muted" });
    this.previous = button("Previous", () => this.#turnTo(this.#page - 1));
    this.next = button("Next", () => this.#turnTo(this.#page + 1));
    this.empty = h("section", { class: "card first-steps", hidden: true }, firstSteps());
    this.content = h(
      "div",
      { class: "stack", hidden: true },
      this.charts.node,
      h(
        "section",
        { class: "card" },
        h(
          "div",
          { class: "tools" },
          this.filter,
          h("span", { class: "spacer" }),
          this.place,
          this.previous,
          this.next,
        ),
        h("div", { class: "scroll" }, h("table", { class: "queues" }, h("thead", {}, head), this.body)),
      ),
    );
    const heading = h("div", { class: "heading" }, h("h1", { tabindex: -1 }, this.title), this.about);
    this.node = h("div", { class: "stack" }, heading, this.empty, this.content);
  }

  get restMs() {
    return this.activity.restMs;
  }

  get diskFull() {
    return this.activity.daemon?.disk_full;
  }

  async read() {
    await this.activity.readAll(() => this.activity.daemon || this.#draw());
    this.#draw();
  }

  #sortBy(column) {
    this.#order = { column, reversed: column === this.#order.column && !this.#order.reversed };
    this.#turnTo(0);
  }

  #turnTo(page) {
    this.#page = page;
    this.#drawTable();
  }

  #draw() {
    const { daemon, queues, total } = this.activity;
    this.empty.hidden = queues.size > 0;
    this.content.hidden = queues.size === 0;
    this.content.classList.toggle("none-waiting", !daemon?.pending);
    const about = daemon && [
      counted(queues.size, "queue"),
      "disk_bytes" in daemon && `${size(daemon.disk_bytes)} on disk`,
      "connections" in daemon && counted(daemon.connections, "connection"),
      `up ${duration(daemon.uptime_ms)}`,
    ];
    setText(this.about, about ? about.filter(Boolean).join(" · ") : "Reading the rest…");
    this.charts.draw(total);
    this.#drawTable();
  }

  #chosen() {
    const wanted = this.filter.value.trim().toLowerCase();
    const { column, reversed } = this.#order;
    // The daemon lists by name, and the sort is stable.
    const queues = [...this.activity.queues.values()].filter((it) => it.name.toLowerCase().includes(wanted));
    if (column !== NAME) queues.sort((one, other) => (column.of(other) ?? 0) - (column.of(one) ?? 0));
    return reversed ? queues.reverse() : queues;
  }

  #drawTable() {
    const queues = this.#chosen();
    const lastPage = Math.max(0, Math.ceil(queues.length / ROWS) - 1);
    this.#page = Math.max(0, Math.min(this.#page, lastPage));
    const first = this.#page * ROWS;
    const shown = queues.slice(first, first + ROWS);

    this.#rows = new Map(shown.map(({ name }) => [name, this.#rows.get(name) ?? new Row(name)]));
    for (const queue of shown) this.#rows.get(queue.name).draw(queue);
    const nodes = [...this.#rows.values()].map((row) => row.node);
    if (
      nodes.length !== this.body.rows.length ||
      nodes.some((node, index) => node !== this.body.rows[index])
    ) {
      const focused = document.activeElement;
      replace(this.body, nodes);
      focused.focus({ preventScroll: true });
    }

    const { column, reversed } = this.#order;
    for (const head of this.heads.values()) head.ariaSort = null;
    this.heads.get(column).ariaSort = (column === NAME) === reversed ? "descending" : "ascending";
    const range = `${count(first + 1)}–${count(first + shown.length)} of ${count(queues.length)}`;
    setText(this.place, !shown.length ? "No queue has that in its name." : lastPage ? range : "");
    this.previous.hidden = this.next.hidden = lastPage === 0;
    // Not `disabled`, which would drop the focus on the last page.
    this.previous.ariaDisabled = this.#page === 0;
    this.next.ariaDisabled = this.#page === lastPage;
  }
}
