// The messages that a worker holds: it extends their leases, sends their progress, and learns of their loss.

"use strict";

const { performance } = require("../clock.js");
const { hasCode } = require("../error.js");
const { Delivery } = require("./delivery.js");
const { isKept } = require("../results.js");

/** @import * as qd from "../index.js" */
/** @import { Channel } from "./channel.js" */
/** @import { Ending } from "./endings.js" */
/** @import { Reporter } from "./reporter.js" */

const PROGRESS_EVERY_MS = 200;
const CHECK_EVERY_MS = 1000;
const BETWEEN_CHECKS_MS = 20;
/** @type {Ending} */
const CANCELLED = { outcome: "cancelled", reason: "it was cancelled, and will not run again" };
/** @type {Ending} */
const REPLACED = { outcome: "lease_lost", reason: "its lease had ended, and a newer job has replaced it" };
/** @type {Ending} */
const LOST = { outcome: "lease_lost", reason: "its lease had ended, and it may run again" };

/**
 * @typedef {object} Lease What one take returned.
 * @property {number} id
 * @property {string} queue
 * @property {string | undefined} logId
 * @property {number} lengthMs
 * @property {number} takenAt
 * @property {number} renewedAt
 * @property {boolean} isExtending
 * @property {Set<Delivery>} unsettled
 */

/** @type {(lease: Lease, now: number) => boolean} */
function mayHaveRunOut({ renewedAt, lengthMs }, now) {
  return now >= renewedAt + lengthMs;
}

class Leases {
  /** @type {Set<Lease>} */
  open = new Set();
  #client;
  #channel;
  #reporter;

  /**
   * @param {qd.Client} client
   * @param {Channel} channel
   * @param {Reporter} reporter
   */
  constructor(client, channel, reporter) {
    this.#client = client;
    this.#channel = channel;
    this.#reporter = reporter;
  }

  /**
   * @param {qd.Lease & { messages: qd.MessageData[] }} taken
   * @param {number} takenAt The earliest that the reply can have arrived.
   */
  add({ lease: id, queue, log_id: logId, lease_ms: lengthMs, messages }, takenAt) {
    /** @type {Lease} */
    const lease = {
      id,
      queue,
      logId,
      lengthMs,
      takenAt,
      renewedAt: takenAt,
      isExtending: false,
      unsettled: new Set(),
    };
    const deliveries = messages.map((message) => new Delivery(this.#client, lease, message));
    for (const delivery of deliveries) lease.unsettled.add(delivery);
    this.open.add(lease);
    return deliveries;
  }

  /** @type {(delivery: Delivery, ending: Ending) => void} Let go of it, and tell how its attempt ended. */
  close(delivery, ending) {
    const { lease } = delivery;
    if (!lease.unsettled.delete(delivery)) return;
    if (lease.unsettled.size === 0) this.open.delete(lease);
    this.#reporter.ended(delivery, ending);
  }

  /** @param {number} now */
  tick(now) {
    for (const lease of this.open) {
      // At a third of its length, so that one extension may fail.
      if (!lease.isExtending && now >= lease.renewedAt + lease.lengthMs / 3) void this.#extend(lease);
      for (const delivery of lease.unsettled) {
        if (delivery.progress && now >= delivery.nextProgressAt) void this.sendProgress(delivery);
      }
    }
  }

  /** @param {Lease} lease */
  async #extend(lease) {
    lease.isExtending = true;
    // Not the time of the answer, which a blocked event loop may read long after the daemon sent it.
    const sentAt = performance.now();
    try {
      await this.#channel.insist("extend", { lease: lease.id, lease_ms: lease.lengthMs }, lease.logId);
      lease.renewedAt = sentAt;
    } catch (error) {
      if (hasCode(error, "lease_lost")) {
        await Promise.all(Array.from(lease.unsettled, (delivery) => this.#tellOfLoss(delivery)));
        return;
      }
      await this.#channel.pause();
    }
    lease.isExtending = false;
  }

  /**
   * Requests keep their order, so this cannot come after the ack that follows it.
   * @param {Delivery} delivery
   */
  async sendProgress(delivery) {
    const { lease, id, progress } = delivery;
    if (!progress || delivery.loss) return;
    delivery.progress = undefined;
    delivery.nextProgressAt = Infinity; // So that none pile up in an outage.
    const args = { lease: lease.id, id, value: progress.text };
    const sending = this.#channel.call("progress", args, { log_id: lease.logId });
    this.#reporter.emit("progress", delivery.job, progress.value);
    await sending.catch(() => {}); // The job matters more.
    delivery.nextProgressAt = performance.now() + PROGRESS_EVERY_MS;
  }

  /** `extend` speaks for the whole lease, and so misses a cancel of one of its messages. */
  async watchForCancels() {
    while (!this.#channel.isClosed) {
      await this.#channel.pause(CHECK_EVERY_MS);
      const old = [...this.open].filter(({ takenAt }) => takenAt < performance.now() - CHECK_EVERY_MS / 2);
      for (const delivery of old.flatMap(({ unsettled }) => [...unsettled])) {
        if (delivery.hasEnded || delivery.loss) continue;
        if (await this.#isGone(delivery)) await this.#tellOfLoss(delivery);
        await this.#channel.pause(BETWEEN_CHECKS_MS);
      }
    }
  }

  /**
   * Ask without a write or a read of the body: nothing can be released twice, so this always fails.
   * @param {Delivery} delivery
   */
  async #isGone({ lease, id }) {
    const release = ["release", { lease: lease.id, ids: [id] }];
    const refusal = await this.#channel
      .call("atomic", { ops: [release, release] }, { log_id: lease.logId, once: false })
      .catch((error) => error);
    return hasCode(refusal, "lease_lost") && !refusal.index;
  }

  /** @param {Delivery} delivery */
  async #tellOfLoss(delivery) {
    if (delivery.hasEnded || delivery.loss) return;
    const loss = await this.explainLoss(delivery);
    if (delivery.hasEnded) return;
    delivery.loss ??= loss;
    delivery.abort(loss === CANCELLED ? "cancelled" : "lease_lost", String(loss.reason));
  }

  /**
   * Once the lease may have run out, a message that is gone may have been done by another worker.
   * @param {Delivery} delivery
   */
  async explainLoss({ lease, id, message }) {
    const isCurrent = !mayHaveRunOut(lease, performance.now());
    if (!isCurrent && !isKept(message)) return LOST;
    try {
      const found = await this.lookUp(lease, { id });
      if (found ? found.outcome === "cancelled" : isCurrent) return CANCELLED;
      return found?.outcome === "replaced" ? REPLACED : LOST;
    } catch {
      return LOST;
    }
  }

  /** @type {(lease: Lease, which: { id?: number, key?: string }) => Promise<qd.MessageData | undefined>} */
  async lookUp({ queue, logId }, which) {
    try {
      return (await this.#channel.call("get", { queue, ...which }, { log_id: logId })).message;
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
  }
}

module.exports = { Leases, mayHaveRunOut };
