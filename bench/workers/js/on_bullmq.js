// BullMQ's worker with its defaults, which keep each finished job, or else with `removeOnComplete`.

"use strict";

const { Queue, Worker } = require("bullmq");
const { settings, allData, handle, report } = require("./job.js");

const { label, port, concurrency } = settings;
const connection = { host: "127.0.0.1", port };

if (process.argv[2] === "fill") {
  const opts = { removeOnComplete: !label.includes("kept") };
  const jobs = allData().map((data) => ({ name: "mail", data, opts }));
  new Queue("jobs", { connection }).addBulk(jobs).then(() => report());
} else {
  new Worker("jobs", handle, { connection, concurrency });
}
