// Who is connected, and what each holds or waits for.

import { h } from "../dom.js";
import { counted } from "../format.js";
import { isOutgoing } from "../messages/outgoing.js";
import { badge, emptyState, linkTo, name, notice, queueLink, time } from "../widgets.js";
import { Listing, byKey, dotted, remarked } from "./listing.js";

const QUEUES_SHOWN = 4;
const QUEUES_FOLDED = 100;

/** Such a batch is held in a name of its own, which no connection has. */
const isBatch = (client) => client.connections === 0 && client.queues.some(isOutgoing);
const hasGone = (client) => client.connections === 0 && !isBatch(client);

function identity({ name: called, address, token_name }) {
  const known = [address && address !== called && name(address), token_name && ["token ", name(token_name)]];
  return remarked(name(called), dotted(known));
}

function presence(client) {
  if (isBatch(client)) return badge("Forwarding", "leased");
  if (hasGone(client)) return badge("Not connected", "warning");
  const { connected_at_ms, connections } = client;
  return remarked(
    ["Connected ", time(connected_at_ms)],
    connections > 1 && counted(connections, "connection"),
  );
}

function holding({ queue, waiting, leased, ids, deadline_at_ms }) {
  const held = linkTo({ queue, state: "leased" }, counted(leased, "message"));
  const what = leased
    ? ["Holds ", held, " of ", queueLink(queue), waiting && ", and waits for more"]
    : ["Waits for work from ", queueLink(queue)];
  const which = leased && [
    h(
      "span",
      { class: "held" },
      ids.map((id) => [linkTo({ queue, id }, `#${id}`), " "]),
      leased > ids.length && "… ",
    ),
    h(
      "span",
      { class: "held" },
      isOutgoing({ deadline_at_ms })
        ? "A forwarder's batch, with no deadline"
        : [leased > 1 ? "The first lease ends " : "Its lease ends ", time(deadline_at_ms)],
    ),
  ];
  return h("li", { "data-key": queue }, remarked(what, which));
}

function holdings({ queues, more_queues = 0 }) {
  if (!queues.length) return h("span", { class: "zero" }, "Nothing");
  const sorted = queues.toSorted((one, other) => other.leased - one.leased);
  const list = (some) => h("ul", { class: "holdings" }, some.map(holding));
  const folded = sorted.slice(QUEUES_SHOWN, QUEUES_SHOWN + QUEUES_FOLDED);
  const others = Math.max(0, queues.length - QUEUES_SHOWN) + more_queues;
  const unlisted = others - folded.length;
  return [
    list(sorted.slice(0, QUEUES_SHOWN)),
    others > 0 &&
      h(
        "details",
        {},
        h("summary", {}, counted(others, "more queue")),
        list(folded),
        unlisted > 0 && h("p", { class: "muted" }, `${counted(unlisted, "is", "are")} not listed.`),
      ),
  ];
}

function aboutGone(number) {
  return notice(
    "warning",
    h(
      "b",
      {},
      `${counted(number, "client here holds", "clients here hold")} messages without being connected. `,
    ),
    "A worker that has crashed looks like this, and so does one that works over HTTP. ",
    "Nothing is lost: when its lease ends, a message is tried again, or is dead if it has no attempt left.",
  );
}

export default class Clients extends Listing {
  constructor(place) {
    super(place, {
      title: "Clients",
      about: "Who uses the daemon. A worker holds a message under a lease, which is its time to finish it.",
      right: "admin",
      key: (row) => row.name,
      empty: () =>
        place.queue
          ? emptyState("Nobody is working on this queue", [
              "No client holds a message of it or waits for one. If it has work, start its workers, ",
              "or check that they use this name and this daemon.",
            ])
          : emptyState(
              "No clients",
              "Nobody is connected, or holds a message, as far as your token may see.",
            ),
      columns: [
        { title: "Client", cell: identity },
        { title: "Connection", cell: presence },
        { title: "Holds or waits for", kind: "wide", cell: holdings, narrow: (row) => row.queues.length > 0 },
      ],
    });
  }

  async list(signal) {
    const { queue, after } = this.place;
    const { rows, next } = await byKey("clients", "clients", { queue, after }, "name", signal);
    const gone = rows.filter(hasGone);
    const present = rows.filter((client) => !hasGone(client));
    return { rows: [...gone, ...present], next, above: gone.length > 0 && aboutGone(gone.length) };
  }
}
