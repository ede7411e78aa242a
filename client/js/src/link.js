// One connection: it says hello, carries frames, and ends when its peer falls silent.

"use strict";

const { setInterval, clearInterval, nextTick } = require("./clock.js");
const { QdError } = require("./error.js");
const { FrameReader, VERSION, encodeFrame } = require("./wire.js");

/** @import { Socket } from "node:net" */

const TICK_MS = 100;
const OWN_TAG = 0; // For hello and ping, of which one at a time is in flight.
const MAX_HELLO_BYTES = 65_536;
const USUAL_UPLOAD_BYTES_PER_MS = 500;
const SLOWEST_UPLOAD_BYTES_PER_MS = 8;

/**
 * @typedef {object} Listener
 * @property {(hello: any) => void} ready
 * @property {(tag: number, error: QdError | undefined, result: any) => void} reply
 * @property {(reason: Error, lasting: boolean) => void} ended `lasting`: trying again will not help
 * @property {() => Promise<boolean>} [probe] Whether the daemon answers on a second connection.
 * @property {() => void} [uploading] A large request may still be on its way.
 */

class Link {
  /** @type {"greeting" | "ready" | "leaving" | "ended"} */
  state = "greeting";
  #socket;
  #listener;
  #silenceMs;
  #watchdog;
  #reader = new FrameReader(MAX_HELLO_BYTES);
  /** @type {Map<number, number>} The size of each unanswered request, by tag. */
  #unanswered = new Map();
  #unansweredBytes = 0;
  #silentMs = 0;
  /** How much of that silence a probe has explained. */
  #excusedMs = 0;
  #probing = false;
  /** @type {QdError | undefined} */
  #notLeader;

  /**
   * @param {Socket} socket
   * @param {Buffer} hello
   * @param {number} silenceMs
   * @param {Listener} listener
   */
  constructor(socket, hello, silenceMs, listener) {
    this.#socket = socket.setNoDelay().setKeepAlive(true, 30_000).unref();
    this.#listener = listener;
    this.#silenceMs = silenceMs;
    this.#watchdog = setInterval(() => this.#watch(), TICK_MS).unref();
    socket.on("data", (chunk) => this.#read(chunk));
    socket.on("close", () => this.end(new Error("the daemon closed the connection")));
    socket.on("error", (/** @type {NodeJS.ErrnoException} */ error) => {
      const distrusted = "authorizationError" in socket && socket.authorizationError;
      this.end(error, this.state === "greeting" && Boolean(distrusted || error.code?.startsWith("ERR_SSL_")));
    });
    // Nothing is written, and so no token, until the peer has proved who it is.
    socket.once("encrypted" in socket ? "secureConnect" : "connect", () => this.send(OWN_TAG, hello));
  }

  /** @param {{ token?: string, name?: string }} identity */
  static hello({ token, name }) {
    return encodeFrame([OWN_TAG, "hello", { version: VERSION, token, name }]);
  }

  /** Whether a reply has begun to arrive, and is getting on. */
  get isDownloading() {
    return this.state !== "ended" && this.#reader.midFrame && this.#silentMs <= TICK_MS;
  }

  /** @type {(tag: number, frame: Buffer) => void} */
  send(tag, frame) {
    this.#unanswered.set(tag, frame.length);
    this.#unansweredBytes += frame.length;
    if (!this.#socket.writableCorked) {
      // Calls made together share one write, and so one commit.
      this.#socket.cork();
      nextTick(() => this.#socket.uncork());
    }
    this.#socket.write(frame);
  }

  /** @param {Error} reason */
  end(reason, lasting = false) {
    if (this.state === "ended") return;
    this.state = "ended";
    clearInterval(this.#watchdog);
    this.#socket.destroy();
    this.#listener.ended(this.#notLeader ?? reason, lasting);
  }

  /** @param {Buffer} chunk */
  #read(chunk) {
    this.#silentMs = this.#excusedMs = 0;
    try {
      for (const [tag, error, result] of this.#reader.feed(chunk)) {
        if (this.state === "ended") return;
        this.#receive(tag, error ? new QdError(error.code, error.message, error) : undefined, result);
      }
    } catch (cause) {
      this.end(
        new Error("the peer does not speak qd's protocol; check the port and the scheme", { cause }),
        true,
      );
    }
  }

  /** @type {Listener["reply"]} */
  #receive(tag, error, result) {
    this.#unansweredBytes -= this.#unanswered.get(tag) ?? 0;
    this.#unanswered.delete(tag);
    if (error?.code === "not_leader") {
      // Hear the other refusals out: each proves that its request changed nothing.
      this.#notLeader = error;
      this.state = "leaving";
    } else if (error && (tag === null || this.state === "greeting")) {
      return this.end(error, this.state === "greeting" && error.code !== "busy");
    }
    if (this.state === "greeting") {
      this.state = "ready";
      this.#reader.maxBytes = Infinity;
      this.#listener.ready(result);
    } else {
      this.#listener.reply(tag, error, result);
    }
    if (this.#notLeader && this.#unanswered.size === 0) this.end(this.#notLeader);
  }

  /** Silence is counted in ticks, so that time for which this process was blocked is not held against the peer. */
  #watch() {
    if (this.state === "ready" && this.#unanswered.size === 0) return;
    this.#silentMs += TICK_MS;
    const unexplainedMs = this.#silentMs - this.#excusedMs;
    // A ping queues behind whatever is still being uploaded.
    if (unexplainedMs > this.#silenceMs + this.#unansweredBytes / USUAL_UPLOAD_BYTES_PER_MS) {
      return this.end(new Error(`no answer for ${this.#silentMs} ms`));
    }
    if (this.state !== "ready" || unexplainedMs < this.#silenceMs / 3) return;
    if (!this.#unanswered.has(OWN_TAG)) this.send(OWN_TAG, encodeFrame([OWN_TAG, "ping", {}]));
    else if (unexplainedMs >= this.#silenceMs / 2 && !this.#probing) void this.#probe();
  }

  /** Buffers hide how an upload is getting on. While a slow link could be carrying it, a live daemon will do. */
  async #probe() {
    if (this.#silentMs > this.#unansweredBytes / SLOWEST_UPLOAD_BYTES_PER_MS) return;
    this.#probing = true;
    if ((await this.#listener.probe?.()) && this.state === "ready") {
      this.#excusedMs = this.#silentMs;
      this.#listener.uploading?.();
    }
    this.#probing = false;
  }
}

module.exports = { TICK_MS, Link };
