// The settings of a queue: their exact values, what they mean, and a way to change each.

import { actionButton, ask } from "./actions.js";
import { configure } from "./controls.js";
import { h } from "./dom.js";
import { count, exactDuration, figure, size } from "./format.js";
import { may } from "./session.js";
import { LiveTable } from "./table.js";
import { card } from "./widgets.js";

/** What each means, and what 0 means if it is special. */
const SETTINGS = {
  lease_ms: ["How long a worker may hold a message, unless it asks for another time, before it is retried."],
  max_attempts: ["A message becomes a dead letter when this many attempts have failed.", "no limit"],
  backoff_ms: ["The wait before the first retry. It doubles with each attempt."],
  backoff_max_ms: ["The longest wait before a retry."],
  concurrency: ["How many messages all workers together may hold at once.", "no limit"],
  rate_per_s: ["How many messages are delivered each second.", "no limit"],
  rate_burst: ["How many deliveries a rate may save up.", "one second's worth"],
  tenant_concurrency: ["How many messages of each tenant may be held at once.", "no limit"],
  tenant_rate_per_s: ["How many messages of each tenant are delivered each second.", "no limit"],
  max_messages: ["New messages are refused once the queue holds this many.", "no limit"],
  max_bytes: ["New messages are refused once the queue's bodies are this large.", "no limit"],
  ttl_ms: ["A new message is dropped if no worker has taken it after this long.", "off"],
  dedup_ms: ["A new message's key keeps out duplicates for at least this long.", "off"],
  keep_ms: ["How long a new message stays readable after its end.", "off"],
};

function shown({ setting, value }) {
  const [, zero] = SETTINGS[setting];
  if (!value && zero) return h("span", { class: "zero" }, zero);
  if (setting.endsWith("_ms")) return exactDuration(value);
  if (setting.endsWith("_bytes") && value >= 1024) return `${size(value)} (${count(value)} bytes)`;
  return figure(value);
}

function edit(queue, { setting, value }) {
  const [meaning, zero] = SETTINGS[setting];
  const isTime = setting.endsWith("_ms");
  const step = isTime ? 0.001 : setting.endsWith("_per_s") ? "any" : 1;
  const input = h("input", {
    type: "number",
    min: 0,
    step,
    required: true,
    value: isTime ? value / 1000 : value,
  });
  const label = `${isTime ? "Seconds" : "Value"}${zero ? ` (0 is ${zero})` : ""}`;
  const submit = () => {
    const wanted = isTime ? Math.round(1000 * input.valueAsNumber) : input.valueAsNumber;
    return configure(queue, { settings: { [setting]: wanted } }, `Changed ${setting}.`);
  };
  const content = [h("p", { class: "muted" }, meaning), h("label", { class: "field" }, label, input)];
  return ask({ title: `Change ${setting}`, content, verb: "Save", submit });
}

export class Settings {
  constructor({ queue }) {
    const changeButton = (row) => actionButton("Change", () => edit(queue, row));
    this.table = new LiveTable({
      label: "Settings",
      key: (row) => row.setting,
      columns: [
        {
          title: "Setting",
          cell: ({ setting }) => [h("code", {}, setting), h("p", { class: "muted" }, SETTINGS[setting][0])],
        },
        { title: "Value", cell: shown },
        { title: "Actions", kind: "actions", cell: changeButton, when: () => may("admin", queue) },
      ],
    });
    this.node = h("div", { class: "settings" }, card(undefined, this.table.node));
  }

  read(_, { settings }) {
    this.table.show(Object.keys(SETTINGS).map((setting) => ({ setting, value: settings[setting] })));
  }
}
