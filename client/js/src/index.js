// The package is CommonJS because `import`, `require` and Jest can all load that, with no build step and one
// copy of each class. Node finds the names for `import` by reading the last statement, so keep it a plain list.

"use strict";

const { Client } = require("./client.js");
const { QdError } = require("./error.js");
const { jobHeaders } = require("./job.js");
const { Shards } = require("./shards.js");
const { GiveUp, Retry, Snooze, Worker } = require("./worker/index.js");

module.exports = { Client, QdError, Shards, Worker, Retry, Snooze, GiveUp, jobHeaders };
