// Keys, values and znodes' data: JSON laid out and coloured, other text as it is, and else hex.

import { h } from "./dom.js";
import { bytes } from "./format.js";

/** @typedef {import("./api.js").Payload} Payload */

const PREVIEW_LETTERS = 200;
const MAX_INDENT = 20;
const TOKEN = /"(?:[^"\\]|\\.)*"\s*:?|[{[]\s*[}\]]|[{}[\],]|[^\s{}[\],]+/g;

/** @param {string} text */
function isJson(text) {
  try {
    return /^\s*[{[]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

/**
 * Works on the text, since a parsed number loses its digits beyond the 16th.
 * @param {string} json
 */
function layOut(json) {
  let depth = 0;
  /** @param {number} step */
  const newLine = (step) => `\n${"  ".repeat(Math.min(MAX_INDENT, (depth += step)))}`;
  return (json.match(TOKEN) ?? []).map((token) => {
    if (token === ",") return token + newLine(0);
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token.endsWith(":")) return h("span", "json-name", `${token.slice(0, -1).trim()}: `);
    if (token.startsWith('"')) return h("span", "json-text", token.trim());
    return /^[{[]/.test(token) ? token : h("span", "json-atom", token);
  });
}

/** @param {string} raw One letter for each byte. */
function hex(raw) {
  return [...raw].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");
}

/** @param {string} raw */
function hexDump(raw) {
  const lines = (raw.match(/.{1,16}/gs) ?? []).map((line, place) => {
    const address = (place * 16).toString(16).padStart(4, "0");
    return `${address}  ${hex(line).padEnd(47)}  ${line.replace(/[^ -~]/g, ".")}`;
  });
  return lines.join("\n");
}

/**
 * One line.
 * @param {Payload} payload
 */
export function preview(payload) {
  if (!payload?.size) return h("span", "absent", payload ? "empty" : "null");
  if (payload.text !== undefined) return h("span", {}, payload.text.slice(0, PREVIEW_LETTERS));
  return h("span", "binary", hex(atob((payload.base64 ?? "").slice(0, 64))));
}

/**
 * All of it, under a caption that says what it is.
 * @param {string} name
 * @param {Payload} payload
 */
export function inFull(name, payload) {
  if (!payload?.size) return h("h3", {}, `${name} `, preview(payload));
  const { text, base64 = "", size, truncated } = payload;
  const kind = text === undefined ? "binary" : isJson(text) ? "JSON" : "text";
  const about = `${kind}, ${bytes(size)}${truncated ? ", of which this is the start" : ""}`;
  const body = text === undefined ? hexDump(atob(base64)) : kind === "JSON" ? layOut(text) : text;
  const block = h("pre", { class: kind === "binary" && "dump", tabindex: 0 }, body);
  return h("div", {}, h("h3", {}, `${name} `, h("span", "muted", about)), block);
}
