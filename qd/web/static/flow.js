// The page of one flow: how it stands, and which members are dead. It changes nothing.

import { SHORTEST_REST_MS } from "./activity.js";
import { call } from "./api.js";
import { button, h, linkedRow, replace, setText } from "./dom.js";
import { capital, count, counted, moment, sentence, visible } from "./format.js";
import { link } from "./route.js";

const COUNTS = ["total", "waiting", "ready", "delayed", "leased", "dead", "acked", "cancelled"];
const ROWS = 50;
const MOST_CALLS = 100;
const ERROR_CHARACTERS = 200;

function row({ id, queue, error }) {
  const open = h("a", { href: link({ queue, state: "dead", id }) }, String(id));
  return linkedRow(
    open,
    h("th", { scope: "row" }, open),
    h("td", { class: "clipped" }, visible(queue)),
    h("td", { class: "clipped alarming" }, visible(error ?? "", ERROR_CHARACTERS)),
  );
}

export class FlowPage {
  restMs = SHORTEST_REST_MS;
  /** Finding the dead members of a large flow takes many calls, so they are listed only when this changes. */
  #deadWhenListed;

  constructor(flow) {
    Object.assign(this, { flow, title: visible(flow) });
    this.status = h("span", { role: "status" });
    this.about = h("p", { class: "muted spacer" });
    this.counts = new Map(COUNTS.map((name) => [name, h("dd")]));
    const legend = [...this.counts].map(([name, value]) => h("div", {}, h("dt", {}, capital(name)), value));
    const head = ["Id", "Queue", "Error"].map((it) => h("th", { scope: "col", "data-column": it }, it));
    this.body = h("tbody");
    this.listed = h("span", { class: "muted spacer" });
    const refresh = button("Refresh", () => (this.#deadWhenListed = undefined));
    this.dead = h(
      "section",
      { class: "card", "aria-label": "Dead members" },
      h("div", { class: "tools" }, h("h2", {}, "Dead members"), this.listed, refresh),
      h(
        "div",
        { class: "scroll" },
        h("table", { class: "dead-members" }, h("thead", {}, h("tr", {}, head)), this.body),
      ),
    );
    this.content = h(
      "div",
      { class: "stack", hidden: true },
      h("section", { class: "card flow", "aria-label": "Members" }, h("dl", { class: "legend" }, legend)),
      this.dead,
    );
    const title = [
      h("a", { href: "#", class: "up" }, "Queues"),
      h("h1", { class: "name", tabindex: -1 }, `Flow ${this.title}`),
    ];
    this.node = h(
      "div",
      { class: "stack" },
      h("div", { class: "heading" }, title, this.status, this.about),
      this.content,
    );
  }

  async read() {
    try {
      await this.#draw(await call("flow", { name: this.flow }));
    } catch (error) {
      if (error.code !== "not_found") throw error;
      this.content.hidden = this.status.hidden = true;
      this.#deadWhenListed = undefined;
      setText(this.about, sentence(error));
    }
  }

  async #draw({ status, counts, started_at_ms, more }) {
    this.content.hidden = this.status.hidden = false;
    this.status.className = `key ${status}`;
    setText(this.status, status);
    const why = status === "cancelled" ? "the rest was never added" : "its producer has not sent the rest";
    setText(this.about, `started ${moment(started_at_ms)}${more ? `; ${why}` : ""}`);
    for (const [name, value] of this.counts) setText(value, count(counts[name]));
    this.dead.hidden = !counts.dead;
    if (counts.dead === this.#deadWhenListed) return;
    const dead = await this.#findDead(Math.min(counts.dead, ROWS));
    this.#deadWhenListed = counts.dead;
    replace(this.body, dead.map(row));
    setText(this.listed, dead.length < counts.dead ? `The first ${counted(dead.length, "member")}.` : "");
  }

  async #findDead(wanted) {
    const found = [];
    for (let calls = 0, cursor; calls < MOST_CALLS && cursor !== null && found.length < wanted; calls++) {
      const page = await call("flow", { name: this.flow, state: "dead", cursor, max: wanted - found.length });
      found.push(...page.messages);
      cursor = page.cursor;
    }
    return found;
  }
}
