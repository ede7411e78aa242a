// The page of one flow: how it stands, what failed, its graph and its members.

import { Progress, actionButton, ask, change, confirmed, tell } from "../actions.js";
import { Failure, call } from "../api.js";
import { h, patch } from "../dom.js";
import { count, counted, sentence, visible } from "../format.js";
import { refresh, userTurn } from "../route.js";
import { may, session } from "../session.js";
import { card, emptyState, heading, linkTo, name, notice, time } from "../widgets.js";
import { graph } from "./graph.js";
import { restAfter } from "./listing.js";
import { Failures, Members } from "./members.js";
import { breakdown, meter, statusBadge, summed, totalOf } from "./standing.js";

/** Room for an id in a request, with some to spare for the rest of it. */
const BYTES_OF_ID = 32;

const undoneIn = ({ total, acked, cancelled }) => total - acked - cancelled;

function verdict({ status, counts: { dead, waiting }, more }) {
  const failed = h("b", {}, `${counted(dead, "member is", "members are")} dead: `);
  const behind = status === "failed" && waiting && `${counted(waiting, "other")} cannot start until then. `;
  const unsent =
    status === "cancelled"
      ? "It was cancelled before the rest was added."
      : "Its producer has not sent the rest yet.";
  return [
    dead > 0 && notice("danger", failed, "failed, and not tried again until the flow is resumed. ", behind),
    more && notice("neutral", "This is only a part of the flow. ", unsent),
  ];
}

function progressOf({ counts }) {
  const done = h("p", {}, h("b", {}, count(counts.acked)), ` of ${counted(counts.total, "member")} done`);
  return h("div", { class: "padded stack tight flow-progress" }, done, meter(counts), breakdown(counts));
}

/** All are listed before any is redriven, so that one which dies again is left alone. */
async function deadByQueue(flow, signal) {
  const spans = [];
  for (let cursor; cursor !== null;) {
    const args = { name: flow, view: "spans", state: "dead", cursor, max: session.limits.messages };
    const page = await call("flow", args, { signal });
    spans.push(...page.spans);
    cursor = page.cursor;
  }
  const idsOf = ({ id, count: length }) => Array.from({ length }, (_, index) => id + index);
  return [...Map.groupBy(spans, ({ queue }) => queue)].map(([queue, some]) => [queue, some.flatMap(idsOf)]);
}

export default class FlowPage {
  #head = h("div", { class: "stack" });
  #resuming;
  #standing = h("div");
  #members = new Members();
  /** Comes before the link is followed, which notes where the page was scrolled to. */
  #revealMembers = () => setTimeout(() => this.#members.reveal());
  #failures = new Failures(this.#revealMembers);
  #graph = h("div", { class: "padded stack tight" }, h("p", { class: "muted" }, "Reading the graph…"));
  #body = h("div", { class: "stack", hidden: true });
  #missing = h("div", { class: "card", hidden: true });
  node = h("div", { class: "stack flow" }, this.#head, this.#body, this.#missing);
  #summary;
  /** The daemon's latest answer with `steps`. */
  #outline;
  #outlining = { isRunning: false, sign: undefined, turn: undefined, notBefore: 0 };

  constructor({ flow }, leaving) {
    Object.assign(this, { flow, leaving, title: `Flow ${visible(flow)}` });
    this.#resuming = new Progress(leaving);
    const standing = card(undefined, this.#standing, this.#resuming.node);
    this.#body.append(standing, this.#failures.node, card("Graph", this.#graph), this.#members.node);
    this.#drawHead();
  }

  go(place) {
    this.place = place;
    if (this.#outline) this.#drawGraph();
  }

  async read(signal) {
    const beganAt = performance.now();
    try {
      const summary = (this.#summary = await call("flow", { name: this.flow }, { signal }));
      this.#drawHead();
      patch(this.#standing, progressOf(summary));
      [this.#body.hidden, this.#missing.hidden] = [false, true];
      this.#followGraph();
      await Promise.all([
        this.#failures.read(this.place, summary.counts, signal),
        this.#members.read(this.place, summary.counts, this.#outline?.steps ?? [], signal),
      ]);
      this.restMs = restAfter(beganAt);
    } catch (error) {
      if (error.code !== "not_found") throw error;
      this.#drawMissing();
    }
  }

  #drawMissing() {
    this.#summary = this.#outline = this.#outlining.sign = undefined;
    this.#drawHead();
    [this.#body.hidden, this.#missing.hidden] = [true, false];
    const why = "It has not begun, or is forgotten: by default, a day after its end.";
    patch(this.#missing, emptyState("No such flow", why, linkTo({ page: "flows" }, "See all flows")));
  }

  #drawHead() {
    const summary = this.#summary;
    const head = heading({
      title: name(this.flow),
      trail: [["Flows", { page: "flows" }]],
      badges: summary && statusBadge(summary.status),
      about: summary && ["Started ", time(summary.started_at_ms, { exact: true })],
      actions: summary && this.#actions(summary),
    });
    patch(this.#head, head, summary && verdict(summary));
  }

  /** Whether the token has a right on the queue of each step that passes `test`. */
  #mayAll(right, test = () => true) {
    const { steps, partial } = this.#outline ?? { partial: true };
    return may(right, "*") || (!partial && steps.filter(test).every(({ queue }) => may(right, queue)));
  }

  #actions({ status, counts, more }) {
    const mayResume = may("admin") && this.#mayAll("admin", (step) => step.counts.dead);
    const mayCancel = this.#mayAll("produce");
    const isOpen = undoneIn(counts) > 0 || (more && status !== "cancelled");
    return [
      counts.dead > 0 &&
        mayResume &&
        h(
          "span",
          { "data-key": "resume" },
          actionButton("Resume…", () => this.#resume(counts), "solid primary"),
        ),
      isOpen && mayCancel && actionButton("Cancel flow…", () => this.#cancel(counts), "danger"),
    ];
  }

  /** That of a large flow takes a while, so no reading waits for it. It rests while the flow does. */
  async #followGraph() {
    const state = this.#outlining;
    const sign = JSON.stringify(this.#summary);
    const isResting = performance.now() < state.notBefore && state.turn === userTurn();
    if (state.isRunning || isResting || (sign === state.sign && this.#summary.status !== "running")) return;
    const beganAt = performance.now();
    Object.assign(state, { isRunning: true, turn: userTurn() });
    try {
      this.#outline = await call("flow", { name: this.flow, view: "steps" }, { signal: this.leaving });
      state.sign = sign;
      this.#drawGraph();
      this.#drawHead();
    } catch (error) {
      if (!(error instanceof Failure || this.leaving.aborted)) throw error;
      if (!this.#outline)
        patch(this.#graph, h("p", { class: "muted" }, `The graph is yet to be read. ${sentence(error)}`));
    } finally {
      Object.assign(state, { isRunning: false, notBefore: beganAt + restAfter(beganAt) });
    }
  }

  #drawGraph() {
    const { steps, partial, counts } = this.#outline;
    const drawn = totalOf(summed(steps));
    const folding = drawn > steps.length && [
      "Members of one queue are folded into a step, so a line means that some wait for some. ",
      "Choose a step to list its members.",
    ];
    patch(
      this.#graph,
      h("p", { class: "muted" }, "Work goes from top to bottom. ", folding),
      partial &&
        notice(
          "warning",
          "This flow is too intricate to draw whole. The rest of this page covers all of it, ",
          `but the graph only the first ${count(drawn)} of its ${count(counts.total)} members.`,
        ),
      graph(steps, this.#revealMembers),
    );
  }

  async #resume({ dead }) {
    const consequence = [
      `This redrives its ${counted(dead, "dead member")}: each is delivered again, with all its attempts. `,
      "What is done stays done. Mend the cause first, or they will fail again.",
    ];
    if (!(await confirmed("Resume this flow?", consequence, "Resume", "primary"))) return;
    const batch = Math.min(session.limits.messages, Math.floor(session.limits.frame / BYTES_OF_ID));
    let redriven = 0;
    const redriveAll = async (signal, report) => {
      report("Finding the dead members…");
      for (const [queue, ids] of await deadByQueue(this.flow, signal)) {
        for (let start = 0; start < ids.length; start += batch) {
          signal.throwIfAborted();
          report(`Redrove ${count(redriven)} of ${count(dead)}`, redriven, dead);
          const some = ids.slice(start, start + batch);
          redriven += (await call("redrive", { queue, ids: some })).count;
        }
      }
    };
    try {
      const isWhole = await this.#resuming.run(redriveAll);
      tell(`${isWhole ? "Redrove" : "Stopped after redriving"} ${counted(redriven, "member")}.`);
    } catch (error) {
      if (redriven) error.message = `Redrove ${counted(redriven, "member")}, and then: ${error.message}`;
      throw error;
    }
    await refresh();
  }

  async #cancel(counts) {
    const { leased } = counts;
    const force = h("input", { type: "checkbox" });
    const content = [
      h(
        "p",
        {},
        `This cancels ${counted(undoneIn(counts) - leased, "member")} of `,
        name(this.flow),
        " for good, dead ones included, and no more can join. What is done stays done.",
      ),
      leased > 0 &&
        h(
          "label",
          { class: "flow-force" },
          force,
          `Also the ${count(leased)} that workers hold now. Otherwise they may finish.`,
        ),
    ];
    if (
      await ask({
        title: "Cancel this flow?",
        content,
        verb: "Cancel flow",
        kind: "danger",
        role: "alertdialog",
      })
    )
      await change(
        "cancel_flow",
        { name: this.flow, force: force.checked },
        (result) => `Cancelled ${counted(result.count, "member")}.`,
      );
  }
}
