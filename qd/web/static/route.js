// Where the user is, kept in the URL's fragment. Never in its query: `/?name=Q` pops a message.

import { STATES } from "./format.js";

export function link(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value !== undefined))}`;
}

export function here() {
  const given = new URLSearchParams(location.hash.slice(1));
  return {
    queue: given.get("queue") || undefined,
    flow: (!given.get("queue") && given.get("flow")) || undefined,
    state: STATES.find((state) => state === given.get("state")) ?? STATES[0],
    id: Number(given.get("id")) || undefined,
  };
}
