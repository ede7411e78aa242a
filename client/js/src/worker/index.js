// What users call. Its documentation is in ../worker.d.ts.

"use strict";

const { EventEmitter } = require("node:events");
const { inspect } = require("node:util");
const { Client } = require("../client.js");
const { jobHeaders } = require("../job.js");
const { checkOptions, checkedDuration, checkedLimit } = require("./checks.js");
const { Dispatcher } = require("./dispatcher.js");
const { GiveUp, Retry, Snooze } = require("./endings.js");
const { Reporter } = require("./reporter.js");

/** @import * as qd from "../index.js" */

// Without a limit, a promise that never settles would hold its lease and its slot for ever.
const DEFAULT_TIME_LIMIT_MS = 3_600_000;
// With what follows it, this ends a run within the 30 s after which Kubernetes kills.
const DEFAULT_GRACE_MS = 25_000;

/** @extends {EventEmitter<qd.WorkerEvents>} */
class Worker extends EventEmitter {
  #client;
  #terms;
  #limitMs;
  /** @type {import("./slots.js").Handlers} */
  #handlers = { registered: new Map(), abandoned: 0 };
  #isRunning = false;

  /**
   * @param {qd.Client} client
   * @param {qd.Queues} queues
   * @param {qd.WorkerOptions} options
   */
  constructor(client, queues, options = {}) {
    super();
    Client.sessionOf(client);
    const names = [queues].flat();
    if (names.length === 0 || names.some((name) => typeof name !== "string" || name === "")) {
      throw new TypeError(`a worker serves a queue's name or a list of them, not ${inspect(queues)}`);
    }
    checkOptions(options, ["concurrency", "time_limit_ms", "grace_ms", "lease_ms"]);
    const { concurrency = 1, time_limit_ms = DEFAULT_TIME_LIMIT_MS, grace_ms = DEFAULT_GRACE_MS } = options;
    if (!Number.isSafeInteger(concurrency) || concurrency < 1) {
      throw new RangeError(`concurrency must be a whole number from 1, not ${inspect(concurrency)}`);
    }
    this.#client = client;
    this.#limitMs = checkedLimit("time_limit_ms", time_limit_ms, 1);
    this.#terms = {
      queues: [...new Set(names)],
      concurrency,
      graceMs: checkedLimit("grace_ms", grace_ms, 0),
      leaseMs: options.lease_ms === undefined ? undefined : checkedDuration("lease_ms", options.lease_ms, 1),
    };
  }

  /**
   * @param {string} type
   * @param {qd.JobHandler} handler
   * @param {qd.HandlerOptions & { version?: number }} options
   */
  job(type, handler, options = {}) {
    if (typeof handler !== "function") throw new TypeError("call worker.job(type, handler, options)");
    checkOptions(options, ["version", "time_limit_ms", "decode"]);
    const { version = 1, time_limit_ms = this.#limitMs, decode } = options;
    jobHeaders(type, version);
    if (decode !== undefined && typeof decode !== "function")
      throw new TypeError("decode must be a function");
    const limitMs = checkedLimit("time_limit_ms", time_limit_ms, 1);
    const versions = this.#handlers.registered.get(type) ?? new Map();
    if (versions.has(String(version))) throw new Error(`"${type}" version ${version} has a handler already`);
    this.#handlers.registered.set(type, versions.set(String(version), { handler, limitMs, decode }));
    return this;
  }

  /** @param {qd.RunOptions} options */
  async run(options = {}) {
    if (isSignal(options)) throw new TypeError("call worker.run({ signal })");
    checkOptions(options, ["signal", "burst"]);
    const { signal, burst = false } = options;
    if (signal !== undefined && !isSignal(signal)) {
      throw new TypeError("signal must be an AbortSignal, such as an AbortController's `signal`");
    }
    if (typeof burst !== "boolean") throw new TypeError(`burst is true or false, not ${inspect(burst)}`);
    // It would spend an attempt of every job in its queues.
    if (this.#handlers.registered.size === 0)
      throw new Error("the worker has no handler; call worker.job() first");
    if (this.#isRunning) throw new Error("the worker is running already");
    const dispatcher = new Dispatcher(
      this.#client,
      { ...this.#terms, burst },
      this.#handlers,
      new Reporter(this),
    );
    this.#isRunning = true;
    try {
      await dispatcher.run(signal);
    } finally {
      this.#isRunning = false;
    }
  }
}

/** @param {any} value */
function isSignal(value) {
  return typeof value?.aborted === "boolean";
}

module.exports = { Worker, Retry, Snooze, GiveUp };
