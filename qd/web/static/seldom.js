// For what is too large, and changes too slowly, to be read every second.

import { events } from "./route.js";

const REST_MS = 5000;

let changedAt = 0;
events.addEventListener("refresh", () => (changedAt = performance.now()));

/** Wraps `read`, to repeat its last result for some seconds, or until the user changes something. */
export function seldom(read) {
  let result, readAt;
  return async (signal) => {
    if (!result || readAt <= changedAt || performance.now() - readAt >= REST_MS) {
      result = await read(signal);
      readAt = performance.now();
    }
    return result;
  };
}
