"use strict";

const { inspect } = require("node:util");
const { QdError, hasCode } = require("./error.js");

/** @import * as qd from "./index.js" */

const MAX_ERROR_LENGTH = 4096; // The daemon keeps no more.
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
  #settled = false;
  /** @type {unknown} */
  #refusal;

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

  /** @param {Message} message */
  static isSettled(message) {
    return message.#settled;
  }

  /** @type {(message: Message, error: unknown) => boolean} Whether a full disk refused to settle it. */
  static isRefusal(message, error) {
    return error !== undefined && error === message.#refusal;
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
  nack({ error, ...options } = {}) {
    const text = error == null || typeof error === "string" ? error : inspect(error);
    return this.#settle("nack", { ...options, error: text?.slice(0, MAX_ERROR_LENGTH).toWellFormed() });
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
    const { results } = await this.#end("atomic", {
      ops: [...ending, ["put", { ...options, ...copy, queue }]],
    });
    return results.at(-1).ids[0];
  }

  /** @type {qd.Message["report"]} */
  async report(value) {
    await this.#client.call("progress", { lease: this.lease, id: this.id, value }, { log_id: this.log_id });
  }

  async extend(lease_ms = this.lease_ms) {
    await this.#client.call("extend", { lease: this.lease, lease_ms }, { log_id: this.log_id });
  }

  /** @type {(op: "ack" | "nack" | "release", options: object) => Promise<void>} */
  async #settle(op, options) {
    await this.#end(op, { ...options, lease: this.lease, ids: [this.id] });
  }

  /** @type {(op: keyof qd.Operations, args: any) => Promise<any>} Any call that lets go of the message. */
  async #end(op, args) {
    const before = this.#settled;
    this.#settled = true;
    try {
      return await this.#client.call(op, args, { log_id: this.log_id });
    } catch (error) {
      // The lease is then left to run out, and a handler that catches this must not have its failure acked.
      // Where only a result found no room, a plain ack can still follow.
      if (hasCode(error, "disk_full") && args.result == null) this.#refusal = error;
      else this.#settled = before;
      throw error;
    }
  }
}

module.exports = { Message };
