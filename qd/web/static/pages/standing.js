// How a flow, or a part of one, stands: its status and its members by state.

import { h } from "../dom.js";
import { capital, count } from "../format.js";
import { badge } from "../widgets.js";

/** The keys of a flow's `counts`, furthest along first, each with its word, which is also its tone. */
export const STAGES = {
  acked: "done",
  cancelled: "cancelled",
  dead: "dead",
  leased: "leased",
  ready: "ready",
  delayed: "delayed",
  waiting: "waiting",
};

/** Members can change while their counts stay the same, so what was read by those lasts only so long. */
export const FRESH_MS = 15_000;

const present = (counts) => Object.entries(STAGES).filter(([stage]) => counts[stage]);

export const statusBadge = (status) => badge(capital(status), status);
export const totalOf = (counts) => present(counts).reduce((sum, [stage]) => sum + counts[stage], 0);

export function summed(steps) {
  const sumOf = (stage) => steps.reduce((sum, { counts }) => sum + (counts[stage] ?? 0), 0);
  return Object.fromEntries(Object.keys(STAGES).map((stage) => [stage, sumOf(stage)]));
}

/** Only for the eye, so put words beside it. */
export function meter(counts) {
  const parts = present(counts).map(([stage, word]) =>
    h("span", { class: word, "data-key": word, style: `flex-grow: ${counts[stage]}` }),
  );
  return h("span", { class: "meter", "aria-hidden": "true" }, parts);
}

export function breakdown(counts) {
  const parts = present(counts).map(([stage, word]) => [
    h("span", { class: `key ${word}`, "data-key": word }, `${count(counts[stage])} ${word}`),
    " ",
  ]);
  return h("span", { class: "breakdown" }, parts);
}
