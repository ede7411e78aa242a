// What producers and handlers agree on, in every language: a job is a message whose headers name its type
// and version, and whose body is JSON. Its documentation is in jobs.d.ts.

"use strict";

const { inspect, types } = require("node:util");
const { tagOf } = require("./wire.js");

/** @import * as qd from "./index.js" */

const TYPE_HEADER = "job-type";
const VERSION_HEADER = "job-version";
const MAYBE_UNSAFE_INTEGER = /\d{16}/;
const ESCAPE = /\\./g;
const STRING_OR_NUMBER = /"[^"]*"|-?\d[\d.eE+-]*/g;
const BYTE_ORDER_MARK = /^\uFEFF/;
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** @type {(type: string, version?: number) => Record<string, string>} */
function jobHeaders(type, version = 1) {
  if (typeof type !== "string" || type === "") {
    throw new TypeError(`a job's type is a name such as "delete-user", not ${inspect(type)}`);
  }
  if (!Number.isSafeInteger(version) || version < 1) {
    throw new RangeError(`a job's version is a whole number from 1, not ${inspect(version)}`);
  }
  return { [TYPE_HEADER]: type, [VERSION_HEADER]: String(version) };
}

/** @type {(type: string, data?: unknown, options?: any) => qd.JobMessage} */
function jobMessage(type, data, { version, headers, ...options } = {}) {
  if (types.isUint8Array(data)) {
    throw new TypeError("a job's data is JSON; to send bytes, put them with the headers of jobHeaders(type)");
  }
  // Spread, a Map or a Headers would pass for no headers at all.
  if (headers != null && tagOf(headers) !== "Object") throw new TypeError("headers must be a plain object");
  return { ...options, body: toJson(data), headers: { ...headers, ...jobHeaders(type, version) } };
}

/**
 * Refuses what `JSON.stringify` would lose in silence: it writes NaN as null, and a Map or a Promise as `{}`.
 * @param {unknown} value
 */
function toJson(value) {
  const text = JSON.stringify(value ?? null, function (key, item) {
    if (item === null && types.isDate(this[key])) throw new TypeError("JSON cannot hold an invalid Date");
    if (typeof item === "number" && !Number.isFinite(item)) throw new TypeError(`JSON cannot hold ${item}`);
    if (typeof item !== "object" || item === null || Array.isArray(item)) return item;
    if (tagOf(item) !== "Object") throw new TypeError(`JSON cannot hold this ${tagOf(item)}`);
    return item;
  });
  if (text === undefined) throw new TypeError(`JSON cannot hold this ${typeof value}`);
  return text;
}

/**
 * Refuses an integer that `JSON.parse` would round, since a rounded 64-bit id would name someone else.
 * @param {qd.Body} body
 */
function fromJson(body) {
  const text = (typeof body === "string" ? body : utf8.decode(body)).replace(BYTE_ORDER_MARK, "");
  const value = JSON.parse(text);
  if (!MAYBE_UNSAFE_INTEGER.test(text)) return value;
  // A pattern that knew of escapes would overflow the stack on a long string.
  for (const [token] of text.replace(ESCAPE, "").matchAll(STRING_OR_NUMBER)) {
    if (/^-?\d{16,}$/.test(token) && String(Number(token)) !== token) {
      throw new RangeError(`JavaScript would round the integer ${token}; send it as a string`);
    }
  }
  return value;
}

module.exports = { TYPE_HEADER, VERSION_HEADER, jobHeaders, jobMessage, toJson, fromJson };
