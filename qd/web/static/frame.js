// What surrounds every page: the navigation, the token's name, and whether the figures are live.

import { h, patch } from "./dom.js";
import { duration, sentence, visible } from "./format.js";
import { link } from "./route.js";
import { may, session } from "./session.js";

/** The pages in pages/, each with the right without which it could show nothing. */
export const SECTIONS = {
  flows: { title: "Flows", right: "results" },
  schedules: { title: "Schedules", right: "monitor" },
  subscriptions: { title: "Subscriptions", right: "monitor" },
  tenants: { title: "Tenants", right: "monitor" },
  clients: { title: "Clients", right: "admin" },
  audit: { title: "Audit trail", right: "admin" },
};

const [menu, sections, account, pulse, trouble, age] = "menu sections account pulse trouble age"
  .split(" ")
  .map((id) => document.getElementById(id));

/** Without a place, nobody is signed in. */
export function drawNavigation(place) {
  const current = place?.page ?? (place?.flow && !place.queue ? "flows" : undefined);
  const item = (page, title) =>
    h("a", { href: link({ page }), "aria-current": page === current && "page" }, title);
  const allowed = Object.entries(SECTIONS).filter(([, { right }]) => may(right));
  patch(
    sections,
    place && [item(undefined, "Overview"), allowed.map(([page, { title }]) => item(page, title))],
  );
  patch(account.querySelector("bdi"), place && visible(session.token_name ?? ""));
  account.hidden = !place || !session.rights;
  menu.hidden = !place;
  menu.ariaExpanded = false;
}

function explain(error) {
  if (error.code === "unreachable")
    return ["Offline", "The daemon is not answering. Trying again until it does."];
  if (error.code !== "not_leader") return ["Refused", sentence(error)];
  const leader = error.leader ? `The leader is ${visible(error.leader)}.` : "It knows of no leader.";
  return ["Standby", `This daemon is a standby. ${leader} The queues appear here if it takes over.`];
}

/** `ageMs` is that of the figures on the page, if they are overdue. */
export function drawStatus({ state = "Live", error, ageMs }) {
  const [word, problem] = error ? explain(error) : [ageMs ? `Updated ${duration(ageMs)} ago` : state];
  patch(pulse, word);
  patch(trouble, problem);
  // Outside the alert, or a screen reader would read it out every second.
  patch(age, error && ageMs && `The figures below are ${duration(ageMs)} old.`);
  pulse.classList.toggle("live", word === "Live");
  document.body.classList.toggle("stale", Boolean(error));
}

menu.addEventListener("click", () => (menu.ariaExpanded = menu.ariaExpanded !== "true"));
menu.parentNode.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape" || menu.ariaExpanded !== "true") return;
  menu.ariaExpanded = false;
  menu.focus();
});
