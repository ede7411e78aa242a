// Where the user is, kept in the URL's fragment. Never in its query: `/?name=Q` pops a message.

import { STATES } from "./format.js";

const NUMBERS = ["id", "offset"];

/** "move" is sent when the address has changed, and "refresh" when the page should read at once. */
export const events = new EventTarget();

/** Values that are missing, empty, false or 0 are left out. */
export function link(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}

/** Every parameter is text, but for `id` and `offset`. One that makes no sense is left out. */
export function here() {
  const place = Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].filter(([, it]) => it));
  for (const name of NUMBERS) {
    if (/^[1-9]\d{0,14}$/.test(place[name])) place[name] = Number(place[name]);
    else delete place[name];
  }
  if (!STATES.includes(place.state)) delete place.state;
  return place;
}

/** Going to where one is adds no step for Back. */
export function visit(address, { replace = false } = {}) {
  if (replace || address === link(here())) history.replaceState(history.state, "", address);
  else history.pushState(null, "", address);
  events.dispatchEvent(new Event("move"));
}

/** Changes some parameters, as a step that Back undoes. */
export const push = (changes) => visit(link({ ...here(), ...changes }));
/** Changes some parameters with no step for Back, as for typing. */
export const amend = (changes) => visit(link({ ...here(), ...changes }), { replace: true });

let turns = 0;
/** Grows whenever the user moves or changes something, and so expects what is shown to change. */
export const userTurn = () => turns;

/** Resolves when the page has read again. */
export function refresh() {
  return new Promise((done) => events.dispatchEvent(new CustomEvent("refresh", { detail: done })));
}

for (const type of ["move", "refresh"]) events.addEventListener(type, () => turns++);
addEventListener("popstate", () => events.dispatchEvent(new Event("move")));
// Left to the browser, a link to "#" would scroll to the top before the position is noted.
document.addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href");
  const elsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!address?.startsWith("#") || elsewhere || event.defaultPrevented) return;
  event.preventDefault();
  visit(address);
});
