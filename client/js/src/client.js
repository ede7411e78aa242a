// What users call. Its documentation is in index.d.ts.

"use strict";

const { EventEmitter } = require("node:events");
const { DEFAULT_HOST } = require("./address.js");
const { Consumers } = require("./consume.js");
const { Flow } = require("./flow.js");
const { jobMessage } = require("./job.js");
const { Message, atomicOps } = require("./message.js");
const { awaitResult } = require("./outcomes.js");
const { Session } = require("./session.js");

/** @import * as qd from "./index.js" */
/** @import { Options } from "./call.js" */

const PER_PAGE = 1000;

/**
 * A string is not taken for a key, since it may as well be an id that came from a URL.
 * @type {(queue: string, which: qd.IdOrKey) => object}
 */
function naming(queue, which) {
  if (typeof which === "number") return { queue, id: which };
  if (typeof which?.key === "string") return { queue, key: which.key };
  throw new TypeError("name a message by its id, which is a number, or by { key }");
}

/**
 * @extends {EventEmitter<qd.ClientEvents>}
 * @implements {qd.Client}
 */
class Client extends EventEmitter {
  #session;
  #consumers;

  /**
   * @param {string} [url]
   * @param {qd.ClientOptions} options
   */
  constructor(url, options = {}) {
    super();
    this.#session = new Session(url || process.env.QD_URL || DEFAULT_HOST, options, this);
    this.#consumers = new Consumers(this.#session, (queue, terms) => this.take(queue, terms));
  }

  /**
   * For the worker, and no part of the public types.
   * @type {(client: unknown) => Session}
   */
  static sessionOf(client) {
    if (!(client instanceof Client)) throw new TypeError("expected a qd Client");
    return client.#session;
  }

  /** @type {(op: string, args?: object, options?: Options) => Promise<any>} */
  async call(op, args = {}, options = {}) {
    return this.#consumers.call(op, args, options);
  }

  /** @type {(queue: string, type: string, data?: unknown, options?: object) => Promise<number>} */
  async enqueue(queue, type, data, options) {
    const { body, ...putOptions } = jobMessage(type, data, options);
    return this.put(queue, body, putOptions);
  }

  /** @type {(type: string, data?: unknown, options?: object) => qd.JobMessage} */
  jobMessage(type, data, options) {
    return jobMessage(type, data, options);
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
    const { status, counts, started_at_ms, more } = await this.call("flow", { ...options, name }, { signal });
    return { name, status, counts, started_at_ms, ...(more && { more }) };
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
      for (const { queue, id } of messages) {
        const ids = byQueue.get(queue) ?? [];
        ids.push(id);
        byQueue.set(queue, ids);
      }
      for (const [queue, ids] of byQueue) count += (await this.call("redrive", { queue, ids })).count;
    }
    return count;
  }

  /** @type {qd.Client["errors"]} */
  async errors(queue) {
    /** @type {Map<string, qd.Cause>} */
    const causes = new Map();
    for await (const { errors } of this.#pages("errors", { queue, max: undefined })) {
      for (const later of errors) {
        const { count = 0, first_at_ms = later.first_at_ms } = causes.get(later.cause) ?? {};
        causes.set(later.cause, { ...later, count: count + later.count, first_at_ms });
      }
    }
    return [...causes.values()].sort((one, other) => other.count - one.count);
  }

  /** @type {qd.Client["search"]} */
  async *search(queue, state, match) {
    const max = 500; // The daemon serves nobody else while it redrives or purges one list.
    for await (const { ids } of this.#pages("search", { queue, state, match, max }))
      if (ids.length) yield ids;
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
      const page = await this.call(op, { max: PER_PAGE, ...args, cursor });
      cursor = page.cursor;
      yield page;
    } while (cursor != null);
  }

  /** @type {(queue: qd.Queues, options?: qd.TakeOptions & Options) => Promise<Message | undefined>} */
  async take(queue, options) {
    return (await this.takeMany(queue, 1, options))[0];
  }

  /** @type {(queue: qd.Queues, max: number, options?: qd.TakeOptions & Options) => Promise<Message[]>} */
  async takeMany(queue, max, { signal, keepTrying, ...options } = {}) {
    const { messages, ...lease } = await this.call(
      "take",
      { ...options, queue, max },
      { signal, keepTrying },
    );
    const { hasHistory } = this.#session;
    return messages.map((/** @type {qd.MessageData} */ data) => new Message(this, data, lease, hasHistory));
  }

  /** @type {qd.Client["consume"]} */
  consume(queue, handler, options) {
    return this.#consumers.run(queue, handler, options);
  }

  /** @type {qd.Client["cancel"]} */
  async cancel(queue, which, options) {
    const found = await this.call("cancel", { ...options, ...naming(queue, which) });
    return { ...found, undone: found.cancelled && found.delivered === false };
  }

  /** @type {qd.Client["reschedule"]} */
  async reschedule(queue, which, change) {
    return (await this.call("reschedule", { ...change, ...naming(queue, which) })).rescheduled;
  }

  /** @type {qd.Client["atomic"]} */
  async atomic(steps, options) {
    const { ops, log_id } = atomicOps(steps, options?.log_id);
    return (await this.call("atomic", { ops }, { ...options, log_id })).results;
  }

  /** @type {(queue: string, which: qd.IdOrKey, options?: qd.WaitOptions & Options) => Promise<qd.MessageInfo>} */
  async get(queue, which, { signal, keepTrying, ...options } = {}) {
    const args = { ...options, ...naming(queue, which) };
    const { message, state } = await this.call("get", args, { signal, keepTrying });
    return { headers: {}, ...message, queue, state };
  }

  /** @type {qd.Client["result"]} */
  result(queue, which, options) {
    return awaitResult(this.get.bind(this), queue, which, options);
  }

  close() {
    return this.#session.close();
  }
}

module.exports = { Client };
