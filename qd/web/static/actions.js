// How the user changes things: buttons that act once, questions, progress, and word of what came of it.

import { call } from "./api.js";
import { button, h, patch, replace } from "./dom.js";
import { sentence } from "./format.js";
import { refresh } from "./route.js";

const TOAST_MS = 6000;
/** A button rests after a press, since the second of a double tap would find it with a new meaning. */
const DOUBLE_PRESS_MS = 400;

const toast = document.getElementById("toast");
let fading, failure;

export function tell(text) {
  clearTimeout(fading);
  failure = undefined;
  toast.classList.remove("failed");
  replace(toast, text && h("span", {}, text));
  if (text) fading = setTimeout(() => tell(""), TOAST_MS);
}

/** It stays until it is dismissed, the user moves on, or the outage that caused it ends. */
export function tellFailure(error) {
  if (error.name === "AbortError") return;
  tell("");
  failure = error;
  toast.classList.add("failed");
  replace(
    toast,
    h("span", {}, sentence(error)),
    button("Dismiss", () => tell("")),
  );
}

/** With `code`, only a failure of that kind. */
export function dismissFailure(code) {
  if (failure && (!code || failure.code === code)) tell("");
}

/** Ignores presses until `act` has ended, and tells of whatever it throws. */
export function actionButton(label, act, kind) {
  const onclick = async ({ currentTarget: pressed, detail: clicks }) => {
    if (clicks > 1 || pressed.ariaBusy) return;
    // Not `disabled`, which would drop the focus.
    pressed.ariaBusy = pressed.ariaDisabled = true;
    const rested = new Promise((done) => setTimeout(done, DOUBLE_PRESS_MS));
    try {
      await act();
    } catch (error) {
      tellFailure(error);
    }
    await rested;
    pressed.ariaBusy = pressed.ariaDisabled = null;
  };
  return button(label, onclick, kind);
}

/** Calls an operation, tells what `describe` makes of its result, and has the page read again. */
export async function change(op, args, describe) {
  const result = await call(op, args);
  try {
    tell(describe(result));
  } finally {
    await refresh();
  }
  return result;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * Resolves to whether the user went ahead. `submit(form)` runs while the dialog is still open, so that what
 * it throws is shown there and nothing typed is lost.
 */
export function ask({ title, content, verb, kind = "primary", submit, role = "dialog" }) {
  const problem = h("p", { class: "alarming", role: "alert" });
  // The second click of the double click that opened the dialog may land on either button.
  const once = (event) => event.detail > 1 && event.preventDefault();
  const accept = h("button", { class: `solid ${kind}`, onclick: once }, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    if (accept.ariaDisabled) return;
    accept.ariaDisabled = true;
    try {
      await submit?.(event.target);
      dialog.close("yes");
    } catch (error) {
      if (dialog.open) patch(problem, sentence(error));
      else tellFailure(error);
    }
    accept.ariaDisabled = null;
  };
  const dialog = h(
    "dialog",
    { role, "aria-labelledby": "question", "aria-describedby": role === "alertdialog" && "consequence" },
    h(
      "form",
      { class: "stack", onsubmit },
      h("h2", { id: "question" }, title),
      h("div", { id: "consequence", class: "stack tight" }, content),
      problem,
      // The harmless button comes first, so it has the focus.
      h(
        "div",
        { class: "buttons" },
        button("Go back", ({ detail }) => detail > 1 || dialog.close()),
        accept,
      ),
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

export function confirmed(title, consequence, verb, kind = "danger") {
  return ask({ title, content: h("p", {}, consequence), verb, kind, role: "alertdialog" });
}

/** A bar with Stop, which shows while some long work runs. */
export class Progress {
  #text = h("span");
  #bar = h("progress", { "aria-label": "Progress" });
  #stopping = new AbortController();
  #stop = button("Stop", () => this.stop());
  node = h("div", { class: "progress", hidden: true }, this.#text, this.#bar, this.#stop);

  /** `leaving` is the signal of its page. */
  constructor(leaving) {
    leaving.addEventListener("abort", () => this.stop());
  }

  stop() {
    this.#stopping.abort();
  }

  /**
   * Stops any earlier work, and runs `work(signal, report)`, which calls `report(text, done, total)`.
   * Resolves to whether it ran to its end unstopped.
   */
  async run(work) {
    this.stop();
    const mine = (this.#stopping = new AbortController());
    const opener = document.activeElement;
    const report = (text, done, total) => {
      if (mine !== this.#stopping) return;
      this.node.hidden = false;
      patch(this.#text, text);
      if (total) this.#bar.value = Math.min(1, done / total);
      else this.#bar.removeAttribute("value");
    };
    try {
      await work(mine.signal, report);
    } catch (error) {
      if (error.name !== "AbortError") throw error;
    } finally {
      if (mine === this.#stopping) {
        if (document.activeElement === this.#stop) opener.focus({ preventScroll: true });
        this.node.hidden = true;
      }
    }
    return !mine.signal.aborted;
  }
}
