// From whatever was thrown to text of a bounded size. Nothing here throws.

"use strict";

const { inspect, types } = require("node:util");

const STORED_BYTES = 4000; // The daemon keeps 4 KiB.
const MESSAGE_BYTES = 800;
const LINE_BYTES = 500;
const MOST_CAUSES = 8;
const GAP_BYTES = 40;
const OWN_FRAME = /(qd-client|client[\\/]js)[\\/]src[\\/]/; // By name, since a bundle has no folder of ours.

/**
 * Leave out the middle. A lone surrogate, which UTF-8 cannot carry, becomes U+FFFD.
 * @type {(text: string, mostBytes: number) => string}
 */
function cut(text, mostBytes) {
  const bytes = Buffer.from(text);
  if (bytes.length <= mostBytes) return bytes.toString();
  const kept = (mostBytes - GAP_BYTES) >> 1;
  return `${bytes.subarray(0, kept)} [... ${bytes.length - 2 * kept} bytes ...] ${bytes.subarray(-kept)}`;
}

/** @param {string} text Perhaps a producer's, which must not forge a line of the log or drive a terminal. */
function flattened(text) {
  return text.replace(/[\s\p{Cc}]+/gu, " ");
}

/** @param {string} text */
function oneLine(text) {
  return flattened(cut(text, LINE_BYTES));
}

/** @type {(value: unknown) => value is Error & { errors?: unknown }} Of any realm, as Jest has two. */
function isError(value) {
  return types.isNativeError(value) || value instanceof Error;
}

/** @param {unknown} thrown */
function summaryOf(thrown) {
  try {
    if (isError(thrown)) return cut(`${thrown.name}: ${thrown.message}`, MESSAGE_BYTES);
    return cut(typeof thrown === "string" && thrown ? thrown : inspect(thrown), MESSAGE_BYTES);
  } catch {
    return "a value that cannot be described was thrown";
  }
}

/**
 * Its message, frames and causes. Its other properties are left out: those of an HTTP error hold credentials.
 * @param {unknown} thrown
 */
function traceOf(thrown) {
  const lines = [];
  const chain = new Set([thrown]);
  for (const each of chain) {
    lines.push(`${lines.length > 0 ? "Caused by: " : ""}${summaryOf(each)}`);
    try {
      if (!isError(each)) continue;
      lines.push(...framesOf(each));
      const causes = [each.cause, ...(Array.isArray(each.errors) ? each.errors : [])];
      for (const cause of causes) if (cause !== undefined && chain.size < MOST_CAUSES) chain.add(cause);
    } catch {
      // A getter has thrown. The summary must do.
    }
  }
  const fits = Buffer.byteLength(lines.join("\n")) <= STORED_BYTES;
  const kept = fits ? lines : lines.filter((line) => !/^ +at .*(node_modules|node:)/.test(line));
  return cut(kept.join("\n"), STORED_BYTES);
}

/** @param {Error} error */
function framesOf({ stack = "", message }) {
  const lines = stack.replace(message, "").split("\n");
  return lines.filter((line) => /^ +at /.test(line) && !OWN_FRAME.test(line));
}

module.exports = { STORED_BYTES, cut, flattened, isError, oneLine, summaryOf, traceOf };
