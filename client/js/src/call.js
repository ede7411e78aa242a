// One call of a session: which operations may be sent again, and how a call changes while it waits.

"use strict";

const { Date, performance } = require("./clock.js");
const { encodeFrame } = require("./wire.js");

/** @import * as qd from "./index.js" */

/** The daemon recognises a repeat of these. */
const ONCE = new Set([
  ..."put ack nack release extend progress cancel reschedule atomic".split(" "),
  ..."insert purge redrive configure delete".split(" "),
  ..."schedule unschedule trigger pause_schedule subscribe unsubscribe publish cancel_flow".split(" "),
]);
/** These are sent again without `once`. What a lost `take` leased comes back later, with an attempt spent. */
const REPEATABLE = new Set([
  ..."hello ping take peek scan get stats queues tenants compact".split(" "),
  ..."schedules subscriptions flow flows inputs".split(" "),
  ..."attention activity ranking errors search clients audit".split(" "),
]);
/**
 * The waits that only read, each with a test of whether its result is what it waits for.
 * @type {Map<string, (result: any) => boolean>}
 */
const WATCHING = new Map([
  ["get", ({ state }) => state === "done" || state === "dead"],
  ["flow", ({ status }) => status !== "running"],
]);
const WAITING = new Set(["take", "pop", ...WATCHING.keys()]);
/** Their callers ask again for the rest, so `max` can be lowered to the daemon's limit. */
const MAY_RETURN_FEWER = new Set(
  "take pop scan tenants schedules subscriptions flow flows inputs search clients audit".split(" "),
);

const MAX_TIMEOUT_MS = 600_000; // Well before the daemon forgets a client, and with it what was a repeat.

/**
 * @typedef {object} InternalOptions
 * @property {(error: qd.QdError) => boolean} [keepTrying] Asked whenever the call would time out, until `close`.
 *   The daemon forgets a repeat in the end, so it suits only reads, takes, and changes that a lease guards.
 * @property {AbortSignal} [abandon] Rejects the call at once with its reason, whatever may become of the request.
 * @property {boolean} [once] False for a change that cannot succeed, to save the write that records its outcome.
 *
 * @typedef {qd.CallOptions & InternalOptions} Options
 */

/**
 * @typedef {object} Call
 * @property {number} tag Also its `seq`.
 * @property {string} op
 * @property {Buffer} frame
 * @property {number} timeoutMs
 * @property {number} madeAt
 * @property {number} deadline
 * @property {number} waitEnds
 * @property {number} lastDeadline No transfer, however lively, puts the deadline beyond this.
 * @property {Record<string, any>} [args] Kept if its `wait_ms` or `max` may have to be lowered.
 * @property {string} [logId] The log of the lease that it names.
 * @property {number} [firstSentAt] By the wall clock, which alone runs while the machine sleeps.
 * @property {boolean} [inFlight] Sent on the present connection.
 * @property {boolean} [inDoubt] Sent on an earlier one, and never answered.
 * @property {boolean} waits It was given a `wait_ms`.
 * @property {boolean} [aborted]
 * @property {Options["keepTrying"]} [keepTrying]
 * @property {(error?: Error, result?: any) => void} settle
 */

/** @type {(name: string, value: number) => number} */
function checkDuration(name, value) {
  if (typeof value === "number" && value > 0 && value <= MAX_TIMEOUT_MS) return value;
  throw new RangeError(`${name} must be a number above 0 and at most ${MAX_TIMEOUT_MS}`);
}

/**
 * Time spent finding a daemon counts towards a wait.
 * @param {Call} call
 */
function shortenWait(call) {
  if (call.args && Number.isInteger(call.args.wait_ms) && call.args.wait_ms > 0) {
    lower(call, { wait_ms: Math.max(0, Math.ceil(call.waitEnds - performance.now())) });
  }
  return call;
}

/**
 * A daemon that stops answers its waits early, and to a watcher that looks just like the answer at their end.
 * @type {(call: Call, result: any) => boolean}
 */
function wasCutShort(call, result) {
  return WATCHING.get(call.op)?.(result) === false && performance.now() < call.waitEnds;
}

/**
 * Whether the daemon may take its resend for a new request.
 * @param {Call} call
 */
function mayBeForgotten({ inDoubt, firstSentAt = Infinity }) {
  return Boolean(inDoubt) && Date.now() - firstSentAt > MAX_TIMEOUT_MS;
}

/** @type {(call: Call, args: object) => void} */
function lower(call, args) {
  call.args = { ...call.args, ...args };
  call.frame = encodeFrame([call.tag, call.op, call.args]);
}

module.exports = {
  ONCE,
  REPEATABLE,
  WATCHING,
  WAITING,
  MAY_RETURN_FEWER,
  MAX_TIMEOUT_MS,
  checkDuration,
  shortenWait,
  wasCutShort,
  mayBeForgotten,
  lower,
};
