// The loops of `consume`. A handler may settle its message by any call of the client, so all calls pass
// through here, and a loop settles only what its handler has left open.

"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const { setInterval, clearInterval } = require("./clock.js");
const { hasCode } = require("./error.js");
const { SETTLING } = require("./message.js");
const { ackWithResult, encodeResult, isKept } = require("./results.js");
const { Trouble } = require("./trouble.js");

/** @import * as qd from "./index.js" */
/** @import { Options } from "./call.js" */
/** @import { Session } from "./session.js" */

/**
 * @typedef {object} Handling A message that a loop has taken, alone under its lease.
 * @property {qd.Message} message
 * @property {Options["keepTrying"]} keepTrying
 * @property {boolean} isSettled
 * @property {qd.QdError} [refusal] With which a full disk refused to settle it.
 */

const POLL_MS = 30_000;
const MAX_EXTEND_INTERVAL_MS = 60_000;
const REFUSED_PAUSE_MS = 200;

class Consumers {
  #session;
  #take;
  /** @type {Map<string, Handling>} By `leaseKey`. */
  #handlings = new Map();
  /** @type {Map<qd.ErrorCode, Trouble>} */
  #troubles = new Map();

  /**
   * @param {Session} session
   * @param {(queue: qd.Queues, options: qd.TakeOptions & Options) => Promise<qd.Message | undefined>} take
   */
  constructor(session, take) {
    this.#session = session;
    this.#take = take;
  }

  /** @type {qd.Client["consume"]} */
  async run(queue, handler, options = {}) {
    // Calling it would fail like any handler, and so spend the attempts of every message.
    if (typeof handler !== "function") throw new TypeError("the handler of consume must be a function");
    // A stop would give back a message that a forwarder may have delivered.
    if ("forward" in options) throw new TypeError("consume does not accept forward; use qd forward");
    const isStopped = () => options.signal?.aborted || this.#session.closed;
    /** @param {qd.QdError} error */
    const keepTrying = (error) => {
      if (isStopped()) return false;
      this.#warnOnce("cannot reach the daemon", error);
      return true;
    };
    while (!isStopped()) {
      const message = await this.#take(queue, { ...options, wait_ms: POLL_MS, keepTrying }).catch((error) => {
        if (isStopped() && hasCode(error, "unreachable")) return;
        if (!hasCode(error, "disk_full", "busy")) throw error;
        this.#warnOnce("cannot take messages", error);
        return sleep(REFUSED_PAUSE_MS, undefined);
      });
      if (!message || this.#session.closed) continue;
      const handling = { message, keepTrying, isSettled: false };
      await this.#hold(handling, () => (isStopped() ? message.release() : runAndSettle(handling, handler)));
    }
  }

  /** @type {Session["call"]} */
  call(op, args, options = {}) {
    const settled = this.#handlings.size > 0 ? this.#settledBy(op, args, options.log_id) : [];
    if (settled.length === 0) return this.#session.call(op, args, options);
    const before = settled.map(({ handling }) => handling.isSettled);
    for (const { handling } of settled) handling.isSettled = true;
    const keepTrying = options.timeout_ms === undefined ? settled[0].handling.keepTrying : undefined;
    const log_id = settled[0].handling.message.log_id;
    return this.#session.call(op, args, { keepTrying, ...options, log_id }).catch((error) => {
      for (const [at, { handling, hasResult }] of settled.entries()) {
        // The lease is then left to run out, and a handler that catches this must not have its failure acked.
        // Where only a result found no room, a plain ack can still follow.
        if (hasCode(error, "disk_full") && !hasResult) handling.refusal = error;
        else handling.isSettled = before[at];
      }
      throw error;
    });
  }

  /**
   * The arguments are unchecked. What is malformed settles nothing, and is for the daemon to refuse.
   * @type {(op: string, args: any, logId?: string) => { handling: Handling, hasResult: boolean }[]}
   */
  #settledBy(op, args, logId = this.#session.logId) {
    const steps = op === "atomic" && Array.isArray(args?.ops) ? args.ops : [[op, args]];
    const settled = [];
    for (const [name, held] of steps.filter(Array.isArray)) {
      const handling = SETTLING.has(name) && this.#handlings.get(leaseKey(logId, held?.lease));
      if (handling && (held.all || held.ids?.includes?.(handling.message.id))) {
        settled.push({ handling, hasResult: held.result != null });
      }
    }
    return settled;
  }

  /** @type {(handling: Handling, work: () => Promise<void>) => Promise<void>} */
  async #hold(handling, work) {
    const { id, lease, log_id } = handling.message;
    this.#handlings.set(leaseKey(log_id, lease), handling);
    try {
      await work();
    } catch (error) {
      if (handling.refusal && error === handling.refusal) {
        warn(`the disk is full, so message ${id} returns when its lease runs out`);
      } else if (hasCode(error, "lease_lost")) {
        warn(`the lease on message ${id} was lost, so it may run again`);
      } else if (hasCode(error, "unreachable", "outcome_unknown")) {
        const fate = handling.isSettled ? "was settled, and then its handler failed" : "may run again";
        warn(`message ${id} ${fate}: ${error.message}`);
      } else {
        throw error;
      }
    } finally {
      this.#handlings.delete(leaseKey(log_id, lease));
    }
  }

  /** @type {(problem: string, error: qd.QdError) => void} */
  #warnOnce(problem, { code, message }) {
    const trouble = this.#troubles.get(code) ?? new Trouble();
    this.#troubles.set(code, trouble);
    if (trouble.note()) warn(`${problem}, still trying: ${message}`);
  }
}

/** @type {(logId: string | undefined, lease: number) => string} */
function leaseKey(logId, lease) {
  return `${logId} ${lease}`;
}

/** @param {string} text */
function warn(text) {
  process.emitWarning(text, "QdWarning");
}

/** @type {(handling: Handling, handler: qd.Handler) => Promise<void>} */
async function runAndSettle(handling, handler) {
  const { message } = handling;
  // If extending fails for good, so does the ack, which reports it.
  const extend = () => handling.isSettled || message.extend().catch(() => {});
  const keeper = setInterval(extend, Math.min(message.lease_ms / 3, MAX_EXTEND_INTERVAL_MS)).unref();
  let settle;
  try {
    const value = await handler(message);
    settle = () => ack(message, value);
  } catch (error) {
    // Past its ack or nack, a message has no place for the error.
    if (handling.isSettled) throw error;
    settle = () => message.nack({ error });
  } finally {
    clearInterval(keeper);
  }
  if (!handling.isSettled) await settle();
}

/** @type {(message: qd.Message, value: unknown) => Promise<void>} */
async function ack(message, value) {
  if (!isKept(message)) return message.ack();
  const send = (/** @type {qd.Body | undefined} */ result) => message.ack(result);
  const { note, failure } = await ackWithResult(send, encodeResult(value), Boolean(message.flow));
  if (failure) await message.nack({ error: failure });
  else if (note) warn(`message ${message.id} is acked without its result: ${note}`);
}

module.exports = { Consumers };
