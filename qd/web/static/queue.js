// The page of one queue: its charts, tenants, schedules, subscriptions, messages and settings.

import { setPaused } from "./actions.js";
import { SHORTEST_REST_MS } from "./activity.js";
import { charts } from "./charts.js";
import { button, facts, h, replace, setText } from "./dom.js";
import { Feed, SCHEDULES, SUBSCRIPTIONS } from "./feeds.js";
import { count, counted, duration, figure, size, visible } from "./format.js";
import { showMessage } from "./message.js";
import { Messages } from "./messages.js";
import { here, link } from "./route.js";
import { Tenants } from "./tenants.js";

function setting([name, value]) {
  if (value === 0) return [name, name === "rate_burst" ? "one second's worth" : "none"];
  if (name.endsWith("_ms")) return [name, duration(value)];
  if (name.endsWith("_bytes")) return [name, size(value)];
  return [name, typeof value === "number" ? figure(value) : String(value)];
}

export class QueuePage {
  restMs = SHORTEST_REST_MS;
  #counts;
  #panel;

  constructor(activity, name) {
    Object.assign(this, { activity, name, title: visible(name) });
    this.charts = charts();
    this.tenants = new Tenants(name);
    this.feeds = [SCHEDULES, SUBSCRIPTIONS].map((kind) => new Feed(name, kind));
    this.messages = new Messages(name, (action) => this.#after(action));
    this.paused = h("span", { class: "badge", hidden: true }, "paused");
    this.about = h("p", { class: "muted spacer" });
    this.pause = button("Pause", () => this.#after(setPaused(name, !this.#counts.paused)));
    this.pause.hidden = true;
    this.settings = h("div");
    const title = [
      h("a", { href: "#", class: "up" }, "Queues"),
      h("h1", { class: "name", tabindex: -1 }, this.title),
    ];
    this.content = h(
      "div",
      { class: "stack", hidden: true },
      this.charts.node,
      this.tenants.node,
      this.feeds.map((feed) => feed.node),
      this.messages.node,
      h("details", { class: "card" }, h("summary", {}, "Settings"), this.settings),
    );
    this.node = h(
      "div",
      { class: "stack" },
      h("div", { class: "heading" }, title, this.paused, this.about, this.pause),
      this.content,
    );
  }

  go({ state, id }) {
    this.messages.setState(state);
    this.#panel?.close();
    this.#panel = undefined;
    if (!id) return;
    const panel = (this.#panel = showMessage(this.name, id, (action) => this.#after(action)));
    panel.addEventListener("close", () => {
      if (panel === this.#panel && here().id === id)
        history.replaceState(null, "", link({ queue: this.name, state }));
    });
  }

  async read() {
    const queue = await this.activity.readOne(this.name);
    const [before, counts] = [this.#counts, queue.counts];
    this.#counts = counts;
    this.content.hidden = this.pause.hidden = false;
    this.paused.hidden = !counts.paused;
    setText(this.pause, counts.paused ? "Resume" : "Pause");
    const about = [
      size(counts.bytes),
      counts.done && `${size(counts.done_bytes)} kept`,
      counts.ready && `oldest ready ${duration(counts.oldest_ready_ms)}`,
      counts.blocked && `${count(counts.blocked)} behind their group`,
      counts.settings.concurrency &&
        counts.leased >= counts.settings.concurrency &&
        `at its concurrency of ${count(counts.settings.concurrency)}`,
      counts.waiting && `${counted(counts.waiting, "consumer")} waiting`,
    ];
    setText(this.about, about.filter(Boolean).join(" · "));
    if (JSON.stringify(before?.settings) !== JSON.stringify(counts.settings)) {
      replace(this.settings, facts(Object.entries(counts.settings).map(setting)));
    }
    this.charts.draw(queue);
    this.messages.setCounts(counts);
    await Promise.all([this.tenants, ...this.feeds].map((part) => part.read(counts)));
  }

  async #after(action) {
    if (!(await action)) return;
    // If this reading fails so will the next regular one, which says why.
    await this.read().catch(() => {});
    this.messages.listAgain();
  }
}
