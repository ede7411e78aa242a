// The page of one message, which follows it until it is gone.

import { actionButton } from "../actions.js";
import { call } from "../api.js";
import { h, patch, replace } from "../dom.js";
import { capital, count, exactDuration, size, visible } from "../format.js";
import { refresh } from "../route.js";
import { may } from "../session.js";
import { badge, card, emptyState, facts, heading, lacks, linkTo, name, notice, time } from "../widgets.js";
import { contentCard } from "./body.js";
import { cancel, deleteOne, redrive, runNow } from "./changes.js";
import { isKept, outcomeBadge, standing, timeline, toneOf } from "./timeline.js";

const INPUTS_SHOWN = 20;
const STUCK = " The flow has failed, and goes on only when its dead letters are redriven.";
const LAST_SEEN = {
  ready: "It was ready, so most likely a worker has finished it. It may also have expired or been removed.",
  leased: "A worker held it, so most likely that has finished it. It may also have been cancelled.",
  delayed: "It was delayed. It has since run, or been cancelled, replaced or deleted.",
  dead: "It was a dead letter. It has since been deleted, or redriven and finished.",
};

const padded = (...content) => h("div", { class: "padded stack tight" }, content);
const remark = (title, text) => card(title, padded(h("p", { class: "muted" }, text)));

const isRefusal = ({ code }) => code === "not_found" || code === "forbidden";

/** Undefined if there is no such thing, or the token may not see it. */
async function ifThere(reading) {
  try {
    return await reading;
  } catch (error) {
    if (!isRefusal(error)) throw error;
  }
}

function keptUntil({ state, ended_at_ms, keep_ms, flow }) {
  if (!keep_ms) return flow ? "As long as its flow" : "No";
  const own =
    state === "done"
      ? ["Lapses ", time(ended_at_ms + keep_ms)]
      : `For ${exactDuration(keep_ms)} after its end`;
  return [own, flow && ", or with its flow if that is later"];
}

function bodyCard(message) {
  if (message.damaged) return remark("Body", "The stored body is damaged: it fails its checksum.");
  return contentCard("Body", message, "body") ?? remark("Body", "It does not fit one reply with the result.");
}

function resultCard(message) {
  if (message.result_lost) return remark("Result", "The stored result is damaged: it fails its checksum.");
  return contentCard("Result", message, "result");
}

export class MessagePage {
  #live = h("div", { class: "stack" });
  #content = h("div", { class: "stack" });
  node = h("div", { class: "stack story" }, this.#live, this.#content);
  /** As it was last seen, with its `state` and without its body and result. */
  #message;
  /** Its flow's `status` and `counts`, and its first `inputs`. */
  #flow;
  /** Whether it was done when its content was fetched. Only a result can come later. */
  #fetchedDone;
  /** What this page did that may have ended it. */
  #endedBy;
  /** The code with which `get` was refused. Asking again would only count in the metrics. */
  #refusal;

  constructor({ queue, id }) {
    Object.assign(this, { queue, id, title: `Message ${id} · ${visible(queue)}` });
    patch(this.#live, this.#heading());
  }

  async read(signal) {
    if (!may("results", this.queue)) return this.#drawAbsent(lacks("consume", this.queue));
    try {
      if (!this.#refusal) await this.#follow(signal);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      this.#refusal = error.code;
    }
    if (this.#refusal === "not_found") this.#drawGone();
    else if (this.#refusal) this.#drawUnkept();
  }

  async #follow(signal) {
    const { queue, id } = this;
    const [{ message, state }, stats] = await Promise.all([
      call("get", { queue, id, bodies: false }, { signal }),
      call("stats", { queue }, { signal }),
    ]);
    if (message.flow) await this.#readFlow(message.flow, signal);
    this.#message = { ...message, state };
    this.#draw(stats);
    await this.#readContent(signal);
  }

  async #readContent(signal) {
    const { state, result_size, result_lost } = this.#message;
    const hasResult = state === "done" && (result_size !== undefined || result_lost);
    if (this.#fetchedDone || (this.#fetchedDone === false && !hasResult)) return;
    if (!this.#content.hasChildNodes()) replace(this.#content, remark("Body", "Reading…"));
    const whole = await call("get", { queue: this.queue, id: this.id }, { signal });
    this.#fetchedDone = whole.state === "done";
    replace(this.#content, resultCard(whole.message), bodyCard(whole.message));
  }

  /** Inputs come with their results, so they are read again only when the flow has moved. */
  async #readFlow(flow, signal) {
    const { status, counts } = (await ifThere(call("flow", { name: flow }, { signal }))) ?? {};
    if (JSON.stringify(counts) === JSON.stringify(this.#flow?.counts)) return;
    const args = { queue: this.queue, id: this.id, max: INPUTS_SHOWN };
    this.#flow = counts && { status, counts, inputs: await ifThere(call("inputs", args, { signal })) };
  }

  #heading(badges, actions) {
    const { queue } = this;
    const state = may("consume", queue) && this.#message?.state;
    const trail = [["Overview", {}], [name(queue), { queue }], state && [capital(state), { queue, state }]];
    return heading({ title: `Message ${this.id}`, trail: trail.filter(Boolean), badges, actions });
  }

  #actions() {
    const [queue, message] = [this.queue, this.#message];
    const offer = (label, act, kind, ending) => {
      const press = async () => {
        if ((await act(queue, message)) && ending) {
          this.#endedBy = ending;
          await refresh();
        }
        if (document.activeElement === document.body) this.node.querySelector("h1").focus();
      };
      // By its key, a button never turns into another under the finger.
      return h("span", { "data-key": label }, actionButton(label, press, kind));
    };
    const [state, isAdmin] = [message.state, may("admin", queue)];
    if (state === "done" || !may("produce", queue)) return undefined;
    return [
      state === "dead" && isAdmin && offer("Redrive", redrive, "solid primary"),
      state === "delayed" && offer("Run now…", runNow, "solid primary"),
      isAdmin && state !== "leased"
        ? offer("Delete…", deleteOne, "danger", "You deleted it.")
        : offer("Cancel message…", cancel, "danger", "You cancelled it."),
    ];
  }

  #draw(stats) {
    const message = this.#message;
    const isStuck = message.state === "waiting" && this.#flow?.status === "failed";
    patch(
      this.#live,
      this.#heading(outcomeBadge(message), this.#actions()),
      notice(toneOf(message), standing(message, stats), isStuck && STUCK),
      this.#cards({ ahead: true }, stats),
    );
  }

  #drawGone() {
    const message = this.#message;
    if (!message) {
      const why = "It has finished, was cancelled or deleted, or never was in this queue.";
      return this.#drawAbsent(emptyState("This message is gone, or never existed", why, this.#howToKeep()));
    }
    const kept =
      message.state === "done" ? "Its time to be kept has ended, or it was deleted." : "It was deleted.";
    const why = this.#endedBy ?? (isKept(message) ? kept : LAST_SEEN[message.state]);
    patch(
      this.#live,
      this.#heading(badge("gone")),
      notice("neutral", h("b", {}, "This message is gone. "), why, " Below is how it was last seen."),
      this.#cards({ ahead: false }),
    );
    if (this.#fetchedDone === undefined) replace(this.#content);
  }

  #drawUnkept() {
    const why = "Your token has the right results, which shows only messages that are kept. This one is not.";
    this.#drawAbsent(
      emptyState("Your token may not read this message", why, "Sign in with one that has consume."),
    );
  }

  #drawAbsent(explanation) {
    patch(this.#live, this.#heading(), h("div", { class: "card" }, explanation));
  }

  /** With `stats`, it knows whether the queue has begun to keep messages. */
  #howToKeep(stats) {
    if (stats?.settings.keep_ms) return "Messages that are put into this queue now are kept.";
    return [
      ["To have the whole story of later messages, give the queue a ", h("code", {}, "keep_ms"), " in "],
      [linkTo({ queue: this.queue, tab: "settings" }, "its settings"), "."],
    ];
  }

  #cards(options, stats) {
    const message = this.#message;
    const headers = Object.entries(message.headers ?? {}).map((pair) => pair.map(name));
    const unkept = h(
      "p",
      { class: "muted" },
      "This message is not kept: qd records only its latest error, and forgets it as soon as it ends. ",
      this.#howToKeep(stats),
    );
    return h(
      "div",
      { class: "story-columns" },
      card("Story", padded(timeline(message, this.queue, options), !isKept(message) && unkept)),
      h(
        "div",
        { class: "stack" },
        message.flow && this.#flowCard(),
        card("Details", padded(this.#details())),
        headers.length > 0 && card("Headers", padded(facts(headers))),
      ),
    );
  }

  #details() {
    const { queue } = this;
    const { schedule, topic, tenant, key, group, priority, attempt, state, ...message } = this.#message;
    const others = (by, search) =>
      may("consume", queue) ? linkTo({ queue, state, by, search }, name(search)) : name(search);
    const scheduledAt = message.scheduled_at_ms ?? message.due_at_ms;
    return facts([
      ["Queue", linkTo({ queue }, name(queue))],
      ["Schedule", schedule && linkTo({ page: "schedules", queue, filter: schedule }, name(schedule))],
      ["Scheduled for", schedule && time(scheduledAt, { exact: true })],
      ["Topic", topic && linkTo({ page: "subscriptions", queue }, name(topic))],
      ["Tenant", tenant && linkTo({ page: "tenants", queue, filter: tenant }, name(tenant))],
      ["Key", key && others("key", key)],
      ["Group", group && others("group", group)],
      ["Priority", priority && count(priority)],
      ["Attempts", count(attempt)],
      ["Size", size(message.size)],
      ["Kept", keptUntil(this.#message)],
    ]);
  }

  #flowCard() {
    const { flow, state } = this.#message;
    if (!this.#flow)
      return remark("Flow", [name(flow), " has queues that your token may not read, or is forgotten."]);
    const { status, counts, inputs } = this.#flow;
    const input = (it) =>
      h("li", { "data-key": it.id }, [
        linkTo({ queue: it.queue, id: it.id }, `Message ${it.id}`),
        " in ",
        name(it.queue),
        " ",
        outcomeBadge(it),
      ]);
    return card(
      "Flow",
      padded(
        h("p", {}, linkTo({ flow }, name(flow)), " ", badge(status, status)),
        h(
          "p",
          { class: "muted" },
          `${count(counts.acked)} of its ${count(counts.total)} messages have succeeded.`,
        ),
        inputs?.messages.length > 0 && [
          h("h3", {}, state === "waiting" ? "This one waits for" : "This one came after"),
          h("ul", { class: "inputs" }, inputs.messages.map(input)),
          inputs.cursor !== null && h("p", {}, linkTo({ flow }, "See the rest in the flow")),
        ],
      ),
    );
  }
}
