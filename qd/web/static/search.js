// Finding a queue's messages, a bounded amount at a time.

import { call } from "./api.js";
import { preview } from "./body.js";
import { QUEUED_STATES, inState } from "./format.js";

const ROWS = 50;
const CALLS_PER_TURN = 20;
const SIFTED_PER_CALL = 500;
const BYTES_PER_CALL = 1 << 20;
// The daemon reads a body to list its message, even if it does not send it.
const BYTES_PER_TURN = 64 << 20;

export const FIELDS = {
  body: "Text in the body",
  error: "Text in the error",
  header: "NAME=VALUE",
  group: "A group's whole name",
  tenant: "A tenant's whole name",
  key: "A key, in any state",
  id: "An id, in any state",
};

function matchOf(field, text) {
  if (["error", "group", "tenant", "key"].includes(field)) return { [field]: text };
  if (field !== "header") return undefined;
  const [, name, value] = text.match(/^([^=]+)=(.*)$/) ?? [];
  if (!name) throw new Error("Write a header as NAME=VALUE");
  return { headers: { [name]: value } };
}

/** Without its body and its result, which may be large. */
function listed(message) {
  const { body, body_base64, result, result_base64, ...rest } = message;
  return { ...rest, preview: preview(message) };
}

/** The mean size of the messages in this state. `counts` are the queue's. */
function meanBytesOf(state, counts) {
  const queued = QUEUED_STATES.reduce((sum, it) => sum + inState(counts, it), 0);
  const [bytes, messages] = state === "done" ? [counts.done_bytes, counts.done] : [counts.bytes, queued];
  return Math.max(1, bytes / Math.max(1, messages));
}

export class Search {
  #found = [];
  #cursor;
  /** Those still to scan. Undefined stands for all but done. */
  #states;
  #lookedUp;

  /** Without `text`, it finds every message in the state. `counts` are the queue's. */
  constructor(queue, state, field, text, counts) {
    Object.assign(this, { queue, state, text, field: text ? field : undefined });
    this.#states = { id: [], key: [undefined, "done"] }[this.field] ?? [state];
    const meanBytes = Math.max(...this.#states.map((it) => meanBytesOf(it, counts)), 1);
    this.fitting = Math.ceil(BYTES_PER_CALL / meanBytes);
    this.mostCalls = Math.min(CALLS_PER_TURN, Math.ceil(BYTES_PER_TURN / meanBytes));
  }

  get finished() {
    return !this.#states.length && !this.#found.length;
  }

  /** The next rows. They may be few or none though the search is not finished. */
  async more() {
    // A key's latest message is found at once, however deep the queue. The scan adds its other messages.
    if (["id", "key"].includes(this.field) && !this.#lookedUp) await this.#lookUp();
    for (let calls = 0; calls < this.mostCalls && this.#states.length && this.#found.length < ROWS; calls++) {
      await this.#scan();
    }
    return this.#found.splice(0, ROWS);
  }

  async #lookUp() {
    const { queue, field, text } = this;
    if (field === "id" && !/^\d{1,16}$/.test(text)) throw new Error("An id is a whole number");
    try {
      const { message, state } = await call("get", { queue, [field]: field === "id" ? Number(text) : text });
      this.#found.push(listed({ ...message, state }));
      this.#lookedUp = message.id;
    } catch (error) {
      if (error.code !== "not_found") throw error;
    }
  }

  async #scan() {
    const { queue, field, text, fitting } = this;
    // The daemon cannot search bodies, so that is done here. Otherwise only small ones are fetched.
    const bodies = field === "body" || fitting >= ROWS;
    // These two are matched after `max` is applied.
    const sifted = field === "body" || field === "header";
    const max = Math.min(fitting, sifted ? SIFTED_PER_CALL : ROWS);
    const page = await call("scan", {
      queue,
      state: this.#states[0],
      match: matchOf(field, text),
      cursor: this.#cursor,
      max,
      bodies,
    });
    const wanted = (it) => it.id !== this.#lookedUp && (field !== "body" || it.body?.includes(text));
    this.#found.push(...page.messages.filter(wanted).map(listed));
    this.#cursor = page.cursor;
    if (page.cursor === null) this.#states.shift();
  }
}
