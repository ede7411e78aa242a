// One message that the worker holds, and `Job`, which is what a handler sees of it.

"use strict";

const { hasCode } = require("../error.js");
const { Plan } = require("../flow-plan.js");
const { TYPE_HEADER, VERSION_HEADER } = require("../job.js");
const { resultOf } = require("../outcomes.js");
const { GiveUp } = require("./endings.js");
const { cut } = require("../text.js");

/** @import * as qd from "../index.js" */
/** @import { Ending } from "./endings.js" */
/** @import { Lease } from "./leases.js" */

const MOST_PROGRESS_BYTES = 1024; // The daemon's limit.

class Delivery {
  startedAt = 0;
  durationMs = 0;
  limitMs = Infinity;
  /** Whether its handler's part is over. Settling follows. */
  hasEnded = false;
  /** @type {Ending | undefined} Set once the daemon has said that the lease no longer holds it. */
  loss;
  /** @type {{ ending: Ending, askedAt: number } | undefined} Set once its handler is running out of time. */
  stop;
  /** @type {{ value: unknown, text: string } | undefined} The latest, until it is sent. */
  progress;
  nextProgressAt = 0;
  /** @type {unknown} What the handler returned. */
  returned;
  /** @type {qd.Body | undefined} That, as it is stored with a kept job. */
  result;
  /** @type {Plan | undefined} What it adds to its flow. */
  plan;
  /** @type {import("../flow-parts.js").Planned[]} The same, once its handler is over. */
  members = [];
  /** @type {AbortController | undefined} */
  #controller;

  /**
   * @param {qd.Client} client
   * @param {Lease} lease
   * @param {qd.MessageData} message
   */
  constructor(client, lease, message) {
    this.client = client;
    this.lease = lease;
    this.message = message;
    this.id = message.id;
    this.type = message.headers?.[TYPE_HEADER];
    this.version = message.headers?.[VERSION_HEADER] ?? "1";
    if (message.flow) this.plan = new Plan(message.flow);
    this.job = new Job(this);
  }

  /** It is made on demand, since that takes longer than an empty job does. */
  get signal() {
    return (this.#controller ??= new AbortController()).signal;
  }

  /** @type {(code: qd.StopReason["code"], message: string) => void} The first reason stays. */
  abort(code, message) {
    const reason = Object.assign(new Error(message), { name: "AbortError", code });
    (this.#controller ??= new AbortController()).abort(reason);
  }
}

/** @implements {qd.Job} */
class Job {
  /** @type {any} */
  data;
  #delivery;

  /** @param {Delivery} delivery */
  constructor(delivery) {
    const { message, lease } = delivery;
    this.#delivery = delivery;
    this.type = delivery.type ?? "";
    this.version = Number(delivery.version);
    this.id = message.id;
    this.queue = lease.queue;
    this.log_id = lease.logId;
    this.attempt = message.attempt;
    this.headers = message.headers ?? {};
    this.group = message.group;
    this.key = message.key;
    this.tenant = message.tenant;
    this.schedule = message.schedule;
    this.topic = message.topic;
    this.due_at_ms = message.due_at_ms;
    // Bound, so that a handler can destructure its job, or pass this on as a callback.
    /** @param {unknown} value */
    this.report = (value) => {
      if (!delivery.hasEnded) delivery.progress = { value, text: progressText(value) };
    };
  }

  get signal() {
    return this.#delivery.signal;
  }

  /** @returns {qd.JobFlow | undefined} */
  get flow() {
    return this.#delivery.plan;
  }

  async *inputs() {
    if (this.flow) yield* this.#delivery.client.inputs(this.queue, this.id);
  }

  async *results() {
    try {
      for await (const input of this.inputs()) yield resultOf(input);
    } catch (cause) {
      // No retry brings a lost result back.
      throw hasCode(cause, "result_lost") ? new GiveUp(cause.message, { cause }) : cause;
    }
  }
}

/** @param {unknown} value */
function progressText(value) {
  try {
    return cut(typeof value === "string" ? value : (JSON.stringify(value) ?? "null"), MOST_PROGRESS_BYTES);
  } catch {
    return "null"; // As for a cycle. The job matters more.
  }
}

module.exports = { Delivery };
