// What the daemon's latest `hello` said: its limits, and what the token may do.

import { call } from "./api.js";

/** For each right, those that include it. */
const INCLUDED_IN = {
  admin: ["admin"],
  produce: ["produce", "admin"],
  consume: ["consume", "admin"],
  results: ["results", "consume", "admin"],
  monitor: ["monitor", "results", "produce", "consume", "admin"],
};

/** The result of `hello`. It is there before any page is made. */
export const session = {};

/** With some to spare for the rest of a request. */
const BYTES_PER_ID = 32;
/** The daemon serves nobody else during one change. */
const IDS_PER_CHANGE = 500;

/** In one request or reply. */
export const mostIds = () =>
  Math.min(session.limits.messages, Math.floor(session.limits.frame / BYTES_PER_ID));
export const idsPerChange = () => Math.min(IDS_PER_CHANGE, mostIds());

export const hello = (options) => call("hello", { version: 1 }, options);

/** Returns whether it differs from the last. */
export function adopt(greeting) {
  if (JSON.stringify(greeting) === JSON.stringify(session)) return false;
  for (const name of Object.keys(session)) delete session[name];
  Object.assign(session, greeting);
  return true;
}

function matches(pattern, name) {
  const [first, ...rest] = pattern.split("*");
  if (!rest.length) return name === first;
  const last = rest.pop();
  let from = first.length;
  for (const part of rest) {
    const found = name.indexOf(part, from);
    if (found < 0) return false;
    from = found + part.length;
  }
  return name.startsWith(first) && name.slice(from).endsWith(last);
}

/** The patterns of the queues on which the token has a right. */
export function patternsOf(right) {
  return session.rights ? INCLUDED_IN[right].flatMap((it) => session.rights[it] ?? []) : ["*"];
}

/** Without `queue`, on any queue. With "*", on every queue. */
export function may(right, queue) {
  return patternsOf(right).some((pattern) => queue === undefined || matches(pattern, queue));
}
