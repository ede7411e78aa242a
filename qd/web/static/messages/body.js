// A body, a result or an error as something to read. Only its beginning is ever laid out, whatever its size.

import { button, h } from "../dom.js";
import { size, visible } from "../format.js";

const SHOWN_CHARACTERS = 131_072;
const SHOWN_BYTES = 2048;
const DEEPEST_INDENT = 16;
const DOWNLOAD_MS = 60_000;
const EXTENSIONS = { JSON: "json", text: "txt", binary: "bin" };
const PLAIN_LETTER = /(?![\p{ASCII}\p{Default_Ignorable_Code_Point}])\p{L}/u;
// The last string may have lost its end.
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g;

/** Many encoders write `ü` as an escape, which means the same and is harder to read. */
export function withLetters(json) {
  return json.replace(/\\u([\da-fA-F]{4})|\\./g, (escape, digits) => {
    const character = digits && String.fromCharCode(parseInt(digits, 16));
    return digits && PLAIN_LETTER.test(character) ? character : escape;
  });
}

export const looksLikeJson = (text) => /^\s*[{[]/.test(text);

export function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/** The frames of a traceback are indented, and recede so that the lines which say what happened stand out. */
export function errorText(error) {
  const lines = visible(error).split(/(?<=\n)/);
  return h(
    "pre",
    { class: "error" },
    lines.map((line, index) => h("span", { class: index > 0 && /^\s/.test(line) && "muted" }, line)),
  );
}

/** `field` is "body" or "result". Undefined if the message came without it. */
export function contentCard(title, message, field) {
  const [text, base64] = [message[field], message[`${field}_base64`]];
  if (text === undefined && base64 === undefined) return undefined;
  const content = text ?? bytesOf(base64);
  const blob = new Blob([content], { type: "application/octet-stream" });
  const kind = text === undefined ? "binary" : isJson(text) ? "JSON" : "text";
  const beginning = content.slice(0, kind === "binary" ? SHOWN_BYTES : SHOWN_CHARACTERS);
  const shown = { JSON: indented, text: String, binary: hexDump }[kind](beginning);
  const cut = beginning.length < content.length ? "; only the beginning is shown" : "";
  const file = `${field === "body" ? "message" : field}-${message.id}.${EXTENSIONS[kind]}`;
  return h(
    "section",
    { class: "card", "aria-label": title },
    h(
      "div",
      { class: "tools" },
      h("h2", {}, title),
      h("span", { class: "muted" }, blob.size ? `${kind}, ${size(blob.size)}${cut}` : "empty"),
      button(`Download ${field}`, () => download(blob, file)),
    ),
    shown && h("pre", { class: `content scrolls ${kind}`, tabindex: 0 }, visible(shown)),
  );
}

function download(blob, file) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: file }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

function bytesOf(base64) {
  const characters = atob(base64);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

/** Changes only the spelling. Parsing and printing would round large numbers and drop repeated keys. */
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return withLetters(json).replace(JSON_TOKEN, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (["{", "[", ","].includes(token)) return token + newLine();
    if (["}", "]"].includes(token)) return newLine() + token;
    return token === ":" ? ": " : token.trim();
  });
}

function hexDump(bytes) {
  const hex = (number, digits) => number.toString(16).padStart(digits, "0");
  const lines = [];
  for (let offset = 0; offset < bytes.length; offset += 16) {
    const row = [...bytes.subarray(offset, offset + 16)];
    const numbers = row.map((byte) => hex(byte, 2)).join(" ");
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    lines.push(`${hex(offset, 4)}  ${numbers.padEnd(47)}  ${letters.join("")}`);
  }
  return lines.join("\n");
}
