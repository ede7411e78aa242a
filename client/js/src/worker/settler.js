// Telling the daemon how attempts have ended, with one request for each lease where that can be.

"use strict";

const { QdError, hasCode } = require("../error.js");
const { checkEachFits, nextPart } = require("../flow-parts.js");
const { DONE, requestFor } = require("./endings.js");
const { ackWithResult, isLost } = require("../results.js");
const { summaryOf } = require("../text.js");
const { NO_LIMITS } = require("../wire.js");

/** @import * as qd from "../index.js" */
/** @import { Planned } from "../flow-parts.js" */
/** @import { Channel } from "./channel.js" */
/** @import { Delivery } from "./delivery.js" */
/** @import { Ending } from "./endings.js" */
/** @import { Lease, Leases } from "./leases.js" */

const SMALL_RESULT = 4096;

/** A refusal of what a job added to its flow. It is no QdError, so as not to pass for one of the result. */
class MembersRefused extends Error {
  /** @param {unknown} refusal */
  constructor(refusal) {
    const hint = hasCode(refusal, "too_large")
      ? "; with its result they must fit one request, so let several jobs add a share each"
      : "";
    super(`the members that it added to its flow were refused: ${summaryOf(refusal)}${hint}`);
    this.wouldRecur = hasCode(refusal, "too_large", "bad_request", "not_found");
  }
}

/**
 * Whether it may well end otherwise than the rest.
 * @type {(delivery: Delivery, ending: Ending) => boolean}
 */
function settlesAlone({ message, result = "", members }, ending) {
  // A release holds the tenants of all that it names.
  if (ending !== DONE) return Boolean(message.key || ending.hold_tenant);
  return result.length > SMALL_RESULT || isLost(result) || members.length > 0;
}

class Settler {
  /** @type {Set<Delivery>} Those that put their tenant on hold, until the daemon has answered. */
  holding = new Set();
  #channel;
  #leases;
  #afterAnswer;
  /** @type {Map<Ending, Map<Lease, Delivery[]>>} */
  #batches = new Map();

  /**
   * @param {Channel} channel
   * @param {Leases} leases
   * @param {() => void} afterAnswer
   */
  constructor(channel, leases, afterAnswer) {
    this.#channel = channel;
    this.#leases = leases;
    this.#afterAnswer = afterAnswer;
  }

  /** @type {(delivery: Delivery, ending: Ending) => void} It leaves with the next `flush` at the latest. */
  add(delivery, ending) {
    delivery.hasEnded = true;
    if (delivery.loss) return this.#leases.close(delivery, delivery.loss);
    if (delivery.progress) void this.#leases.sendProgress(delivery);
    if (ending.hold_tenant) this.holding.add(delivery);
    if (settlesAlone(delivery, ending)) return void this.#settle([delivery], ending);
    const byLease = this.#batches.get(ending) ?? new Map();
    const together = byLease.get(delivery.lease) ?? [];
    together.push(delivery);
    this.#batches.set(ending, byLease.set(delivery.lease, together));
  }

  flush() {
    for (const [ending, byLease] of this.#batches) {
      for (const together of byLease.values()) void this.#settle(together, ending);
    }
    this.#batches.clear();
  }

  /** @param {Delivery} delivery Whether it has crossed its tenant's hold on the way. */
  isOnHold({ lease, message }) {
    for (const held of this.holding) {
      if (held.lease.queue === lease.queue && held.message.tenant === message.tenant) return true;
    }
    return false;
  }

  /** @type {(deliveries: Delivery[], ending: Ending) => Promise<void>} */
  async #settle(deliveries, ending) {
    const [first] = deliveries;
    try {
      ending = await this.#send(deliveries, ending);
    } catch (error) {
      const isLeaseLost = hasCode(error, "lease_lost");
      // One that was cancelled, or whose result is refused, keeps the others from being settled.
      if (deliveries.length > 1 && (isLeaseLost || ending === DONE)) {
        for (const delivery of deliveries) void this.#settle([delivery], ending);
        return;
      }
      ending = isLeaseLost ? await this.#leases.explainLoss(first) : unsettled(ending, summaryOf(error));
    }
    this.holding.delete(first);
    for (const delivery of deliveries) this.#leases.close(delivery, ending);
    this.#afterAnswer();
  }

  /** @type {(deliveries: Delivery[], ending: Ending) => Promise<Ending>} Resolves to how they have ended. */
  async #send(deliveries, ending) {
    const [first] = deliveries;
    const { lease, message } = first;
    const [op, options] = requestFor(ending);
    if (op === "ack" && deliveries.some(({ result }) => result !== undefined)) {
      if (deliveries.length === 1) return this.#ackKept(first);
      const ops = deliveries.map(({ id, result }) => [op, { lease: lease.id, ids: [id], result }]);
      await this.#channel.insist("atomic", { ops }, lease.logId);
      return ending;
    }
    const args = { lease: lease.id, ids: deliveries.map(({ id }) => id), ...options };
    const sending = this.#channel.insist(op, args, lease.logId);
    if (op !== "ack" && message.key) return this.#afterHandingBack(sending, first, message.key, ending);
    await sending;
    return ending;
  }

  /** @type {(delivery: Delivery) => Promise<Ending>} */
  async #ackKept(delivery) {
    try {
      const ack = (/** @type {qd.Body | undefined} */ result) => this.#ackWithMembers(delivery, result);
      const { note, failure } = await ackWithResult(ack, delivery.result ?? "", Boolean(delivery.plan));
      if (failure) return this.#send([delivery], { outcome: "failed", reason: failure });
      return { outcome: "done", reason: note };
    } catch (error) {
      if (!(error instanceof MembersRefused)) throw error;
      return this.#send([delivery], { outcome: error.wouldRecur ? "dead" : "failed", reason: error.message });
    }
  }

  /** @type {(delivery: Delivery, result: qd.Body | undefined) => Promise<unknown>} */
  async #ackWithMembers({ lease, id, members }, result) {
    const ack = { lease: lease.id, ids: [id], result };
    if (members.length === 0) return this.#channel.insist("ack", ack, lease.logId);
    try {
      return await this.#channel.insist("atomic", { ops: [["ack", ack], ...putsOf(members)] }, lease.logId);
    } catch (error) {
      // Without `more`, the flow could end as done.
      if (hasCode(error, "flow_cancelled"))
        return this.#channel.insist("ack", { ...ack, more: true }, lease.logId);
      if (error instanceof QdError && (error.index === 0 || hasCode(error, "lease_lost", "closed")))
        throw error;
      throw new MembersRefused(error);
    }
  }

  /**
   * The reply does not tell whether a follow-up has replaced it, but who holds its key next does.
   * @type {(sending: Promise<unknown>, delivery: Delivery, key: string, ending: Ending) => Promise<Ending>}
   */
  async #afterHandingBack(sending, { lease, id }, key, ending) {
    // They leave in one write, so the follow-up cannot be done and gone before the look.
    const [, holder] = await Promise.all([sending, this.#leases.lookUp(lease, { key }).catch(() => {})]);
    if (!holder || holder.id === id) return ending;
    const isReplaced = await this.#leases.lookUp(lease, { id }).then(
      (found) => !found || found.outcome === "replaced",
      () => false,
    );
    if (!isReplaced) return ending;
    const reason = `a newer job with its key runs instead; this one: ${ending.outcome}: ${ending.reason}`;
    return { ...ending, outcome: "replaced", reason };
  }
}

/** @param {Planned[]} members The ops that store them, after an ack that is op 0. */
function putsOf(members) {
  checkEachFits(members, NO_LIMITS);
  const puts = /** @type {["put", any][]} */ (nextPart(members, 0, NO_LIMITS));
  if (puts.at(-1)?.[1].more) throw new QdError("too_large", "they have too many options or inputs");
  for (const [, args] of puts) args.after_ops &&= args.after_ops.map((/** @type {number} */ at) => at + 1);
  return puts;
}

/** @type {(ending: Ending, why: string) => Ending} */
function unsettled(ending, why) {
  const reason = `could not settle it as ${ending.outcome}, so it may run again when its lease ends: ${why}`;
  return { ...ending, outcome: "lease_lost", reason };
}

module.exports = { Settler };
