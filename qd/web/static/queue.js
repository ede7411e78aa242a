// The page of one queue: its heading and tabs, and under them its summary, messages or settings.

import { actionButton, change } from "./actions.js";
import { call } from "./api.js";
import { h, patch, replace } from "./dom.js";
import { STATES, capital, inState, visible } from "./format.js";
import { MessagesView } from "./messages/list.js";
import { may } from "./session.js";
import { badge, heading, name, tabs } from "./widgets.js";

export class QueuePage {
  #head = h("div", { class: "stack" });
  #body = h("div");
  node = h("div", { class: "stack" }, this.#head, this.#body);
  #view;
  #tab;
  #leavingTab = new AbortController();

  constructor({ queue }, leaving) {
    Object.assign(this, { queue, leaving, title: visible(queue) });
  }

  go(place) {
    if (place.state !== this.#tab) {
      this.#tab = place.state;
      this.#leavingTab.abort();
      this.#leavingTab = new AbortController();
      this.#view =
        place.state && new MessagesView(place, AbortSignal.any([this.leaving, this.#leavingTab.signal]));
      replace(this.#body, this.#view?.node);
    }
    this.#view?.go?.(place);
  }

  async read(signal) {
    const { queue } = this;
    const counts = await call("stats", { queue }, { signal });
    const send = async () => (await import("./messages/send.js")).sendTestMessage(queue);
    const pause = () => change("configure", { queue, settings: { paused: !counts.paused } }, () => "Done.");
    const actions = [
      may("produce", queue) && actionButton("Send a test message", send),
      may("admin", queue) && actionButton(counts.paused ? "Resume" : "Pause", pause),
    ];
    const tab = (state) => ({
      label: capital(state),
      place: { queue, state },
      current: state === this.#tab,
      number: inState(counts, state),
    });
    patch(
      this.#head,
      heading({
        title: name(queue),
        trail: [["Overview", {}]],
        badges: counts.paused && badge("paused", "paused"),
        actions,
      }),
      tabs("This queue", STATES.map(tab)),
    );
    await this.#view?.read?.(signal, counts);
  }
}
