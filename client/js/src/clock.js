// The real clocks and timers. An application's tests may put fake ones in their place, with which no request
// would leave, or every one would time out.

"use strict";

const { runInThisContext } = require("node:vm");

/** @type {typeof globalThis} Node's own, where Jest gives each test file another. */
const real = runInThisContext("globalThis");

module.exports = {
  Date: real.Date,
  performance: real.performance,
  setTimeout: real.setTimeout,
  clearTimeout: real.clearTimeout,
  setInterval: real.setInterval,
  clearInterval: real.clearInterval,
  setImmediate: real.setImmediate,
  queueMicrotask: real.queueMicrotask,
  nextTick: real.process.nextTick,
};
