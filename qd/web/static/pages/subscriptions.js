// Which topics feed which queues, and what a full queue went without.

import { h } from "../dom.js";
import { emptyState, name, tally } from "../widgets.js";
import { Listing, byCursor, pageSize, queueColumn } from "./listing.js";

const WHEN_FULL = { refuse: "The publish is refused, for every queue", skip: "This queue goes without" };

const code = (text) => h("code", {}, text);

export default class Subscriptions extends Listing {
  constructor(place) {
    super(place, {
      title: "Subscriptions",
      about: [
        "A message that is published to a topic is copied to each queue that subscribes to it. ",
        ["In a topic here, ", code("*"), " stands for one word and ", code("#"), " for any number."],
      ],
      right: "monitor",
      key: (row) => JSON.stringify([row.queue, row.topic]),
      empty: () =>
        emptyState("No subscriptions", [
          "With them, one message reaches several queues, and its producer need not know which. ",
          [code("qd subscribe --help"), " tells how to add one."],
        ]),
      columns: [
        { title: "Topic", cell: (row) => name(row.topic) },
        { ...queueColumn, title: "Feeds the queue" },
        { title: "When the queue is full", cell: (row) => WHEN_FULL[row.when_full] },
        {
          title: "Messages skipped",
          kind: "number",
          narrow: (row) => row.skipped_total > 0,
          cell: (row) => tally(row.skipped_total, "warning"),
        },
      ],
    });
  }

  list(signal) {
    const { queue, after: cursor } = this.place;
    return byCursor("subscriptions", "subscriptions", { queue, cursor }, pageSize(), signal);
  }
}
