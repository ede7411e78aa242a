// The wire codec: a 4-byte big-endian length, then one msgpack value.

"use strict";

const { isUint8Array } = require("node:util").types;
const { Decoder, Encoder } = require("@msgpack/msgpack");
const { QdError } = require("./error.js");

const VERSION = 1;
const PREFIX_BYTES = 4;
const NO_LIMITS = { body: Infinity, frame: Infinity, messages: Infinity };

/**
 * The stock decoder drops the byte-order mark from a long string, and throws on a header named
 * `__proto__`, but a message must come back as it was put. The methods are private to the library, which
 * is why package.json pins its version.
 */
class ExactDecoder extends /** @type {any} */ (Decoder) {
  constructor() {
    super({ mapKeyConverter: String });
  }

  /**
   * In a sandbox, a Buffer may be no instance of the Uint8Array there, and the library would make it one.
   * @param {Buffer} buffer
   */
  setBuffer(buffer) {
    super.setBuffer(buffer);
    this.bytes = buffer;
  }

  /** @type {(this: any, length: number, headerBytes: number) => unknown} */
  decodeUtf8String(length, headerBytes) {
    const start = /** @type {number} */ (this.pos) + headerBytes;
    this.pos = start + length;
    const text = this.bytes.toString("utf8", start, this.pos);
    if (text !== "__proto__" || !this.stateIsMapKey()) return text;
    // Without a prototype it is a key like any other; boxed, it passes the library's check.
    Object.setPrototypeOf(this.stack.top().map, null);
    return new String(text);
  }
}

const encoder = new Encoder({ ignoreUndefined: true });
const decoder = new ExactDecoder();

/** @param {unknown} value Its built-in type, such as "Map", in any realm. */
function tagOf(value) {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/**
 * Refuse what the encoder would change in silence: it sends a Map as `{}`, and half an emoji as U+FFFD.
 * @param {unknown} value
 * @param {string} name
 */
function checkExact(value, name) {
  if (typeof value === "string") {
    if (value.isWellFormed()) return;
    throw new QdError("bad_request", `${name} holds a lone surrogate, which UTF-8 cannot carry`);
  }
  if (value == null || typeof value === "number" || typeof value === "boolean") return;
  if (isUint8Array(value)) return;
  if (Array.isArray(value)) return value.forEach((item) => checkExact(item, name));
  const type = tagOf(value);
  if (type !== "Object") {
    throw new QdError(
      "bad_request",
      `${name} is of type ${type}; use a string, number, Buffer or plain object`,
    );
  }
  for (const [key, item] of Object.entries(value)) {
    checkExact(key, name);
    checkExact(item, key);
  }
}

/** @param {unknown} value */
function encodeFrame(value) {
  checkExact(value, "the request");
  const payload = encoder.encodeSharedRef(value);
  const frame = Buffer.allocUnsafe(PREFIX_BYTES + payload.length);
  frame.writeUInt32BE(payload.length);
  frame.set(payload, PREFIX_BYTES);
  return frame;
}

/** Turns a stream's chunks, cut anywhere, into values. */
class FrameReader {
  /** @type {Buffer[]} */
  #chunks = [];
  #buffered = 0;
  #needed = PREFIX_BYTES;

  constructor(maxBytes = Infinity) {
    this.maxBytes = maxBytes;
  }

  get midFrame() {
    return this.#buffered > 0;
  }

  /**
   * @param {Buffer} chunk
   * @returns {Generator<any>}
   */
  *feed(chunk) {
    this.#chunks.push(chunk);
    this.#buffered += chunk.length;
    while (this.#buffered >= this.#needed) {
      const bytes = this.#chunks.length === 1 ? this.#chunks[0] : Buffer.concat(this.#chunks);
      const length = bytes.readUInt32BE();
      if (length > this.maxBytes) throw new RangeError(`a frame of ${length} bytes`);
      const end = PREFIX_BYTES + length;
      if (bytes.length < end) {
        this.#chunks = [bytes];
        this.#needed = end;
        return;
      }
      this.#chunks = bytes.length > end ? [bytes.subarray(end)] : [];
      this.#buffered -= end;
      this.#needed = PREFIX_BYTES;
      yield decoder.decode(bytes.subarray(PREFIX_BYTES, end));
    }
  }
}

module.exports = { NO_LIMITS, tagOf, VERSION, PREFIX_BYTES, encodeFrame, FrameReader };
