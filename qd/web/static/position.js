// The scroll position and the focus of each step in the history, put back after Back and after a reload.

const STORED = "qd-positions";
const MOST_STEPS = 50;
const FOCUSABLE = "a, button, input, select, summary, [tabindex]";
const main = document.querySelector("main");

let positions = new Map(JSON.parse(sessionStorage.getItem(STORED)));
let step;
/** The position to reach once the page has drawn enough, unless the user acts first. */
let wanted;
/** Until the page has read, what is there belongs to another step. */
let hasRead = false;

function describe(node) {
  const label = node.getAttribute("href") ?? node.ariaLabel ?? node.textContent;
  return JSON.stringify([node.closest("[data-key]")?.dataset.key, node.tagName, label.slice(0, 500)]);
}

function note() {
  if (!step) return;
  const focus = main.contains(document.activeElement) && describe(document.activeElement);
  positions.delete(step);
  positions.set(step, wanted ?? { top: scrollY, focus });
  positions = new Map([...positions].slice(-MOST_STEPS));
  sessionStorage.setItem(STORED, JSON.stringify([...positions]));
}

function approach() {
  if (!wanted || !hasRead) return;
  const target =
    wanted.focus && [...main.querySelectorAll(FOCUSABLE)].find((it) => describe(it) === wanted.focus);
  if (target) target.focus({ preventScroll: true });
  scrollTo(0, wanted.top);
  if (Math.abs(scrollY - wanted.top) < 1 && (!wanted.focus || target === document.activeElement))
    wanted = undefined;
}

/** Call it when the address has changed, while the old page is still there. */
export function leaveStep() {
  if (step && step === history.state?.step) return;
  note();
  if (!history.state?.step) history.replaceState({ step: Math.random() }, "");
  step = history.state.step;
  wanted = positions.get(step);
  hasRead = false;
}

/** Call it before a page is made anew at the same address. */
export function holdPosition() {
  note();
  wanted = positions.get(step);
  hasRead = false;
}

/** Call it when the page has read. */
export function regainPosition() {
  hasRead = true;
  approach();
}

export function forgetPositions() {
  positions.clear();
  sessionStorage.removeItem(STORED);
  step = wanted = undefined;
}

history.scrollRestoration = "manual";
addEventListener("pagehide", note);
for (const type of ["wheel", "keydown", "pointerdown"]) {
  addEventListener(type, () => (wanted = undefined), { capture: true, passive: true });
}
new MutationObserver(approach).observe(main, { subtree: true, childList: true, attributeFilter: ["hidden"] });
