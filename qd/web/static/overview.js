// The first page: what needs attention, the last hour, and the queues.

import { h } from "./dom.js";
import { heading } from "./widgets.js";

export class Overview {
  title = "Overview";
  node = h("div", { class: "stack" }, heading({ title: this.title }));
}
