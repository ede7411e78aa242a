// The list of a queue's messages in one state. It holds still until the user asks again.

import { purge, redriveMany } from "./actions.js";
import { button, h, linkedRow, replace, setText } from "./dom.js";
import { STATES, capital, count, counted, inState, moment, relative, sentence, visible } from "./format.js";
import { link } from "./route.js";
import { FIELDS, Search } from "./search.js";

const CELL_CHARACTERS = 200;

const line = (text, kind = "") => h("td", { class: `clipped ${kind}` }, visible(text ?? "", CELL_CHARACTERS));
const optional = (text, kind) => (text ? line(text, kind) : h("td", { class: kind }));
const time = (atMs) =>
  h("td", {}, atMs && h("time", { title: moment(atMs), "data-at": atMs }, relative(atMs)));
const CELLS = {
  Tenant: ({ tenant }) => optional(tenant, "tenant"),
  From: ({ schedule, topic }) =>
    optional(schedule ? `schedule ${schedule}` : topic && `topic ${topic}`, "origin"),
  Flow: (message) => line(message.flow),
  State: (message) => h("td", {}, message.state),
  Body: ({ preview }) =>
    h("td", { class: `clipped ${preview.text ? "code" : "muted"}` }, preview.text ?? preview.remark),
  Error: (message) => line(message.error, "alarming"),
  Outcome: (message) => h("td", {}, message.outcome),
  Progress: (message) => line(message.progress),
  Holder: (message) => line(message.holder),
  Attempts: (message) => h("td", { class: "number" }, String(message.attempt)),
  Put: (message) => time(message.put_at_ms),
  Due: (message) => time(message.due_at_ms),
  Ended: (message) => time(message.ended_at_ms),
  "Lease ends": (message) => time(message.deadline_at_ms),
};
const COLUMNS = {
  ready: ["Tenant", "From", "Body", "Attempts", "Put"],
  delayed: ["Tenant", "From", "Body", "Error", "Attempts", "Due"],
  leased: ["Tenant", "From", "Body", "Holder", "Progress", "Attempts", "Lease ends"],
  dead: ["Tenant", "From", "Body", "Error", "Attempts", "Put"],
  waiting: ["Tenant", "Flow", "Body", "Put"],
  done: ["Tenant", "From", "Body", "Outcome", "Attempts", "Ended"],
  any: ["Tenant", "From", "Body", "State", "Attempts", "Put"],
};

export class Messages {
  #state;
  #counts;
  #search;
  #ids = [];
  #busy;
  #failed = false;
  #countWhenListed;

  /** `onAction` gets the promise of an action that the user chose. */
  constructor(queue, onAction) {
    this.queue = queue;
    this.tabs = new Map(
      STATES.map((state) => [
        state,
        h("a", { href: link({ queue, state }) }, capital(state), " ", h("span", { class: "tally" })),
      ]),
    );
    const hint = () => (this.text.placeholder = FIELDS[this.field.value]);
    const options = Object.keys(FIELDS).map((field) => h("option", { value: field }, capital(field)));
    this.field = h("select", { "aria-label": "Search in", onchange: hint }, options);
    this.text = h("input", {
      type: "search",
      "aria-label": "Search for",
      oninput: () => this.text.value || this.list(),
    });
    hint();
    const onsubmit = (event) => {
      event.preventDefault();
      this.list();
    };
    this.redriveFound = button("Redrive these…", () =>
      onAction(redriveMany(queue, this.#ids.length, [...this.#ids])),
    );
    this.redriveAll = button("Redrive all…", () => onAction(redriveMany(queue, this.#counts.dead)));
    this.purge = button("Purge…", () => onAction(purge(queue, this.#state, this.#count)), "danger");
    this.head = h("tr");
    this.body = h("tbody");
    this.table = h("table", { class: "messages", hidden: true }, h("thead", {}, this.head), this.body);
    this.status = h("span", { class: "muted", role: "status" });
    this.more = button("Show more", () => this.#extend());
    this.node = h(
      "section",
      { class: "card", "aria-label": "Browse" },
      h("nav", { class: "tabs", "aria-label": "States" }, [...this.tabs.values()]),
      h(
        "form",
        { class: "tools", role: "search", onsubmit },
        [this.field, this.text, h("button", {}, "Search"), button("Refresh", () => this.list())],
        [h("span", { class: "spacer" }), this.redriveFound, this.redriveAll, this.purge],
      ),
      h("div", { class: "scroll" }, this.table),
      h("div", { class: "tools" }, this.status, this.more),
    );
    this.#drawButtons();
  }

  setState(state) {
    if (state === this.#state) return;
    this.#state = state;
    for (const [name, tab] of this.tabs) tab.ariaCurrent = name === state ? "page" : null;
    this.list();
  }

  setCounts(counts) {
    this.#counts = counts;
    for (const [state, tab] of this.tabs) setText(tab.lastChild, count(inState(counts, state)));
    for (const time of this.body.querySelectorAll("time")) setText(time, relative(Number(time.dataset.at)));
    // With no rows there is nothing to hold still.
    const arrived = !this.#search?.text && !this.#failed && this.#count !== this.#countWhenListed;
    const due = !this.#ids.length && !this.#busy && (arrived || this.#failed === "passing");
    if (!this.#search || due) this.list();
    this.#drawButtons();
  }

  list() {
    if (!this.#counts) return;
    this.#search = new Search(
      this.queue,
      this.#state,
      this.field.value,
      this.text.value.trim(),
      this.#counts,
    );
    this.#countWhenListed = this.#count;
    this.#ids = [];
    replace(this.body);
    replace(
      this.head,
      ["Id", ...this.#columns].map((title) => h("th", { scope: "col", "data-column": title }, title)),
    );
    this.#extend();
  }

  /** After a change, which may remove the row or the button that had the focus. */
  listAgain() {
    this.list();
    const focused = document.activeElement;
    if (focused === document.body || focused.hidden) this.tabs.get(this.#state).focus();
  }

  get #count() {
    return this.#counts && inState(this.#counts, this.#state);
  }

  get #columns() {
    return COLUMNS[["id", "key"].includes(this.#search.field) ? "any" : this.#state];
  }

  async #extend() {
    const search = this.#search;
    if (this.#busy === search) return;
    this.#busy = search;
    setText(this.status, "Reading…");
    this.#drawButtons();
    const [rows, error] = await search.more().then(
      (found) => [found],
      (failure) => [[], failure],
    );
    if (search !== this.#search) return;
    this.#busy = undefined;
    this.#failed = error
      ? ["unreachable", "not_leader"].includes(error.code)
        ? "passing"
        : "lasting"
      : false;
    this.#ids.push(...rows.map((message) => message.id));
    this.body.append(...rows.map((message) => this.#row(message)));
    setText(this.status, error ? sentence(error) : this.#summary());
    this.#drawButtons();
  }

  #row(message) {
    const open = h(
      "a",
      { href: link({ queue: this.queue, state: this.#state, id: message.id }) },
      String(message.id),
    );
    return linkedRow(
      open,
      h("th", { scope: "row" }, open),
      this.#columns.map((title) => CELLS[title](message)),
    );
  }

  #summary() {
    const { text, finished } = this.#search;
    const shown = this.#ids.length;
    if (!shown && finished) return text ? "No message matches." : `No ${this.#state} messages.`;
    if (text) return `Found ${counted(shown, "message")}${finished ? "" : " so far"}.`;
    return finished ? `${counted(shown, "message")}.` : `The first ${counted(shown, "message")}.`;
  }

  #drawButtons() {
    const [state, search] = [this.#state, this.#search];
    const some = this.#count > 0;
    const keeps = this.#counts?.done || this.#counts?.settings.keep_ms;
    this.tabs.get("done").hidden = !keeps && state !== "done";
    this.tabs.get("waiting").hidden = !this.#counts?.pending && state !== "waiting";
    this.table.hidden = !this.#ids.length;
    this.redriveAll.hidden = !(some && state === "dead" && !search?.text);
    this.redriveFound.hidden = !(this.#ids.length && search.text && this.#columns === COLUMNS.dead);
    // Beside search results, it would seem to apply to those alone.
    this.purge.hidden = !some || state === "leased" || Boolean(search?.text);
    this.more.hidden =
      !search || search.finished || this.#failed === "lasting" || (this.#busy && !this.#ids.length);
    setText(this.more, search?.text ? "Search further" : "Show more");
  }
}
