// Greets the daemon every second, to learn of an outage or of changed rights whatever a page is waiting for.

import { Failure, lastHeard } from "./api.js";
import { hello } from "./session.js";

const REST_MS = 1000;
const LEAST_PATIENCE_MS = 1750;
/** A slow link is no outage: silence counts only once it has lasted this many round trips. */
const ROUND_TRIPS = 3;
const SILENT = new Failure({ code: "unreachable", message: "The daemon is not answering." });

export class Heartbeat {
  /** The latest few. One long trip, as through an outage, must not slow the next alarm. */
  #tripsMs = [performance.getEntriesByType("navigation")[0].responseStart];
  #beating = new AbortController();
  #timer;

  constructor(onGreeting, onFailure) {
    Object.assign(this, { onGreeting, onFailure });
  }

  async start() {
    this.stop();
    const { signal } = (this.#beating = new AbortController());
    const sentAt = performance.now();
    this.#watch(sentAt);
    const answer = await hello({ signal }).catch((error) => error);
    if (signal.aborted) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.start(), REST_MS);
    if (answer instanceof Error) return this.onFailure(answer);
    this.#tripsMs = [this.#tripsMs.at(-1), performance.now() - sentAt];
    this.onGreeting(answer);
  }

  stop() {
    this.#beating.abort();
    clearTimeout(this.#timer);
  }

  /** The bytes of any other reply are a sign of life too. */
  #watch(sentAt) {
    const patienceMs = Math.max(LEAST_PATIENCE_MS, ROUND_TRIPS * Math.min(...this.#tripsMs));
    const leftMs = Math.max(sentAt, lastHeard()) + patienceMs - performance.now();
    if (leftMs > 0) this.#timer = setTimeout(() => this.#watch(sentAt), leftMs);
    else this.onFailure(SILENT);
  }
}
