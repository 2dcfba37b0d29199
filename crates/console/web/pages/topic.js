// One topic: where its partitions are, its settings, and growing and deleting it.

import { send } from "../api.js";
import { h, paint } from "../dom.js";
import { bytes, count, most, number, sum } from "../format.js";
import { pace } from "../view.js";
import {
  Pager,
  action,
  ask,
  badge,
  bar,
  card,
  field,
  figure,
  heading,
  partitionsFigure,
  table,
} from "../widgets.js";
import { recordsTab } from "./records.js";

/**
 * @typedef {import("../api.js").Partition} Partition
 * @typedef {import("../api.js").Topic} Topic
 * @typedef {import("../view.js").View} View
 * @typedef {{name: string, value: ?string, source: "topic" | "broker" | "default"}} Setting
 */

const TABS = { "": "Partitions", records: "Records", settings: "Settings" };
const SETTINGS_EVERY_MS = 10_000;

/** A partition with this many times the mean is out of line, once the topic has a few records. */
const SKEWED = { ratio: 1.5, records: 100 };

/**
 * @param {View} view
 * @param {string} name
 * @param {string} tab
 */
export function topicPage(view, name, tab) {
  const path = `topics/${encodeURIComponent(name)}`;
  const actions = [
    action(view, "Add partitions", () => askToGrow(name, path)),
    action(view, "Delete", () => askToDelete(name, path), "danger"),
  ];
  const tabs = Object.entries(TABS).map(([key, label]) =>
    h("a", { href: `#/${path}${key && `/${key}`}`, "aria-current": key === tab && "page" }, label),
  );
  view.root.append(
    heading(name, { parent: ["Topics", "#/topics"], actions }),
    h("nav", { class: "tabs", "aria-label": "Views of the topic" }, tabs),
  );
  if (tab === "records") recordsTab(view, name, path);
  else if (tab === "settings") settingsTab(view, path);
  else partitionsTab(view, path);
}

/**
 * @param {View} view
 * @param {string} path
 */
function partitionsTab(view, path) {
  /** @type {Topic} */
  let topic;
  const region = view.root.appendChild(h("div", "stack"));
  const draw = () => paint(region, figures(topic), partitionMap(topic, pager));
  const pager = new Pager(draw);
  view.keepFresh(region, async () => {
    topic = await view.get(path);
    draw();
    return pace(topic.partitions.length);
  });
}

/** @param {Partition} partition */
function held({ start, end }) {
  return start === null || end === null ? null : end - start;
}

/** @param {Topic} topic */
function figures({ partitions }) {
  const offline = partitions.filter((it) => it.leader === null).length;
  const behind = partitions.filter((it) => it.isr.length < it.replicas.length).length;
  const [amount, records] = [number(partitions.length), sum(partitions, held)];
  const size = partitions.some((it) => it.bytes !== null)
    ? sum(partitions, (it) => it.bytes)
    : null;
  const greatest = most(partitions, held);
  const fullest = partitions.find((it) => held(it) === greatest)?.partition;
  const skew = records ? (greatest * partitions.length) / records : 1;
  const isSkewed = skew >= SKEWED.ratio && records >= SKEWED.records;
  const share = `Partition ${fullest} holds ${Math.round((100 * greatest) / records)}%`;
  return h(
    "div",
    "figures",
    partitionsFigure(amount, offline, behind),
    figure("Records", number(records), "From first offset to last"),
    figure("Size", bytes(size), `One of ${count(partitions[0]?.replicas.length ?? 0, "replica")}`),
    figure(
      "Skew",
      `${skew.toFixed(1)}×`,
      records ? share : "No records yet",
      isSkewed ? "warn" : "",
    ),
  );
}

/**
 * A row for each partition, and a column for each broker.
 * @param {Topic} topic
 * @param {Pager} pager
 */
function partitionMap({ partitions, running_brokers: running }, pager) {
  const brokers = [...new Set([...running, ...partitions.flatMap((it) => it.replicas)])];
  /** @type {(partition: Partition, broker: number) => HTMLElement} */
  const replica = ({ leader, replicas, isr }, broker) => {
    if (!replicas.includes(broker)) return h("span", { class: "replica", "aria-label": "None" });
    if (broker === leader) return h("span", "replica leader", "Leader");
    if (!running.includes(broker)) return h("span", "replica bad", "Down");
    return isr.includes(broker)
      ? h("span", "replica synced", "In sync")
      : h("span", "replica warn", "Behind");
  };
  const largest = most(partitions, (it) => it.bytes);
  /** @type {import("../widgets.js").Column<Partition>[]} */
  const columns = [
    {
      title: "Partition",
      class: "tight",
      cell: (it) => [h("b", {}, it.partition), " ", it.leader === null && badge("Offline", "bad")],
    },
    ...brokers
      .sort((a, b) => a - b)
      .map((broker) => ({
        title: `Broker ${broker}`,
        class: "slot",
        cell: (/** @type {Partition} */ it) => replica(it, broker),
      })),
    { title: "First offset", class: "num extra", cell: (it) => number(it.start) },
    { title: "Next offset", class: "num extra", cell: (it) => number(it.end) },
    { title: "Size", class: "num", cell: (it) => bar(it.bytes, largest, bytes(it.bytes)) },
  ];
  return card(
    "Replicas",
    "A replica that is in sync can take over",
    pager.table(columns, partitions),
  );
}

/**
 * @param {View} view
 * @param {string} path
 */
function settingsTab(view, path) {
  const region = view.root.appendChild(h("div", "card"));
  const sources = {
    topic: () => badge("This topic", "accent"),
    broker: () => badge("The broker"),
    default: () => h("span", "muted", "Default"),
  };
  const rank = (/** @type {Setting} */ setting) => Object.keys(sources).indexOf(setting.source);
  /** @type {import("../widgets.js").Column<Setting>[]} */
  const columns = [
    { title: "Setting", class: "mono wrap", cell: (it) => it.name },
    {
      title: "Value",
      class: "mono wrap",
      cell: (it) => it.value ?? h("span", "absent", "not shown"),
    },
    { title: "Set by", cell: (it) => sources[it.source]() },
  ];
  view.keepFresh(region, async () => {
    /** @type {{settings: Setting[]}} */
    const { settings } = await view.get(`${path}/settings`);
    paint(
      region,
      table(
        columns,
        settings.sort((a, b) => rank(a) - rank(b)),
      ),
    );
    return SETTINGS_EVERY_MS;
  });
}

/**
 * @param {string} name
 * @param {string} path
 */
function askToGrow(name, path) {
  const total = h("input", { name: "count", type: "number", min: 2, required: true });
  const hint =
    "It cannot be undone, and records with the same key may then go to another partition.";
  ask(
    { title: `Add partitions to ${name}`, verb: "Add" },
    field("Partitions in all", total, hint),
    () => send("POST", `${path}/partitions`, { count: total.valueAsNumber }),
  );
}

/**
 * @param {string} name
 * @param {string} path
 */
function askToDelete(name, path) {
  const typed = h("input", { name: "name", required: true, autocomplete: "off" });
  const confirmation = field(
    "Type its name to confirm",
    typed,
    "All its records are lost for good.",
  );
  ask(
    { title: `Delete ${name}`, verb: "Delete", kind: "primary danger" },
    confirmation,
    async () => {
      if (typed.value.trim() !== name) throw new Error("that is not the topic's name");
      await send("DELETE", path);
      location.hash = "#/topics";
    },
  );
}
