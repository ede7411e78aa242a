// The requests of one run. They share the client's connection, outlast outages, and end with the run.

"use strict";

const { clearTimeout, setTimeout } = require("../clock.js");
const { hasCode } = require("../error.js");
const { onAbort } = require("../signals.js");

/** @import { Options } from "../call.js" */
/** @import { Session } from "../session.js" */

const PAUSE_MS = 200;
const always = () => true;

/** @param {unknown} error */
function isOutage(error) {
  return hasCode(error, "unreachable", "outcome_unknown", "not_leader", "busy");
}

class Channel {
  #session;
  #closing = new AbortController();

  /** @param {Session} session */
  constructor(session) {
    this.#session = session;
  }

  get isClosed() {
    return this.#closing.signal.aborted;
  }

  /** @type {(op: string, args: object, options?: Options) => Promise<any>} */
  call(op, args, options) {
    return this.#session.call(op, args, { keepTrying: always, ...options, abandon: this.#closing.signal });
  }

  /**
   * For a request that names a lease. A daemon that returns renews its leases, so no job need run again.
   * @type {(op: string, args: object, log_id: string | undefined) => Promise<any>}
   */
  async insist(op, args, log_id) {
    for (;;) {
      try {
        return await this.call(op, args, { log_id });
      } catch (error) {
        if (!isOutage(error) || this.isClosed) throw error;
        await this.pause();
      }
    }
  }

  /** @type {(ms?: number, signal?: AbortSignal) => Promise<void>} It ends early when the signal aborts. */
  pause(ms = PAUSE_MS, signal = this.#closing.signal) {
    return new Promise((resolve) => {
      if (signal.aborted) return resolve();
      const end = () => {
        clearTimeout(timer);
        stopListening();
        resolve();
      };
      const timer = setTimeout(end, ms);
      const stopListening = onAbort(signal, end);
    });
  }

  /** Reject what is unanswered, which would keep the process alive and `client.close()` waiting. */
  close() {
    this.#closing.abort();
  }
}

module.exports = { PAUSE_MS, Channel, isOutage };
