// Shows the page that the URL names, keeps reading for it while the tab is visible, and says when it cannot.

import { tell } from "./actions.js";
import { Activity, SHORTEST_REST_MS } from "./activity.js";
import { token } from "./api.js";
import { replace, setText } from "./dom.js";
import { FlowPage } from "./flow.js";
import { duration, sentence, visible } from "./format.js";
import { Overview } from "./overview.js";
import { QueuePage } from "./queue.js";
import { here } from "./route.js";
import { signInForm } from "./signin.js";

const main = document.querySelector("main");
const [pulse, trouble, signOut] = ["pulse", "trouble", "sign-out"].map((id) => document.getElementById(id));

let overview, page, timer;
/** The pages whose reading is under way. */
const reading = new Set();

function start() {
  overview = new Overview(new Activity());
  signOut.hidden = !token.get();
  navigate();
}

function navigate() {
  if (!overview) return;
  const place = here();
  if (!page || place.queue !== page.name || place.flow !== page.flow) {
    closeDialogs();
    const arriving = !page;
    page = pageAt(place);
    document.title = `${page.title} · qd`;
    replace(main, page.node);
    if (!arriving) main.querySelector("h1").focus();
    read();
  }
  page.go?.(place);
}

function pageAt({ queue, flow }) {
  if (queue) return new QueuePage(overview.activity, queue);
  return flow ? new FlowPage(flow) : overview;
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

async function read() {
  clearTimeout(timer);
  const mine = page;
  if (!mine || document.hidden || reading.has(mine)) return;
  reading.add(mine);
  const error = await mine.read().catch((failure) => failure);
  reading.delete(mine);
  if (mine !== page) return;
  if (error?.code === "unauthorized")
    return askForToken(token.get() && "The daemon no longer accepts your token.");
  if (error) report(...explain(error), true);
  else
    report(
      `Live, every ${duration(mine.restMs)}`,
      mine.diskFull ? "The disk is full, so puts are refused. Taking and purging still work." : "",
    );
  timer = setTimeout(read, error ? SHORTEST_REST_MS : mine.restMs);
}

function explain(error) {
  if (error.code === "unreachable") return ["Offline", `${error.message} Trying again until it does.`];
  if (error.code !== "not_leader") return ["Refused", sentence(error)];
  const leader = error.leader ? `The leader is ${visible(error.leader)}.` : "It knows of no leader.";
  return ["Standby", `This daemon is a standby. ${leader} The queues appear here if it takes over.`];
}

function report(state, problem, stale = false) {
  setText(pulse, state);
  setText(trouble, problem);
  document.body.classList.toggle("stale", stale);
  pulse.classList.toggle("live", Boolean(page) && !stale);
}

/** Drops all that the last token could see. */
function askForToken(reason) {
  token.forget();
  overview = page = undefined;
  signOut.hidden = true;
  document.title = "Sign in · qd";
  closeDialogs();
  tell("");
  report("Signed out", "");
  replace(main, signInForm(reason, start));
  main.querySelector("input").focus();
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", read);
document.addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input")) return;
  event.preventDefault();
  search.select();
});
signOut.addEventListener("click", () => askForToken());
start();
