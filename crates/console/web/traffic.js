// The cluster as last seen, and the rates between two looks at it. Any Kafka can give them.

import { Series } from "./chart.js";
import { sum } from "./format.js";
import { pace } from "./view.js";

/** @typedef {import("./api.js").Cluster} Cluster */

export const traffic = {
  /** @type {?Cluster} */
  cluster: null,
  records: new Series(),
  bytes: new Series(),
  /** @type {Map<string, number>} Records a second, by topic. */
  rates: new Map(),
};

/**
 * Each topic's growth a second. A topic that shrank, by retention or deletion, counts as still.
 * @param {Cluster} before
 * @param {Cluster} after
 * @param {"written" | "bytes"} figure
 */
function growth(before, after, figure) {
  const earlier = new Map(before.topics.map((topic) => [topic.name, topic[figure]]));
  const seconds = (after.time - before.time) / 1000;
  /** @type {Map<string, number>} */
  const rates = new Map();
  for (const topic of after.topics) {
    const [from, to] = [earlier.get(topic.name) ?? null, topic[figure]];
    if (from !== null && to !== null) rates.set(topic.name, Math.max(0, to - from) / seconds);
  }
  return rates;
}

/**
 * Gives the pause until the next look.
 * @param {import("./view.js").View} view
 */
export async function look(view) {
  /** @type {Cluster} */
  const cluster = await view.get("cluster");
  const before = traffic.cluster;
  traffic.cluster = cluster;
  if (before && cluster.time > before.time) {
    traffic.rates = growth(before, cluster, "written");
    traffic.records.add(cluster.time, sum([...traffic.rates.values()], Number));
    const stored = [...growth(before, cluster, "bytes").values()];
    traffic.bytes.add(cluster.time, sum(stored, Number));
  }
  return pace(sum(cluster.topics, (topic) => topic.partitions));
}
