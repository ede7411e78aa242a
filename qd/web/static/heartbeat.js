// Greets the daemon every second, to learn of an outage or of changed rights whatever a page is waiting for.

import { Failure, lastHeard } from "./api.js";
import { hello } from "./session.js";

const REST_MS = 1000;
const LEAST_PATIENCE_MS = 1750;
/** A slow link is no outage: silence counts only once it has lasted this many round trips. */
const ROUND_TRIPS = 3;
const SILENT = new Failure({ code: "unreachable", message: "The daemon is not answering." });

const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

export class Heartbeat {
  /** The latest two, so that an outage does not slow the next alarm. At first, the time to load. */
  #tripsMs = [performance.now()];
  #running = new AbortController();

  constructor(onGreeting, onFailure) {
    Object.assign(this, { onGreeting, onFailure });
  }

  async start() {
    this.stop();
    const { signal: stopped } = (this.#running = new AbortController());
    while (!stopped.aborted) {
      const answered = new AbortController();
      const signal = AbortSignal.any([stopped, answered.signal]);
      const answer = await Promise.race([this.#greet(signal), this.#watch(signal)]).catch((error) => error);
      answered.abort();
      if (stopped.aborted) return;
      if (answer instanceof Error) this.onFailure(answer);
      else this.onGreeting(answer);
      await sleep(REST_MS);
      if (document.hidden) return;
    }
  }

  stop() {
    this.#running.abort();
  }

  async #greet(signal) {
    const sentAt = performance.now();
    const greeting = await hello({ signal });
    this.#tripsMs = [this.#tripsMs.at(-1), performance.now() - sentAt];
    return greeting;
  }

  /** Reports a silence, and then tries other connections, since the first may be dead for good. */
  async #watch(signal) {
    const beganAt = performance.now();
    const patienceMs = Math.ceil(Math.max(LEAST_PATIENCE_MS, ROUND_TRIPS * Math.min(...this.#tripsMs)));
    // The bytes of any other reply are a sign of life too.
    const leftMs = () => Math.max(beganAt, lastHeard()) + patienceMs - performance.now();
    while (leftMs() > 0 && !signal.aborted) await sleep(leftMs());
    signal.throwIfAborted();
    this.onFailure(SILENT);
    for (;;) {
      try {
        return await this.#greet(AbortSignal.any([signal, AbortSignal.timeout(patienceMs)]));
      } catch (error) {
        if (error.name !== "TimeoutError") throw error;
      }
    }
  }
}
