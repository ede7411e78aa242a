// What can be done to one message, or in one step to all in a state. Each resolves to whether it was done.

import { change, confirmed } from "../actions.js";
import { call } from "../api.js";
import { counted, inState } from "../format.js";
import { events } from "../route.js";
import { name, time } from "../widgets.js";

const DEPENDANTS = " In a flow, whatever needs the success of such a message is cancelled too.";

export const nounOf = (state) => (state === "dead" ? "dead letter" : `${state} message`);

/** The words for each op that takes many messages. */
export const WORDS = {
  redrive: {
    verb: "Redrive",
    doing: "Redriving",
    did: "Redrove",
    done: "redriven",
    kind: "primary",
    consequence: (queue) => [
      ["Each goes to the back of ", name(queue), " to be tried anew, with its attempts and error cleared. "],
      "If the cause is not fixed yet, it will fail again.",
    ],
  },
  purge: {
    verb: "Delete",
    doing: "Deleting",
    did: "Deleted",
    done: "deleted",
    kind: "danger",
    consequence: (queue, state) => [
      ["Each is deleted from ", name(queue), " for good."],
      state === "done" ? " Flows lose the results of those that are their members." : DEPENDANTS,
    ],
  },
};

/** It is given up if the user moves on, lest the question open over another page. */
export function statsForQuestion(queue) {
  const moved = new AbortController();
  events.addEventListener("move", () => moved.abort(), { once: true });
  return call("stats", { queue }, { signal: moved.signal });
}

export function confirmedFor(op, { queue, state }, number, which) {
  const { verb, kind, consequence } = WORDS[op];
  return confirmed(
    `${verb} ${counted(number, nounOf(state))}?`,
    [which, consequence(queue, state)],
    verb,
    kind,
  );
}

export async function changeAll(op, { queue, state }) {
  const number = inState(await statsForQuestion(queue), state);
  const which = "That is all of them, and any that join them before you answer. ";
  if (!(await confirmedFor(op, { queue, state }, number, which))) return false;
  const args = op === "purge" ? { queue, state } : { queue, all: true };
  return change(op, args, ({ count }) => `${WORDS[op].did} ${counted(count, "message")}.`);
}

/** With `ids`, either op passes over a message that has left the state. */
export const argsForIds = (op, { queue, state }, ids) => ({ queue, ids, ...(op === "purge" && { state }) });

function changeOne(op, queue, { id, state }) {
  return change(op, argsForIds(op, { queue, state }, [id]), ({ count }) => {
    if (!count) throw new Error(`Not ${WORDS[op].done}: message ${id} is no longer a ${nounOf(state)}`);
    return `${WORDS[op].did} message ${id}.`;
  });
}

export const redrive = (queue, message) => changeOne("redrive", queue, message);

/** Unlike a `cancel`, it is always in the audit trail. */
export async function deleteOne(queue, message) {
  const { id, flow } = message;
  const consequence = ["It is deleted from ", name(queue), " for good.", flow && DEPENDANTS];
  if (!(await confirmed(`Delete message ${id}?`, consequence, "Delete"))) return false;
  return changeOne("purge", queue, message);
}

export async function runNow(queue, { id, due_at_ms }) {
  const consequence = [
    ["It is due ", time(due_at_ms), ". Instead, a worker of ", name(queue), " may take it at once. "],
    "That cannot be undone.",
  ];
  if (!(await confirmed(`Run message ${id} now?`, consequence, "Run now", "primary"))) return false;
  return change("reschedule", { queue, id, delay_ms: 0 }, ({ rescheduled, state }) => {
    if (!rescheduled) throw new Error(`Not moved: message ${id} is ${state ?? "gone"}`);
    return `Message ${id} is due now.`;
  });
}

export async function cancel(queue, { id, flow, state }) {
  const force = state === "leased";
  const consequence = [
    ["It is never delivered from ", name(queue), " again."],
    force && " A worker holds it, and may still finish the job.",
    flow && DEPENDANTS,
  ];
  if (!(await confirmed(`Cancel message ${id}?`, consequence, "Cancel message"))) return false;
  return change("cancel", { queue, id, force }, (result) => {
    if (result.cancelled) return `Cancelled message ${id}.`;
    throw new Error(
      result.state === "leased"
        ? `Not cancelled: a worker has taken message ${id}`
        : `Not cancelled: message ${id} is ${result.state ?? "gone"}`,
    );
  });
}
