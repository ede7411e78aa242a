// What users call. Its documentation is in index.d.ts.

"use strict";

const { EventEmitter } = require("node:events");
const { setTimeout: sleep } = require("node:timers/promises");
const { DEFAULT_HOST } = require("./address.js");
const { hasCode } = require("./error.js");
const { Flow } = require("./flow.js");
const { Message } = require("./message.js");
const { ackWithResult, isKept } = require("./results.js");
const { Session } = require("./session.js");

/** @import * as qd from "./index.js" */

const POLL_MS = 30_000;
const MAX_EXTEND_INTERVAL_MS = 60_000;
const FULL_DISK_PAUSE_MS = 200;
const FULL_DISK_QUIET_MS = 60_000; // Refusals closer together than this share one warning.
const PER_PAGE = 1000;

/**
 * @extends {EventEmitter<qd.ClientEvents>}
 * @implements {qd.Client}
 */
class Client extends EventEmitter {
  #session;
  #takeRefusedAt = -Infinity;

  /**
   * @param {string} [url]
   * @param {qd.ClientOptions} options
   */
  constructor(url, options = {}) {
    super();
    this.#session = new Session(url || process.env.QD_URL || DEFAULT_HOST, options, this);
  }

  /**
   * For the worker, and no part of the public types.
   * @type {(client: qd.Client) => Session}
   */
  static sessionOf(client) {
    if (!(client instanceof Client)) throw new TypeError("expected a qd Client");
    return client.#session;
  }

  /** @type {(op: string, args?: object, options?: qd.CallOptions) => Promise<any>} */
  async call(op, args = {}, options = {}) {
    return this.#session.call(op, args, options);
  }

  /** @type {qd.Client["put"]} */
  async put(queue, body, options) {
    return (await this.call("put", { ...options, queue, body })).ids[0];
  }

  /** @type {qd.Client["putMany"]} */
  async putMany(queue, bodies, options) {
    return (await this.call("put", { ...options, queue, bodies })).ids;
  }

  /** @type {qd.Client["putMessages"]} */
  async putMessages(queue, messages, options) {
    return { replaced: [], ...(await this.call("put", { ...options, queue, messages })) };
  }

  /** @type {qd.Client["publish"]} */
  publish(topic, body, options) {
    return this.call("publish", { ...options, topic, body });
  }

  /** @type {qd.Client["publishMany"]} */
  publishMany(topic, bodies, options) {
    return this.call("publish", { ...options, topic, bodies });
  }

  /** @type {qd.Client["publishMessages"]} */
  publishMessages(topic, messages, options) {
    return this.call("publish", { ...options, topic, messages });
  }

  /** @type {qd.Client["subscribe"]} */
  async subscribe(queue, topic, options) {
    await this.call("subscribe", { ...options, queue, topic });
  }

  /** @type {qd.Client["unsubscribe"]} */
  async unsubscribe(queue, topic) {
    return (await this.call("unsubscribe", { queue, topic })).removed;
  }

  /** @type {qd.Client["subscriptions"]} */
  subscriptions(queue) {
    return this.#listAll("subscriptions", { queue });
  }

  /** @type {qd.Client["schedule"]} */
  async schedule(queue, name, body, terms) {
    return (await this.call("schedule", { ...terms, queue, name, body })).upcoming;
  }

  /** @type {qd.Client["unschedule"]} */
  async unschedule(queue, name) {
    return (await this.call("unschedule", { queue, name })).removed;
  }

  /** @type {qd.Client["trigger"]} */
  async trigger(queue, name) {
    return (await this.call("trigger", { queue, name })).ids[0];
  }

  /** @type {qd.Client["pauseSchedule"]} */
  async pauseSchedule(queue, name, paused = true) {
    return (await this.call("pause_schedule", { queue, name, paused })).next_at_ms;
  }

  /** @type {qd.Client["schedules"]} */
  schedules(queue, options) {
    return this.#listAll("schedules", { ...options, queue });
  }

  /** @type {qd.Client["newFlow"]} */
  newFlow(prefix) {
    return new Flow(this, prefix, () => this.call("ping").then(() => this.#session.limits));
  }

  /** @type {qd.Client["flow"]} */
  async flow(name, { signal, ...options } = {}) {
    const { status, counts, started_at_ms } = await this.call("flow", { ...options, name }, { signal });
    return { name, status, counts, started_at_ms };
  }

  /** @type {qd.Client["flows"]} */
  async *flows(options) {
    for (let after; ;) {
      /** @type {{ flows: qd.FlowSummary[] }} */
      const { flows } = await this.call("flows", { ...options, after, max: PER_PAGE });
      if (flows.length === 0) return;
      after = flows[flows.length - 1].name;
      yield* flows;
    }
  }

  /** @type {qd.Client["flowMembers"]} */
  async *flowMembers(name, options) {
    for await (const { messages } of this.#pages("flow", { ...options, name })) yield* messages;
  }

  /** @type {qd.Client["inputs"]} */
  async *inputs(queue, id) {
    for await (const { messages } of this.#pages("inputs", { queue, id })) yield* messages;
  }

  /** @type {qd.Client["cancelFlow"]} */
  async cancelFlow(name, options) {
    return (await this.call("cancel_flow", { ...options, name })).count;
  }

  /** @type {qd.Client["redriveFlow"]} */
  async redriveFlow(name) {
    let count = 0;
    for await (const { messages } of this.#pages("flow", { name, state: "dead" })) {
      /** @type {Map<string, number[]>} */
      const byQueue = new Map();
      for (const { queue, id } of messages) byQueue.get(queue)?.push(id) ?? byQueue.set(queue, [id]);
      for (const [queue, ids] of byQueue) count += (await this.call("redrive", { queue, ids })).count;
    }
    return count;
  }

  /** @type {(op: "schedules" | "subscriptions", args: object) => Promise<any[]>} */
  async #listAll(op, args) {
    const listed = [];
    for await (const page of this.#pages(op, args)) listed.push(...page[op]);
    return listed;
  }

  /**
   * Only a null cursor ends a listing: a page may be empty.
   * @type {(op: string, args: object) => AsyncGenerator<any>}
   */
  async *#pages(op, args) {
    let cursor;
    do {
      const page = await this.call(op, { ...args, cursor, max: PER_PAGE });
      cursor = page.cursor;
      yield page;
    } while (cursor != null);
  }

  /** @type {(queue: qd.Queues, options?: qd.TakeOptions) => Promise<Message | undefined>} */
  async take(queue, options) {
    return (await this.takeMany(queue, 1, options))[0];
  }

  /** @type {(queue: qd.Queues, max: number, options?: qd.TakeOptions) => Promise<Message[]>} */
  async takeMany(queue, max, { signal, ...options } = {}) {
    const { messages, ...lease } = await this.call("take", { ...options, queue, max }, { signal });
    const { hasHistory } = this.#session;
    return messages.map((/** @type {qd.MessageData} */ data) => new Message(this, data, lease, hasHistory));
  }

  /** @type {qd.Client["consume"]} */
  async consume(queue, handler, options = {}) {
    while (!options.signal?.aborted && !this.#session.closed) {
      const message = await this.take(queue, { ...options, wait_ms: POLL_MS }).catch((error) =>
        this.#waitOutFullDisk(error),
      );
      if (!message || this.#session.closed) continue;
      try {
        await (options.signal?.aborted ? message.release() : handle(message, handler));
      } catch (error) {
        if (Message.isRefusal(message, error)) {
          warn(`the disk is full, so message ${message.id} returns when its lease runs out`);
        } else if (hasCode(error, "lease_lost")) {
          warn(`the lease on message ${message.id} was lost, so it may run again`);
        } else throw error;
      }
    }
  }

  /** @param {unknown} error Why a take failed. */
  async #waitOutFullDisk(error) {
    if (!hasCode(error, "disk_full")) throw error;
    const now = performance.now();
    if (now - this.#takeRefusedAt > FULL_DISK_QUIET_MS) {
      warn(`cannot take messages, still trying: ${error.message}`);
    }
    this.#takeRefusedAt = now;
    await sleep(FULL_DISK_PAUSE_MS);
  }

  close() {
    return this.#session.close();
  }
}

/** @param {string} text */
function warn(text) {
  process.emitWarning(text, "QdWarning");
}

/** @type {(message: Message, handler: qd.Handler) => Promise<void>} */
async function handle(message, handler) {
  // If extending fails for good, so does the ack, which reports it.
  const extend = () => Message.isSettled(message) || message.extend().catch(() => {});
  const keeper = setInterval(extend, Math.min(message.lease_ms / 3, MAX_EXTEND_INTERVAL_MS)).unref();
  let settle;
  try {
    const value = await handler(message);
    settle = () => (isKept(message) ? ackWithResult(message, value, warn) : message.ack());
  } catch (error) {
    // Past its ack or nack, a message has no place for the error.
    if (Message.isSettled(message)) throw error;
    settle = () => message.nack({ error });
  } finally {
    clearInterval(keeper);
  }
  if (!Message.isSettled(message)) await settle();
}

module.exports = { Client };
