// The page of one flow: how it stands, what failed, its graph and its members.

import { Progress, actionButton, ask, change, confirmed, tell } from "../actions.js";
import { Failure, call } from "../api.js";
import { h, patch } from "../dom.js";
import { count, counted, sentence, visible } from "../format.js";
import { refresh, userTurn } from "../route.js";
import { idsPerChange, may, session } from "../session.js";
import { card, emptyState, heading, linkTo, name, notice, time } from "../widgets.js";
import { graph } from "./graph.js";
import { restAfter } from "./listing.js";
import { Failures, Members } from "./members.js";
import { FRESH_MS, breakdown, meter, statusBadge, summed, totalOf } from "./standing.js";

/** Keeps the bytes that a phone downloads in each second level. */
const REST_PER_STEP_MS = 10;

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
  /** Later, since to follow the link notes where the page was scrolled to, for Back. */
  #revealMembers = () => setTimeout(() => this.#members.reveal());
  #failures = new Failures(this.#revealMembers);
  #isPointedAt = false;
  #graph = h(
    "div",
    {
      class: "padded stack tight",
      onpointerenter: () => (this.#isPointedAt = true),
      onpointerleave: () => (this.#isPointedAt = false),
    },
    h("p", { class: "muted" }, "Reading the graph…"),
  );
  #body = h("div", { class: "stack", hidden: true });
  #missing = h("div", { class: "card", hidden: true });
  node = h("div", { class: "stack flow" }, this.#head, this.#body, this.#missing);
  #summary;
  /** The daemon's latest answer with `steps`. */
  #outline;
  /** The steps by which the graph is folded. They lag while the user is in it, so that nothing moves. */
  #foldBy;
  #outlining = { isRunning: false, sign: undefined, turn: undefined, restsUntil: 0, freshUntil: 0 };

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
    const beganAt = performance.now();
    const isResting = beganAt < state.restsUntil && state.turn === userTurn();
    const isCurrent =
      sign === state.sign && (beganAt < state.freshUntil || this.#summary.status !== "running");
    if (state.isRunning || isResting || isCurrent) return;
    Object.assign(state, { isRunning: true, turn: userTurn() });
    try {
      this.#outline = await call("flow", { name: this.flow, view: "steps" }, { signal: this.leaving });
      Object.assign(state, { sign, freshUntil: performance.now() + FRESH_MS });
      this.#drawGraph();
      this.#drawHead();
    } catch (error) {
      if (!(error instanceof Failure || this.leaving.aborted)) throw error;
      if (!this.#outline)
        patch(this.#graph, h("p", { class: "muted" }, `The graph is yet to be read. ${sentence(error)}`));
    } finally {
      const restMs = Math.max(restAfter(beganAt), REST_PER_STEP_MS * (this.#outline?.steps.length ?? 0));
      Object.assign(state, { isRunning: false, restsUntil: beganAt + restMs });
    }
  }

  #drawGraph() {
    const { steps, partial, counts } = this.#outline;
    if (!this.#foldBy || !(this.#isPointedAt || this.place.unfold)) this.#foldBy = steps;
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
      graph(steps, this.#foldBy, this.#revealMembers),
    );
  }

  async #resume({ dead }) {
    const consequence = [
      `This redrives its ${counted(dead, "dead member")}: each is delivered again, with all its attempts. `,
      "What is done stays done. Mend the cause first, or they will fail again.",
    ];
    if (!(await confirmed("Resume this flow?", consequence, "Resume", "primary"))) return;
    const batch = idsPerChange();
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
