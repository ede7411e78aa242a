// Calls that outlive connections. The rules:
// - Every call ends by its deadline, unless its `keepTrying` asks for more.
// - Time for which this process was blocked does not count towards it, and replies are read before it is judged.
// - After a lost connection, calls are sent again in their first order, where that is safe. It stops being safe
//   when the daemon may have forgotten the first copy, as after this process was frozen.
// - A lease is sent to no log but its own. In another, its number may be someone else's.
// - A call that may have changed something, and has no answer, fails with `outcome_unknown` and no other code.

"use strict";

const { randomBytes } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const { dial, parseAddress, parseUrl } = require("./address.js");
const { ONCE, REPEATABLE, WATCHING, WAITING, MAY_RETURN_FEWER, MAX_TIMEOUT_MS } = require("./call.js");
const { checkDuration, lower, mayBeForgotten, shortenWait, wasCutShort } = require("./call.js");
const { Date, performance, setInterval, clearInterval, setImmediate, queueMicrotask } = require("./clock.js");
const { QdError, hasCode } = require("./error.js");
const { Link, TICK_MS } = require("./link.js");
const { onAbort } = require("./signals.js");
const { NO_LIMITS, PREFIX_BYTES, encodeFrame } = require("./wire.js");

/** @import * as qd from "./index.js" */
/** @import { Address } from "./address.js" */
/** @import { Call, Options } from "./call.js" */

const FIRST_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 1000;

class Session {
  closed = false;
  /** Whether the latest daemon to greet us knows `keep_ms`. */
  hasHistory = false;
  /** The limits of that daemon. */
  limits = NO_LIMITS;
  /** @type {string | undefined} Its log. A daemon of version 0.1.0 tells none, and passes for any log. */
  logId;
  #events;
  #inOutage = false;
  #endpoint;
  #hello;
  #timeoutMs;
  #silenceMs;
  #id = randomBytes(16);
  #lastTag = 0;
  /** @type {Map<number, Call>} */
  #calls = new Map();
  /** @type {Set<number>} The tags of calls with `once`, lowest first. */
  #awaited = new Set();
  /** @type {Link | undefined} */
  #link;
  #connecting = false;
  #failedRounds = 0;
  /** @type {Error | undefined} Why the last connection ended. */
  #trouble;
  /** @type {NodeJS.Timeout | undefined} Runs while there are calls, and alone keeps the process alive. */
  #sweeper;
  #tickedAt = 0;
  /** @type {(() => void)[]} */
  #onIdle = [];

  /**
   * @param {string} url
   * @param {qd.ClientOptions} options
   * @param {import("node:events").EventEmitter} events
   */
  constructor(url, { token, name, timeout_ms = 30_000, silence_ms, ...unknown }, events) {
    for (const option in unknown) throw new TypeError(`unknown option "${option}"`);
    this.#events = events;
    this.#endpoint = parseUrl(url);
    token = (token || this.#endpoint.token || process.env.QD_TOKEN)?.trim() || undefined;
    this.#hello = Link.hello({ token, name });
    this.#timeoutMs = checkDuration("timeout_ms", timeout_ms);
    // With nowhere else to go, leaving a slow daemon early gains nothing.
    silence_ms ??= this.#endpoint.addresses.length > 1 ? 3000 : 10_000;
    this.#silenceMs = checkDuration("silence_ms", silence_ms);
  }

  /** @type {(op: string, args: Record<string, any>, options?: Options) => Promise<any>} */
  call(
    op,
    args,
    { signal, abandon, log_id, keepTrying, once = ONCE.has(op), timeout_ms = this.#timeoutMs } = {},
  ) {
    return new Promise((resolve, reject) => {
      if (this.closed) throw new QdError("closed", "the client is closed");
      if (signal && !WAITING.has(op)) throw new TypeError("only take, pop, get and flow accept a signal");
      if (WATCHING.has(op)) signal?.throwIfAborted();
      if (signal?.aborted) return resolve({ messages: [] });
      abandon?.throwIfAborted();
      const call = this.#prepare(op, args, once, checkDuration("timeout_ms", timeout_ms), (error, result) => {
        for (const stopListening of listening) stopListening();
        this.#forget(call);
        if (error === undefined) resolve(result);
        else reject(error);
      });
      call.logId = log_id;
      call.keepTrying = keepTrying;
      const abort = () => (WATCHING.has(op) ? this.#abandon(call, signal?.reason) : this.#abort(call));
      const listening = [
        onAbort(signal, abort),
        onAbort(abandon, () => this.#abandon(call, abandon?.reason)),
      ];
      this.#calls.set(call.tag, call);
      if (once) this.#awaited.add(call.tag);
      this.#sweeper ??= setInterval(() => this.#tick(), TICK_MS);
      if (this.#link?.state === "ready") this.#send(call, this.#link);
      else if (!this.#connecting) void this.#stayConnected();
    });
  }

  async close() {
    this.closed = true;
    for (const call of this.#calls.values()) {
      if (!WAITING.has(call.op)) continue;
      if (!WATCHING.has(call.op)) this.#abort(call);
      else if (call.waits) this.#abandon(call, new QdError("closed", "the client is closed"));
    }
    if (this.#calls.size > 0) await new Promise((resolve) => this.#onIdle.push(() => resolve(null)));
    this.#link?.end(new Error("the client is closed"));
  }

  /** @type {(op: string, args: Record<string, any>, once: boolean, timeoutMs: number, settle: Call["settle"]) => Call} */
  #prepare(op, args, once, timeoutMs, settle) {
    const tag = ++this.#lastTag;
    const [floor = tag] = this.#awaited;
    // Encoded now, so that a resend is the same request even if the caller has reused its buffer.
    const frame = encodeFrame([tag, op, once ? { ...args, once: [this.#id, tag, floor] } : args]);
    const now = performance.now();
    const waits = WAITING.has(op) && Number.isInteger(args.wait_ms) && args.wait_ms > 0;
    const waitEnds = waits ? now + args.wait_ms : now;
    const kept = waits || (MAY_RETURN_FEWER.has(op) && args.max > 1) ? structuredClone(args) : undefined;
    const [deadline, lastDeadline] = [now + timeoutMs, waitEnds + MAX_TIMEOUT_MS];
    return {
      tag,
      op,
      frame,
      timeoutMs,
      madeAt: now,
      deadline,
      lastDeadline,
      waits,
      waitEnds,
      args: kept,
      settle,
    };
  }

  /** @param {Call} call */
  #forget({ tag }) {
    this.#calls.delete(tag);
    this.#awaited.delete(tag);
    if (this.#calls.size > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
    for (const notify of this.#onIdle.splice(0)) notify();
  }

  /** @type {(call: Call, link: Link) => void} */
  #send(call, link) {
    if (call.logId && this.logId && call.logId !== this.logId) {
      const problem = `the lease is from log ${call.logId}, and the daemon now serves log ${this.logId}`;
      return call.settle(new QdError("lease_lost", problem));
    }
    if (this.#awaited.has(call.tag) && mayBeForgotten(call) && !call.keepTrying) {
      return this.#fail(call, this.#unreachable("was lost for too long to tell a repeat"));
    }
    if (call.args?.max > this.limits.messages) lower(call, { max: this.limits.messages });
    const bytes = call.frame.length - PREFIX_BYTES;
    if (bytes > this.limits.frame) {
      // The daemon would close the connection, on every other call too.
      const problem = `the request is ${bytes} bytes and the limit is ${this.limits.frame}; send less at a time`;
      return this.#fail(call, new QdError("too_large", problem));
    }
    call.inFlight = true;
    call.firstSentAt ??= Date.now();
    call.deadline = Math.max(call.deadline, call.waitEnds + call.timeoutMs);
    link.send(call.tag, call.frame);
  }

  /**
   * End a wait. The call still gets its reply, so a message that was already on its way is not lost.
   * @param {Call} call
   */
  #abort(call) {
    call.aborted = true;
    if (!call.inFlight) return call.settle(undefined, { messages: [] });
    call.deadline = Math.min(call.deadline, performance.now() + call.timeoutMs);
    this.#sendAbort(call);
  }

  /**
   * End a call whose reply nobody needs. To resolve a `get` or a `flow` would pass for the end of its wait.
   * @type {(call: Call, reason: Error) => void}
   */
  #abandon(call, reason) {
    if (WAITING.has(call.op) && call.inFlight) this.#sendAbort(call);
    call.settle(reason);
  }

  /** @param {Call} call */
  #sendAbort(call) {
    const tag = ++this.#lastTag;
    this.#link?.send(tag, encodeFrame([tag, "abort", { tag: call.tag }]));
  }

  /**
   * Fail a call for a reason that says nothing about what became of earlier copies.
   * @type {(call: Call, error: QdError) => void}
   */
  #fail(call, error) {
    if (REPEATABLE.has(call.op) || !(call.inFlight || call.inDoubt)) return call.settle(error);
    const problem = `the ${call.op} was sent, and may or may not have taken effect: ${error.message}`;
    call.settle(new QdError("outcome_unknown", problem, { cause: error }));
  }

  /** @param {string} problem */
  #unreachable(problem, cause = this.#trouble) {
    const where = this.#endpoint.addresses.map(({ name }) => name).join(", ");
    // A failure to connect to each of a name's addresses has a code and no message.
    const why = cause ? ` (${cause.message || /** @type {NodeJS.ErrnoException} */ (cause).code})` : "";
    return new QdError("unreachable", `qd at ${where} ${problem}${why}`, { cause });
  }

  #tick() {
    const now = performance.now();
    for (const call of this.#calls.values()) {
      const blockedMs = now - Math.max(this.#tickedAt, call.madeAt) - TICK_MS;
      if (blockedMs > 0) call.deadline += blockedMs;
    }
    this.#tickedAt = now;
    setImmediate(() => this.#sweep()); // Node runs timers, then reads sockets, then runs immediates.
  }

  #sweep() {
    if (this.#link?.isDownloading) this.#restartClocks();
    for (const call of this.#calls.values()) {
      // Not the time now, since a callback may have blocked the loop after the sockets were read.
      if (this.#tickedAt < call.deadline) continue;
      const error = this.#unreachable(`did not answer within ${call.timeoutMs} ms`);
      if (!this.closed && call.keepTrying?.(error)) {
        call.deadline = performance.now() + call.timeoutMs;
        continue;
      }
      if (WAITING.has(call.op) && call.inFlight) this.#sendAbort(call);
      this.#fail(call, error);
    }
  }

  async #stayConnected() {
    this.#connecting = true;
    this.#failedRounds = 0;
    while (this.#calls.size > 0) {
      await this.#tryEachAddress();
      if (this.#calls.size === 0) break;
      const ceiling = Math.min(FIRST_BACKOFF_MS * 2 ** this.#failedRounds++, MAX_BACKOFF_MS);
      await sleep(Math.random() * ceiling, null, { ref: false });
    }
    this.#connecting = false;
  }

  /** A leader that a standby names goes next, but once a round, so that stale news cannot hold us. */
  async #tryEachAddress() {
    const untried = [...this.#endpoint.addresses];
    const tried = new Set();
    let hopeless = true;
    for (let address; this.#calls.size > 0 && (address = untried.shift());) {
      if (tried.has(address.name)) continue;
      tried.add(address.name);
      const { reason, lasting } = await this.#use(address);
      this.#trouble = reason;
      hopeless &&= lasting;
      const leader = hasCode(reason, "not_leader") && parseAddress(reason.leader ?? "");
      if (leader) untried.unshift(leader);
    }
    if (this.#trouble) this.#reportOutage(this.#trouble);
    if (!hopeless) return;
    const error = this.#trouble instanceof QdError ? this.#trouble : this.#unreachable("cannot be used");
    for (const call of this.#calls.values()) this.#fail(call, error);
  }

  /**
   * Serve calls through one address until its connection ends.
   * @param {Address} address
   * @returns {Promise<{ reason: Error, lasting: boolean }>}
   */
  #use(address) {
    return new Promise((resolve) => {
      let wasReady = false;
      const link = new Link(dial(address, this.#endpoint.tlsFiles), this.#hello, this.#silenceMs, {
        ready: (hello) => {
          wasReady = true;
          this.#inOutage = false;
          this.#emit("connected", { address: address.name, log_id: hello.log_id });
          this.#trouble = undefined;
          this.limits = { ...NO_LIMITS, ...hello.limits };
          this.logId = hello.log_id;
          this.hasHistory = hello.features?.includes("history") ?? false;
          for (const call of this.#calls.values()) this.#send(shortenWait(call), link);
        },
        reply: (tag, error, result) => this.#receive(tag, error, result),
        probe: () => this.#probe(address),
        uploading: () => this.#restartClocks(),
        ended: (reason, lasting) => {
          if (wasReady) this.#reportOutage(reason);
          for (const call of this.#calls.values()) if (call.inFlight) this.#recover(call, reason);
          resolve({ reason, lasting });
        },
      });
      this.#link = link;
    }).catch((reason) => ({ reason, lasting: true })); // A certificate's file cannot be used.
  }

  /** @param {Error} reason */
  #reportOutage(reason) {
    if (this.#inOutage || this.closed) return;
    this.#inOutage = true;
    this.#emit("disconnected", reason instanceof QdError ? reason : this.#unreachable("is away", reason));
  }

  /**
   * Listeners run on a stack of their own, so that one that throws or calls back finds the session whole.
   * @type {<Name extends keyof qd.ClientEvents>(name: Name, ...args: qd.ClientEvents[Name]) => void}
   */
  #emit(name, ...args) {
    queueMicrotask(() => this.#events.emit(name, ...args));
  }

  /** @type {(address: Address) => Promise<boolean>} */
  #probe(address) {
    return new Promise((resolve) => {
      const link = new Link(dial(address, this.#endpoint.tlsFiles), this.#hello, this.#silenceMs, {
        ready: () => {
          resolve(true);
          link.end(new Error("the probe is over"));
        },
        reply: () => {},
        ended: () => resolve(false),
      });
    }).catch(() => false);
  }

  /** The time that a request or a reply spends on its way is no delay of the daemon's. */
  #restartClocks() {
    const now = performance.now();
    for (const call of this.#calls.values()) {
      call.deadline = Math.max(call.deadline, Math.min(now + call.timeoutMs, call.lastDeadline));
    }
  }

  /** @type {(tag: number, error: QdError | undefined, result: any) => void} */
  #receive(tag, error, result) {
    const call = this.#calls.get(tag);
    if (!call) return;
    call.inFlight = false;
    if (error?.code === "not_leader") return this.#requeue(call);
    this.#failedRounds = 0;
    if (!error && this.#link && wasCutShort(call, result)) return this.#send(shortenWait(call), this.#link);
    if (call.op === "take" && result?.lease !== undefined) result.log_id = this.logId;
    // Rights are checked before the daemon looks for a repeat, and a late repeat may be refused for what the
    // first copy did.
    if (hasCode(error, "unauthorized", "forbidden") || (error && mayBeForgotten(call)))
      this.#fail(call, error);
    else call.settle(error, result);
  }

  /** @type {(call: Call, reason: Error) => void} */
  #recover(call, reason) {
    call.inFlight = false;
    call.inDoubt = true;
    if (this.#awaited.has(call.tag) || REPEATABLE.has(call.op)) this.#requeue(call);
    else this.#fail(call, this.#unreachable("was lost", reason));
  }

  /** @param {Call} call */
  #requeue(call) {
    if (call.aborted) return call.settle(undefined, { messages: [] });
    call.deadline = Math.min(call.deadline, performance.now() + call.timeoutMs);
  }
}

module.exports = { Session };
