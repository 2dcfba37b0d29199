// ZooKeeper's znodes as they change, each explained, beside the timeline.

import { ApiError } from "../api.js";
import { h, paint } from "../dom.js";
import { dateTime, number, sentence, sum } from "../format.js";
import { inFull } from "../payload.js";
import { explain, pace } from "../view.js";
import { badge, card, empty, heading } from "../widgets.js";
import { timeline } from "./timeline.js";

/**
 * @typedef {{czxid: string, mzxid: string, pzxid: string, ctime: number, mtime: number,
 *   version: number, cversion: number, aversion: number, ephemeralOwner: ?string,
 *   dataLength: number, numChildren: number}} Stat
 * @typedef {{purpose: string, writer: string, watcher: string,
 *   fields: {name: string, value: string, meaning: string}[]}} Explanation
 * @typedef {{path: string, data: import("../api.js").Payload, has_hidden_parts: boolean, stat: Stat,
 *   explanation: ?Explanation, problem: ?string, matching: number,
 *   children: {name: string, stat: ?Stat}[]}} Znode
 * @typedef {Map<string, Znode | ApiError>} Readings
 * @typedef {{path: string, name: string, depth: number, stat: ?Stat, unlisted?: number}} Row
 */

/** @type {Record<keyof Stat, string>} */
const STAT = {
  czxid: "the write that created it",
  ctime: "when that was",
  mzxid: "the write that last set its data",
  mtime: "when that was",
  version: "how often its data was set",
  dataLength: "the bytes of its data",
  ephemeralOwner: "the session that it ends with",
  numChildren: "how many children it has",
  cversion: "how often a child came or went",
  pzxid: "the write that last did that",
  aversion: "how often its ACL was set",
};

/** Reading a znode costs about as much as this many partitions. */
const ZNODE_WEIGHT = 100;
const FRESH_MS = 5000;

const expanded = new Set(["/", "/brokers", "/brokers/ids"]);
let selected = "/controller";

const parentOf = (/** @type {string} */ path) => path.slice(0, path.lastIndexOf("/")) || "/";

/** @type {(parent: string, name: string) => string} */
const childOf = (parent, name) => `${parent === "/" ? "" : parent}/${name}`;

/**
 * @param {import("../view.js").View} view
 * @param {?string[]} names The path of the znode to show.
 */
export function treePage(view, names) {
  /** @type {Readings} */
  let readings = new Map();
  const list = h("div", {
    class: "tree tall",
    role: "tree",
    "aria-label": "Znodes",
    onkeydown: steer,
  });
  const [detail, events, suggestions] = [h("div"), h("div"), h("datalist", { id: "paths" })];
  /** @type {HTMLInputElement} */
  const goTo = h("input", {
    type: "search",
    list: "paths",
    "aria-label": "Go to a path",
    placeholder: "Go to a path  ( / )",
    oninput: suggest,
    onchange: () => goTo.value.trim() && select(`/${goTo.value.trim().replace(/^\/|\/$/g, "")}`),
  });
  const region = h("div", "triple", card("Znodes", null, list), detail, events);
  view.root.append(heading("Tree", { actions: [goTo, suggestions] }), region);

  function draw() {
    const hadFocus = list.contains(document.activeElement);
    paint(
      list,
      rows(readings).map((row) => item(row, select, toggle)),
    );
    const reading = readings.get(selected);
    if (reading) paint(detail, describe(reading));
    const current = list.querySelector("[aria-selected=true]");
    if (hadFocus && current instanceof HTMLElement && current !== document.activeElement)
      current.focus();
  }

  /** @param {string} path */
  function select(path) {
    selected = path;
    for (let above = path; above !== "/";) expanded.add((above = parentOf(above)));
    history.replaceState(null, "", `#/tree${path.split("/").map(encodeURIComponent).join("/")}`);
    draw();
    refresh();
  }

  /** @param {string} path */
  function toggle(path) {
    if (!expanded.delete(path)) expanded.add(path);
    select(path);
  }

  /** @param {KeyboardEvent} event */
  function steer(event) {
    const all = rows(readings).filter((row) => !row.unlisted);
    const place = all.findIndex((row) => row.path === selected);
    const isOpen = expanded.has(selected) && Boolean(all[place]?.stat?.numChildren);
    const go = (/** @type {Row | undefined} */ row) => row && select(row.path);
    /** @type {Record<string, () => unknown>} */
    const moves = {
      ArrowDown: () => go(all[place + 1]),
      ArrowUp: () => go(all[place - 1]),
      ArrowRight: () => (isOpen ? go(all[place + 1]) : toggle(selected)),
      ArrowLeft: () => (isOpen ? toggle(selected) : select(parentOf(selected))),
      Enter: () => toggle(selected),
      Home: () => go(all[0]),
      End: () => go(all.at(-1)),
    };
    if (moves[event.key]) event.preventDefault();
    moves[event.key]?.();
  }

  async function suggest() {
    const path = parentOf(goTo.value);
    const search = goTo.value.slice(goTo.value.lastIndexOf("/") + 1);
    /** @type {Pick<Znode, "children">} */
    const { children } = await view.get("znode", { path, search }).catch(() => ({ children: [] }));
    paint(
      suggestions,
      children.map(({ name }) => h("option", { value: childOf(path, name) })),
    );
  }

  /** @type {(path: string) => Promise<[string, Znode | ApiError]>} */
  const read = async (path) => {
    try {
      return [path, await view.get("znode", { path })];
    } catch (error) {
      // Without the root there is no tree, and the whole page says why.
      if (path === "/" || !(error instanceof ApiError) || ![400, 403, 404].includes(error.status))
        throw error;
      return [path, error];
    }
  };
  /** @type {(path: string) => boolean} */
  const isVisible = (path) =>
    path === "/" || (expanded.has(parentOf(path)) && isVisible(parentOf(path)));
  region.hidden = true;
  const refresh = view.keepFresh(region, async () => {
    const paths = [...new Set(["/", selected, ...expanded])].filter(isVisible);
    readings = new Map(await Promise.all(paths.map(read)));
    draw();
    if (region.hidden) timeline(view.part(events), refresh);
    region.hidden = false;
    const children = sum([...readings.values()], (it) =>
      it instanceof ApiError ? 0 : it.matching,
    );
    return pace(ZNODE_WEIGHT * paths.length + children / 4);
  });
  select(names ? `/${names.join("/")}` : selected);
}

/**
 * The tree from top to bottom, as far as it is unfolded.
 * @param {Readings} readings
 */
function rows(readings) {
  /** @type {(row: Row) => Row[]} */
  const unfold = (row) => {
    const [node, depth] = [readings.get(row.path), row.depth + 1];
    if (!node || node instanceof ApiError) return [row];
    if (!expanded.has(row.path)) return [{ ...row, stat: node.stat }];
    const children = node.children.map((it) => ({
      ...it,
      path: childOf(row.path, it.name),
      depth,
    }));
    const unlisted = node.matching - children.length;
    // The way to the chosen znode is shown, though it lie beyond the listed children.
    const name = `${selected}/`.startsWith(childOf(row.path, "")) && selected.split("/")[depth];
    if (unlisted > 0 && name && !children.some((child) => child.name === name)) {
      children.push({ name, path: childOf(row.path, name), depth, stat: null });
    }
    const rest = unlisted > 0 ? [{ ...row, depth, unlisted }] : [];
    return [{ ...row, stat: node.stat }, ...children.flatMap(unfold), ...rest];
  };
  return unfold({ path: "/", name: "/", depth: 0, stat: null });
}

/**
 * @param {Row} row
 * @param {(path: string) => void} select
 * @param {(path: string) => void} toggle
 */
function item({ path, name, depth, stat, unlisted }, select, toggle) {
  if (unlisted)
    return h(
      "div",
      { class: "more muted", "--depth": depth },
      `${number(unlisted)} more: go to one by its path`,
    );
  const [isSelected, isParent] = [path === selected, Boolean(stat?.numChildren)];
  const attributes = {
    role: "treeitem",
    class: Date.now() - (stat?.mtime ?? 0) < FRESH_MS && "fresh",
    tabindex: isSelected || depth === 0 ? 0 : -1,
    "aria-level": depth + 1,
    "aria-selected": `${isSelected}`,
    "aria-expanded": isParent && `${expanded.has(path)}`,
    "data-path": path,
    "--depth": depth,
    onclick: () => (isParent && (isSelected || !expanded.has(path)) ? toggle(path) : select(path)),
  };
  const mark = stat?.ephemeralOwner && h("i", { class: "ephemeral", title: "Ephemeral" });
  return h(
    "div",
    attributes,
    h("span", {}, name),
    mark || null,
    isParent && h("small", {}, number(stat?.numChildren)),
  );
}

/** @param {Znode | ApiError} node */
function describe(node) {
  if (node instanceof ApiError) {
    const hint = node.status === 404 && "It will show here as soon as it is created.";
    return h("div", "card", empty(selected, explain(node), hint));
  }
  const { path, data, stat, explanation, problem } = node;
  /** @type {(name: string, value: string, meaning: string) => HTMLElement[]} */
  const entry = (name, value, meaning) => [
    h("dt", "mono", name),
    h("dd", {}, h("span", "mono", value), h("span", "muted", meaning)),
  ];
  const figures = /** @type {(keyof Stat)[]} */ (Object.keys(STAT)).map((name) => {
    const value = name.endsWith("time") ? dateTime(Number(stat[name])) : `${stat[name] ?? "none"}`;
    return entry(name, value, STAT[name]);
  });
  const fields = explanation?.fields.map((it) => entry(it.name, it.value, it.meaning)) ?? [];
  const marks = [
    node.has_hidden_parts && badge("Credentials hidden"),
    stat.ephemeralOwner !== null && badge("Ephemeral", "accent"),
  ];
  const body = h(
    "div",
    "particulars",
    h("p", "lead", explanation?.purpose ?? "This znode is not one of Kafka's."),
    problem !== null && h("div", "notice", sentence(`a broker cannot read it: ${problem}`)),
    explanation &&
      h("p", "muted", `Written by ${explanation.writer}. Watched by ${explanation.watcher}.`),
    fields.length > 0 && h("div", {}, h("h3", {}, "What it says"), h("dl", {}, fields)),
    inFull("Data", data),
    h("div", {}, h("h3", {}, "Stat"), h("dl", {}, figures)),
  );
  return h("div", "znode", card(path, marks, body));
}
