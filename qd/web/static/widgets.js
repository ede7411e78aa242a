// The parts that pages are made of. Each function gives fresh nodes, which suit `patch`.

import { tell } from "./actions.js";
import { button, h } from "./dom.js";
import { count, moment, relative, visible } from "./format.js";
import { amend, here, link, push } from "./route.js";
import { session } from "./session.js";

const TYPING_MS = 200;
const ALLOWS = {
  monitor: "see figures",
  results: "read results and flows",
  consume: "read messages",
  produce: "put and cancel messages",
  admin: "manage queues",
};

/** Someone's name for something. It is never cut short, and wraps after its punctuation. */
export function name(text) {
  const parts = visible(text).split(/(?<=[./:_-])(?![./:_-])/);
  return h(
    "bdi",
    { class: "name" },
    parts.map((part, index) => [index > 0 && h("wbr"), part]),
  );
}

export const linkTo = (place, ...label) => h("a", { href: link(place) }, label);
export const queueLink = (queue, rest) => linkTo({ queue, ...rest }, name(queue));
/** A link that looks like a button. */
export const buttonLink = (place, label, kind = "") =>
  h("a", { href: link(place), class: `button ${kind}` }, label);

/** `tone` is a state of a message or a flow, or "good", "warning" or "danger". */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** A count, faint if it is 0. */
export function tally(number, tone) {
  return h("span", { class: number ? tone && `toned ${tone}` : "zero" }, count(number));
}

/** Relative to now, with the exact time as its tooltip, or with `exact` beside it. */
export function time(atMs, { exact = false } = {}) {
  if (atMs == null) return h("span", { class: "zero" }, "–");
  // A message may be due later than any date can say.
  const node = h("time", { datetime: new Date(atMs).toJSON(), title: moment(atMs) }, relative(atMs));
  return exact ? [node, " ", h("span", { class: "muted" }, `(${moment(atMs)})`)] : node;
}

/** Pairs whose value is undefined or false are left out. */
export function facts(pairs) {
  const shown = pairs.filter(([, value]) => value !== undefined && value !== false);
  return h(
    "dl",
    { class: "facts" },
    shown.map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]),
  );
}

/** Large numbers. Each has a `label` and a `value`, and may have a `note`, a `tone` and a `place`. */
export function figures(items) {
  const tile = ({ label, value, note, tone, place }) =>
    h(
      place ? "a" : "div",
      { class: "figure", href: place && link(place), "data-key": label },
      h("span", { class: tone ? `label key ${tone}` : "label" }, label),
      h("b", {}, value),
      note && h("span", { class: "note" }, note),
    );
  return h("div", { class: "figures" }, items.filter(Boolean).map(tile));
}

/** `trail` has a `[label, place]` for each page above this one. */
export function heading({ title, trail = [], badges, about, actions }) {
  const crumbs = trail.map(([label, place]) => linkTo(place, label));
  return h(
    "header",
    { class: "heading" },
    crumbs.length > 0 && h("nav", { class: "trail", "aria-label": "Pages above" }, crumbs),
    h("div", { class: "title" }, h("h1", { tabindex: -1 }, title), badges),
    h("div", { class: "buttons" }, actions),
    about && h("p", { class: "about" }, about),
  );
}

/** Tables and `.tools` reach its edges. Put other content in a `.padded`. */
export function card(title, ...content) {
  return h("section", { class: "card", "aria-label": title }, title && h("h2", {}, title), content);
}

/** Each has a `label`, a `place` and `current`, and may have a `number` with a `tone`. */
export function tabs(label, items) {
  const tab = ({ label, place, current, number, tone }) =>
    h(
      "a",
      { href: link(place), "aria-current": current && "page", "data-key": label },
      label,
      number !== undefined && [" ", h("span", { class: "tally" }, tally(number, tone))],
    );
  return h("nav", { class: "tabs", "aria-label": label }, items.filter(Boolean).map(tab));
}

export function emptyState(title, ...explanation) {
  const parts = explanation.filter(Boolean).map((it) => (it.matches?.("div, p") ? it : h("p", {}, it)));
  return h("div", { class: "empty" }, h("h3", {}, title), parts);
}

/** In place of what the token may not see or do. */
export function lacks(right, queue) {
  const where = queue === "*" ? " on every queue" : queue && [" on ", name(queue)];
  return emptyState(`Your token may not ${ALLOWS[right]}${queue ? " here" : ""}`, [
    ["The token ", name(session.token_name ?? ""), " lacks the right ", h("code", {}, right), where],
    ". Sign in with one that has it.",
  ]);
}

export const notice = (tone, ...content) => h("p", { class: `notice ${tone}` }, content);

/** A line for a terminal. Quote its arguments with `shellQuote`. */
export function command(line) {
  const copy = async ({ currentTarget }) => {
    getSelection().selectAllChildren(currentTarget.previousSibling);
    // The clipboard's newer interface is missing over plain HTTP.
    if (document.execCommand("copy")) tell("Copied.");
  };
  return h("div", { class: "command" }, h("pre", {}, line), button("Copy", copy));
}

/** `previous` and `next` are changes to the address, or missing at either end. */
export function pager({ text, previous, next }) {
  const turn = (label, changes) => {
    const onclick = ({ currentTarget }) => {
      if (!changes) return;
      push(changes);
      const list = currentTarget.closest(".card");
      if (list?.getBoundingClientRect().top < 0) list.scrollIntoView();
    };
    // Not `disabled`, which would drop the focus on the last page.
    return h("button", { type: "button", "aria-disabled": !changes && "true", onclick }, label);
  };
  if (!previous && !next) return undefined;
  return h(
    "div",
    { class: "pager" },
    h("span", { class: "muted" }, text),
    turn("Previous", previous),
    turn("Next", next),
  );
}

/** For a list that is paged by the address's `offset`. */
export function offsetPager(total, size) {
  const { offset = 0 } = here();
  const lastPage = Math.max(0, Math.ceil(total / size) - 1) * size;
  return pager({
    text:
      offset < total && `${count(offset + 1)}–${count(Math.min(total, offset + size))} of ${count(total)}`,
    previous: offset > 0 && { offset: Math.max(0, Math.min(offset - size, lastPage)) },
    next: offset + size < total && { offset: offset + size },
  });
}

/** A box whose text is a parameter of the address. Make it once, and call `go` from the page's own. */
export function filterBox(label, parameter = "filter") {
  let typing;
  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      if (node.isConnected) amend({ [parameter]: node.value, offset: 0, after: "" });
    }, TYPING_MS);
  };
  const node = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    autocapitalize: "off",
    spellcheck: "false",
    oninput,
  });
  const go = (place) => {
    clearTimeout(typing);
    if (node.value !== (place[parameter] ?? "")) node.value = place[parameter] ?? "";
  };
  return { node, go };
}
