// The clocks and timers as they are when the package loads. An application's tests may put fake ones in their
// place, with which no request would leave, or every one would time out.

"use strict";

module.exports = {
  Date,
  performance,
  setTimeout,
  clearTimeout,
  setInterval,
  clearInterval,
  setImmediate,
  queueMicrotask,
  nextTick: process.nextTick.bind(process),
};
