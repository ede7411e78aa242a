// A flow that is built here and then followed. Its documentation is in flows.d.ts.

"use strict";

const { randomUUID } = require("node:crypto");
const { hasCode } = require("./error.js");
const { checkEachFits, nextPart } = require("./flow-parts.js");
const { Plan } = require("./flow-plan.js");
const { onAbort } = require("./signals.js");

/** @import * as qd from "./index.js" */
/** @import { Limits } from "./flow-parts.js" */

const WAIT_MS = 30_000;
const NO_MEMBERS = { total: 0, waiting: 0, ready: 0, delayed: 0, leased: 0, dead: 0, acked: 0, cancelled: 0 };

/** @implements {qd.Flow} */
class Flow {
  #client;
  #readLimits;
  #plan;
  #isEmpty = true;
  /** @type {Promise<void> | undefined} */
  #submission;

  /**
   * @param {qd.Client} client
   * @param {string} prefix
   * @param {() => Promise<Limits>} readLimits
   */
  constructor(client, prefix, readLimits) {
    if (typeof prefix !== "string") throw new TypeError("a flow's prefix must be a string");
    this.#client = client;
    this.#readLimits = readLimits;
    this.name = `${prefix}-${randomUUID().replaceAll("-", "")}`;
    this.#plan = new Plan(this.name);
  }

  /** @type {qd.Flow["add"]} */
  add(queue, body, options) {
    return this.#plan.add(queue, body, options);
  }

  /** @type {Plan["enqueue"]} */
  enqueue(queue, type, data, options) {
    return this.#plan.enqueue(queue, type, data, options);
  }

  submit() {
    return (this.#submission ??= this.#store());
  }

  async #store() {
    const members = this.#plan.close();
    this.#isEmpty = members.length === 0;
    const limits = await this.#readLimits();
    checkEachFits(members, limits);
    let stored = 0;
    try {
      while (stored < members.length) {
        const { results } = await this.#client.call("atomic", { ops: nextPart(members, stored, limits) });
        for (const { ids } of /** @type {{ ids: number[] }[]} */ (results)) {
          for (const id of ids) members[stored++].step.id = id;
        }
      }
    } catch (error) {
      const isAway = hasCode(error, "unreachable", "outcome_unknown");
      if (stored > 0 && !isAway) await this.#markUnfinished(members[0].step.queue, members.length - stored);
      throw error;
    }
  }

  /**
   * A cancelled member stands in for those that are missing, and so ends the flow with the reason.
   * @type {(queue: string, missing: number) => Promise<void>}
   */
  async #markUnfinished(queue, missing) {
    const error = `${missing} members of this flow were never stored`;
    await this.#client
      .call("put", { queue, flow: this.name, body: "", ended: { outcome: "cancelled", error }, more: false })
      .catch(() => {}); // The caller needs the first error more.
  }

  /** @type {qd.Flow["wait"]} */
  async wait({ wait_ms, signal } = {}) {
    await untilAborted(this.#submitted(), signal);
    const { name } = this;
    if (this.#isEmpty) return { name, status: "done", counts: { ...NO_MEMBERS }, started_at_ms: Date.now() };
    for (;;) {
      const summary = await this.#client.flow(name, { wait_ms: wait_ms ?? WAIT_MS, signal });
      if (summary.status !== "running" || wait_ms != null) return summary;
    }
  }

  /** @type {qd.Flow["cancel"]} */
  async cancel(options) {
    await this.#submitted().catch(() => {}); // What a failed one stored is there to cancel.
    return this.#isEmpty ? 0 : this.#client.cancelFlow(this.name, options);
  }

  async redrive() {
    await this.#submitted();
    return this.#isEmpty ? 0 : this.#client.redriveFlow(this.name);
  }

  #submitted() {
    if (!this.#submission) throw new TypeError("call submit() first");
    return this.#submission;
  }
}

/** @type {(promise: Promise<void>, signal?: AbortSignal) => Promise<void>} */
function untilAborted(promise, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const stopListening = onAbort(signal, () => reject(signal?.reason));
    promise.then(resolve, reject).finally(stopListening);
  });
}

module.exports = { Flow };
