// Redriving or deleting all that a search matches.
//
// One sweep counts them, for the question. A second one changes those that were counted and match still. So
// nothing that came later is touched, nor a message that has meanwhile died again of another cause.

import { Progress, tell, tellFailure } from "../actions.js";
import { call } from "../api.js";
import { button, h, replace } from "../dom.js";
import { count, counted, sentence } from "../format.js";
import { refresh } from "../route.js";
import { idsPerChange, mostIds } from "../session.js";
import { WORDS, argsForIds, confirmedFor, nounOf } from "./changes.js";
import { Sweep, lookedAt } from "./survey.js";

export class Bulk {
  #progress;
  #outcome = h("div", { class: "tools", role: "alert" });
  #busy = false;
  #isCounting = false;
  /** What `#outcome` says, if a failure caused it. */
  #failure;

  /** `changed()` is called when messages may have gone. */
  constructor({ queue, state }, leaving, changed) {
    Object.assign(this, { queue, state, leaving, changed });
    this.#progress = new Progress(leaving);
    this.node = h("div", { class: "bulk" }, this.#progress.node, this.#outcome);
    // A token that loses its right both fails the work and has the page made anew, which clears the toast.
    leaving.addEventListener("abort", () => this.#failure && setTimeout(tellFailure, 0, this.#failure));
  }

  /** `which` tells the user what `match` is, and `among` is the number of messages in the state. */
  async run(op, { match, which, among }) {
    if (this.#busy) throw new Error("Another change is under way. Wait for it, or stop it");
    this.#busy = true;
    this.#dismiss();
    try {
      const ids = await this.#count(match, among);
      if (ids?.size === 0) tell(`No ${nounOf(this.state)} matches any more.`);
      else if (!ids || !(await confirmedFor(op, this, ids.size, which))) return;
      else await this.#change(op, match, ids);
    } finally {
      this.#busy = false;
    }
    this.changed();
    await refresh();
  }

  /** For when the user searches for something else. A change that they have confirmed goes on. */
  dropQuestion() {
    if (this.#isCounting) this.#progress.stop();
  }

  #sweep(match, max) {
    return new Sweep("search", { queue: this.queue, state: this.state, match, max });
  }

  /** Undefined if it was stopped. */
  async #count(match, among) {
    const [sweep, ids] = [this.#sweep(match, mostIds()), new Set()];
    const work = async (signal, report) => {
      while (!sweep.finished) {
        report(
          `Counting: ${count(ids.size)} found in ${lookedAt(sweep.scanned, among)}`,
          sweep.scanned,
          among,
        );
        for (const id of (await sweep.next(signal)).ids) ids.add(id);
      }
    };
    this.#isCounting = true;
    const whole = await this.#progress.run(work).finally(() => (this.#isCounting = false));
    return whole ? ids : undefined;
  }

  async #change(op, match, asked) {
    const sweep = this.#sweep(match, idsPerChange());
    const [total, words] = [asked.size, WORDS[op]];
    let [done, unanswered] = [0, 0];
    const work = async (signal, report) => {
      while (asked.size && !sweep.finished) {
        report(`${words.doing}: ${count(done)} of ${count(total)}`, done, total);
        const ids = (await sweep.next(signal)).ids.filter((id) => asked.delete(id));
        unanswered = ids.length;
        if (ids.length) done += (await call(op, argsForIds(op, this, ids))).count;
        unanswered = 0;
      }
    };
    const part = () => `${words.did} ${count(done)} of ${counted(total, "message")}.`;
    try {
      const whole = await this.#progress.run(work);
      if (done === total) tell(`${words.did} ${counted(done, "message")}.`);
      else
        this.#report(
          `${part()} ${whole ? "The rest had gone or changed." : "Stopped: the rest are untouched."}`,
        );
    } catch (error) {
      const isLost = ["unreachable", "outcome_unknown"].includes(error.code);
      const why = isLost ? "Then the daemon stopped answering." : sentence(error);
      const doubt =
        isLost && unanswered ? ` ${count(unanswered)} more may or may not have been ${words.done}.` : "";
      this.#failure = new Error(`${part()} ${why}${doubt} The rest are untouched.`);
      this.#report(this.#failure.message);
    }
  }

  #dismiss() {
    this.#failure = undefined;
    replace(this.#outcome);
  }

  /** Of work that was not finished. It stays, even if the user has left. */
  #report(text) {
    if (this.leaving.aborted) return tellFailure(new Error(text));
    replace(
      this.#outcome,
      h("span", { class: "spacer" }, text),
      button("Dismiss", () => this.#dismiss()),
    );
  }
}
