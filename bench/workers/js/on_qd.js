// qd's Node worker with its defaults. A kept job has its result stored, as BullMQ's do by default.

"use strict";

const { Client, Worker } = require("../../../client/js");
const { settings, allData, handle, report } = require("./job.js");

const { label, port, concurrency } = settings;
const client = new Client(`qd://127.0.0.1:${port}`);

if (process.argv[2] === "fill") {
  const options = label.includes("kept") ? { keep_ms: 3_600_000 } : {};
  Promise.all(allData().map((data) => client.enqueue("jobs", "mail", data, options))).then(() => report());
} else {
  const worker = new Worker(client, "jobs", { concurrency });
  worker.job("mail", handle);
  worker.run();
}
