// Schedules: when each fires, and why one is late.

import { actionButton, change, confirmed } from "../actions.js";
import { call, now } from "../api.js";
import { h } from "../dom.js";
import { counted, duration, exactDuration, moment, visible } from "../format.js";
import { may } from "../session.js";
import { badge, emptyState, linkTo, name, notice, tally, time } from "../widgets.js";
import { Listing, byCursor, pageSize, queueColumn, remarked } from "./listing.js";

/** Firing takes a moment, and the daemon's clock is known only to the second. */
const LATE_MS = 2000;
const WHY_LATE = {
  queue_full: "Its queue is full. It fires once there is room.",
  disk_full: "The disk is full. It fires once there is room.",
  other: "The daemon is behind, or cannot read the schedule's body. See its log.",
};
const WHY_SKIPPED = "Times that passed without a message: while it was paused or could not fire";

function timing({ cron, tz, every_ms }) {
  return cron ? remarked(h("code", {}, visible(cron)), visible(tz)) : `every ${exactDuration(every_ms)}`;
}

/** `reasons` has, by queue, why its schedules are late. */
function nextTime({ queue, paused, next_at_ms }, reasons) {
  if (paused) return badge("Paused", "paused");
  if (next_at_ms === null) return "never";
  const lateMs = now() - next_at_ms;
  if (lateMs < LATE_MS) return remarked(time(next_at_ms), moment(next_at_ms));
  return remarked(badge(`Late by ${duration(lateMs)}`, "danger"), WHY_LATE[reasons.get(queue)]);
}

function lastTime({ queue, last_at_ms, last_id }) {
  if (last_id === null) return h("span", { class: "zero" }, "not yet");
  return may("results", queue) ? linkTo({ queue, id: last_id }, time(last_at_ms)) : time(last_at_ms);
}

function skipped({ skipped_total, overlap }) {
  const title = `${WHY_SKIPPED}${overlap === "skip" ? ", or its last message was not done" : ""}.`;
  return h("span", { title }, tally(skipped_total, "warning"));
}

function actionsOf({ queue, name: which, paused }) {
  const named = { queue, name: which };
  const shown = visible(which);
  const run = async () => {
    const consequence = [name(which), " puts one extra message into ", name(queue), ", and keeps its times."];
    if (await confirmed("Run this schedule now?", consequence, "Run now", "primary"))
      await change("trigger", named, ({ ids }) => `Ran ${shown}: it put message ${ids[0]}.`);
  };
  const pause = () =>
    change(
      "pause_schedule",
      { ...named, paused: !paused },
      () => `${paused ? "Resumed" : "Paused"} ${shown}.`,
    );
  const remove = async () => {
    const consequence = [
      name(which),
      " will never fire again. The messages that it has put stay in ",
      name(queue),
      ".",
    ];
    if (await confirmed("Remove this schedule?", consequence, "Remove"))
      await change("unschedule", named, ({ removed }) =>
        removed ? `Removed ${shown}.` : `${shown} was already gone.`,
      );
  };
  return [
    actionButton("Run now…", run),
    actionButton(paused ? "Resume" : "Pause", pause),
    actionButton("Remove…", remove, "danger"),
  ];
}

/** The late ones may be on any page. */
function lateness(total, [{ queue, name: which }]) {
  const worst = linkTo({ page: "schedules", queue, filter: which }, name(which));
  const lead = h("b", {}, `${counted(total, "schedule is", "schedules are")} late`);
  return notice(
    "danger",
    lead,
    total > 1 ? ", most of all " : ": ",
    worst,
    " in ",
    linkTo({ queue }, name(queue)),
    ".",
  );
}

export default class Schedules extends Listing {
  #reasons;

  constructor(place) {
    super(place, {
      title: "Schedules",
      about: "A schedule puts a message into its queue at set times. While it is paused, they are skipped.",
      right: "monitor",
      search: "Name begins with",
      key: (row) => JSON.stringify([row.queue, row.name]),
      empty: () =>
        emptyState("No schedules", [
          "One puts a message every so often, or by a cron expression, with no other process running. ",
          [h("code", {}, "qd schedule --help"), " tells how to add one."],
        ]),
      columns: [
        { title: "Schedule", cell: (row) => name(row.name) },
        queueColumn,
        { title: "Timing", cell: timing },
        { title: "Next", cell: (row) => nextTime(row, this.#reasons) },
        { title: "Last", cell: lastTime },
        { title: "Skipped", kind: "number", cell: skipped, narrow: (row) => row.skipped_total > 0 },
        {
          title: "Actions",
          kind: "actions",
          when: (rows) => rows.some((row) => may("admin", row.queue)),
          cell: (row) => may("admin", row.queue) && actionsOf(row),
        },
      ],
    });
  }

  async list(signal) {
    const { queue, filter: prefix, after: cursor } = this.place;
    const [page, { findings, counts }] = await Promise.all([
      byCursor("schedules", "schedules", { queue, prefix, cursor, bodies: false }, pageSize(), signal),
      call("attention", { queue, max: pageSize() }, { signal }),
    ]);
    const late = findings.filter(({ kind }) => kind === "late_schedule");
    this.#reasons = new Map(late.map((it) => [it.queue, it.reason ?? "other"]));
    return { ...page, above: late.length > 0 && lateness(counts.late_schedule, late) };
  }
}
