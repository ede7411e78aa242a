// Calling the daemon's operations, with the token of this tab.

const TOKEN = "qd-token";
const PATIENCE_MS = 10_000;
const READS = new Set(["stats", "queues", "tenants", "schedules", "subscriptions", "scan", "get", "flow"]);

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

/** A change is never sent twice: if its reply is lost, the user is told and decides. */
export async function call(op, args = {}, secret = token.get()) {
  let response, reply;
  try {
    response = await fetch(`v1/${op}`, {
      method: "POST",
      // Behind a proxy, the first shows that the request is from the daemon's own page.
      headers: { "X-Requested-With": "qd", ...(secret && { Authorization: `Bearer ${secret}` }) },
      body: JSON.stringify(args),
      // One message may be many megabytes, and the link slow.
      signal: AbortSignal.timeout(op === "get" || args.bodies ? 6 * PATIENCE_MS : PATIENCE_MS),
    });
    reply = await response.json();
  } catch {
    throw unanswered(op);
  }
  if (response.ok) return reply;
  throw reply?.error?.code ? new Failure(reply.error) : unanswered(op);
}

function unanswered(op) {
  const doubt = READS.has(op) ? "" : " The change may or may not have been made.";
  return new Failure({ code: "unreachable", message: `The daemon is not answering.${doubt}` });
}
