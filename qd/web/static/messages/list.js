// A queue's messages in one state: their list, the search, and for dead letters their causes first.

import { actionButton } from "../actions.js";
import { call } from "../api.js";
import { h, patch } from "../dom.js";
import { capital, count, counted, inState, size, visible } from "../format.js";
import { amend, link, push, refresh, visit } from "../route.js";
import { may } from "../session.js";
import { LiveTable } from "../table.js";
import { badge, buttonLink, card, emptyState, lacks, linkTo, name, pager, time } from "../widgets.js";
import { looksLikeJson, withLetters } from "./body.js";
import { Bulk } from "./bulk.js";
import { Causes, causeText } from "./causes.js";
import { changeAll, deleteOne, nounOf, redrive, runNow } from "./changes.js";
import { SearchForm } from "./form.js";
import { FIELDS, Listing, PAGE, queryAt } from "./listing.js";
import { isOutgoing } from "./outgoing.js";
import { Survey } from "./survey.js";
import { outcomeBadge } from "./timeline.js";

const LINE_CHARACTERS = 200;
const WORDS = { doing: "Searching:", further: "Search further", again: "Search again" };
const MEANINGS = {
  ready: "A ready message waits for a worker to take it.",
  delayed:
    "A delayed message waits for its time: it was put for later, or it failed and will be tried again.",
  leased:
    "A worker holds a leased message. If it gives no answer before its lease ends, the attempt has failed.",
  dead: "A message that fails for good becomes a dead letter, and waits here.",
  done: "A done message has ended, and stays readable for as long as it is kept.",
  waiting: "A waiting message belongs to a flow, and waits for other messages of it to end.",
};

const line = (text, kind = "") => text && h("bdi", { class: `line ${kind}` }, visible(text, LINE_CHARACTERS));

function preview({ preview, size: bytes, damaged, unread }) {
  if (preview) return line(looksLikeJson(preview) ? withLetters(preview) : preview, "code");
  const remark = !bytes ? "empty" : unread ? size(bytes) : `${size(bytes)} of binary data`;
  return h("span", { class: "muted" }, damaged ? "damaged" : remark);
}

function origin({ schedule, topic }) {
  return schedule ? ["schedule ", name(schedule)] : topic && ["topic ", name(topic)];
}

/** A column that is there only if a row has something for it. */
const optional = (cell, kind) => ({ cell, kind, when: (rows) => rows.some(cell) });

const COLUMNS = {
  State: { cell: ({ state }) => badge(state, state) },
  Outcome: { cell: outcomeBadge },
  Put: { cell: (it) => time(it.put_at_ms) },
  Due: { cell: (it) => time(it.due_at_ms) },
  Died: { cell: (it) => time(it.died_at_ms) },
  Ended: { cell: (it) => time(it.ended_at_ms) },
  "Lease ends": { cell: (it) => (isOutgoing(it) ? "Once forwarded" : time(it.deadline_at_ms)) },
  "Held by": { cell: ({ holder }) => name(holder) },
  Attempts: optional(({ attempt }) => attempt > 0 && count(attempt), "number"),
  Tenant: optional(({ tenant }) => tenant && name(tenant)),
  From: optional(origin),
  Flow: optional(({ flow }) => flow && linkTo({ flow }, name(flow))),
  Progress: optional(({ progress }) => line(progress), "wide"),
  Error: optional(({ error }) => line(error, "alarming"), "wide"),
  Body: { cell: preview, kind: "wide" },
};
const TITLES = {
  ready: ["Put", "Attempts", "Tenant", "From", "Error", "Body"],
  delayed: ["Due", "Attempts", "Tenant", "From", "Error", "Body"],
  leased: ["Lease ends", "Held by", "Attempts", "Tenant", "From", "Progress", "Body"],
  dead: ["Died", "Attempts", "Tenant", "From", "Error", "Body"],
  waiting: ["Put", "Flow", "Tenant", "Body"],
  done: ["Outcome", "Ended", "Attempts", "Tenant", "From", "Body"],
  any: ["State", "Put", "Attempts", "Tenant", "From", "Error", "Body"],
};

/** For a question. */
function whichAre({ cause, field, text }) {
  return [
    cause !== undefined && h("span", { class: "asked" }, "Cause: ", causeText(cause)),
    text && h("span", { class: "asked" }, `${capital(field)}: `, h("code", {}, visible(text))),
  ];
}

/** The right `results` lists nothing, but opens a kept message. */
function withoutList(queue) {
  if (!may("results", queue)) return card(undefined, lacks("consume", queue));
  const open = async (_, key) => {
    if (key) visit(link({ queue, id: (await call("get", { queue, key, bodies: false })).message.id }));
  };
  const about = "Your token may not list messages, but it may read one that is kept, by its id or key.";
  const form = new SearchForm(queue, ["id", "key"], open);
  return card("Open a kept message", h("p", { class: "padded muted" }, about), form.node);
}

export class MessagesView {
  #head = h("div", { class: "stack tight padded" });
  #form;
  #table = new LiveTable({ label: "Messages", key: ({ id }) => id, empty: () => this.#nothing() });
  #pager = h("div");
  #survey;
  #causes;
  #bulk;
  #query;
  #offset;
  #counts;

  constructor({ queue, state }, leaving) {
    Object.assign(this, { queue, state, allowed: may("consume", queue) });
    if (!this.allowed) {
      this.node = withoutList(queue);
      return;
    }
    this.#survey = new Survey({ state, words: WORDS, draw: (listing) => this.#draw(listing) }, leaving);
    this.#bulk = new Bulk(this, leaving, () => this.#beginAgain());
    const changeGroup = (op, cause) => this.#changeMatches(op, { cause, match: { cause } });
    if (state === "dead") this.#causes = new Causes(queue, leaving, changeGroup);
    this.#form = new SearchForm(queue, Object.keys(FIELDS), (field, text) => this.#search(field, text));
    const results = [this.#survey.node, this.#table.node, this.#pager];
    const list = h(
      "section",
      { class: "card messages", "aria-label": "List" },
      this.#head,
      this.#form.node,
      results,
    );
    this.node = h("div", { class: "stack", hidden: true }, this.#causes?.node, list, this.#bulk.node);
  }

  go(place) {
    if (!this.allowed) return;
    this.#causes?.go(place);
    const [query, offset, before] = [queryAt(place), place.offset ?? 0, this.#query];
    const isSame = JSON.stringify(query) === JSON.stringify(before);
    if (isSame && offset === this.#offset) return;
    [this.#query, this.#offset] = [query, offset];
    if (isSame && this.#survey.isDeep && offset >= this.#survey.job.first) {
      this.#survey.job.offset = offset;
      return this.#survey.resume();
    }
    this.#survey.begin(() => new Listing(this.queue, this.state, query.match, this.#offset));
    if (isSame) return;
    this.#bulk.dropQuestion();
    this.#form.show(query);
    this.#table.node.hidden = this.#pager.hidden = Boolean(query.problem);
    if (before && query.cause !== undefined && before.cause === undefined) scrollTo(0, 0);
  }

  async read(signal, counts) {
    if (!this.allowed) return;
    this.#counts = counts;
    const withCauses = this.#causes && this.#query.cause === undefined && counts.dead > 0;
    await Promise.all([withCauses && this.#causes.survey.read(counts), this.#survey.read(counts)]);
    signal.throwIfAborted();
    // All at once, so that a position which is being restored does not move again.
    this.node.hidden = false;
    if (!this.#causes) return;
    if (!withCauses && this.#causes.node.contains(document.activeElement)) this.#focusList();
    this.#causes.node.hidden = !withCauses;
  }

  #focusList() {
    this.#head.querySelector("h2")?.focus({ preventScroll: true });
  }

  #search(field, search) {
    if (!search && !this.#query.text) return;
    this.#query = { cause: this.#query.cause }; // The same search is run anew.
    push({ by: search && field, search, offset: 0 });
  }

  #beginAgain() {
    this.#survey.begin();
    this.#causes?.survey.begin();
  }

  #changeMatches(op, query) {
    const among = inState(this.#counts, this.state);
    return this.#bulk.run(op, { match: query.match, which: whichAre(query), among });
  }

  async #changeListed(op, query) {
    if (query.match) await this.#changeMatches(op, query);
    else if (await changeAll(op, this)) {
      this.#beginAgain();
      await refresh();
    }
    // The button goes with the last message.
    if (document.activeElement === document.body) this.#focusList();
  }

  async #changeOne(act, message) {
    if (!(await act(this.queue, message))) return;
    this.#survey.job.drop(message);
    await refresh();
  }

  #actionsFor(message) {
    const offer = (label, act, kind) => actionButton(label, () => this.#changeOne(act, message), kind);
    if (message.state === "delayed") return may("produce", this.queue) && offer("Run now…", runNow);
    const mayChange = message.state === "dead" && may("admin", this.queue);
    return mayChange && [offer("Redrive", redrive), offer("Delete…", deleteOne, "danger")];
  }

  #draw(listing) {
    const { queue, state } = this;
    const { page, offset, found, finished } = listing;
    if (finished && offset && offset >= found) {
      return amend({ offset: PAGE * Math.max(0, Math.ceil(found / PAGE) - 1) });
    }
    this.#table.columns = [
      { title: "Message", cell: ({ id }) => linkTo({ queue, id }, String(id)) },
      ...TITLES[listing.inAnyState ? "any" : state].map((title) => ({ title, ...COLUMNS[title] })),
      { title: "Actions", ...optional((message) => this.#actionsFor(message), "actions") },
    ];
    this.#table.show(page);
    patch(this.#head, this.#heading(listing));
    const total = this.#query.match ? finished && found : Math.max(found, inState(this.#counts, state));
    patch(
      this.#pager,
      pager({
        text:
          page.length &&
          `${count(offset + 1)}–${count(offset + page.length)}${total ? ` of ${count(total)}` : ""}`,
        previous: offset > 0 && { offset: Math.max(0, offset - PAGE) },
        next: found > offset + PAGE && { offset: offset + PAGE },
      }),
    );
  }

  #heading({ page, found, finished, wantsMore, inAnyState }) {
    const { queue, state } = this;
    const query = this.#query;
    const { match, cause, problem } = query;
    const matches = counted(finished || wantsMore ? found : found - 1, "match", "matches");
    const title = finished ? matches : wantsMore ? `${matches} so far` : `More than ${matches}`;
    // A lease is its worker's to end, and done messages go only all at once.
    const mayChange = may("admin", queue) && !problem && state !== "leased" && !(match && state === "done");
    const which = match ? "all matches" : "all";
    const offer = (verb, op, kind) =>
      actionButton(`${verb} ${which}…`, () => this.#changeListed(op, query), kind);
    const actions = mayChange &&
      page.some((message) => message.state === state) && [
        state === "dead" && offer("Redrive", "redrive"),
        offer("Delete", "purge", "danger"),
      ];
    return [
      cause !== undefined &&
        h(
          "div",
          { class: "chosen-cause", "data-key": "cause" },
          h("p", {}, causeText(cause)),
          buttonLink({ queue, state }, "All causes"),
        ),
      h(
        "div",
        { class: "buttons" },
        h(
          "h2",
          { class: "spacer", tabindex: -1, "aria-live": "polite" },
          match ? title : `${capital(nounOf(state))}s`,
          inAnyState && ", in any state",
        ),
        h("div", { class: "buttons" }, actions),
      ),
      !match && state !== "dead" && found > 0 && h("p", { class: "muted" }, MEANINGS[state]),
    ];
  }

  #nothing() {
    if (!this.#survey.job.finished) return undefined;
    if (!this.#query.match) return emptyState(`No ${nounOf(this.state)}s`, MEANINGS[this.state]);
    const scope = this.#survey.job.inAnyState ? "messages" : `${nounOf(this.state)}s`;
    return emptyState("No message matches", `All ${scope} of this queue were searched.`);
  }
}
