// Tables of the members of a flow: those that failed, and those that the address asks for.

import { h, patch } from "../dom.js";
import { capital, count, visible } from "../format.js";
import { userTurn } from "../route.js";
import { LiveTable } from "../table.js";
import { badge, buttonLink, card, emptyState, linkTo, name, queueLink, tabs, time } from "../widgets.js";
import { Pages, byCursor, pageSize, pastTheEnd } from "./listing.js";
import { FRESH_MS, STAGES } from "./standing.js";

const FAILURES_SHOWN = 3;
const MEMBERS_SHOWN = 25;

const COLUMNS = {
  member: { title: "Member", cell: ({ queue, id }) => linkTo({ queue, id }, `#${id}`) },
  queue: { title: "Queue", cell: ({ queue, state }) => queueLink(queue, state === "dead" && { state }) },
  state: {
    title: "State",
    cell: ({ state, outcome = "acked" }) =>
      outcome === "acked" ? badge(state, state) : badge(outcome, "cancelled"),
  },
  attempts: { title: "Attempts", kind: "number", cell: ({ attempt }) => attempt && count(attempt) },
  ended: { title: "Ended", cell: ({ ended_at_ms }) => ended_at_ms && time(ended_at_ms) },
  error: {
    title: "Error",
    kind: "wide",
    when: (rows) => rows.some(({ error, state }) => error || state === "dead"),
    cell: ({ error, state }) =>
      error ? h("span", { class: "code alarming" }, visible(error)) : state === "dead" && "None was given.",
  },
};

const tableOf = (label, columns, empty) => new LiveTable({ label, columns, empty, key: ({ id }) => id });
const idIn = (text) => (/^\d{1,15}$/.test(text) ? Number(text) : undefined);

/** A page of members takes many calls to find in a large flow, so it is kept while `sign` stays the same. */
class Finder {
  #key;
  #page;
  #foundAt;

  async find(args, size, sign, signal) {
    const key = JSON.stringify([args, sign, userTurn()]);
    if (key !== this.#key || performance.now() - this.#foundAt > FRESH_MS) {
      this.#page = await byCursor("flow", "messages", { ...args, view: "previews" }, pageSize(size), signal);
      [this.#key, this.#foundAt] = [key, performance.now()];
    }
    return this.#page;
  }
}

export class Failures {
  #finder = new Finder();
  #table = tableOf("Dead members", [
    COLUMNS.member,
    COLUMNS.queue,
    COLUMNS.attempts,
    COLUMNS.ended,
    COLUMNS.error,
  ]);
  #rest = h("div");
  node = card("What failed", this.#table.node, this.#rest);

  /** `onChoice` gets the click on the link to all of them. */
  constructor(onChoice) {
    this.onChoice = onChoice;
    this.node.hidden = true;
  }

  async read({ flow }, { dead }, signal) {
    const args = { name: flow, state: "dead" };
    const { rows } = dead ? await this.#finder.find(args, FAILURES_SHOWN, dead, signal) : { rows: [] };
    const all = buttonLink({ flow, status: "dead" }, `See all ${count(dead)}`);
    const shown = h("span", { class: "muted" }, `The first ${count(rows.length)}`);
    this.#table.show(rows);
    patch(
      this.#rest,
      dead > rows.length && h("div", { class: "pager" }, shown, h("div", { onclick: this.onChoice }, all)),
    );
    this.node.hidden = !rows.length;
  }
}

export class Members {
  #finder = new Finder();
  #pages = new Pages();
  #table = tableOf("Members", Object.values(COLUMNS), () =>
    this.#isPastStart ? pastTheEnd() : emptyState("No member here is in this state"),
  );
  #choices = h("div");
  #pager = h("div");
  #isPastStart;
  node = card("Members", this.#choices, this.#table.node, this.#pager);

  reveal() {
    const title = this.node.querySelector("h2");
    title.tabIndex = -1;
    title.focus({ preventScroll: true });
    this.node.scrollIntoView();
  }

  /** `counts` are the flow's, and `steps` those of its graph, as far as that is known. */
  async read(place, counts, steps, signal) {
    const { flow, in: queue, unfold } = place;
    const [from, to, after] = [place.from, place.to, place.after].map(idIn);
    const chosen = Object.hasOwn(STAGES, place.status) ? place.status : undefined;
    const args = { name: flow, state: chosen, queue, cursor: after ?? from, last_id: to };
    const page = await this.#finder.find(args, MEMBERS_SHOWN, counts, signal);

    const known = queue ? steps.find(({ id, last_id }) => id === from && last_id === to)?.counts : counts;
    const tab = (status) => ({
      label: capital(STAGES[status] ?? "all"),
      place: { ...place, status, after: "" },
      current: status === chosen,
      number: status && known && (known[status] ?? 0),
      tone: status === "dead" && "dead",
    });
    const offered = Object.keys(STAGES).filter((status) => (known ?? counts)[status] || status === chosen);
    const scope = h(
      "div",
      { class: "tools" },
      h("span", {}, "Only those of one step in ", name(queue ?? "")),
      buttonLink({ flow, unfold }, "Show every step"),
    );
    patch(this.#choices, queue && scope, tabs("Members by state", [undefined, ...offered].map(tab)));
    this.#isPastStart = Boolean(after);
    this.#table.show(page.rows);
    patch(this.#pager, this.#pages.pager(page));
  }
}
