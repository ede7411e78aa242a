"use strict";

const { isUint8Array } = require("node:util").types;
const { QdError } = require("./error.js");
const { isError, traceOf } = require("./text.js");

/** @import * as qd from "./index.js" */

const MAX_ERROR_LENGTH = 4096; // The daemon keeps no more.
const SETTLING = new Set(["ack", "nack", "release"]);
const COPIED = new Set([
  ..."body headers priority group key tenant".split(" "),
  ..."keep_ms max_attempts backoff_ms backoff_max_ms".split(" "),
]);

/** @type {(data: qd.MessageData) => qd.Origin | undefined} */
function originOf({ schedule, due_at_ms, topic }) {
  if (schedule && due_at_ms) return { schedule, due_at_ms };
  return topic ? { topic } : undefined;
}

/** @implements {qd.Message} */
class Message {
  #client;
  #data;
  #hasHistory;

  /**
   * @param {qd.Client} client
   * @param {qd.MessageData} data
   * @param {qd.Lease} lease
   * @param {boolean} hasHistory Whether its daemon knows `keep_ms`.
   */
  constructor(client, data, { queue, lease, lease_ms, log_id }, hasHistory) {
    this.#client = client;
    this.#data = data;
    this.#hasHistory = hasHistory;
    Object.assign(this, data);
    this.id = data.id;
    this.body = data.body;
    this.attempt = data.attempt;
    this.put_at_ms = data.put_at_ms;
    this.headers = data.headers ?? {};
    this.keep_ms = data.keep_ms;
    this.flow = data.flow;
    this.queue = queue;
    this.lease = lease;
    this.lease_ms = lease_ms;
    this.log_id = log_id;
  }

  json() {
    return JSON.parse(this.body.toString());
  }

  inputs() {
    return this.#client.inputs(this.queue, this.id);
  }

  /** @type {qd.Message["ack"]} */
  ack(result) {
    return this.#settle("ack", { result });
  }

  /** @type {qd.Message["nack"]} */
  nack(/** @type {qd.NackOptions | Error | string} */ first = {}, options = {}) {
    const isReason = typeof first === "string" || isError(first);
    return this.#settle("nack", isReason ? { ...options, error: first } : first);
  }

  /** @type {qd.Message["release"]} */
  async release(options = {}) {
    if (typeof options !== "object") throw new TypeError("to snooze, call release({ delay_ms })");
    await this.#settle("release", options);
  }

  /** @type {qd.Message["requeue"]} */
  async requeue(options = {}) {
    if (typeof options !== "object") throw new TypeError("to delay the copy, call requeue({ delay_ms })");
    const { queue, id, lease, flow } = this;
    if (flow) {
      // Its dependants wait for this id, and would not wait for a copy.
      const problem = `message ${id} is a member of a flow, so it cannot be requeued; use release({ delay_ms })`;
      throw new QdError("bad_request", problem);
    }
    const held = { lease, ids: [id] };
    // An ack would read as a success in its history, and may keep the key, which swallows the copy.
    // With a follow-up, the release ends the message, and the put is a duplicate of the follow-up.
    const ending =
      this.#data.key || this.#data.keep_ms
        ? [
            ["release", held],
            ["cancel", { queue, id }],
          ]
        : [["ack", held]];
    const copy = Object.fromEntries(Object.entries(this.#data).filter(([name]) => COPIED.has(name)));
    copy.origin = originOf(this.#data);
    if (this.#hasHistory) copy.keep_ms ??= 0; // Or the queue's would apply.
    const { results } = await this.#call("atomic", {
      ops: [...ending, ["put", { ...options, ...copy, queue }]],
    });
    return results.at(-1).ids[0];
  }

  /** @type {qd.Message["report"]} */
  async report(value) {
    await this.#call("progress", { lease: this.lease, id: this.id, value });
  }

  async extend(lease_ms = this.lease_ms) {
    await this.#call("extend", { lease: this.lease, lease_ms });
  }

  /** @type {(op: string, options: object) => Promise<void>} */
  async #settle(op, options) {
    await this.#call(op, settlement(this, options));
  }

  /** @type {(op: any, args: object) => Promise<any>} */
  #call(op, args) {
    return this.#client.call(op, args, { log_id: this.log_id });
  }
}

/**
 * The arguments of an ack, a nack or a release of one message.
 * @type {(message: Message, options?: { error?: unknown }) => object}
 */
function settlement({ lease, id }, options = {}) {
  const { error } = options;
  const text = error == null || typeof error === "string" ? error : traceOf(error);
  return { ...options, error: text?.slice(0, MAX_ERROR_LENGTH).toWellFormed(), lease, ids: [id] };
}

/**
 * Turn the steps of `client.atomic` into the protocol's `ops`, and find the log that their leases are from.
 * @type {(steps: readonly any[], log_id?: string) => { ops: unknown[], log_id?: string }}
 */
function atomicOps(steps, log_id) {
  const ops = steps.map((step, index) => {
    const [op, message, options] = step;
    if (!(message instanceof Message)) return step;
    if (!SETTLING.has(op)) throw new TypeError(`only ack, nack and release take a message, not ${op}`);
    if (options !== undefined && (typeof options !== "object" || isUint8Array(options) || isError(options))) {
      throw new TypeError('the options of a step are an object, as in ["ack", message, { result }]');
    }
    log_id ??= message.log_id;
    if (message.log_id !== log_id) {
      const problem = `message ${message.id} is from log ${message.log_id}, and other steps are for log ${log_id}`;
      throw new QdError("lease_lost", problem, { index });
    }
    return [op, settlement(message, options)];
  });
  return { ops, log_id };
}

module.exports = { SETTLING, Message, atomicOps };
