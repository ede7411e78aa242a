// What both systems' applications share, as ../job.py is for those in Python.

"use strict";

const { renameSync, writeFileSync } = require("node:fs");

const settings = JSON.parse(process.env.BENCH_WORKER);
const orders = new Set();
let calls = 0;
let beganAt;

function allData() {
  return Array.from({ length: settings.jobs }, (_, order) => ({ to: "ada@example.org", order }));
}

/** The drain is timed from the first call to the last, which leaves start-up out. */
async function handle({ data }) {
  beganAt ??= performance.now();
  orders.add(data.order);
  if (++calls === settings.jobs) {
    report({ seconds: (performance.now() - beganAt) / 1000, distinct: orders.size });
  }
  return data.order;
}

function report(findings = {}) {
  writeFileSync(`${settings.report}.part`, JSON.stringify(findings));
  renameSync(`${settings.report}.part`, settings.report);
}

module.exports = { settings, allData, handle, report };
