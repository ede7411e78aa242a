// Any number of waits may share a caller's signal. Node warns of a leak at its eleventh listener, so they share one.

"use strict";

/** @type {WeakMap<AbortSignal, Set<() => void>>} */
const waiting = new WeakMap();

/** @this {AbortSignal} */
function notifyAll() {
  for (const callback of waiting.get(this) ?? []) callback();
}

/**
 * Call back when a signal aborts that has not yet. Returns the function that stops listening.
 * @type {(signal: AbortSignal | undefined, callback: () => void) => () => void}
 */
function onAbort(signal, callback) {
  if (!signal) return () => {};
  const callbacks = waiting.get(signal) ?? new Set();
  if (callbacks.size === 0) signal.addEventListener("abort", notifyAll);
  waiting.set(signal, callbacks.add(callback));
  return () => {
    callbacks.delete(callback);
    if (callbacks.size === 0) signal.removeEventListener("abort", notifyAll);
  };
}

module.exports = { onAbort };
