// The list of flows.

import { call } from "../api.js";
import { h } from "../dom.js";
import { capital } from "../format.js";
import { may } from "../session.js";
import { emptyState, linkTo, name, tabs, time } from "../widgets.js";
import { Listing, byKey } from "./listing.js";
import { breakdown, meter, statusBadge } from "./standing.js";

const STATUSES = ["failed", "running", "done", "cancelled"];

const statusIn = ({ status }) => (STATUSES.includes(status) ? status : undefined);

function noFlows(status) {
  const hidden = !may("results", "*") && "Your token sees only those whose every queue it may read.";
  if (status) return emptyState(`No flow is ${status === "failed" ? "failing" : status}`, hidden);
  return emptyState(
    "No flows",
    [
      [
        "A flow begins when a producer names it in a put, as with the option ",
        h("code", {}, "--flow"),
        " of ",
      ],
      [h("code", {}, "qd put"), ". By default it is forgotten a day after its end."],
    ],
    hidden,
  );
}

export default class Flows extends Listing {
  constructor(place) {
    super(place, {
      title: "Flows",
      about: [
        "A flow is a job of many messages, its members, some of which wait for others. ",
        "A failed one stays until it is resumed or cancelled.",
      ],
      right: "results",
      search: "Name begins with",
      key: (row) => row.name,
      empty: () => noFlows(statusIn(this.place)),
      columns: [
        { title: "Flow", cell: (row) => linkTo({ flow: row.name }, name(row.name)) },
        { title: "Status", cell: (row) => statusBadge(row.status) },
        {
          title: "Started",
          cell: (row) => [h("span", { class: "narrow-only" }, "Started "), time(row.started_at_ms)],
        },
        { title: "Members", kind: "wide", cell: ({ counts }) => [meter(counts), breakdown(counts)] },
      ],
    });
  }

  async list(signal) {
    const { queue, filter, after } = this.place;
    const chosen = statusIn(this.place);
    // The daemon counts only all flows together.
    const isCounted = !queue && !filter && may("results", "*");
    const [page, counts] = await Promise.all([
      byKey("flows", "flows", { queue, status: chosen, prefix: filter, after }, "name", signal),
      isCounted ? call("stats", {}, { signal }) : {},
    ]);
    const tab = (status) => ({
      label: capital(status ?? "all"),
      place: { page: "flows", queue, filter, status },
      current: status === chosen,
      number: counts[status ? `flows_${status}` : "flows"],
      tone: status === "failed" && "failed",
    });
    return { ...page, above: tabs("Status", [undefined, ...STATUSES].map(tab)) };
  }
}
