// Going through a queue's messages, which takes one call or thousands, and doing so again when they change.

import { Progress } from "../actions.js";
import { call } from "../api.js";
import { button, h, patch } from "../dom.js";
import { count, inState, sentence } from "../format.js";

/** What takes more calls than this is deep, and is repeated only on request. */
const FEW_CALLS = 3;
const UNNOTICED_MS = 200;
/** The rest before a repeat, in multiples of the time that it took. Counts do not show every change. */
const REST = { changed: 5, unchanged: 100 };
const PASSING = ["unreachable", "not_leader", "busy"];

/** The pages of one `errors` or `search`. */
export class Sweep {
  scanned = 0;
  #cursor;

  constructor(op, args) {
    Object.assign(this, { op, args });
  }

  get finished() {
    return this.#cursor === null;
  }

  async next(signal, more) {
    const page = await call(this.op, { ...this.args, ...more, cursor: this.#cursor }, { signal });
    this.scanned += page.scanned;
    this.#cursor = page.cursor;
    return page;
  }
}

export const lookedAt = (scanned, total) => `${count(scanned)} of ${count(Math.max(scanned, total))}`;

/**
 * Runs a job in the background, with progress and Stop, and resumes it after an outage. A job has
 * `wantsMore`, `step(signal)`, `scanned` and `total(counts)`. If it is `live`, it is repeated however deep.
 */
export class Survey {
  /** The one to show. A repeat takes its place only once it has something as good. */
  job;
  #progress;
  #status = h("div", { class: "tools survey-status" });
  #make;
  #counts;
  /** Of each job: its `calls`, `tookMs`, `endedAt`, and the `stamp` of the counts when it began. */
  #costs = new WeakMap();
  /** While a job runs, it resolves when there is something to draw. */
  #running;
  #stopped = false;
  #failure;

  /** `words` has the `doing` of the progress, and the labels of the buttons `further` and `again`. */
  constructor({ state, words, draw }, leaving) {
    Object.assign(this, { state, words, draw, leaving });
    this.#progress = new Progress(leaving);
    this.node = h("div", { tabindex: -1 }, this.#progress.node, this.#status);
  }

  get isDeep() {
    return this.#costs.get(this.job)?.calls > FEW_CALLS;
  }

  /** `make()` gives a new job, which the next `read` starts. */
  begin(make = this.#make) {
    this.#make = make;
    this.job = make();
    this.resume();
  }

  /** The next `read` goes on with the job as it is then. */
  resume() {
    this.#running = this.#failure = undefined;
    this.#stopped = false;
    this.#progress.stop();
  }

  async read(counts) {
    this.#counts = counts;
    if (!this.#running && !this.#stopped && (!this.#failure || PASSING.includes(this.#failure.code))) {
      if (this.job.wantsMore) this.#start(this.job);
      else if (this.#isDue) this.#start(this.#make());
    }
    const job = this.job;
    await this.#running;
    if (job === this.job) this.#draw();
  }

  get #stamp() {
    const { dead_total, put_total, done_total, nacked_total } = this.#counts;
    const totals = this.state === "dead" ? [dead_total] : [put_total, done_total, nacked_total];
    return String([inState(this.#counts, this.state), totals]);
  }

  get #hasChanged() {
    // Deadlines move with no count moving.
    return this.state === "leased" || this.#costs.get(this.job)?.stamp !== this.#stamp;
  }

  get #repeats() {
    return this.job.live || !this.isDeep;
  }

  get #isDue() {
    const { tookMs, endedAt } = this.#costs.get(this.job);
    return (
      this.#repeats &&
      performance.now() - endedAt >= tookMs * REST[this.#hasChanged ? "changed" : "unchanged"]
    );
  }

  async #start(job) {
    if (this.leaving.aborted) return;
    const { promise: mine, resolve: drawable } = Promise.withResolvers();
    this.#running = mine;
    const cost = this.#costs.get(job) ?? { calls: 0, stamp: this.#stamp };
    this.#costs.set(job, cost);
    const began = performance.now();
    const work = async (signal, report) => {
      for (let steps = 1; job.wantsMore; steps++) {
        await job.step(signal);
        cost.calls++;
        cost.endedAt = performance.now();
        cost.tookMs = cost.endedAt - began;
        this.#failure = undefined;
        if (!job.wantsMore || (cost.calls > FEW_CALLS && !job.live)) this.job = job;
        if (!job.wantsMore || (steps === 1 && cost.tookMs < UNNOTICED_MS)) continue;
        drawable();
        if (job !== this.job) continue;
        const total = job.total(this.#counts);
        report(`${this.words.doing} ${lookedAt(job.scanned, total)}`, job.scanned, total);
        this.#draw();
      }
    };
    const [whole, failure] = await this.#progress.run(work).then(
      (ended) => [ended],
      (error) => [true, error],
    );
    if (this.#running === mine) {
      [this.#running, this.#stopped, this.#failure] = [undefined, !whole, failure];
      this.#draw();
    }
    drawable();
  }

  #draw() {
    if (this.leaving.aborted) return;
    patch(this.#status, this.#describe());
    // What an earlier job drew is better than nothing, and keeps the page from jumping.
    if (this.#costs.get(this.job)?.calls || this.#failure) this.draw(this.job);
  }

  #describe() {
    const offer = (text, label, act) => {
      const press = () => {
        this.node.focus({ preventScroll: true });
        act();
        this.read(this.#counts);
      };
      return [h("span", { class: "muted spacer", role: "status" }, text), button(label, press)];
    };
    if (this.#failure) return h("span", { class: "alarming", role: "alert" }, sentence(this.#failure));
    if (this.#stopped) {
      const text = `Stopped after ${lookedAt(this.job.scanned, this.job.total(this.#counts))} messages.`;
      return offer(text, this.words.further, () => this.resume());
    }
    const isStale = !this.#running && !this.#repeats && this.#hasChanged;
    return isStale && offer("The queue has changed since.", this.words.again, () => this.begin());
  }
}
