// From a message that has ended to its result, or to why it has none.

"use strict";

const { performance } = require("./clock.js");
const { QdError, hasCode } = require("./error.js");
const { fromJson } = require("./job.js");
const { isKept, isLost } = require("./results.js");

/** @import * as qd from "./index.js" */
/** @import { Options } from "./call.js" */

const POLL_MS = 30_000;
const HOW_TO_KEEP = "a result needs keep_ms, on the put or on the queue";

/** @type {(queue: string, which: qd.IdOrKey) => string} */
function jobName(queue, which) {
  return `job ${JSON.stringify(typeof which === "number" ? which : which?.key)} of ${JSON.stringify(queue)}`;
}

/**
 * @param {(queue: string, which: qd.IdOrKey, options: qd.WaitOptions & Options) => Promise<qd.MessageInfo>} get
 * @param {string} queue
 * @param {qd.IdOrKey} which
 * @param {qd.WaitOptions} options
 */
async function awaitResult(get, queue, which, { wait_ms, ...options } = {}) {
  const waitEnds = performance.now() + (wait_ms ?? 0);
  const keepTrying = () => performance.now() < waitEnds;
  for (;;) {
    const name = jobName(queue, which);
    const message = await get(queue, which, { ...options, wait_ms: wait_ms ?? POLL_MS, keepTrying }).catch(
      (error) => Promise.reject(explain(error, name)),
    );
    if (message.state === "done" || message.state === "dead") return resultOf(message);
    if (!isKept(message)) throw notKept(name);
    if (wait_ms != null)
      throw new QdError("timeout", `${name} is still ${message.state} after ${wait_ms} ms`);
    which = message.id; // Its key may pass to another message.
  }
}

/** @param {string} name */
function notKept(name) {
  return new QdError("not_kept", `${name} is not kept; ${HOW_TO_KEEP}`);
}

/** @type {(error: unknown, name: string) => unknown} */
function explain(error, name) {
  if (hasCode(error, "not_found")) {
    return new QdError(
      "not_kept",
      `${name} is gone: it was not kept, has lapsed or was purged; ${HOW_TO_KEEP}`,
    );
  }
  if (hasCode(error, "bad_request", "forbidden") && error.message.includes("keep_ms")) {
    return notKept(name);
  }
  return error;
}

/**
 * Bytes as they are, and text as JSON.
 * @param {qd.MessageInfo | qd.Member} ended
 */
function resultOf(ended) {
  const { queue, id, state, outcome = "dead", result, error } = ended;
  const name = jobName(queue, id);
  if (outcome !== "acked") {
    // An input that was dead may have been redriven since, and so be in any state.
    const fate =
      outcome === "dead" ? `is ${state}` : outcome === "expired" ? "has expired" : `was ${outcome}`;
    throw new QdError("job_failed", `${name} ${fate}${error ? `: ${error}` : ""}`, { outcome });
  }
  const lost = (/** @type {string} */ why) => new QdError("result_lost", `${name} is done, but ${why}`);
  if (ended.result_lost) throw lost("its result is damaged on disk or was purged");
  if (isLost(result)) throw lost(`has only this note: ${result}`);
  if (result === undefined) {
    // A member is acked without a result only if it has returned nothing. Only a listed one has no `put_at_ms`.
    if (!("put_at_ms" in ended) || ended.flow) return null;
    throw lost("has no result: its ack gave none, or the disk was full");
  }
  try {
    return typeof result === "string" ? fromJson(result) : result;
  } catch (cause) {
    throw lost(`only \`get\` can read its result: ${cause}`);
  }
}

module.exports = { awaitResult, resultOf };
