// Shows the page that the address names, reads for it while the tab is visible, and says when it cannot.
//
// A page is made by `new Page(place, signal)`, and `signal` is aborted when it is left. It has a `node` and a
// `title`. It may have `go(place)`, which is called at first and whenever its own parameters change, and
// `read(signal)`, which is called after each `go`, after each change, and `restMs` after it last ended.

import { closeDialogs, dismissFailure, tell } from "./actions.js";
import { Failure, token } from "./api.js";
import { button, h, patch, replace } from "./dom.js";
import { sentence } from "./format.js";
import { SECTIONS, drawNavigation, drawStatus } from "./frame.js";
import { Heartbeat } from "./heartbeat.js";
import { forgetPositions, holdPosition, leaveStep, regainPosition } from "./position.js";
import { events, here } from "./route.js";
import { adopt, hello, session } from "./session.js";
import { signInForm } from "./signin.js";
import { emptyState } from "./widgets.js";

const REST_MS = 1000;
/** Figures count as live until their reading is this late. */
const OVERDUE_MS = 4000;
const REFUSALS = {
  forbidden: "Your token does not allow this",
  not_found: "Not found",
  bad_request: "This address makes no sense",
};

const main = document.querySelector("main");
const heartbeat = new Heartbeat(greeted, missed);

/** The page on show: its `identity`, `leaving`, and once it is loaded, `page`, `refusal` and `readAt`. */
let shown;
let reading = new AbortController();
let timer, outage, readError, troubled;
/** Those who wait for the next reading to end. */
const waiting = [];

function moduleAt({ page, queue, id, flow }) {
  if (Object.hasOwn(SECTIONS, page)) return [`./pages/${page}.js`, "default"];
  if (queue) return id ? ["./messages/story.js", "MessagePage"] : ["./queue.js", "QueuePage"];
  return flow ? ["./pages/flow.js", "default"] : ["./overview.js", "Overview"];
}

async function navigate() {
  if (!session.server) return;
  const place = here();
  const identity = JSON.stringify([moduleAt(place), place.queue, place.id, place.flow]);
  leaveStep();
  closeDialogs();
  dismissFailure();
  drawNavigation(place);
  if (identity !== shown?.identity) await open(identity, place);
  else shown.page?.go?.(place);
  read();
}

async function open(identity, place) {
  const arriving = !shown;
  leave();
  const mine = (shown = { identity, leaving: new AbortController() });
  const [path, name] = moduleAt(place);
  // A TypeError says that it could not be fetched.
  const module = await import(path).catch((error) => error instanceof TypeError || reportError(error));
  if (mine !== shown) return;
  mine.page = module?.[name] ? new module[name](here(), mine.leaving.signal) : unloaded(arriving);
  mine.refusal = h("div", { class: "card", hidden: true });
  replace(main, mine.page.node, mine.refusal);
  scrollTo(0, 0);
  mine.page.go?.(here());
  document.title = `${mine.page.title} · qd`;
  if (!arriving) main.querySelector("h1")?.focus({ preventScroll: true });
}

/**
 * A browser never asks twice for a module that it failed to get, so only a reload helps. Just after a load,
 * that waits for an outage to end, or a file that is missing for good would reload the page for ever.
 */
function unloaded(arriving) {
  let mayReload = !arriving;
  return {
    title: "Not loaded",
    node: emptyState(
      "This page could not be loaded",
      "It appears when the daemon answers again.",
      h(
        "div",
        { class: "buttons" },
        button("Reload", () => location.reload()),
      ),
    ),
    read: async (signal) => {
      try {
        await hello({ signal });
      } catch (error) {
        mayReload = true;
        throw error;
      }
      if (mayReload) location.reload();
    },
  };
}

function leave() {
  reading.abort();
  clearTimeout(timer);
  shown?.leaving.abort();
  shown = readError = undefined;
}

async function read() {
  reading.abort();
  clearTimeout(timer);
  if (!shown?.page || document.hidden) return;
  const { signal } = (reading = new AbortController());
  const { page, refusal } = shown;
  let error;
  try {
    await page.read?.(signal);
  } catch (thrown) {
    error = thrown;
  }
  if (signal.aborted) return;
  for (const done of waiting.splice(0)) done();
  if (error?.code === "unauthorized") return missed(error);
  if (error && !(error instanceof Failure)) reportError(error);
  const refused = REFUSALS[error?.code];
  if (refused || !error) {
    page.node.hidden = Boolean(refused);
    refusal.hidden = !refused;
    patch(
      refusal,
      refused && emptyState(refused, sentence(error), h("a", { href: "#" }, "Go to the overview")),
    );
    shown.readAt = performance.now();
    regainPosition();
  }
  readError = refused ? undefined : error;
  report();
  timer = setTimeout(read, error ? REST_MS : (page.restMs ?? REST_MS));
}

function report() {
  if (!session.server && !outage) return;
  const error = outage ?? readError;
  const ageMs = performance.now() - shown?.readAt;
  const overdue = ageMs > (error ? REST_MS : (shown?.page?.restMs ?? REST_MS) + OVERDUE_MS);
  drawStatus({ error, ageMs: overdue && ageMs });
  if (troubled && !error) dismissFailure("unreachable");
  troubled = Boolean(error);
}

function greeted(greeting) {
  // An upgraded daemon has a dashboard of its own.
  if (session.server && session.server !== greeting.server) return location.reload();
  const recovered = Boolean(outage);
  outage = undefined;
  if (adopt(greeting)) {
    // Made anew, a page offers just what the token may do now.
    if (shown) holdPosition();
    leave();
    navigate();
  } else if (recovered) read();
  report();
}

function missed(error) {
  if (error.code === "unauthorized")
    return askForToken(token.get() && "The daemon no longer accepts your token.");
  outage = error;
  report();
}

/** Drops all that the last token could see. */
function askForToken(reason) {
  heartbeat.stop();
  leave();
  token.forget();
  adopt({});
  forgetPositions();
  closeDialogs();
  tell("");
  outage = undefined;
  document.title = "Sign in · qd";
  drawNavigation();
  drawStatus({ state: "Signed out" });
  const form = signInForm(reason, () => heartbeat.start());
  replace(main, form).querySelector("input").focus();
}

events.addEventListener("move", navigate);
events.addEventListener("refresh", ({ detail: done }) => {
  waiting.push(done);
  read();
});
document.addEventListener("visibilitychange", () => {
  if (document.hidden) heartbeat.stop();
  else if (!main.querySelector(".sign-in")) heartbeat.start();
  read();
});
document.addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.select();
});
document.getElementById("sign-out").addEventListener("click", () => askForToken());
document.getElementById("skip").addEventListener("click", () => main.querySelector("h1")?.focus());
setInterval(report, REST_MS);
heartbeat.start();
