// What happens to the cluster, as ZooKeeper's watches tell it.

import { h, paint } from "../dom.js";
import { count, moment, sentence } from "../format.js";
import { card } from "../widgets.js";

/** @typedef {{id: number, time: number, kind: string, text: string, partition: ?number}} Happening */

const MAX_KEPT = 5000;
const MAX_SHOWN = 100;

/** Events of partitions that follow each other this closely have one cause, and share a line. */
const BURST_MS = 2000;
const OPEN_BURST = 3;
const LISTED_OF_BURST = 50;

/** @type {Record<string, string>} */
const BURSTS = {
  "leader-moved": "got a new leader",
  "partition-offline": "went offline",
  "isr-shrank": "lost an in-sync replica",
  "isr-grew": "gained an in-sync replica",
  "reassignment-began": "began to move",
  "reassignment-ended": "finished moving",
};

/** @type {Happening[]} Oldest first. They outlast a visit to another page. */
let happenings = [];

/** @param {string} kind */
function tone(kind) {
  if (/left|lost|offline|unreadable/.test(kind)) return "bad";
  if (/shrank|delet/.test(kind)) return "warn";
  return /elected|leader/.test(kind)
    ? "accent"
    : /joined|grew|back|created/.test(kind)
      ? "good"
      : "";
}

function bursts() {
  /** @type {Happening[][]} */
  const all = [];
  /** @type {Map<string, Happening[]>} */
  const open = new Map();
  for (const happening of happenings) {
    if (happening.partition === null) open.clear();
    let burst = open.get(happening.kind);
    if (!burst || happening.time - (burst.at(-1)?.time ?? 0) > BURST_MS) all.push((burst = []));
    burst.push(happening);
    if (happening.partition !== null) open.set(happening.kind, burst);
  }
  return all.flatMap((burst) => (burst.length > OPEN_BURST ? [burst] : burst.map((one) => [one])));
}

/** @param {Happening[]} burst */
function line(burst) {
  const { time, kind, text, id } = /** @type {Happening} */ (burst[0]);
  const summary = h("summary", {}, `${count(burst.length, "partition")} ${BURSTS[kind] ?? kind}.`);
  const listed = burst.slice(0, LISTED_OF_BURST).map((one) => h("p", "muted", one.text));
  const body = burst.length > 1 ? h("details", {}, summary, listed) : h("p", {}, sentence(text));
  return h("li", { class: tone(kind), "data-key": id }, h("time", {}, moment(time)), body);
}

/**
 * @param {import("../view.js").View} view
 * @param {() => void} changed
 */
export function timeline(view, changed) {
  // Oldest first and shown reversed, so that a new line leaves the others as they are.
  const list = h("ol", { class: "timeline", role: "log" });
  const hint = h("footer", {}, "Stop a broker, and watch the election.");
  view.root.append(card("Timeline", "Live", h("div", "tall", list), hint));
  const draw = () => paint(list, bursts().slice(-MAX_SHOWN).map(line));
  draw();
  view.keepFresh(list, async () => {
    /** @type {{events: Happening[]}} */
    const { events } = await view.get("events", { after: `${happenings.at(-1)?.id ?? 0}` });
    happenings = [...happenings, ...events].slice(-MAX_KEPT);
    draw();
    if (events.length > 0) changed();
    return 250;
  });
}
