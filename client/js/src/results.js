// What is stored with a kept message that has succeeded: JSON text, bytes, or a note on why it has neither.
// Even nothing is stored, as `null`, so that a missing result is never taken for it.

"use strict";

const { types } = require("node:util");
const { hasCode } = require("./error.js");
const { toJson } = require("./job.js");
const { summaryOf } = require("./text.js");

/** @import * as qd from "./index.js" */

const NOTE_BEGINS = "result lost: "; // No JSON begins so.

/** @param {Pick<qd.MessageData, "keep_ms" | "flow">} message */
function isKept({ keep_ms, flow }) {
  return Boolean(keep_ms || flow);
}

/** @type {(result: unknown) => boolean} */
function isLost(result) {
  return typeof result === "string" && result.startsWith(NOTE_BEGINS);
}

/**
 * Never throws, since the work is done. Bytes are copied, as they may be reused before the ack leaves.
 * @type {(value: unknown) => qd.Body}
 */
function encodeResult(value) {
  try {
    return types.isUint8Array(value) ? Buffer.from(value) : toJson(value);
  } catch (error) {
    return NOTE_BEGINS + summaryOf(error);
  }
}

/**
 * A result that is refused is no reason to do the work again: a note takes its place, or else nothing does.
 * But dependants would take a missing result for null, and a full disk passes. So a member of a flow is then
 * not acked, unless it has returned nothing, which lets such a disk be drained.
 *
 * @param {(result?: qd.Body) => Promise<unknown>} ack
 * @param {qd.Body} result
 * @param {boolean} isMember
 * @returns {Promise<{ note?: string, failure?: string }>} With `note`, it is acked and the result is lost.
 *   With `failure`, it is not acked, and the caller must nack it with that reason.
 */
async function ackWithResult(ack, result, isMember) {
  const note = isLost(result) ? String(result) : undefined;
  try {
    await ack(result);
    return { note };
  } catch (refusal) {
    if (!hasCode(refusal, "too_large", "disk_full")) throw refusal;
    const isNothing = result === "null";
    if (isMember && !isNothing && (note || refusal.code === "disk_full")) {
      return { failure: `its result, which its flow may need, was refused: ${refusal.message}` };
    }
    if (!note && !(isMember && isNothing)) {
      return ackWithResult(ack, `${NOTE_BEGINS}the daemon refused it: ${refusal.message}`, isMember);
    }
    await ack();
    return { note };
  }
}

module.exports = { isKept, isLost, encodeResult, ackWithResult };
