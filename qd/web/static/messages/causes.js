// A queue's dead letters, grouped by what killed them.

import { actionButton } from "../actions.js";
import { button, h, patch } from "../dom.js";
import { count, counted, visible } from "../format.js";
import { amend } from "../route.js";
import { may } from "../session.js";
import { LiveTable } from "../table.js";
import { card, linkTo, time } from "../widgets.js";
import { errorText } from "./body.js";
import { NO_CAUSE } from "./listing.js";
import { Survey, Sweep } from "./survey.js";

const SHOWN = { first: 5, more: 20, most: 205 };
/** Beyond this many groups, the smaller half is forgotten. */
const MOST_GROUPS = 5000;
const SAMPLE_CHARACTERS = 200;
const PLACEHOLDER = /(<[a-z]+>)/;
const COLOUR = /\p{Cc}\[[\d;]*m/gu;
/** In a cause, between an error and the one beneath it. */
const BECAUSE = " ← ";
const WORDS = { doing: "Sorting by cause:", further: "Sort the rest", again: "Sort again" };

/** Its placeholders recede. */
export function causeText(cause) {
  if (!cause) return h("i", {}, "No error was given");
  const parts = visible(cause).split(PLACEHOLDER);
  return h(
    "bdi",
    { class: "cause" },
    parts.map((part, index) => (index % 2 ? h("span", { class: "muted" }, part) : part)),
  );
}

/** The line that its cause was made from, which is the last of those that have most of its words. */
function tellingLine(error, cause) {
  const lines = error.replace(COLOUR, "").trim().split("\n");
  const lineOf = (part) => {
    const words = part.split(PLACEHOLDER).flatMap((text, index) => (index % 2 ? [] : text.split(" ")));
    const scores = lines.map((line) => words.filter((word) => line.includes(word)).length);
    return lines[scores.lastIndexOf(Math.max(...scores))].trim();
  };
  return [...new Set(cause.split(BECAUSE).map(lineOf))].join(BECAUSE);
}

class Grouping extends Sweep {
  /** Largest first. One that `isRough` may have had more before it was forgotten. */
  groups = [];
  hasForgotten = false;

  constructor(queue) {
    super("errors", { queue });
  }

  get wantsMore() {
    return !this.finished;
  }

  total(counts) {
    return counts.dead;
  }

  async step(signal) {
    const { errors } = await this.next(signal);
    const groups = new Map(this.groups.map((group) => [group.cause, group]));
    for (const part of errors) {
      const earlier = groups.get(part.cause) ?? { ...part, count: 0, isRough: this.hasForgotten };
      groups.set(part.cause, {
        ...earlier,
        ...part,
        count: earlier.count + part.count,
        first_at_ms: Math.min(earlier.first_at_ms, part.first_at_ms),
        last_at_ms: Math.max(earlier.last_at_ms, part.last_at_ms),
      });
    }
    this.groups = [...groups.values()].sort((one, other) => other.count - one.count);
    if (this.groups.length <= MOST_GROUPS) return;
    this.groups.length = MOST_GROUPS / 2;
    this.hasForgotten = true;
  }
}

function share(part) {
  const percent = part < 0.01 ? "<1" : part > 0.99 && part < 1 ? ">99" : Math.round(100 * part);
  return h("span", { class: "share", style: `--part: ${100 * part}%` }, `${percent}%`);
}

export class Causes {
  #rest = h("div", { class: "pager" });
  #shown = SHOWN.first;
  #table;

  /** `changeGroup(op, cause)` redrives or deletes one. */
  constructor(queue, leaving, changeGroup) {
    this.queue = queue;
    this.survey = new Survey({ state: "dead", words: WORDS, draw: (job) => this.#draw(job) }, leaving);
    this.survey.begin(() => new Grouping(queue));
    const actions = ({ cause }) => [
      actionButton("Redrive…", () => changeGroup("redrive", cause)),
      actionButton("Delete…", () => changeGroup("purge", cause), "danger"),
    ];
    this.#table = new LiveTable({
      label: "Causes",
      key: (group) => JSON.stringify(group.cause),
      columns: [
        { title: "Cause", cell: (group) => this.#describe(group) },
        {
          title: "Count",
          kind: "number",
          cell: (it) => h("b", {}, it.isRough && "at least ", count(it.count)),
        },
        { title: "Share", kind: "number", cell: (group) => share(group.count / this.survey.job.scanned) },
        { title: "First", cell: (group) => time(group.first_at_ms) },
        { title: "Last", cell: (group) => time(group.last_at_ms) },
        { title: "Actions", kind: "actions", when: () => may("admin", queue), cell: actions },
      ],
    });
    const about = h(
      "p",
      { class: "padded muted" },
      "A dead letter is a message that failed for good. It waits here until you redrive it, " +
        "which puts it back to be tried again, or delete it. Choose a cause to list its messages.",
    );
    this.node = card("Why they died", about, this.survey.node, this.#table.node, this.#rest);
    this.node.classList.add("causes");
  }

  go({ causes }) {
    this.#shown = Math.min(Math.max(Number(causes) || 0, SHOWN.first), SHOWN.most);
  }

  #describe({ cause, id, error }) {
    const { queue } = this;
    const story = linkTo({ queue, id }, `The story of message ${id}`);
    const line = cause && tellingLine(error, cause);
    const sample = h("bdi", { class: "code" }, visible(line, SAMPLE_CHARACTERS));
    // Otherwise a press on the sample's text would count as one on its row.
    const onclick = (event) => event.target.closest("a") || event.stopPropagation();
    return [
      linkTo({ queue, state: "dead", cause: cause || NO_CAUSE }, causeText(cause)),
      h(
        "details",
        { onclick },
        h("summary", {}, line === cause ? "Latest example" : ["Latest: ", sample]),
        h("div", { class: "stack tight" }, error && errorText(error), h("p", {}, story)),
      ),
    ];
  }

  #draw({ groups, scanned, hasForgotten }) {
    const shown = groups.slice(0, this.#shown);
    this.#table.show(shown);
    const others = groups.length - shown.length;
    const letters = counted(scanned - shown.reduce((sum, group) => sum + group.count, 0), "dead letter");
    const causes = hasForgotten ? "Thousands of smaller causes" : counted(others, "smaller cause");
    const more = () => amend({ causes: this.#shown + SHOWN.more });
    patch(
      this.#rest,
      others > 0 && [
        h("span", { class: "muted" }, `${causes}, with ${letters}`),
        this.#shown < SHOWN.most && button("Show more", more),
      ],
    );
  }
}
