// Runs the handlers. No JavaScript can be stopped from outside, so one that ignores its signal is abandoned:
// its job is settled without it, its slot goes to another, and what it returns in the end is dropped.

"use strict";

const { AsyncResource } = require("node:async_hooks");
const { performance, setImmediate } = require("../clock.js");
const { TYPE_HEADER, fromJson } = require("../job.js");
const { DONE, GiveUp, endingOf } = require("./endings.js");
const { mayHaveRunOut } = require("./leases.js");
const { encodeResult, isKept } = require("../results.js");
const { oneLine, summaryOf } = require("../text.js");

/** @import * as qd from "../index.js" */
/** @import { Delivery } from "./delivery.js" */
/** @import { Ending } from "./endings.js" */
/** @import { Reporter } from "./reporter.js" */

/**
 * @typedef {{ handler: qd.JobHandler, limitMs: number, decode: qd.HandlerOptions["decode"] }} Registration
 *
 * @typedef {object} Handlers What a worker keeps from one run to the next.
 * @property {Map<string, Map<string, Registration>>} registered By type, and then by version.
 * @property {number} abandoned How many calls were abandoned, and have yet to return.
 */

/** How long a handler has to return once its signal has aborted. */
const UNWIND_MS = 1000;
/** How long handlers may hold the event loop before those that have not started give it a turn. */
const STARTING_MS = 10;
/** @type {Ending} */
const RELEASED = { outcome: "released", reason: "the worker is stopping" };

class Slots {
  #handlers;
  #reporter;
  #onEnd;
  /** @type {Set<Delivery>} */
  #unstarted = new Set();
  /** @type {Set<Delivery>} */
  #running = new Set();
  #isStartDue = false;
  #isInterrupted = false;
  /** Each job gets a copy, so that what one leaves in an AsyncLocalStorage reaches no other. */
  #contextOfRun = new AsyncResource("QdWorker");

  /**
   * @param {Handlers} handlers
   * @param {Reporter} reporter
   * @param {(delivery: Delivery, ending: Ending) => void} onEnd
   */
  constructor(handlers, reporter, onEnd) {
    this.#handlers = handlers;
    this.#reporter = reporter;
    this.#onEnd = AsyncResource.bind(onEnd); // Or the next take would inherit the context of a job.
  }

  get occupied() {
    return this.#unstarted.size + this.#running.size;
  }

  /** @type {(deliveries: Delivery[], when: { later: boolean }) => void} */
  fill(deliveries, { later }) {
    for (const delivery of deliveries) this.#unstarted.add(delivery);
    if (later) this.#startSoon();
    else if (!this.#isStartDue) this.#startSome();
  }

  /** Handlers that compute would otherwise block the loop for the sum of their times, and lose the lease. */
  #startSome() {
    this.#isStartDue = false;
    const until = performance.now() + STARTING_MS;
    for (const delivery of this.#unstarted) {
      const now = performance.now();
      if (now > until) return this.#startSoon();
      // After a freeze, another worker may have done it long ago. The lease's next extension will tell.
      if (!delivery.loss && mayHaveRunOut(delivery.lease, now)) continue;
      this.#unstarted.delete(delivery);
      if (delivery.loss) this.#onEnd(delivery, delivery.loss);
      else this.#start(delivery, now);
    }
  }

  #startSoon() {
    if (this.#isStartDue) return;
    this.#isStartDue = true;
    setImmediate(() => this.#startSome());
  }

  /** @type {(delivery: Delivery, now: number) => void} */
  #start(delivery, now) {
    const context = this.#contextOfRun.runInAsyncScope(() => new AsyncResource("QdJob"));
    void context.runInAsyncScope(() => this.#run(delivery, now));
  }

  /** @type {(delivery: Delivery, now: number) => Promise<void>} */
  async #run(delivery, now) {
    const { job, message, type, version } = delivery;
    const registered = this.#handlers.registered.get(job.type)?.get(version);
    if (!registered) return this.#onEnd(delivery, withoutHandler(type, version));
    const { handler, decode, limitMs } = registered;
    delivery.startedAt = now;
    delivery.limitMs = limitMs;
    this.#running.add(delivery);
    try {
      try {
        job.data = decode ? decode(Buffer.from(message.body)) : fromJson(message.body);
        // A needless `await` would start the handler where `#startSome` cannot see the time that it takes.
        if (typeof job.data?.then === "function") job.data = await job.data;
      } catch (cause) {
        throw new GiveUp(`cannot decode the body: ${summaryOf(cause)}`, { cause });
      }
      if (decode) job.signal.throwIfAborted(); // It may have taken long.
      this.#reporter.emit("started", job);
      delivery.returned = await handler(job);
    } catch (error) {
      return this.#afterHandler(delivery, endingOf(error, Boolean(message.tenant)));
    }
    this.#afterHandler(delivery, DONE);
  }

  /** @type {(delivery: Delivery, ending: Ending) => void} */
  #afterHandler(delivery, ending) {
    if (!this.#running.has(delivery)) return void this.#handlers.abandoned--;
    const now = performance.now();
    this.#checkLimit(delivery, now); // No tick comes while a handler blocks the event loop.
    this.#vacate(delivery, delivery.stop?.ending ?? ending, now);
  }

  /** @type {(delivery: Delivery, ending: Ending, now: number) => void} */
  #vacate(delivery, ending, now) {
    this.#running.delete(delivery);
    delivery.durationMs = now - delivery.startedAt;
    if (delivery.plan) delivery.members = delivery.plan.close();
    if (ending === DONE && isKept(delivery.message)) delivery.result = encodeResult(delivery.returned);
    this.#onEnd(delivery, ending);
  }

  /** @param {number} now */
  tick(now) {
    if (this.#unstarted.size > 0) this.#startSoon();
    for (const delivery of this.#running) {
      // Work that is no longer wanted must not keep its slot for ever.
      if (delivery.loss && delivery.limitMs === Infinity) {
        delivery.limitMs = now - delivery.startedAt + delivery.lease.lengthMs;
      }
      this.#checkLimit(delivery, now);
      if (!delivery.stop || now < delivery.stop.askedAt + this.#patienceFor(delivery)) continue;
      this.#handlers.abandoned++;
      this.#reporter.warn(`the handler of job ${delivery.id} has ignored job.signal, and is left running`);
      this.#vacate(delivery, delivery.stop.ending, now);
    }
  }

  /** @param {Delivery} delivery A group promises one job at a time, which is worth a longer wait. */
  #patienceFor({ message, lease }) {
    return message.group && !this.#isInterrupted ? UNWIND_MS + lease.lengthMs : UNWIND_MS;
  }

  /** @type {(delivery: Delivery, now: number) => void} */
  #checkLimit(delivery, now) {
    if (delivery.stop || now <= delivery.startedAt + delivery.limitMs) return;
    const reason = `stopped at the time limit of ${delivery.limitMs} ms`;
    askToStop(delivery, "time_limit", { outcome: "timed_out", reason });
  }

  releaseUnstarted() {
    for (const delivery of this.#unstarted) this.#onEnd(delivery, RELEASED);
    this.#unstarted.clear();
  }

  /** Abort the running jobs, to be released once they have stopped. */
  interrupt() {
    this.#isInterrupted = true;
    for (const delivery of this.#running) if (!delivery.stop) askToStop(delivery, "shutdown", RELEASED);
  }
}

/** @type {(delivery: Delivery, code: qd.StopReason["code"], ending: Ending) => void} */
function askToStop(delivery, code, ending) {
  delivery.stop = { ending, askedAt: performance.now() };
  delivery.abort(code, String(ending.reason));
}

/** @type {(type: string | undefined, version: string) => Ending} An unknown job may suit a newer worker. */
function withoutHandler(type, version) {
  if (type === undefined)
    return { outcome: "dead", reason: `the message is not a job: it has no ${TYPE_HEADER} header` };
  return {
    outcome: "failed",
    reason: oneLine(`this worker has no handler for "${type}" version ${version}`),
  };
}

module.exports = { RELEASED, Slots };
