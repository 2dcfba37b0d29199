// Every topic, and creating one.

import { send } from "../api.js";
import { h, paint } from "../dom.js";
import { bytes, compact, count, most, number } from "../format.js";
import { look, traffic } from "../traffic.js";
import {
  Pager,
  action,
  ask,
  badge,
  bar,
  empty,
  field,
  heading,
  none,
  pairs,
  searchBox,
  topicLink,
} from "../widgets.js";

/**
 * @typedef {import("../api.js").TopicLine} TopicLine
 * @typedef {import("../view.js").View} View
 */

/** @type {Record<string, (topic: TopicLine) => ?number | undefined>} The greatest comes first. */
const ORDERS = {
  Topic: () => 0,
  State: (topic) => topic.offline * 1e6 + topic.under_replicated,
  Partitions: (topic) => topic.partitions,
  Replicas: (topic) => topic.replication_factor,
  "Records/s": (topic) => traffic.rates.get(topic.name),
  Size: (topic) => topic.bytes,
};

/** @param {TopicLine} topic */
function health({ offline, under_replicated: behind }) {
  if (offline) return badge(`${number(offline)} offline`, "bad");
  return behind ? badge(`${number(behind)} under-replicated`, "warn") : badge("In sync", "good");
}

/** @param {View} view */
export function topicsPage(view) {
  let order = "Topic";
  const search = searchBox("Filter topics", draw);
  const internal = h("input", { type: "checkbox", onchange: draw });
  const [tally, list, pager] = [h("span", "muted push"), h("div", "card"), new Pager(draw)];
  view.root.append(
    heading("Topics", { actions: action(view, "New topic", askToCreate, "primary") }),
    h("div", "toolbar", search, h("label", "check", internal, "Show internal"), tally),
    list,
  );

  /** @param {string} name */
  function sortable(name) {
    const onclick = () => {
      order = name;
      draw();
    };
    const sorted = name === order ? (name === "Topic" ? "ascending" : "descending") : undefined;
    return { title: h("button", { onclick }, name), sorted };
  }

  function draw() {
    if (!traffic.cluster) return;
    const all = traffic.cluster.topics.filter((topic) => internal.checked || !topic.internal);
    const wanted = search.value.trim().toLowerCase();
    const weight = (/** @type {TopicLine} */ topic) => ORDERS[order]?.(topic) ?? 0;
    const topics = all.filter((topic) => topic.name.toLowerCase().includes(wanted));
    topics.sort((a, b) => weight(b) - weight(a));
    paint(tally, wanted && `${number(topics.length)} of `, count(all.length, "topic"));
    if (all.length === 0) {
      const command = h("code", {}, "echo hello | zooka produce --topic greetings");
      const title = none(view, "topics");
      return paint(list, empty(title, "Create one here, or write a record:", command));
    }
    if (topics.length === 0) return paint(list, empty("No topic has that in its name"));
    const largest = most(topics, (topic) => topic.bytes);
    /** @type {import("../widgets.js").Column<TopicLine>[]} */
    const columns = [
      { ...sortable("Topic"), class: "name", cell: (it) => topicLink(it.name) },
      { ...sortable("State"), cell: health },
      { ...sortable("Partitions"), class: "num extra", cell: (it) => number(it.partitions) },
      { ...sortable("Replicas"), class: "num extra", cell: (it) => number(it.replication_factor) },
      {
        ...sortable("Records/s"),
        class: "num extra",
        cell: (it) => compact(traffic.rates.get(it.name)),
      },
      { ...sortable("Size"), class: "num", cell: (it) => bar(it.bytes, largest, bytes(it.bytes)) },
    ];
    paint(list, pager.table(columns, topics));
  }

  draw();
  view.keepFresh(list, () => look(view).finally(draw));
}

function askToCreate() {
  const name = h("input", { name: "name", required: true, spellcheck: "false" });
  const amount = { type: "number", min: 1, placeholder: "The broker's default" };
  const partitions = h("input", { name: "partitions", ...amount });
  const replicas = h("input", { name: "replicas", ...amount });
  const settings = h("textarea", {
    name: "settings",
    rows: 3,
    placeholder: "retention.ms=86400000",
  });
  const fields = [
    field("Name", name, "Letters, digits, dots, dashes and underscores."),
    h("div", "pair", field("Partitions", partitions), field("Replicas", replicas)),
    field("Settings", settings, "One name=value on each line."),
  ];
  ask({ title: "New topic", verb: "Create" }, fields, async () => {
    await send("POST", "topics", {
      name: name.value.trim(),
      partitions: partitions.value ? partitions.valueAsNumber : null,
      replication_factor: replicas.value ? replicas.valueAsNumber : null,
      settings: Object.fromEntries(pairs(settings.value)),
    });
    location.hash = `#/topics/${encodeURIComponent(name.value.trim())}`;
  });
}
