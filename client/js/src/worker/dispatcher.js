// One run of a worker: take as many messages as there are free slots, and hand them out.
//
// Nothing is taken ahead, so a busy worker hoards nothing. It is quick all the same, because the acks of all
// jobs that have ended and the take for their slots leave in one write, and share a commit.

"use strict";

const { Client } = require("../client.js");
const { performance, setInterval, clearInterval, setImmediate } = require("../clock.js");
const { QdError, hasCode } = require("../error.js");
const { onAbort } = require("../signals.js");
const { Trouble } = require("../trouble.js");
const { Channel, PAUSE_MS, isOutage } = require("./channel.js");
const { Leases } = require("./leases.js");
const { Settler } = require("./settler.js");
const { RELEASED, Slots } = require("./slots.js");

/** @import * as qd from "../index.js" */
/** @import { Ending } from "./endings.js" */
/** @import { Reporter } from "./reporter.js" */
/** @import { Handlers } from "./slots.js" */

/**
 * @typedef {object} Terms
 * @property {string[]} queues
 * @property {number} concurrency
 * @property {number} graceMs
 * @property {number} [leaseMs]
 * @property {boolean} burst
 */

const MOST_TAKES = 4; // In flight at once, so that a slot which frees up need not wait for an earlier take.
const LEAST_HALF = 16; // Halving a smaller take would double the daemon's commits for little gain.
const TICK_MS = 50;
const WAIT_MS = 30_000;
const BURST_WAIT_MS = 100;
const PARTING_MS = 3000; // How long a worker that has stopped still waits for the daemon.
const LEAST_ABANDONED_LIMIT = 100;
const ABANDONED_PER_SLOT = 10;
/** @type {Ending} */
const ON_HOLD = { outcome: "released", reason: "its tenant is on hold" };
/** @type {Ending} */
const UNANSWERED = {
  outcome: "lease_lost",
  reason: "the worker ended before the daemon had answered, so it may run again when its lease ends",
};

class Dispatcher {
  #client;
  #session;
  #terms;
  #handlers;
  #reporter;
  #channel;
  #leases;
  #settler;
  #slots;
  /** Those in flight, and how many messages they ask for. */
  #takes = { count: 0, asked: 0 };
  #mostTakes;
  #refusals = new Trouble();
  /** Whether the disk is full, and allows no take while a lease is open. */
  #awaitsLeases = false;
  #isStepDue = false;
  /** Whether a take was handed out since the last step. */
  #hasHandedOut = false;
  #tickedAt = performance.now();
  /** All that had arrived by then has been read. A process that was frozen reads its replies late. */
  #readUpTo = this.#tickedAt;
  #stopping = new AbortController();
  #graceEndsAt = Infinity;
  #leavesAt = Infinity;
  /** @type {unknown} */
  #error;
  #finish = () => {};

  /**
   * @param {qd.Client} client
   * @param {Terms} terms
   * @param {Handlers} handlers
   * @param {Reporter} reporter
   */
  constructor(client, terms, handlers, reporter) {
    this.#client = client;
    this.#session = Client.sessionOf(client);
    this.#terms = { ...terms, queues: [...terms.queues] };
    this.#handlers = handlers;
    this.#reporter = reporter;
    this.#mostTakes = terms.burst ? 1 : MOST_TAKES;
    this.#channel = new Channel(this.#session);
    this.#leases = new Leases(client, this.#channel, reporter);
    this.#settler = new Settler(this.#channel, this.#leases, () => this.#stepSoon());
    this.#slots = new Slots(handlers, reporter, (delivery, ending) => {
      this.#settler.add(delivery, ending);
      this.#stepSoon();
    });
  }

  /** @param {AbortSignal | undefined} signal */
  async run(signal) {
    if (signal?.aborted) return;
    const stopListening = onAbort(signal, () => this.#stop());
    const stopFollowing = this.#reporter.follow(this.#client);
    const ticker = setInterval(() => this.#tick(), TICK_MS); // It also keeps the process alive.
    void this.#leases.watchForCancels();
    void this.#nameNewQueues();
    await new Promise((resolve) => {
      this.#finish = () => resolve(null);
      this.#step();
    });
    clearInterval(ticker);
    stopListening();
    stopFollowing();
    for (const { unsettled } of this.#leases.open) {
      for (const delivery of unsettled) this.#leases.close(delivery, UNANSWERED);
    }
    this.#channel.close();
    if (this.#error) throw this.#error;
  }

  #tick() {
    const now = performance.now();
    this.#tickedAt = now;
    if (this.#session.closed && this.#leases.open.size > 0) {
      this.#stop(new QdError("closed", "the client was closed while its worker ran"));
      this.#graceEndsAt = Math.min(this.#graceEndsAt, now); // No job can be acked any more.
    }
    if (now >= this.#graceEndsAt) this.#slots.interrupt();
    this.#leases.tick(now);
    this.#slots.tick(now);
    this.#stepSoon();
  }

  /** At the end of this turn of the event loop, so that jobs which end together are acked together. */
  #stepSoon() {
    if (this.#isStepDue) return;
    this.#isStepDue = true;
    setImmediate(() => this.#step());
  }

  #step() {
    this.#isStepDue = this.#hasHandedOut = false;
    this.#readUpTo = this.#tickedAt; // Node runs timers, then reads sockets, then runs immediates.
    this.#settler.flush();
    const { abandoned } = this.#handlers;
    if (abandoned >= Math.max(LEAST_ABANDONED_LIMIT, ABANDONED_PER_SLOT * this.#terms.concurrency)) {
      this.#stop(
        new Error(`${abandoned} handlers have ignored job.signal and still run; restart the process`),
      );
    }
    if (!this.#stopping.signal.aborted) return this.#refill();
    if (this.#slots.occupied > 0) return;
    const now = performance.now();
    const isHolding = this.#leases.open.size > 0;
    // Results are worth the rest of the grace. A take that the daemon never answers is not.
    if (!isHolding || now >= this.#graceEndsAt) this.#leavesAt = Math.min(this.#leavesAt, now + PARTING_MS);
    if (now >= this.#leavesAt || (!isHolding && this.#takes.count === 0)) this.#finish();
  }

  /**
   * Take no more, and let the running jobs finish.
   * @param {unknown} [error] For `run` to throw, if it is the first.
   */
  #stop(error) {
    this.#error ??= error;
    if (this.#stopping.signal.aborted) return;
    this.#graceEndsAt = performance.now() + this.#terms.graceMs;
    this.#stopping.abort();
    this.#slots.releaseUnstarted();
    this.#stepSoon();
  }

  /** Ask for as many messages as there are free slots, less what was asked for already. */
  #refill() {
    // A take could overtake a hold that has to be sent again.
    if (this.#settler.holding.size > 0) return;
    const isWaiting = this.#awaitsLeases && this.#leases.open.size > 0;
    if (isWaiting && performance.now() < this.#refusals.lastAt + PAUSE_MS) return;
    this.#awaitsLeases = false;
    const { concurrency } = this.#terms;
    while (this.#takes.count < this.#mostTakes) {
      const room = concurrency - this.#slots.occupied - this.#takes.asked;
      if (room === 0) return;
      // With half of the slots to a take, the daemon commits one half while the other runs.
      void this.#take(Math.min(room, Math.max(LEAST_HALF, Math.floor(concurrency / 2))));
    }
  }

  /** @param {number} max */
  async #take(max) {
    this.#takes.count++;
    this.#takes.asked += max;
    const taken = await (this.#terms.burst ? this.#requestInBurst(max) : this.#request(max, WAIT_MS)).catch(
      (error) => this.#afterRefusal(error),
    );
    this.#takes.count--;
    this.#takes.asked -= max;
    if (taken?.messages.length) this.#handOut(taken);
    this.#stepSoon();
  }

  /** @type {(max: number, wait_ms: number) => Promise<any>} */
  #request(max, wait_ms) {
    const { queues: queue, leaseMs: lease_ms } = this.#terms;
    const options = { signal: this.#stopping.signal, keepTrying: this.#keepTrying };
    return this.#channel.call("take", { queue, max, wait_ms, lease_ms }, options);
  }

  /** @param {Error} error */
  #keepTrying = (error) => {
    if (!this.#sitsOutOutage()) return false;
    this.#noteRefusal(error);
    return true;
  };

  /** A burst is expected to end, so it waits for the daemon only on behalf of jobs that it holds. */
  #sitsOutOutage() {
    return !this.#terms.burst || this.#leases.open.size > 0 || this.#stopping.signal.aborted;
  }

  /** @param {number} max */
  async #requestInBurst(max) {
    if (this.#leases.open.size > 0) return this.#request(max, BURST_WAIT_MS);
    const taken = await this.#request(max, 0);
    if (taken.messages.length > 0 || this.#stopping.signal.aborted) return taken;
    for (const queue of this.#terms.queues) {
      const stats = await this.#channel.call("stats", { queue }, { keepTrying: this.#keepTrying });
      if (hasWorkComing(stats)) return this.#request(max, BURST_WAIT_MS);
    }
    this.#stop();
  }

  /** @param {Error} error */
  #noteRefusal({ message }) {
    if (this.#refusals.note()) this.#reporter.warn(`cannot take jobs, still trying: ${message}`);
  }

  /** @param {Error} error Why a take failed. */
  async #afterRefusal(error) {
    if (this.#stopping.signal.aborted) return;
    const isDiskFull = hasCode(error, "disk_full");
    if (!isDiskFull && !(isOutage(error) && this.#sitsOutOutage())) return this.#stop(error);
    if (hasCode(error, "busy") && this.#takes.count > 1) {
      this.#mostTakes = this.#takes.count - 1; // The daemon lets fewer requests wait.
      return;
    }
    this.#noteRefusal(error);
    this.#awaitsLeases = isDiskFull && this.#leases.open.size > 0;
    if (!this.#awaitsLeases) await this.#channel.pause(PAUSE_MS, this.#stopping.signal);
  }

  /** @param {Parameters<Leases["add"]>[0]} taken */
  #handOut(taken) {
    const { queues } = this.#terms;
    queues.push(...queues.splice(0, queues.indexOf(taken.queue) + 1));
    const starting = [];
    for (const delivery of this.#leases.add(taken, this.#readUpTo)) {
      if (this.#stopping.signal.aborted) this.#settler.add(delivery, RELEASED);
      else if (this.#settler.isOnHold(delivery)) this.#settler.add(delivery, ON_HOLD);
      else starting.push(delivery);
    }
    // Two takes that are answered together would stay in step, and worker and daemon would wait by turns.
    this.#slots.fill(starting, { later: this.#hasHandedOut });
    this.#hasHandedOut = true;
  }

  /** A mistyped name would otherwise look like a queue without work. */
  async #nameNewQueues() {
    for (const name of this.#terms.queues.slice()) {
      const listing = await this.#channel.call("queues", { prefix: name, max: 1 }).catch(() => {});
      if (listing && listing.queues[0]?.name !== name) this.#reporter.warn(`there is no queue "${name}" yet`);
    }
  }
}

/**
 * Whether only a rate, a lack of slots or the freeing of dependants keeps messages from being taken.
 * @param {qd.Stats} stats
 */
function hasWorkComing({ paused, ready, blocked, stopped = 0, freeing }) {
  return !paused && (ready > blocked + stopped || Boolean(freeing));
}

module.exports = { Dispatcher };
