// Calling the daemon's operations, with the token of this tab.

const TOKEN = "qd-token";
/** A call is given up after this long without a byte. A large reply on a slow link may take any time. */
const PATIENCE_MS = { read: 20_000, change: 120_000 };
const READS = new Set(
  `hello stats queues tenants schedules subscriptions peek scan get flow flows inputs
   attention activity ranking errors search clients audit`.split(/\s+/),
);

/** `code` is one of the protocol's, or "unreachable". */
export class Failure extends Error {
  constructor({ code, message, leader }) {
    super(message);
    Object.assign(this, { code, leader });
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (secret) => sessionStorage.setItem(TOKEN, secret),
  forget: () => sessionStorage.removeItem(TOKEN),
};

let heardAt = 0;
let clockAheadMs = 0;

/** When the latest byte came from the daemon, by `performance.now()`. */
export const lastHeard = () => heardAt;
/** The time by the daemon's clock. */
export const now = () => Date.now() + clockAheadMs;

/** The header has whole seconds, and was written some time during the call: move only as far as it proves. */
function setClock(response, sentAtMs) {
  const stated = Date.parse(response.headers.get("Date"));
  if (stated) clockAheadMs = Math.min(Math.max(clockAheadMs, stated - Date.now()), stated + 1000 - sentAtMs);
}

/** With it, a change that is sent again takes effect once. */
export function newOnce() {
  const words = [...crypto.getRandomValues(new Uint32Array(4))];
  return [words.map((word) => word.toString(16).padStart(8, "0")).join(""), 1, 1];
}

/** If the reply to a change is lost, the user is told and decides. The browser may resend it unasked. */
export async function call(op, args = {}, { signal, secret = token.get() } = {}) {
  const silence = new AbortController();
  let timer, response, reply;
  const wait = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), READS.has(op) ? PATIENCE_MS.read : PATIENCE_MS.change);
  };
  try {
    wait();
    const sentAtMs = Date.now();
    response = await fetch(`v1/${op}`, {
      method: "POST",
      // Behind a proxy, the first shows that the request is from the daemon's own page.
      headers: { "X-Requested-With": "qd", ...(secret && { Authorization: `Bearer ${secret}` }) },
      body: JSON.stringify(READS.has(op) ? args : { once: newOnce(), ...args }),
      signal: AbortSignal.any([silence.signal, signal].filter(Boolean)),
    });
    if (response.ok) setClock(response, sentAtMs);
    reply = await readJson(response, wait);
  } catch {
    // No reply came, or one that is not the daemon's.
  } finally {
    clearTimeout(timer);
  }
  signal?.throwIfAborted();
  if (reply && response.ok) return reply;
  if (reply?.error?.code) throw new Failure(reply.error);
  const doubt = READS.has(op) ? "" : " The change may or may not have been made.";
  throw new Failure({ code: "unreachable", message: `The daemon is not answering.${doubt}` });
}

async function readJson(response, onBytes) {
  const [reader, pieces] = [response.body.getReader(), []];
  for (let piece; (piece = (await reader.read()).value);) {
    pieces.push(piece);
    // An error may be a proxy's, which says nothing for the daemon.
    if (response.ok) heardAt = performance.now();
    onBytes();
  }
  const decoder = new TextDecoder();
  return JSON.parse(pieces.map((piece) => decoder.decode(piece, { stream: true })).join(""));
}
