// A trouble that lasts, such as an outage, deserves one warning and not one for each try.

"use strict";

const { performance } = require("./clock.js");

const QUIET_MS = 60_000; // Occurrences closer together than this share one warning.

class Trouble {
  lastAt = -Infinity;

  /** Note that it has occurred, and return whether that is news. */
  note() {
    const before = this.lastAt;
    this.lastAt = performance.now();
    return this.lastAt > before + QUIET_MS;
  }
}

module.exports = { Trouble };
