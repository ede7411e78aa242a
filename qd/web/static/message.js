// One message in full, in a panel over its queue's page.

import { cancel, redrive } from "./actions.js";
import { call } from "./api.js";
import { readable, resultOf, sizeOf, toBlob } from "./body.js";
import { button, facts, h, replace } from "./dom.js";
import { moment, relative, sentence, size, visible } from "./format.js";
import { link } from "./route.js";

const DOWNLOAD_MS = 60_000;

const when = (atMs) => atMs && `${moment(atMs)} (${relative(atMs)})`;
const text = (value) => value && visible(value);

function download(content, name) {
  const href = URL.createObjectURL(toBlob(content));
  h("a", { href, download: `${name}.${content.body === undefined ? "bin" : "txt"}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

const remark = (title, why) => [h("h3", {}, title), h("p", {}, why)];

function section(title, content, save) {
  const { kind, text: shown, cut } = readable(content);
  const about = `${kind}, ${size(sizeOf(content))}${cut ? "; only the beginning is shown" : ""}`;
  return [
    h("div", { class: "heading" }, h("h3", {}, title), h("span", { class: "muted spacer" }, about), save),
    shown && h("pre", { class: `${title.toLowerCase()} ${kind}` }, shown),
  ];
}

function bodySection(message) {
  if (message.damaged) return remark("Body", "The stored body fails its checksum.");
  if (!("body" in message || "body_base64" in message))
    return remark("Body", "It is left out, since it does not fit one reply with the result.");
  const save = button("Download", () => download(message, `message-${message.id}`));
  return section("Body", message, save);
}

function resultSection(message) {
  if (message.result_lost) return remark("Result", "The stored result fails its checksum.");
  const result = resultOf(message);
  const save = button("Download result", () => download(result, `result-${message.id}`));
  return result && section("Result", result, save);
}

function failure({ attempt, at_ms, holder, error }) {
  return [
    h("p", { class: "muted" }, `Attempt ${attempt}, ${when(at_ms)}, held by `, text(holder)),
    error && h("pre", { class: "failure" }, visible(error)),
  ];
}

function lapses({ ended_at_ms, keep_ms, flow }) {
  if (!keep_ms) return "With its flow";
  return when(ended_at_ms + keep_ms) + (flow ? ", or with its flow if that is later" : "");
}

function details(queue, message) {
  const { flow } = message;
  const headers = Object.entries(message.headers ?? {}).map((pair) => pair.map((it) => visible(it)));
  // A job that succeeded in the end has its errors among its failures.
  const error = message.outcome !== "acked" && message.error;
  return [
    error && [h("h3", {}, "Error"), h("pre", { class: "error" }, visible(error))],
    facts([
      ["Queue", text(queue)],
      ["Flow", flow && h("a", { href: link({ flow }), class: "name" }, text(flow))],
      ["Schedule", text(message.schedule)],
      ["Scheduled for", when(message.scheduled_at_ms)],
      ["Topic", text(message.topic)],
      ["Tenant", text(message.tenant)],
      ["Outcome", message.outcome],
      ["Progress", text(message.progress)],
      ["Put", when(message.put_at_ms)],
      ["Due", when(message.due_at_ms)],
      ["Attempts", String(message.attempt)],
      ["Last taken", when(message.taken_at_ms)],
      ["Ended", when(message.ended_at_ms)],
      ["Lapses", message.outcome && lapses(message)],
      ["Held by", text(message.holder)],
      ["Lease ends", when(message.deadline_at_ms)],
      ["Priority", message.priority?.toString()],
      ["Group", text(message.group)],
      ["Key", text(message.key)],
    ]),
    resultSection(message),
    message.failures?.length > 0 && [h("h3", {}, "Failures"), message.failures.map(failure)],
    headers.length > 0 && [h("h3", {}, "Headers"), facts(headers)],
    bodySection(message),
  ];
}

/** Returns the open dialog. `onAction` gets the promise of an action that the user chose. */
export function showMessage(queue, id, onAction) {
  const badge = h("span", { class: "spacer" });
  const actions = h("div", { class: "buttons" });
  const content = h("div", { class: "stack", tabindex: 0 }, h("p", { class: "muted" }, "Reading…"));
  const close = button("Close", () => dialog.close());
  const dialog = h(
    "dialog",
    { class: "panel", "aria-labelledby": "message", closedby: "any" },
    h("header", {}, h("h2", { id: "message" }, `Message ${id}`), badge, actions, close),
    content,
  );
  const act = (action) => () => {
    dialog.close();
    onAction(action());
  };
  call("get", { queue, id }).then(
    ({ message, state }) => {
      replace(badge, h("span", { class: `key ${state}` }, state));
      replace(
        actions,
        state === "dead" &&
          button(
            "Redrive",
            act(() => redrive(queue, [id])),
            "solid primary",
          ),
        state !== "done" &&
          button(
            "Cancel message…",
            act(() => cancel(queue, message, state)),
            "danger",
          ),
      );
      replace(content, details(queue, message));
    },
    (error) => replace(content, h("p", {}, sentence(error))),
  );
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
