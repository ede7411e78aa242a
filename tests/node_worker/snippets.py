"""Run JavaScript that has a `client`, the name `Q` of its queue, and the worker's classes at hand."""

from dataclasses import dataclass

from tests.languages.node import start_node

_PRELUDE = """\
import { getEventListeners, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { GiveUp, Retry, Snooze, Worker, jobHeaders } from "qd-client";
process.on("warning", (warning) => { throw warning; });
const Q = process.env.QUEUE;
const client = new Client(undefined, JSON.parse(process.env.CLIENT));
const stop = new AbortController();
const { signal } = stop;
const never = () => new Promise(() => {});
const aborted = async (job) => (job.signal.aborted || await once(job.signal, "abort"), job.signal.reason);
const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
const until = async (test) => { while (!(await test())) await sleep(10); };
const get = async (id, queue = Q) => {
  const { message, state } = await client.call("get", { queue, id });
  return { ...message, state };
};
const gate = () => {
  let open;
  return Object.assign(new Promise((resolve) => (open = resolve)), { open });
};
// A worker that notes its endings by id, and its warnings.
const watched = (options, queues = Q) => {
  const worker = Object.assign(new Worker(client, queues, options), { endings: new Map(), warnings: [] });
  worker.outcomes = (ids) => ids.map((id) => worker.endings.get(id)?.outcome);
  worker.on("warning", ({ message }) => worker.warnings.push(message));
  return worker.on("ended", (job, ending) => worker.endings.set(job.id, ending));
};
"""


@dataclass
class Node:
    url: str
    queue: str = "jobs"

    def start(self, code, client="{}", **env):
        """`client` has the options of the client, as JSON."""
        return start_node(_PRELUDE + code, QD_URL=self.url, QUEUE=self.queue, CLIENT=client, **env)

    def run(self, code, **env):
        """It must end by itself, and so shows that the worker leaves no timer or call behind."""
        with self.start(code, **env) as script:
            return script.values()
