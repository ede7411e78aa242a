// How an attempt ends: what a handler throws to choose that, and what the daemon is then told.

"use strict";

const { checkOptions, checkedDuration } = require("./checks.js");
const { STORED_BYTES, cut, summaryOf, traceOf } = require("../text.js");

/** @import * as qd from "../index.js" */

/**
 * @typedef {object} Ending
 * @property {qd.JobOutcome} outcome
 * @property {string} [reason] For the log, and for the daemon to store unless there is a `trace`.
 * @property {string} [trace]
 * @property {unknown} [error] What the handler threw.
 * @property {number} [delay_ms]
 * @property {boolean} [hold_tenant]
 */

/** @type {Ending} */
const DONE = { outcome: "done" };

class Retry extends Error {
  name = "Retry";

  /** @param {{ delay_ms?: number, cause?: unknown }} options */
  constructor(reason = "retry", options = {}) {
    checkOptions(options, ["delay_ms", "cause"]);
    if (typeof reason !== "string") throw new TypeError("call new Retry(reason, { delay_ms, cause })");
    super(reason, options);
    this.delay_ms = options.delay_ms == null ? undefined : checkedDuration("delay_ms", options.delay_ms, 0);
  }
}

class Snooze extends Error {
  name = "Snooze";

  /**
   * @param {number} delay_ms
   * @param {{ hold_tenant?: boolean }} options
   */
  constructor(delay_ms, options = {}) {
    checkOptions(options, ["hold_tenant"]);
    super("snoozed");
    this.delay_ms = checkedDuration("delay_ms", delay_ms, 0);
    this.hold_tenant = Boolean(options.hold_tenant);
  }
}

class GiveUp extends Error {
  name = "GiveUp";
}

/** @type {(error: unknown, hasTenant: boolean) => Ending} */
function endingOf(error, hasTenant) {
  try {
    if (error instanceof Snooze) {
      const { delay_ms } = error;
      const hold_tenant = (hasTenant && error.hold_tenant) || undefined;
      return { outcome: "snoozed", reason: `it runs again in ${delay_ms} ms`, error, delay_ms, hold_tenant };
    }
    if (error instanceof Retry) {
      return { outcome: "retry", reason: cut(error.message, STORED_BYTES), error, delay_ms: error.delay_ms };
    }
    if (error instanceof GiveUp) {
      return { outcome: "dead", reason: cut(error.message || "gave up", STORED_BYTES), error };
    }
  } catch {
    // Even `instanceof` can throw, as on a revoked proxy.
  }
  return { outcome: "failed", reason: summaryOf(error), trace: traceOf(error), error };
}

/**
 * The operation that settles it, and the arguments beside the lease and the ids.
 * @type {(ending: Ending) => [op: "ack" | "nack" | "release", args: object]}
 */
function requestFor({ outcome, reason, trace, delay_ms, hold_tenant }) {
  if (outcome === "done") return ["ack", {}];
  if (outcome === "released" || outcome === "snoozed") return ["release", { delay_ms, hold_tenant }];
  return ["nack", { error: trace ?? reason, delay_ms, dead: outcome === "dead" || undefined }];
}

module.exports = { DONE, Retry, Snooze, GiveUp, endingOf, requestFor };
