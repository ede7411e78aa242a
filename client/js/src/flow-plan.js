// The members of a flow before they are sent, whether a producer adds them or a running job.

"use strict";

const { isUint8Array } = require("node:util").types;
const { jobMessage } = require("./job.js");

/** @import * as qd from "./index.js" */
/** @import { Planned } from "./flow-parts.js" */

class Plan {
  /** @type {Map<qd.FlowStep, Planned>} Emptied by `close`, so that the bodies can go. */
  #planned = new Map();
  #isClosed = false;

  /** @param {string} name The flow's. */
  constructor(name) {
    this.name = name;
  }

  /** @type {qd.Flow["add"]} */
  add(queue, body, { after = [], ...options } = {}) {
    if (this.#isClosed) throw new TypeError("the flow is submitted; to join it, give `flow` to a put");
    if (after !== "flow" && !Array.isArray(after)) {
      throw new TypeError('`after` is a list of steps, or "flow"');
    }
    const inputs = after === "flow" ? [] : [...new Set(after)].map((step) => this.#plannedAs(step));
    const step = { queue, id: undefined };
    // Copied, since the caller may reuse its buffer or its headers before they are sent.
    const args = { ...structuredClone(options), queue, flow: this.name };
    this.#planned.set(step, {
      step,
      args: after === "flow" ? { ...args, after } : args,
      body: isUint8Array(body) ? Buffer.from(body) : body,
      inputs,
      isFinal: after === "flow" || inputs.some(({ isFinal }) => isFinal),
      isInput: false,
    });
    for (const input of inputs) input.isInput = true;
    return step;
  }

  /** @type {(queue: string, type: string, data?: unknown, options?: object) => qd.FlowStep} */
  enqueue(queue, type, data, options) {
    const { body, ...addOptions } = jobMessage(type, data, options);
    return this.add(queue, body, addOptions);
  }

  /** Take no more members, and return them in the order to send. */
  close() {
    // The sort is stable, and work never waits for a final step, so inputs still come before their dependants.
    const members = [...this.#planned.values()].sort((one, other) => +one.isFinal - +other.isFinal);
    this.#planned.clear();
    this.#isClosed = true;
    return members;
  }

  /** @param {qd.FlowStep} step */
  #plannedAs(step) {
    const planned = this.#planned.get(step);
    if (!planned) throw new TypeError("`after` takes only what this flow's `add` returned");
    return planned;
  }
}

module.exports = { Plan };
