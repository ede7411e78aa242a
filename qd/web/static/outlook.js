// When a queue's backlog will be drained, judged by its recent activity, or why that cannot be said.

import { count, duration, rate } from "./format.js";

const RECENT_MS = 60_000;
/** A backlog that has fallen in every step for this long is judged by those, even after a burst. */
const STEADY_FALL = { leastSteps: 2, mostMs: 300_000 };
/** Where jobs are slow, the steps reach back until they hold this many, or the backlog began. */
const FEWEST_DONE = 5;
/** Work has stalled when this many jobs should have ended at its pace, and none has. */
const MISSED_JOBS = 3;
/** A shorter wait is no backlog. */
export const BRIEF_WAIT_MS = 5000;
/** A change by less than this share of what was finished is noise. */
const NOISE = 0.05;

/** The steps to judge by, and the one before them, whose `ready` they began with. */
function recentSteps({ points, step_ms: stepMs }) {
  const open = points.length - 1;
  let peak = open - 1;
  while (points[peak - 1]?.ready > points[peak]?.ready && (open - peak) * stepMs < STEADY_FALL.mostMs) peak--;
  const falling = open - 1 - peak >= STEADY_FALL.leastSteps && points[open].ready <= points[open - 1].ready;
  let first = falling ? peak + 1 : Math.max(0, open - Math.ceil(RECENT_MS / stepMs));
  const doneSince = (from) => points.slice(from).reduce((total, step) => total + step.done, 0);
  while (points[first - 2]?.ready > 0 && doneSince(first) < FEWEST_DONE) first--;
  return { before: points[first - 1], steps: points.slice(first) };
}

function inTheLast(ms) {
  const minutes = Math.floor(ms / 60_000);
  return `in the last ${minutes > 1 ? `${minutes} minutes` : minutes ? "minute" : duration(ms)}`;
}

function roughly(ms) {
  if (ms < 60_000) return "under a minute";
  if (ms > 7 * 86_400_000) return "over a week";
  // No finer than a recent pace can tell.
  const grainMs = 60_000 * ([720, 60, 30, 5].find((minutes) => ms >= 4 * minutes * 60_000) ?? 1);
  return `about ${duration(Math.round(ms / grainMs) * grainMs)}`;
}

/** A `verdict`, its `basis`, and a `tone`, from a queue's `activity` and its counts. */
export function outlook(activity, { ready, leased, paused, oldest_ready_ms: waitedMs }) {
  const say = (tone, verdict, basis) => ({ tone, verdict, basis });
  if (paused) return say("warning", "Paused", "Nothing is delivered until it is resumed.");
  if (!ready) return say("good", "No backlog", "No message is waiting for a worker.");

  const tooEarly = say("neutral", "Too early to tell", "An estimate needs a few more seconds.");
  if (!activity.points.length) return tooEarly;
  const { before, steps } = recentSteps(activity);
  const sum = (field) => steps.reduce((total, step) => total + step[field], 0);
  const finished = sum("done") + sum("dead");
  if (waitedMs < BRIEF_WAIT_MS) {
    return sum("done")
      ? say("good", "Keeping up", "No message has waited more than a few seconds.")
      : tooEarly;
  }

  const spanMs = activity.now_ms - steps[0].at_ms;
  const lately = inTheLast(spanMs);
  if (spanMs < BRIEF_WAIT_MS) return tooEarly;
  const idle = steps.slice(steps.findLastIndex((step) => step.done) + 1);
  const idleMs = idle.length ? activity.now_ms - idle[0].at_ms : 0;
  if (!sum("done") || idleMs > Math.max(RECENT_MS, (MISSED_JOBS * (spanMs - idleMs)) / sum("done"))) {
    const hasFailed = idle.some((step) => step.failed);
    // A retry makes its message ready anew, so a queue can fail for long with no long wait.
    if ((hasFailed ? idleMs : Math.min(idleMs, waitedMs)) < RECENT_MS)
      return say("neutral", "Too early to tell", "No message of this backlog is done yet.");
    if (hasFailed) return say("danger", "Failing", `Every attempt ${inTheLast(idleMs)} has failed.`);
    const holding = leased ? ` Workers hold ${count(leased)}.` : "";
    return say("warning", "Stalled", `Nothing was finished ${inTheLast(idleMs)}.${holding}`);
  }

  // A purge also lowers `ready`, but will not go on doing so.
  const fall = Math.min(finished, before ? before.ready - steps.at(-1).ready : finished - sum("put"));
  const perSecond = (1000 * Math.abs(fall)) / spanMs;
  const pace = perSecond < 1 ? `${rate(60 * perSecond)} a minute` : `${rate(perSecond)} a second`;
  if (Math.abs(fall) < NOISE * finished) {
    return say("warning", "Not shrinking", `About as many came as were finished ${lately}.`);
  }
  if (fall < 0) return say("warning", "Growing", `The backlog grew by ${pace} ${lately}.`);
  const drained = `Drained in ${roughly((ready * spanMs) / fall)}`;
  return say("primary", drained, `The backlog shrank by ${pace} ${lately}.`);
}
