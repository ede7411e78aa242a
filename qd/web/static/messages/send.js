// Sending a test message.

import { ask, tell } from "../actions.js";
import { call, newOnce } from "../api.js";
import { h, patch } from "../dom.js";
import { duration, visible } from "../format.js";
import { link, refresh, visit } from "../route.js";
import { may } from "../session.js";
import { name, notice } from "../widgets.js";
import { isJson, looksLikeJson } from "./body.js";
import { statsForQuestion } from "./changes.js";
import { parseHeader } from "./listing.js";

const KEEP_MS = 3_600_000;
const LONGEST_DELAY_S = 365 * 86_400;
const VERBATIM = { autocapitalize: "off", autocorrect: "off", spellcheck: "false" };

function headersIn(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const headers = new Map();
  for (const [header, value] of lines.map((line) => parseHeader(line.trim()).map((it) => it.trim()))) {
    if (headers.has(header)) throw new Error(`The header ${header} is given twice`);
    headers.set(header, value);
  }
  return Object.fromEntries(headers);
}

export async function sendTestMessage(queue) {
  const { settings } = await statsForQuestion(queue);
  // Keeping it is of use only to someone who may then read it.
  const keep_ms = may("results", queue) ? Math.max(KEEP_MS, settings.keep_ms) : undefined;
  const hint = h("p", { class: "muted", role: "status" });
  const check = () =>
    patch(
      hint,
      looksLikeJson(body.value) && !isJson(body.value) && "This is not valid JSON. It is sent as typed.",
    );
  const body = h("textarea", { rows: 5, required: true, autofocus: true, oninput: check, ...VERBATIM });
  const headers = h("textarea", { rows: 2, placeholder: "NAME=VALUE, one on each line", ...VERBATIM });
  const delay = h("input", {
    type: "number",
    min: 0,
    max: LONGEST_DELAY_S,
    step: "any",
    inputmode: "decimal",
  });

  /** For each message whose reply was lost. Sending it again with the same `once` stores no second one. */
  const unanswered = new Map();
  let id;
  const submit = async () => {
    const delay_ms = Math.round(1000 * delay.value) || undefined;
    const args = { queue, body: body.value, headers: headersIn(headers.value), delay_ms, keep_ms };
    const identity = JSON.stringify(args);
    if (!unanswered.has(identity)) unanswered.set(identity, newOnce());
    try {
      [id] = (await call("put", { ...args, once: unanswered.get(identity) })).ids;
    } catch (error) {
      if (error.code === "unreachable") error.message += " Send it again unchanged: it will not be doubled.";
      // The daemon would remember this refusal, too.
      if (["queue_full", "disk_full"].includes(error.code)) unanswered.delete(identity);
      throw error;
    }
    tell(`Sent message ${id} to ${visible(queue)}.`);
  };
  const content = [
    notice("warning", "This is a real message. The workers of ", name(queue), " will get it and act on it."),
    h("label", { class: "field" }, "Body", body),
    hint,
    h("label", { class: "field" }, "Headers (optional)", headers),
    h("label", { class: "field" }, "Delay in seconds (optional)", delay),
    h(
      "p",
      { class: "muted" },
      keep_ms
        ? `It is kept for ${duration(keep_ms)} after it ends, so that you can see what became of it.`
        : "Your token may not read messages, so you will not see what becomes of it.",
    ),
  ];
  if (!(await ask({ title: "Send a test message", content, verb: "Send", submit }))) return;
  if (keep_ms) visit(link({ queue, id }));
  else await refresh();
}
