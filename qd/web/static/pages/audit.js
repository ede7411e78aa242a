// The audit trail: who did what, in sentences.

import { h } from "../dom.js";
import { counted, exactDuration, figure, moment, size, visible } from "../format.js";
import { emptyState, linkTo, name, queueLink, time } from "../widgets.js";
import { Listing, byKey, dotted, remarked } from "./listing.js";

const messages = (count, state) => counted(count, state && state !== "all" ? `${state} message` : "message");
const quoted = (text) => h("q", {}, name(text));
const schedule = ({ name: which, queue }) => ["the schedule ", quoted(which), " of ", queueLink(queue)];
const isNew = ({ old }) => old && !Object.keys(old).length;

function configured({ queue, tenant, lift_hold, old = {}, new: fresh = {} }) {
  const whom = [tenant && ["the tenant ", quoted(tenant), " of "], queueLink(queue)];
  const changed = Object.keys({ ...old, ...fresh });
  if (!changed.length) return [lift_hold ? "Lifted the hold on " : "Configured ", whom];
  if (String(changed) === "paused" && !lift_hold) return [fresh.paused ? "Paused " : "Resumed ", whom];
  return [lift_hold ? "Lifted the hold and changed the settings of " : "Changed the settings of ", whom];
}

/** By action. Each gets the event's `queue`, `count` and details. */
const SENTENCES = {
  start: ({ version }) => `The daemon started, in version ${version}`,
  purge: ({ queue, count, state }) => [`Deleted ${messages(count, state)} from `, queueLink(queue)],
  redrive: ({ queue, count }) => [
    `Redrove ${messages(count, "dead")} of `,
    queueLink(queue),
    ", to be tried again",
  ],
  remove: ({ queue, count }) => [`Removed ${messages(count, "ready")} from `, queueLink(queue)],
  delete: ({ queue, count }) => ["Deleted the queue ", quoted(queue), `, with ${messages(count)}`],
  cancel: ({ queue, state, id, key }) => [
    [
      `Cancelled the ${state} message `,
      id ? linkTo({ queue, id }, `#${id}`) : ["with the key ", quoted(key)],
    ],
    [" of ", queueLink(queue)],
  ],
  cancel_flow: ({ name: flow, count, force }) => [
    ["Cancelled the flow ", linkTo({ flow }, name(flow)), `, with ${counted(count, "member")}`],
    force && ", leased ones included",
  ],
  configure: configured,
  schedule: (event) => [isNew(event) ? "Added " : "Changed ", schedule(event)],
  unschedule: (event) => ["Removed ", schedule(event)],
  pause_schedule: (event) => [event.paused ? "Paused " : "Resumed ", schedule(event)],
  trigger: (event) => [
    ["Ran ", schedule(event), " by hand"],
    event.ids.map((id) => [", which put ", linkTo({ queue: event.queue, id }, `#${id}`)]),
  ],
  subscribe: (event) => [
    isNew(event) ? "Subscribed " : "Changed the subscription of ",
    [queueLink(event.queue), " to ", quoted(event.topic)],
  ],
  unsubscribe: ({ queue, topic }) => ["Unsubscribed ", queueLink(queue), " from ", quoted(topic)],
  compact: ({ reclaimed_bytes }) => `Compacted the log, which freed ${size(reclaimed_bytes)}`,
  backup: ({ done }) => (done ? "Finished a backup" : "Began a backup"),
};

function valueOf(setting, value) {
  if (typeof value !== "number") return visible(typeof value === "string" ? value : JSON.stringify(value));
  if (setting.endsWith("_at_ms")) return moment(value);
  return setting.endsWith("_ms") && value ? exactDuration(value) : figure(value);
}

function differences({ old = {}, new: fresh = {} }) {
  const difference = (setting) => {
    if (setting === "body_and_headers") return setting in old && setting in fresh && "a new body or headers";
    const [before, after] = [old, fresh].map((it) => setting in it && valueOf(setting, it[setting]));
    const told = after ? `${after}${before ? ` (was ${before})` : ""}` : `was ${before}`;
    return [h("code", {}, setting), " ", h("bdi", {}, told)];
  };
  const changed = Object.keys({ ...old, ...fresh });
  return String(changed) !== "paused" && dotted(changed.map(difference));
}

function chosen({ action, ids, count }) {
  if (!ids || action === "trigger") return false;
  return `Chosen by id: ${ids.join(", ")}${count > ids.length ? ", …" : ""}`;
}

function deed({ details, ...event }) {
  const known = { ...details, ...event };
  const sentence = SENTENCES[event.action]?.(known) ?? [
    h("code", {}, event.action),
    " ",
    name(event.queue ?? ""),
  ];
  return remarked([sentence, "."], differences(known) || chosen(known));
}

function author({ token_name, client, address }) {
  const [first, ...rest] = [
    token_name && ["token ", name(token_name)],
    client && name(client),
    address && name(address),
  ].filter(Boolean);
  return first && remarked(first, dotted(rest));
}

export default class Audit extends Listing {
  constructor(place) {
    super(place, {
      title: "Audit trail",
      about: [
        "Who deleted, redrove or changed what, newest first. ",
        "This goes back only to this daemon's start, and keeps only the latest events. ",
        ["The daemon's log has the rest, in the lines with ", h("code", {}, "audit:"), "."],
      ],
      right: "admin",
      key: (event) => `${event.number} ${event.at_ms}`,
      empty: () =>
        emptyState("Nothing has been changed", [
          "Each purge, delete and redrive appears here, ",
          "and each change of settings, schedules or subscriptions, if your token manages that queue.",
        ]),
      columns: [
        { title: "When", cell: ({ at_ms }) => remarked(time(at_ms), moment(at_ms)) },
        { title: "What", kind: "wide", cell: deed },
        { title: "Who", cell: author },
      ],
    });
  }

  list(signal) {
    const { queue, after } = this.place;
    return byKey("audit", "events", { queue, before: Number(after) || undefined }, "number", signal);
  }
}
