// The page of one queue: its heading and tabs, and under them its summary, messages or settings.

import { call } from "./api.js";
import { exists, pauseButton, testMessageButton } from "./controls.js";
import { h, patch, replace } from "./dom.js";
import { capital, inState, visible } from "./format.js";
import { MessagesView } from "./messages/list.js";
import { may } from "./session.js";
import { Settings } from "./settings.js";
import { Summary } from "./summary.js";
import { badge, buttonLink, card, emptyState, heading, name, tabs } from "./widgets.js";

const VIEWS = { summary: Summary, settings: Settings };

function noSuchQueue(queue) {
  const ways = [
    buttonLink({ jump: "queues" }, "See all queues"),
    may("admin", queue) && buttonLink({ page: "audit", queue }, "See if it was deleted"),
  ];
  const why = "The name may be mistyped, or the queue deleted. A queue appears with its first message.";
  return card(undefined, emptyState("No such queue", why, h("div", { class: "buttons" }, ways)));
}

export class QueuePage {
  #head = h("div", { class: "stack" });
  #body = h("div", { hidden: true });
  node = h("div", { class: "stack" }, this.#head, this.#body);
  /** A state, or a key of VIEWS. */
  #tab;
  #view;
  #leavingTab = new AbortController();
  /** The latest `stats`, or false if there is no such queue. */
  #counts;

  constructor({ queue }, leaving) {
    Object.assign(this, { queue, leaving, title: visible(queue) });
  }

  go(place) {
    const tab = place.state ?? (place.tab === "settings" ? "settings" : "summary");
    if (tab !== this.#tab) {
      this.#tab = tab;
      this.#leavingTab.abort();
      this.#leavingTab = new AbortController();
      const View = VIEWS[tab] ?? MessagesView;
      this.#view = new View(place, AbortSignal.any([this.leaving, this.#leavingTab.signal]));
      replace(this.#body, this.#view.node);
    }
    this.#view.go?.(place);
    this.#draw();
  }

  async read(signal) {
    const { queue } = this;
    const [counts, found] = await Promise.all([call("stats", { queue }, { signal }), exists(queue, signal)]);
    this.#counts = found && counts;
    this.#draw();
    if (found) await this.#view.read(signal, counts);
  }

  #draw() {
    const [queue, counts] = [this.queue, this.#counts];
    const top = heading({
      title: name(queue),
      trail: [["Overview", {}]],
      badges: counts?.paused && badge("paused", "paused"),
      actions: counts && [testMessageButton(queue), pauseButton(queue, counts.paused)],
    });
    patch(this.#head, top, counts && this.#tabs(counts), counts === false && noSuchQueue(queue));
    this.#body.hidden = !counts;
  }

  #tabs(counts) {
    const { queue } = this;
    const tab = (which, place) => ({ label: capital(which), place, current: which === this.#tab });
    const ofState = (state) => ({
      ...tab(state, { queue, state }),
      number: inState(counts, state),
      tone: state === "dead" && state,
    });
    const inUse = (state) => inState(counts, state) > 0 || state === this.#tab;
    return tabs("This queue", [
      tab("summary", { queue }),
      ...["ready", "leased", "dead", "delayed"].map(ofState),
      inUse("waiting") && ofState("waiting"),
      (inUse("done") || counts.settings.keep_ms > 0) && ofState("done"),
      tab("settings", { queue, tab: "settings" }),
    ]);
  }
}
