// What the user can change. Each action asks first if it cannot be undone, says what came of it, and
// resolves to whether it reached the daemon and was allowed.

import { call } from "./api.js";
import { button, h, replace } from "./dom.js";
import { counted, sentence, visible } from "./format.js";

const TOAST_MS = 6000;
const DEPENDANTS = " In a flow, whatever needs the success of such a message is cancelled too.";
let fading;

/** A failure stays until it is dismissed or replaced. */
export function tell(text, failed = false) {
  const toast = document.getElementById("toast");
  clearTimeout(fading);
  toast.classList.toggle("failed", failed);
  replace(toast, text && h("span", {}, text), failed && button("Dismiss", () => tell("")));
  if (text && !failed) fading = setTimeout(() => tell(""), TOAST_MS);
}

function confirmed(question, consequence, verb, kind = "danger") {
  const dialog = h(
    "dialog",
    {
      class: "question",
      role: "alertdialog",
      "aria-labelledby": "question",
      "aria-describedby": "consequence",
    },
    h("h2", { id: "question" }, question),
    h("p", { id: "consequence" }, consequence),
    // The harmless button comes first, so it has the focus.
    h(
      "div",
      { class: "buttons" },
      button("Go back", () => dialog.close()),
      button(verb, () => dialog.close("yes"), `solid ${kind}`),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

async function change(op, args, describe) {
  try {
    tell(describe(await call(op, args)));
    return true;
  } catch (error) {
    tell(sentence(error), true);
    return false;
  }
}

const named = (queue) => h("b", { class: "name" }, visible(queue));

export function setPaused(queue, paused) {
  const outcome = paused ? "Paused. Puts go on; deliveries wait." : "Resumed.";
  return change("configure", { queue, settings: { paused } }, () => outcome);
}

export function redrive(queue, ids) {
  const which = ids ? { ids } : { all: true };
  return change("redrive", { queue, ...which }, ({ count }) => `Redrove ${counted(count, "message")}.`);
}

/** Without `ids`, all that are dead by then. */
export async function redriveMany(queue, count, ids) {
  const consequence = ["They go to the back of ", named(queue), ", with their attempts and errors cleared."];
  const question = `Redrive ${counted(count, "dead message")}?`;
  return (await confirmed(question, consequence, "Redrive", "primary")) && redrive(queue, ids);
}

export async function purge(queue, state, count) {
  const consequence = [
    `Every ${state} message in `,
    named(queue),
    " is deleted for good, including any that the list does not show or that arrive meanwhile.",
    state === "done" ? " Flows lose the results of those that are their members." : DEPENDANTS,
  ];
  if (!(await confirmed(`Purge ${counted(count, `${state} message`)}?`, consequence, "Purge"))) return false;
  return change("purge", { queue, state }, (result) => `Purged ${counted(result.count, "message")}.`);
}

export async function cancel(queue, { id, flow }, state) {
  const force = state === "leased";
  const consequence = [
    "It is never delivered from ",
    named(queue),
    " again.",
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
