// A worker's events. Trouble that nobody listens for goes to standard error, so that it is never silent.

"use strict";

const { flattened, oneLine, summaryOf, traceOf } = require("../text.js");

/** @import { EventEmitter } from "node:events" */
/** @import * as qd from "../index.js" */
/** @import { Delivery } from "./delivery.js" */
/** @import { Ending } from "./endings.js" */

class Reporter {
  #emitter;

  /** @param {EventEmitter<any>} emitter */
  constructor(emitter) {
    this.#emitter = emitter;
  }

  /**
   * Unlike an emitter's own `emit`, it lets no listener's failure reach the worker or the other listeners.
   * @type {<Name extends keyof qd.WorkerEvents>(name: Name, ...args: qd.WorkerEvents[Name]) => boolean}
   */
  emit(name, ...args) {
    if (this.#emitter.listenerCount(name) === 0) return false;
    for (const listener of this.#emitter.rawListeners(name)) {
      try {
        const returned = Reflect.apply(listener, this.#emitter, args);
        if (returned?.then)
          returned.then(undefined, (/** @type {unknown} */ error) => this.#blame(name, error));
      } catch (error) {
        this.#blame(name, error);
      }
    }
    return true;
  }

  /** @type {(name: string, cause: unknown) => void} */
  #blame(name, cause) {
    const text = `a listener for "${name}" threw: ${summaryOf(cause)}`;
    if (name === "warning") write(text, traceOf(cause));
    else this.warn(text, cause);
  }

  /** @type {(text: string, cause?: unknown) => void} */
  warn(text, cause) {
    const warning = Object.assign(new Error(text, { cause }), { name: "QdWarning" });
    if (!this.emit("warning", warning)) write(text, cause === undefined ? undefined : traceOf(cause));
  }

  /** @type {(delivery: Delivery, ending: Ending) => void} */
  ended({ job, durationMs, returned }, { outcome, reason, trace, error }) {
    /** @type {qd.JobEnding} */
    const ending = { outcome, duration_ms: durationMs };
    if (reason) ending.reason = oneLine(reason);
    if (outcome === "done") ending.result = returned;
    if (error !== undefined) ending.error = error;
    const isHeard = [this.emit(outcome, job, ending), this.emit("ended", job, ending)].includes(true);
    // A listener for `done` hardly looks for a lost result.
    if (outcome === "done" && reason) this.warn(`job ${job.id} is done; ${ending.reason}`);
    if (isHeard || outcome === "done" || outcome === "snoozed") return;
    const name = oneLine(`${job.id} ${job.type}`).trim();
    const place = `queue ${job.queue}${job.tenant ? `, tenant ${job.tenant}` : ""}, attempt ${job.attempt}`;
    write(`job ${name} ${outcome} after ${Math.round(durationMs)} ms (${place}): ${ending.reason}`, trace);
  }

  /**
   * Pass on the client's events. Returns the function that ends that.
   * @param {qd.Client} client
   */
  follow(client) {
    let wasWritten = false;
    /** @param {Error} error */
    const disconnected = (error) => {
      wasWritten = !this.emit("disconnected", error);
      if (wasWritten) write(`cannot reach the daemon: ${error.message}`);
    };
    /** @param {qd.ClientEvents["connected"][0]} daemon */
    const connected = (daemon) => {
      this.emit("connected", daemon);
      if (wasWritten) write("the daemon answers again");
      wasWritten = false;
    };
    // Any number of workers may share a client, and that is no leak to be warned of. 0 is no limit.
    const allow = (/** @type {number} */ more) =>
      client.getMaxListeners() && client.setMaxListeners(Math.max(1, client.getMaxListeners() + more));
    allow(1);
    client.on("connected", connected).on("disconnected", disconnected);
    return () => {
      client.off("connected", connected).off("disconnected", disconnected);
      allow(-1);
    };
  }
}

/** @type {(line: string, trace?: string) => void} */
function write(line, trace) {
  const below = trace?.split(/[\n\r]/).map((each) => `\n    ${each.replace(/\p{Cc}/gu, " ")}`) ?? [];
  console.error(`qd worker: ${flattened(line)}${below.join("")}`);
}

module.exports = { Reporter };
