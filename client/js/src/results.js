// How what a handler returns is stored. `consume` and the worker share these rules with the Python worker.

"use strict";

const { isUint8Array } = require("node:util").types;
const { QdError, hasCode } = require("./error.js");

/** @import * as qd from "./index.js" */

/** Begins the note that is stored in place of a result. No JSON begins like this. */
const NOTE_BEGINS = "result lost: ";
const MAX_NOTE_LENGTH = 1000;
/** @type {qd.ErrorCode[]} */
const RESULT_REFUSALS = ["too_large", "disk_full"];

/** @param {Pick<qd.MessageData, "keep_ms" | "flow">} message */
function isKept({ keep_ms, flow }) {
  return Boolean(keep_ms || flow);
}

/**
 * Bytes as they are, and all else as JSON. Throws for what JSON cannot hold.
 * @type {(value: unknown) => qd.Body}
 */
function encodeResult(value) {
  if (isUint8Array(value)) return value;
  const text = JSON.stringify(value ?? null);
  if (text === undefined) throw new TypeError(`JSON cannot hold this ${typeof value}`);
  return text;
}

/**
 * The work is done, so a result that cannot be stored is no reason to do it again. A note takes its place,
 * or else nothing does. But on a full disk a member of a flow fails, since its dependants could never get
 * the result, and would take a missing one for null.
 * @param {Pick<qd.Message, "id" | "flow" | "ack" | "nack">} message A kept one.
 * @param {unknown} value
 * @param {(text: string) => void} warn
 */
async function ackWithResult(message, value, warn) {
  try {
    await message.ack(encodeResult(value));
  } catch (error) {
    if (error instanceof QdError && !hasCode(error, ...RESULT_REFUSALS)) throw error;
    if (message.flow && hasCode(error, "disk_full")) {
      return value == null ? message.ack() : message.nack({ error });
    }
    warn(`message ${message.id} is acked without its result: ${error}`);
    await message.ack(`${NOTE_BEGINS}${error}`.slice(0, MAX_NOTE_LENGTH).toWellFormed()).catch((refusal) => {
      if (!hasCode(refusal, ...RESULT_REFUSALS)) throw refusal;
      return message.flow ? message.nack({ error: refusal }) : message.ack();
    });
  }
}

module.exports = { isKept, encodeResult, ackWithResult };
