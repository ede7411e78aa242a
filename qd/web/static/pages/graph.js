// Draws the graph of a flow. It is a numbered list, whose captions say all that its lines show.

import { h } from "../dom.js";
import { count, counted } from "../format.js";
import { amend, here, link } from "../route.js";
import { badge, name } from "../widgets.js";
import { arrange } from "./stages.js";
import { STAGES, breakdown, meter, summed, totalOf } from "./standing.js";

const INPUTS_NAMED = 3;
const LIST = new Intl.ListFormat("en");

function caption({ steps, shown, after }) {
  const numbers = LIST.format(after.map((index) => String(index + 1)));
  if (!shown.length) return after.length ? `Several stages, after ${numbers}` : "Several stages";
  const [{ after_flow, final }] = steps;
  const when =
    after_flow && final ? "After all the other work" : after.length ? `After ${numbers}` : "From the start";
  return steps.length > 1 ? `${when} · ${count(steps.length)} side by side` : when;
}

/** Within a fold there are no lines to say it. */
function inputsOf({ inputs }) {
  const named = inputs.slice(0, INPUTS_NAMED).map(({ queue }, index) => [index > 0 && ", ", name(queue)]);
  return (
    inputs.length > 0 && [
      "After ",
      named,
      inputs.length > INPUTS_NAMED && ` and ${count(inputs.length - INPUTS_NAMED)} more`,
    ]
  );
}

/** A single member leads to its message, and a step of several to the list of them. */
function tile(step, isInFold, onChoice) {
  const { queue, id, last_id, counts } = step;
  const total = totalOf(counts);
  const state = total === 1 && STAGES[Object.keys(counts)[0]];
  const place = state
    ? { queue, id }
    : { flow: here().flow, in: queue, from: id, to: last_id, unfold: here().unfold };
  const remarks = [
    isInFold && inputsOf(step),
    step.loops && "Some of them wait for one another",
    step.after_flow && !step.final && "Some of them wait for all the other work",
  ];
  return h(
    "a",
    {
      class: `step ${state || ""} ${counts.dead ? "failing" : ""}`,
      href: link(place),
      "data-key": id,
      onclick: !state && onChoice,
    },
    h(
      "span",
      { class: "step-name" },
      name(queue),
      " ",
      h("span", { class: "muted" }, state ? `#${id}` : `× ${count(total)}`),
    ),
    " ",
    state ? badge(state, state) : [meter(counts), breakdown(counts)],
    remarks.filter(Boolean).map((remark) => h("small", { class: "remark" }, remark)),
  );
}

function fold({ steps, shown, folded }, onChoice) {
  const key = String(steps[0].id);
  const isOpen = here().unfold === key;
  const counts = summed(folded);
  const opener = h(
    "button",
    {
      type: "button",
      class: `step fold ${counts.dead ? "failing" : ""}`,
      "aria-expanded": String(isOpen),
      onclick: () => amend({ unfold: !isOpen && key }),
    },
    h(
      "span",
      { class: "step-name" },
      counted(folded.length, shown.length ? "more step" : "step"),
      " ",
      h("span", { class: "muted" }, `with ${counted(totalOf(counts), "member")}`),
    ),
    " ",
    meter(counts),
    breakdown(counts),
  );
  return [opener, isOpen && folded.map((step) => tile(step, !shown.length, onChoice))];
}

function stage(row, index, onChoice) {
  const counts = summed(row.steps);
  const tone = ["dead", "leased", "ready", "delayed", "waiting", "cancelled", "acked"].find(
    (it) => counts[it],
  );
  return h(
    "div",
    { class: "stage", role: "listitem", style: `grid-row: ${index + 1}`, "data-key": row.steps[0].id },
    h("span", { class: `stage-number ${STAGES[tone]}` }, String(index + 1)),
    h("p", { class: "stage-caption" }, caption(row)),
    h(
      "div",
      { class: "steps" },
      row.shown.map((step) => tile(step, false, onChoice)),
      row.folded.length > 0 && fold(row, onChoice),
    ),
  );
}

function line({ from, to, top, bottom, lane, isFailing }) {
  return h("span", {
    class: ["edge", lane && "aside", from > to && "upward", isFailing && "failing"].filter(Boolean).join(" "),
    style: `grid-row: ${top + 1} / ${bottom + 1}; --lane: ${lane}`,
    "aria-hidden": "true",
  });
}

/** `foldBy` is as for `arrange`. `onChoice` gets the click on a step of several members. */
export function graph(steps, foldBy, onChoice) {
  const { rows, lines, lanes } = arrange(steps, foldBy);
  return h(
    "div",
    { class: "graph", role: "list", style: `--lanes: ${lanes}` },
    lines.map(line),
    rows.map((row, index) => stage(row, index, onChoice)),
  );
}
