// A topic's records: following the newest, reading on from a place, searching, and sending one.

import { send } from "../api.js";
import { h, paint } from "../dom.js";
import { count, dateTime, moment, number } from "../format.js";
import { inFull, preview } from "../payload.js";
import { pace } from "../view.js";
import { action, ask, empty, field, pairs, searchBox } from "../widgets.js";

/**
 * @typedef {import("../api.js").Payload} Payload
 * @typedef {import("../view.js").View} View
 * @typedef {{partition: number, offset: number, time: number, key: Payload, value: Payload,
 *   headers: {key: Payload, value: Payload}[], header_count: number}} KafkaRecord
 * @typedef {{records: KafkaRecord[], cursor: string, at_end: boolean, scanned: number,
 *   skipped: number, offline: number[]}} Page
 */

const PAGE = 50;
const MAX_FOLLOWED = 300;
const TYPING_MS = 300;
const STARTS = {
  newest: "Newest",
  oldest: "Oldest",
  offset: "From an offset",
  time: "From a time",
};

/**
 * @param {View} view
 * @param {string} name
 * @param {string} path
 */
export function recordsTab(view, name, path) {
  let typing = 0;
  const soon = () => {
    clearTimeout(typing);
    typing = setTimeout(() => region.isConnected && restart(), TYPING_MS);
  };
  const starts = Object.entries(STARTS).map(([value, label]) => h("option", { value }, label));
  const start = h("select", { "aria-label": "Start", onchange: restart }, starts);
  const offset = h("input", {
    type: "number",
    min: 0,
    value: 0,
    "aria-label": "Offset",
    oninput: soon,
  });
  const anHourAgo = dateTime(Date.now() - 3_600_000)
    .slice(0, 16)
    .replace(" ", "T");
  const time = h("input", {
    type: "datetime-local",
    value: anHourAgo,
    "aria-label": "Time",
    oninput: soon,
  });
  const partition = h("select", { "aria-label": "Partition", onchange: restart });
  partition.append(new Option("All partitions", ""));
  const search = searchBox("Search keys, values, headers", soon);
  const follow = h("input", { type: "checkbox", checked: true, onchange: () => resume() });
  const following = h("label", "check", follow, "Follow");
  const sender = action(
    view,
    "Send a record",
    () => askToSend(name, path, () => resume()),
    "primary push",
  );
  const region = h("div");
  view.root.append(
    h("div", "toolbar", start, offset, time, partition, search, following, sender),
    region,
  );

  let reading = view.part(region);
  let resume = () => {};
  function restart() {
    offset.hidden = start.value !== "offset";
    time.hidden = start.value !== "time";
    following.hidden = start.value !== "newest";
    const place = !offset.hidden
      ? ["from", offset.value]
      : !time.hidden
        ? ["time", `${+new Date(time.value) || 0}`]
        : ["from", start.value];
    const query = {
      ...Object.fromEntries([place]),
      partition: partition.value,
      search: search.value,
    };
    reading.leave();
    reading = view.part(region);
    resume = read(reading, `${path}/records`, query, follow);
  }
  restart();
  view.get(path).then(
    (/** @type {import("../api.js").Topic} */ topic) =>
      topic.partitions.forEach((it) =>
        partition.add(new Option(`Partition ${it.partition}`, `${it.partition}`)),
      ),
    // The list of records says why.
    () => {},
  );
}

/**
 * Fills the view with one query's records. It gives the way to ask for more.
 * @param {View} view
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {HTMLInputElement} follow
 */
function read(view, path, query, follow) {
  const isTail = query.from === "newest";
  const titles = ["Time", "Partition", "Offset", "Key", "Value"].map((it) => h("span", {}, it));
  const [list, footer] = [h("div", "records"), h("footer")];
  const panel = h(
    "div",
    "card",
    h("div", { class: "record titles", "aria-hidden": "true" }, titles),
    list,
    footer,
  );
  view.root.replaceChildren(panel);
  let [cursor, scanned, skipped, wanted] = ["", 0, 0, PAGE];
  const more = () => {
    wanted = list.childElementCount + PAGE;
    resume();
  };
  const resume = view.keepFresh(panel, async () => {
    // Rows must not move under a visitor who reads one.
    const isHeld = isTail && cursor && (!follow.checked || list.querySelector("[open]"));
    if (isHeld) {
      paint(footer, follow.checked ? "Paused while a record is open." : "Paused.");
      return follow.checked ? 500 : Infinity;
    }
    /** @type {Page} */
    const page = await view.get(path, { ...query, cursor, limit: `${PAGE}` });
    scanned += page.scanned;
    skipped += cursor ? page.skipped : 0;
    cursor = page.cursor;
    const rows = page.records.map(row);
    if (isTail) list.prepend(...rows.reverse());
    else list.append(...rows);
    while (isTail && list.childElementCount > MAX_FOLLOWED) list.lastChild?.remove();

    const shown = list.childElementCount;
    const goesOn = !page.at_end && (isTail || shown < wanted);
    const notes = [
      query.search
        ? `${number(shown)} found in ${count(scanned, "record")}.`
        : `${count(shown, "record")}.`,
      query.search && isTail && "Only the newest are searched: start at the oldest to search all.",
      skipped > 0 && `${number(skipped)} more came too fast to show.`,
      page.offline.length > 0 &&
        `${count(page.offline.length, "partition")} with no leader cannot be read.`,
      goesOn
        ? "Reading…"
        : isTail
          ? "New ones appear at the top."
          : page.at_end && "That is all for now.",
    ];
    const button =
      !isTail && !goesOn && h("button", { onclick: more }, page.at_end ? "Look again" : "Read on");
    const title = query.search ? "No record has that text" : "No records here yet";
    paint(footer, !shown && !goesOn && empty(title), `${notes.filter(Boolean).join(" ")} `, button);
    return goesOn ? 0 : isTail ? pace(10 * cursor.split(".").length) - 1000 : Infinity;
  });
  return resume;
}

/** @param {KafkaRecord} record */
function row(record) {
  const summary = h(
    "summary",
    "record",
    h("span", "muted", moment(record.time)),
    h("span", "partition", record.partition),
    h("span", "offset", record.offset),
    h("span", "key", preview(record.key)),
    h("span", "value", preview(record.value)),
  );
  const element = h("details", {}, summary);
  element.addEventListener("toggle", () => element.append(particulars(record)), { once: true });
  return element;
}

/** @param {KafkaRecord} record */
function particulars({ partition, offset, time, key, value, headers, header_count: all }) {
  const lines = headers.map((it) => [
    h("dt", {}, preview(it.key)),
    h("dd", {}, it.value?.text ?? preview(it.value)),
  ]);
  const omitted =
    all > headers.length && h("span", "muted", `the first ${headers.length} of ${all}`);
  return h(
    "div",
    "particulars",
    h("p", "muted", `Offset ${offset} of partition ${partition}, with the time ${dateTime(time)}`),
    inFull("Key", key),
    inFull("Value", value),
    all > 0 && h("div", {}, h("h3", {}, "Headers ", omitted), h("dl", "mono", lines)),
  );
}

/**
 * @param {string} name
 * @param {string} path
 * @param {() => void} sent
 */
function askToSend(name, path, sent) {
  const key = h("input", { name: "key", spellcheck: "false" });
  const value = h("textarea", { name: "value", rows: 6, autofocus: true, spellcheck: "false" });
  const headers = h("textarea", { name: "headers", rows: 2, spellcheck: "false" });
  const fields = [
    field("Key", key, "It chooses the partition. Leave it empty for no key."),
    field("Value", value),
    field("Headers", headers, "One name=value on each line."),
  ];
  ask({ title: `Send a record to ${name}`, verb: "Send" }, fields, async () => {
    await send("POST", `${path}/records`, {
      key: key.value || null,
      value: value.value,
      headers: pairs(headers.value).map(([key, value]) => ({ key, value })),
    });
    sent();
  });
}
