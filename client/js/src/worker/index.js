// What users call. Its documentation is in ../worker.d.ts.

"use strict";

const { EventEmitter } = require("node:events");
const { GiveUp, Retry, Snooze } = require("./endings.js");

class Worker extends EventEmitter {}

module.exports = { Worker, Retry, Snooze, GiveUp };
