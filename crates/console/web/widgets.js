// The pieces that pages are made of.

import { h, paint } from "./dom.js";
import { count, number } from "./format.js";
import { explain } from "./view.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {"good" | "warn" | "bad" | "accent" | ""} Tone
 */

/**
 * @param {string} title
 * @param {{parent?: [string, string], actions?: Child}} [more] The parent is a label and a link.
 */
export function heading(title, { parent, actions } = {}) {
  document.title = `${title} · zooka`;
  const crumb = parent && h("a", { class: "crumb", href: parent[1] }, parent[0]);
  return h("div", "heading", crumb, h("h1", {}, title), h("div", "actions", actions));
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} children
 */
export function card(title, aside, ...children) {
  const header = h("header", {}, h("h2", {}, title), h("div", "muted", aside));
  return h("section", { class: "card", "aria-label": title }, header, ...children);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {string} note
 * @param {Tone} [tone]
 */
export function figure(label, value, note, tone = "") {
  const parts = [h("span", "label", label), h("strong", {}, value), h("span", "note", note)];
  return h("div", `figure ${tone}`, parts);
}

/**
 * @param {string} amount
 * @param {number} offline
 * @param {number} behind
 */
export function partitionsFigure(amount, offline, behind) {
  if (offline) return figure("Partitions", amount, `${number(offline)} offline`, "bad");
  if (behind) return figure("Partitions", amount, `${number(behind)} under-replicated`, "warn");
  return figure("Partitions", amount, "All in sync", "good");
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function badge(text, tone = "") {
  return h("span", `badge ${tone}`, text);
}

/**
 * @param {string} title
 * @param {Child[]} help
 */
export function empty(title, ...help) {
  return h(
    "div",
    "empty",
    h("strong", {}, title),
    help.map((line) => h("p", {}, line)),
  );
}

/**
 * @param {?number | undefined} value
 * @param {number} greatest
 * @param {string} text
 */
export function bar(value, greatest, text) {
  const share = greatest > 0 ? (value ?? 0) / greatest : 0;
  return h("span", "bar", text, h("i", { "--share": share.toFixed(3) }));
}

/**
 * @template Row
 * @typedef {{title: Child, cell: (row: Row) => Child, class?: string, sorted?: string}} Column
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 */
export function table(columns, rows) {
  const titles = columns.map((it) =>
    h("th", { scope: "col", class: it.class, "aria-sort": it.sorted }, it.title),
  );
  const lines = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map((it) => h("td", it.class, it.cell(row))),
    ),
  );
  return h(
    "div",
    "scroll",
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines)),
  );
}

/** Keeps a long list short until more of it is asked for. */
export class Pager {
  static STEP = 100;
  #shown = Pager.STEP;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.redraw = redraw;
  }

  /**
   * @template Row
   * @param {Column<Row>[]} columns
   * @param {Row[]} rows
   */
  table(columns, rows) {
    const onclick = () => {
      this.#shown *= 2;
      this.redraw();
    };
    const left = rows.length - this.#shown;
    const more = h("button", { onclick }, "Show more");
    return [
      table(columns, rows.slice(0, this.#shown)),
      left > 0 && h("footer", {}, `${count(left, "more row")} `, more),
    ];
  }
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  return h("label", "field", h("span", {}, label), control, hint ? h("small", {}, hint) : null);
}

/**
 * @param {string} label
 * @param {() => void} oninput
 */
export function searchBox(label, oninput) {
  const placeholder = `${label}  ( / )`;
  return h("input", { type: "search", "aria-label": label, placeholder, oninput });
}

/**
 * A button that is switched off where the console is read-only.
 * @param {import("./view.js").View} view
 * @param {string} label
 * @param {() => void} onclick
 * @param {string} [kind]
 */
export function action(view, label, onclick, kind) {
  const disabled = view.session.read_only;
  const title = disabled && "This console is read-only";
  return h("button", { type: "button", class: kind, onclick, disabled, title }, label);
}

/**
 * A form that shows why its submission failed.
 * @param {Child} fields
 * @param {HTMLButtonElement[]} buttons
 * @param {() => Promise<unknown>} submit
 */
export function form(fields, buttons, submit) {
  const notice = h("div", { class: "notice", role: "alert" });
  const element = h("form", {}, fields, notice, h("div", "actions", buttons));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    paint(notice);
    await submit().catch((error) => paint(notice, explain(error)));
    element.ariaBusy = null;
  };
  return element;
}

/**
 * Opens a form above the page. It closes once `submit` has succeeded.
 * @param {{title: string, verb: string, kind?: string}} words
 * @param {Child} fields
 * @param {() => Promise<unknown>} submit
 */
export function ask({ title, verb, kind = "primary" }, fields, submit) {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const done = () => submit().then(() => dialog.close());
  dialog.append(h("h2", {}, title), form(fields, [cancel, h("button", kind, verb)], done));
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Reads lines of `name=value`.
 * @param {string} text
 * @returns {[string, string][]}
 */
export function pairs(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return lines.map((line) => {
    const at = line.indexOf("=");
    if (at < 0) throw new Error(`write ${JSON.stringify(line)} as name=value`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
}

/** @param {string} name */
export function topicLink(name) {
  return h("a", { href: `#/topics/${encodeURIComponent(name)}` }, name);
}

/**
 * The title of an empty list. The brokers leave out what a user may not describe.
 * @param {import("./view.js").View} view
 * @param {string} things
 */
export function none(view, things) {
  return view.session.user === null ? `No ${things} yet` : `No ${things} that you may see`;
}
