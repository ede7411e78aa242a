// A message's body as something to read. Only its beginning is ever laid out, whatever its size.

import { size, visible } from "./format.js";

const PREVIEW_CHARACTERS = 200;
const SHOWN_CHARACTERS = 32_768;
const SHOWN_BYTES = 2048;
const DEEPEST_INDENT = 16;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g;

const isText = (message) => message.body !== undefined;

/** Its result in the form of a body, for the functions here. Undefined if it has none. */
export function resultOf({ result, result_base64 }) {
  return result === undefined && !result_base64 ? undefined : { body: result, body_base64: result_base64 };
}

export function sizeOf(message) {
  if (isText(message)) return new Blob([message.body]).size;
  const encoded = message.body_base64;
  return (encoded.length / 4) * 3 - (encoded.endsWith("==") ? 2 : encoded.endsWith("=") ? 1 : 0);
}

function bytesOf(base64) {
  const characters = atob(base64);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

export function toBlob(message) {
  return new Blob([message.body ?? bytesOf(message.body_base64)], { type: "application/octet-stream" });
}

/** One line for a list: `text` from the body, or a `remark` about it. */
export function preview(message) {
  if (message.damaged) return { remark: "damaged" };
  if (message.body_base64) return { remark: `${size(sizeOf(message))} of binary data` };
  if (!isText(message)) return { remark: "open to read" };
  return message.body ? { text: visible(message.body, PREVIEW_CHARACTERS) } : { remark: "empty" };
}

export function readable(message) {
  if (!isText(message)) {
    const bytes = bytesOf(message.body_base64.slice(0, 4 * SHOWN_BYTES)).subarray(0, SHOWN_BYTES);
    return { kind: "binary", text: hexDump(bytes), cut: bytes.length < sizeOf(message) };
  }
  const cut = message.body.length > SHOWN_CHARACTERS;
  if (!cut && isJson(message.body)) return { kind: "JSON", text: visible(indented(message.body)), cut };
  return { kind: "text", text: visible(message.body, SHOWN_CHARACTERS), cut };
}

function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/** Changes only the spacing. Parsing and printing would round large numbers and drop repeated keys. */
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return json.replace(JSON_TOKEN, (token) => {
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
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    lines.push(
      `${hex(offset, 4)}  ${row
        .map((byte) => hex(byte, 2))
        .join(" ")
        .padEnd(47)}  ${letters.join("")}`,
    );
  }
  return lines.join("\n");
}
