// Checks of what users pass to the worker.

"use strict";

const { inspect } = require("node:util");

const LONGEST_MS = 100 * 365 * 86_400_000; // The daemon's limit on any duration.

/** @type {(options: unknown, known: string[]) => void} */
function checkOptions(options, known) {
  if (typeof options !== "object" || options === null) {
    throw new TypeError(`the options are an object with ${known.join(", ")}, not ${inspect(options)}`);
  }
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`unknown option "${unknown}"; there are ${known.join(", ")}`);
}

/**
 * A duration that the daemon is told, and so in whole milliseconds.
 * @type {(name: string, value: unknown, least: number) => number}
 */
function checkedDuration(name, value, least) {
  if (typeof value === "number" && value >= least && value <= LONGEST_MS) return Math.ceil(value);
  throw new RangeError(`${name} must be a number from ${least} up to 100 years, not ${inspect(value)}`);
}

/** @type {typeof checkedDuration} One that only the worker watches, and so may be endless. */
function checkedLimit(name, value, least) {
  if (typeof value === "number" && value >= least) return value;
  throw new RangeError(`${name} must be a number from ${least}, or Infinity, not ${inspect(value)}`);
}

module.exports = { checkOptions, checkedDuration, checkedLimit };
