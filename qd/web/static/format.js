// Numbers, times and other people's text, as they are shown.

import { now } from "./api.js";

export const STATES = ["ready", "delayed", "leased", "dead", "done", "waiting"];
/** Among a queue's counts, `waiting` is its consumers. */
export const inState = (counts, state) => counts[state === "waiting" ? "pending" : state];

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const FRACTIONAL = new Intl.NumberFormat("en", { maximumSignificantDigits: 15 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME_UNITS = Object.entries({ d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 });
const SIZE_UNITS = Object.entries({ TiB: 2 ** 40, GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10 });
// Controls but for tab and the line ends, and characters that are invisible or reorder their neighbours.
const HIDDEN = /(?![\t\n]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu;

export const count = (number) => WHOLE.format(number);
/** A setting, which may be a fraction. */
export const figure = (number) => FRACTIONAL.format(number);
export const compact = (number) => COMPACT.format(number);
export const moment = (atMs) => (new Date(atMs).toJSON() ? MOMENT.format(atMs) : "beyond the calendar");
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const counted = (number, noun, plural = `${noun}s`) =>
  `${count(number)} ${number === 1 ? noun : plural}`;
/** One word for a POSIX shell. */
export const shellQuote = (text) =>
  /^[\w@%+:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

export function rate(perSecond) {
  if (perSecond > 0 && perSecond < 0.05) return "<0.1";
  return perSecond > 0 && perSecond < 10 ? perSecond.toFixed(1) : count(perSecond);
}

/** Its two largest units. */
export function duration(ms) {
  const first = TIME_UNITS.findIndex(([, scale]) => ms >= scale);
  if (first < 0) return `${Math.round(ms)}ms`;
  const [[unit, scale], [smallUnit, smallScale] = []] = TIME_UNITS.slice(first);
  const rest = smallUnit && Math.floor((ms % scale) / smallScale);
  return `${Math.floor(ms / scale)}${unit}${rest ? ` ${rest}${smallUnit}` : ""}`;
}

/** Nothing is rounded away, as suits a setting. */
export function exactDuration(ms) {
  const parts = [];
  for (const [unit, scale] of TIME_UNITS.slice(0, -1)) {
    if (ms >= scale) parts.push(`${Math.floor(ms / scale)}${unit}`);
    ms %= scale;
  }
  if (ms || !parts.length) parts.push(ms < 1000 ? `${ms}ms` : `${ms / 1000}s`);
  return parts.join(" ");
}

/** By the daemon's clock. */
export function relative(atMs) {
  const ahead = atMs - now();
  if (Math.abs(ahead) < 1000) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

export function size(bytes) {
  const [unit, scale] = SIZE_UNITS.find(([, least]) => bytes >= least) ?? [];
  return unit ? `${(bytes / scale).toFixed(1)} ${unit}` : `${bytes} B`;
}

/** Text that cannot pass for other text, cut to `most` characters. */
export function visible(text, most = Infinity) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.slice(0, most).replace(HIDDEN, escape) + (text.length > most ? "…" : "");
}

/** An error's message as a sentence. The daemon's begin in lower case. */
export function sentence({ message }) {
  return visible(capital(message).replace(/\.?$/, "."));
}
