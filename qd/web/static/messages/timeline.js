// What has happened to a message and where it stands, in plain words.

import { now } from "../api.js";
import { h } from "../dom.js";
import { capital, count, counted, duration, moment, visible } from "../format.js";
import { badge, linkTo, name, time } from "../widgets.js";
import { errorText } from "./body.js";
import { isOutgoing } from "./outgoing.js";

const FAILURES_KEPT = 10;
/** A delayed message whose time is this long past is held back by something else. */
const OVERDUE_MS = 3000;
const OUTCOMES = {
  acked: { label: "succeeded", tone: "good", text: "A worker finished it." },
  cancelled: { label: "cancelled", tone: "cancelled", text: "It was cancelled, and will not run." },
  expired: { label: "expired", tone: "warning", text: "No worker took it within its time to live." },
  replaced: {
    label: "replaced",
    tone: "cancelled",
    text: "A newer message with the same key took its place.",
  },
};

export const isKept = (message) => Boolean(message.keep_ms || message.flow);
export const toneOf = ({ state, outcome }) => OUTCOMES[outcome]?.tone ?? state;
export const outcomeBadge = (message) =>
  badge(OUTCOMES[message.outcome]?.label ?? message.state, toneOf(message));

/** The attempt that is running, or that succeeded, is counted in `attempt` too. */
const isOnGoodAttempt = ({ state, outcome }) => state === "leased" || outcome === "acked";
const failedAttempts = (message) => Math.max(0, message.attempt - isOnGoodAttempt(message));

/** `stats` are those of its queue. */
export function standing(message, stats) {
  const { state, attempt, holder, due_at_ms, deadline_at_ms, outcome } = message;
  const most = message.max_attempts ?? stats.settings.max_attempts;
  const numbered = (number) =>
    `attempt ${count(number)}${most ? ` of ${count(Math.max(most, number))}` : ""}`;
  switch (state) {
    case "ready":
      if (stats.paused) return "It is ready, but its queue is paused, so no worker gets it.";
      return [
        `It is ready, and waits for a worker${attempt ? ` to make ${numbered(attempt + 1)}` : ""}.`,
        !stats.leased && !stats.waiting && " No worker holds or waits for a message of this queue just now.",
      ];
    case "delayed":
      if (message.key && !(due_at_ms > now() - OVERDUE_MS))
        return "It is delayed until an earlier message with its key has finished running.";
      return [
        attempt ? `It waits for ${numbered(attempt + 1)}, which is due ` : "It is due ",
        time(due_at_ms),
        ".",
      ];
    case "leased":
      if (isOutgoing(message)) return "A forwarder holds it, with no deadline, until its destination has it.";
      return [
        [name(holder), ` is working on it, in ${numbered(attempt)}. Its lease ends `, time(deadline_at_ms)],
        ". Unless the worker answers or extends it by then, the attempt has failed.",
      ];
    case "dead":
      return "It is a dead letter: it failed for good. Redrive it to have it tried anew, or delete it.";
    case "waiting":
      return "It waits for other messages of its flow to end.";
    default:
      return OUTCOMES[outcome].text;
  }
}

function put({ put_at_ms, schedule, topic }, queue) {
  let text = "Put into the queue";
  if (schedule)
    text = ["Put by the schedule ", linkTo({ page: "schedules", queue, filter: schedule }, name(schedule))];
  else if (topic) text = ["Published to the topic ", linkTo({ page: "subscriptions", queue }, name(topic))];
  return { key: "put", at: put_at_ms, tone: "put", text };
}

function failures(message) {
  const { failures: all = [], error } = message;
  const failed = failedAttempts(message);
  if (!all.length) {
    const text = failed > 1 ? `${count(failed)} attempts failed` : "Attempt 1 failed";
    const detail = error && [failed > 1 && h("p", { class: "muted" }, "The latest error:"), errorText(error)];
    return failed && !isKept(message) ? [{ key: "failed", tone: "failed", text, detail }] : [];
  }
  const events = all.flatMap((failure, index) => {
    const next = all[index + 1];
    // A redrive leaves no trace but that attempts are counted anew.
    const wasRedriven = next ? next.attempt <= failure.attempt : failed < failure.attempt;
    const event = {
      key: `failure ${failure.at_ms} ${failure.attempt}`,
      at: failure.at_ms,
      tone: "failed",
      text: [`Attempt ${count(failure.attempt)} failed`, failure.holder && [" on ", name(failure.holder)]],
      detail: failureDetail(failure.error, Boolean(next)),
    };
    return wasRedriven ? [event, { key: `redriven ${index}`, tone: "ready", text: "Redriven" }] : event;
  });
  const hasOlder = all.length >= FAILURES_KEPT && all[0].attempt > 1;
  const older = {
    key: "older",
    text: `Earlier attempts failed. Only the last ${FAILURES_KEPT} are recorded`,
  };
  return hasOlder ? [older, ...events] : events;
}

function failureDetail(error, isOld) {
  if (!error) return h("p", { class: "muted" }, "No error was given.");
  if (!isOld || !error.includes("\n")) return errorText(error);
  return h("details", {}, h("summary", {}, "Show the error"), errorText(error));
}

function latestAttempt(message) {
  const { state, attempt, holder, taken_at_ms: at, progress } = message;
  const detail = progress && h("p", {}, "Progress: ", h("code", {}, visible(progress)));
  if (isOutgoing(message)) return { key: "taken", tone: "leased", text: ["Held by ", name(holder)] };
  if (!at && !detail && state !== "leased") return undefined;
  const text =
    isOnGoodAttempt(message) && attempt ? `Attempt ${count(attempt)} began` : "Last taken by a worker";
  return { key: "taken", at, tone: "leased", text: [text, holder && [" on ", name(holder)]], detail };
}

function ending(message) {
  const { state, outcome, ended_at_ms, taken_at_ms, error, attempt } = message;
  const event = { key: state, tone: toneOf(message) };
  const due = message.due_at_ms > now() ? message.due_at_ms : undefined;
  if (isOutgoing(message)) return { ...event, ahead: true, text: "Its destination stores it" };
  if (state === "leased")
    return { ...event, at: message.deadline_at_ms, ahead: true, text: "Its lease ends" };
  if (state === "delayed") return { ...event, at: due, ahead: true, text: attempt ? "Next attempt" : "Due" };
  if (state === "ready") return { ...event, ahead: true, text: "A worker takes it" };
  if (state === "waiting") return { ...event, ahead: true, text: "What it waits for ends" };
  const isTold =
    message.failures?.some((it) => it.error === error) || (!isKept(message) && failedAttempts(message));
  const detail = error && !isTold && errorText(error);
  if (state === "dead") {
    const text = ["Became a dead letter", attempt > 1 && ` after ${counted(attempt, "attempt")}`];
    return { ...event, at: message.died_at_ms, text, detail };
  }
  const took =
    outcome === "acked" && taken_at_ms && ` after ${duration(Math.max(0, ended_at_ms - taken_at_ms))}`;
  const { label } = OUTCOMES[outcome];
  return { ...event, at: ended_at_ms, text: [capital(label), took], detail };
}

/** Without `ahead`, nothing is said of what is to come. */
export function timeline(message, queue, { ahead }) {
  const { state, schedule, due_at_ms } = message;
  const past = [put(message, queue), ...failures(message)];
  // Where its time belongs, or last.
  const insert = (event) => {
    const index = past.findIndex((it) => it.at > event.at);
    past.splice(index > 0 ? index : past.length, 0, event);
  };
  const hasFallenDue =
    due_at_ms > message.put_at_ms && due_at_ms <= now() && !schedule && state !== "delayed";
  if (hasFallenDue) insert({ key: "due", at: due_at_ms, tone: "delayed", text: "Fell due" });
  const taken = latestAttempt(message);
  // An attempt can fail within the millisecond in which it began.
  const failure = past.findLastIndex((it) => it.tone === "failed" && !(it.at < taken?.at));
  if (taken) past.splice(isOnGoodAttempt(message) || failure < 0 ? past.length : failure, 0, taken);
  const events = [...past, ending(message)].filter((event) => ahead || !event.ahead);
  return h("ol", { class: "timeline" }, events.map(item));
}

function item({ key, at, tone = "neutral", ahead, text, detail }) {
  return h(
    "li",
    { class: `${tone}${ahead ? " ahead" : ""}`, "data-key": key },
    h("p", { class: "what" }, text),
    at && h("p", { class: "muted when" }, time(at), ` · ${moment(at)}`),
    detail,
  );
}
