// The first page: what needs attention, the last hour, and the queues.

import { call, now } from "./api.js";
import { Charts } from "./charts.js";
import { testMessageButton } from "./controls.js";
import { h, patch } from "./dom.js";
import { Findings } from "./findings.js";
import { count, counted, duration, rate, shellQuote, size } from "./format.js";
import { BRIEF_WAIT_MS, outlook } from "./outlook.js";
import { amend, link } from "./route.js";
import { seldom } from "./seldom.js";
import { patternsOf, session } from "./session.js";
import { totals } from "./summary.js";
import { LiveTable } from "./table.js";
import {
  badge,
  card,
  command,
  emptyState,
  filterBox,
  heading,
  name,
  offsetPager,
  queueLink,
  tally,
} from "./widgets.js";

const ROWS = 25;
/** How many of the largest backlogs get an estimate. One for their sum would hide a stalled queue. */
const BACKLOGS = 3;
/** Ranking takes the daemon longer the more queues it has, so the page asks less often. */
const REST_PER_QUEUE_MS = 0.3;

function stateColumn(title, state, order = state) {
  const cell = ({ name: queue, [order]: number }) =>
    // The keyboard stops once in each row, and the queue's own page has these links too.
    h("a", { href: link({ queue, state }), tabindex: -1 }, tally(number, state === "dead" && state));
  return { title, kind: "number", order, cell, narrow: (row) => state !== "delayed" || row[order] > 0 };
}

function figureColumn(title, order, show, narrow = false) {
  const cell = (row) => (row[order] ? show(row[order]) : h("span", { class: "zero" }, "–"));
  return { title, kind: "number", order, cell, narrow };
}

const COLUMNS = [
  {
    title: "Queue",
    order: "name",
    cell: (row) => [queueLink(row.name), row.paused && [" ", badge("paused", "paused")]],
  },
  stateColumn("Ready", "ready"),
  figureColumn("Oldest", "oldest_ready_ms", duration, true),
  stateColumn("Leased", "leased"),
  stateColumn("Dead", "dead"),
  stateColumn("Delayed", "delayed"),
  {
    ...stateColumn("Waiting", "waiting", "pending"),
    when: (rows) => rows.some((row) => row.pending),
    narrow: (row) => row.pending > 0,
  },

  figureColumn("Put/s", "put_per_s", rate),
  figureColumn("Done/s", "done_per_s", rate),
  figureColumn("Size", "bytes", size),
];

function firstSteps() {
  const patterns = [...new Set(patternsOf("monitor"))];
  const sees = patterns.map((pattern, index) => [index > 0 && ", ", name(pattern)]);
  const limited = !patterns.includes("*");
  const queue = patternsOf("produce")[0]?.replaceAll("*", "jobs");
  const curl = [
    `curl ${shellQuote(new URL("v1/put", location.href).href)}`,
    session.rights && '-H "Authorization: Bearer $QD_TOKEN"',
    `-d ${shellQuote(JSON.stringify({ queue, body: "hello" }))}`,
  ];
  return emptyState(
    limited ? "No queues that this token can see" : "No queues yet",
    [limited && ["It sees those named ", sees, ". "], "A queue appears with its first message."],
    queue && h("div", { class: "buttons" }, testMessageButton(queue, "solid primary")),
    queue && `Or put one from a terminal${session.rights ? ", with your token in QD_TOKEN" : ""}:`,
    queue && command(curl.filter(Boolean).join(" \\\n  ")),
  );
}

function about(daemon) {
  const backedUpAt = daemon.last_backup_at_ms;
  const parts = [
    counted(daemon.queues, "queue"),
    "connections" in daemon && counted(daemon.connections, "connection"),
    "disk_bytes" in daemon && `${size(daemon.disk_bytes)} on disk`,
    backedUpAt && `backed up ${duration(Math.max(1000, now() - backedUpAt))} ago`,
    `${session.server}, up ${duration(daemon.uptime_ms)}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

async function readBacklogs(signal) {
  const { queues } = await call("ranking", { order: "ready", max: BACKLOGS }, { signal });
  const judged = async (row) => ({
    ...row,
    ...outlook(await call("activity", { queue: row.name }, { signal }), row),
  });
  return Promise.all(queues.filter((row) => row.oldest_ready_ms >= BRIEF_WAIT_MS).map(judged));
}

export class Overview {
  title = "Overview";
  #head = h("div", { class: "stack" }, heading({ title: this.title }));
  #findings = new Findings();
  #totals = h("div");
  #charts = new Charts();
  #filter = filterBox("Filter by name");
  #pager = h("div");
  #backlogs = new LiveTable({
    label: "Largest backlogs",
    key: (row) => row.name,
    columns: [
      {
        title: "Queue",
        cell: (row) => [queueLink(row.name), " ", badge(`${count(row.ready)} ready`)],
      },
      {
        title: "Outlook",
        cell: (row) => [h("b", { class: `toned ${row.tone}` }, `${row.verdict}.`), " ", row.basis],
      },
    ],
  });
  #backlogsCard = h("div", { class: "backlogs" }, card("Largest backlogs", this.#backlogs.node));
  #table = new LiveTable({
    label: "Queues",
    key: (row) => row.name,
    columns: COLUMNS,
    order: "name",
    empty: () => emptyState(this.place.offset ? "No more queues" : "No queue has that in its name"),
  });
  #queues = h(
    "section",
    { class: "card queues", "aria-label": "Queues" },
    h("div", { class: "tools" }, h("h2", { tabindex: -1 }, "Queues"), this.#filter.node),
    this.#table.node,
    this.#pager,
  );
  #firstSteps = card(undefined, firstSteps());
  #figures = h("div", { class: "stack" }, this.#totals, this.#backlogsCard, this.#charts.node, this.#queues);
  #content = h("div", { class: "stack", hidden: true }, this.#findings.node, this.#firstSteps, this.#figures);
  node = h("div", { class: "stack overview" }, this.#head, this.#content);
  #readHistory = seldom((signal) => Promise.all([call("activity", {}, { signal }), readBacklogs(signal)]));

  go(place) {
    this.place = place;
    this.#filter.go(place);
  }

  async read(signal) {
    const { filter, order, reverse, offset, jump } = this.place;
    const wanted = {
      contains: filter?.trim() || undefined,
      order: COLUMNS.find((column) => column.order === order)?.order,
      reverse: Boolean(reverse),
      offset,
      max: ROWS,
    };
    const [drawFindings, daemon, { queues, total }, [activity, backlogs]] = await Promise.all([
      this.#findings.read(signal),
      call("stats", {}, { signal }),
      call("ranking", wanted, { signal }),
      this.#readHistory(signal),
    ]);
    this.restMs = Math.max(1000, daemon.queues * REST_PER_QUEUE_MS);
    const tableTop = this.#table.isPointedAt && this.#queues.getBoundingClientRect().top;
    patch(this.#head, heading({ title: this.title, about: about(daemon) }));
    drawFindings();
    patch(this.#totals, totals(daemon));
    this.#backlogs.show(backlogs);
    this.#charts.draw(activity);
    this.#table.show(queues);
    patch(this.#pager, offsetPager(total, ROWS));
    this.#backlogsCard.hidden = !backlogs.length;
    this.#firstSteps.hidden = daemon.queues > 0;
    this.#figures.hidden = !daemon.queues;
    this.#content.hidden = false;
    // A finding that comes or goes must not move another row under the pointer.
    if (tableTop) scrollBy(0, this.#queues.getBoundingClientRect().top - tableTop);
    if (jump) this.#jumpToQueues();
  }

  #jumpToQueues() {
    this.#queues.scrollIntoView();
    this.#queues.querySelector("h2").focus({ preventScroll: true });
    amend({ jump: "" });
  }
}
