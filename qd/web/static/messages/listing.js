// What the address asks to be listed, and the job that finds one page of it.

import { call } from "../api.js";
import { STATES, inState } from "../format.js";
import { mostIds } from "../session.js";
import { Sweep } from "./survey.js";

export const PAGE = 50;
/** In an address, where an empty value cannot stand. No other cause begins with a space. */
export const NO_CAUSE = " ";

export const FIELDS = {
  body: { hint: "Any part of it", match: (text) => ({ text }) },
  error: { hint: "Any part of it", match: (error_text) => ({ error_text }) },
  header: { hint: "NAME=VALUE", match: (text) => ({ headers: Object.fromEntries([parseHeader(text)]) }) },
  group: { hint: "Its whole name", match: (group) => ({ group }) },
  tenant: { hint: "Its whole name", match: (tenant) => ({ tenant }) },
  key: { hint: "The whole key", match: (key) => ({ key }) },
  id: { hint: "Its number" },
};

export function parseHeader(text) {
  const [, name, value] = text.match(/^([^=]+)=(.*)$/s) ?? [];
  if (!name) throw new Error("Write a header as NAME=VALUE");
  return [name, value];
}

/** Its `field`, `text` and `cause`, and their `match`, or the `problem` that keeps them from having one. */
export function queryAt({ state, by: chosen, search = "", cause }) {
  const usual = state === "dead" ? "error" : "body";
  const field = Object.hasOwn(FIELDS, chosen) && FIELDS[chosen].match ? chosen : usual;
  // Nothing is trimmed: a name or a cause with a space more is another one.
  const query = { field, text: search };
  if (state === "dead") query.cause = cause === NO_CAUSE ? "" : cause;
  if (!query.text && query.cause === undefined) return query;
  try {
    return { ...query, match: { cause: query.cause, ...(query.text && FIELDS[field].match(query.text)) } };
  } catch (problem) {
    return { ...query, problem };
  }
}

export class Listing {
  /** How many matches were passed over before `#rows`. */
  first = 0;
  #rows = new Map();
  #sweeps;
  #keyToLookUp;

  constructor(queue, state, match, offset) {
    Object.assign(this, { queue, offset, live: !match || state === "leased" });
    // Whoever has a key rarely knows what became of its message.
    this.inAnyState = match?.key !== undefined && match.cause === undefined;
    this.#keyToLookUp = this.inAnyState && match.key;
    const states = new Set(this.inAnyState ? [state, ...STATES] : [state]);
    this.#sweeps = [...states].map((it) => new Sweep("search", { queue, state: it, match }));
  }

  get page() {
    return [...this.#rows.values()].slice(this.offset - this.first).slice(0, PAGE);
  }

  get found() {
    return this.first + this.#rows.size;
  }

  get finished() {
    return this.#sweeps.every((sweep) => sweep.finished);
  }

  /** One beyond the page shows that there is a next. */
  get wantsMore() {
    return !this.finished && this.found <= this.offset + PAGE;
  }

  get scanned() {
    return this.#sweeps.reduce((sum, sweep) => sum + sweep.scanned, 0);
  }

  total(counts) {
    return this.#sweeps.reduce((sum, sweep) => sum + inState(counts, sweep.args.state), 0);
  }

  /** It has left its state. The page closes up, with no new search. */
  drop({ id, state }) {
    if (this.#rows.get(id)?.state === state) this.#rows.delete(id);
  }

  async step(signal) {
    if (this.#keyToLookUp) return this.#lookUp(signal);
    const sweep = this.#sweeps.find((it) => !it.finished);
    if (!this.#rows.size && this.first < this.offset && !this.inAnyState) {
      const { ids } = await sweep.next(signal, { max: Math.min(mostIds(), this.offset - this.first) });
      this.first += ids.length;
      return;
    }
    const max = Math.min(mostIds(), this.offset + PAGE + 1 - this.found);
    const { messages } = await sweep.next(signal, { max, previews: true });
    for (const message of messages) this.#rows.set(message.id, message);
  }

  /** A key's latest message is found at once, however deep the queue. The sweeps add its others. */
  async #lookUp(signal) {
    try {
      const args = { queue: this.queue, key: this.#keyToLookUp, bodies: false };
      const { message, state } = await call("get", args, { signal });
      this.#rows.set(message.id, { ...message, state, unread: true });
    } catch (error) {
      if (error.code !== "not_found") throw error;
    }
    this.#keyToLookUp = undefined;
  }
}
