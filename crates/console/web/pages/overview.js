// The cluster at a glance.

import { ApiError } from "../api.js";
import { chart } from "../chart.js";
import { h, paint } from "../dom.js";
import { bytes, compact, count, most, number, sentence, sum } from "../format.js";
import { look, traffic } from "../traffic.js";
import { explain } from "../view.js";
import {
  badge,
  bar,
  card,
  empty,
  figure,
  heading,
  none,
  partitionsFigure,
  table,
  topicLink,
} from "../widgets.js";

/**
 * @typedef {import("../api.js").Cluster} Cluster
 * @typedef {import("../view.js").View} View
 * @typedef {{id?: number, address: ?string, mode: ?string, znodes?: ?number, lag?: ?number}} Keeper
 */

const BUSIEST = 5;
const QUORUM_EVERY_MS = 5000;

/** Groups commit every five seconds, so a shorter watch would take them for stalled. */
const WATCH_SECONDS = 12;

/** @param {View} view */
export function overviewPage(view) {
  const [top, brokers, busiest] = [h("div", "stack"), h("div"), h("div")];
  const [doctor, quorum] = [h("div"), h("div")];
  const live = h("div", "stack", top);
  const columns = [h("div", "stack", brokers, doctor), h("div", "stack", busiest, quorum)];
  live.append(h("div", "split", columns));
  view.root.append(heading("Overview"), live);

  const draw = (/** @type {Cluster} */ cluster) => {
    paint(top, figures(cluster), charts());
    paint(brokers, brokerTable(cluster));
    paint(busiest, busiestTopics(view, cluster));
  };
  const examine = watchDoctor(view, doctor);
  let lastShape = "";
  if (traffic.cluster) draw(traffic.cluster);
  view.keepFresh(live, async () => {
    const pause = await look(view);
    const cluster = /** @type {Cluster} */ (traffic.cluster);
    draw(cluster);
    // The doctor is costly, so it is called again only when the cluster's health has changed.
    const shape = JSON.stringify([
      cluster.brokers.map((it) => it.state),
      troubles(cluster).map(Boolean),
    ]);
    if (lastShape && shape !== lastShape) examine();
    lastShape = shape;
    return pause;
  });
  view.keepFresh(quorum, async () => {
    try {
      paint(quorum, quorumTable(await view.get("quorum")));
    } catch (error) {
      if (isWithheld(error)) return Infinity;
    }
    return QUORUM_EVERY_MS;
  });
}

/** @param {unknown} error */
function isWithheld(error) {
  return error instanceof ApiError && [403, 404].includes(error.status);
}

/**
 * @param {Cluster} cluster
 * @returns {[number, number]}
 */
function troubles({ topics }) {
  return [sum(topics, (it) => it.offline), sum(topics, (it) => it.under_replicated)];
}

/** @param {Cluster} cluster */
function figures(cluster) {
  const { brokers, controller, topics } = cluster;
  const away = brokers.filter((broker) => broker.state !== "up");
  const down = away.length;
  const absent = down === 1 ? `Broker ${away[0]?.id} is away` : `${down} are away`;
  const [offline, behind] = troubles(cluster);
  const partitions = number(sum(topics, (topic) => topic.partitions));
  const internal = topics.filter((topic) => topic.internal).length;
  const stored = brokers.some((it) => it.bytes !== null) ? sum(brokers, (it) => it.bytes) : null;
  const ruler = controller === null ? "No controller" : `Broker ${controller} is the controller`;
  return h(
    "div",
    "figures",
    down
      ? figure("Brokers", `${brokers.length - down} of ${brokers.length}`, absent, "bad")
      : figure("Brokers", number(brokers.length), ruler, controller === null ? "bad" : ""),
    figure(
      "Topics",
      number(topics.length - internal),
      internal ? `And ${internal} internal` : "None internal",
    ),
    partitionsFigure(partitions, offline, behind),
    figure("On disk", bytes(stored), "With every replica"),
  );
}

function charts() {
  return h(
    "div",
    "pair",
    chart("Records written", traffic.records, compact, { unit: "a second" }),
    chart("Bytes written", traffic.bytes, bytes, { unit: "a second", isBinary: true }),
  );
}

/** @param {Cluster} cluster */
function brokerTable({ brokers, controller }) {
  const states = {
    up: () => badge("Running", "good"),
    silent: () => badge("Not answering", "warn"),
    down: () => badge("Down", "bad"),
  };
  const leaders = most(brokers, (broker) => broker.leaders);
  /** @type {import("../widgets.js").Column<import("../api.js").Broker>[]} */
  const columns = [
    { title: "Id", cell: (it) => h("b", {}, it.id) },
    {
      title: "State",
      cell: (it) => [states[it.state](), it.id === controller && badge("Controller", "accent")],
    },
    {
      title: "Address",
      class: "mono extra",
      cell: (it) => [it.address, it.rack !== null && h("span", "muted", ` ${it.rack}`)],
    },
    { title: "Leads", class: "num", cell: (it) => bar(it.leaders, leaders, number(it.leaders)) },
    { title: "Replicas", class: "num extra", cell: (it) => number(it.replicas) },
    { title: "On disk", class: "num extra", cell: (it) => bytes(it.bytes) },
  ];
  return card("Brokers", null, table(columns, brokers));
}

/**
 * @param {View} view
 * @param {Cluster} cluster
 */
function busiestTopics(view, { topics }) {
  const rate = (/** @type {{name: string}} */ topic) => traffic.rates.get(topic.name) ?? 0;
  const own = topics.filter((topic) => !topic.internal).sort((a, b) => rate(b) - rate(a));
  if (own.length === 0) {
    const create = h("a", { href: "#/topics" }, "Create one");
    const command = h("code", {}, "echo hello | zooka produce --topic greetings");
    return card("Busiest topics", null, empty(none(view, "topics"), [create, ", or run"], command));
  }
  const top = most(own, rate);
  /** @type {import("../widgets.js").Column<{name: string}>[]} */
  const columns = [
    { title: "Topic", class: "name", cell: (it) => topicLink(it.name) },
    { title: "Records/s", class: "num", cell: (it) => bar(rate(it), top, compact(rate(it))) },
  ];
  return card("Busiest topics", null, table(columns, own.slice(0, BUSIEST)));
}

/** @param {{kind: "brokers" | "zookeeper", servers: Keeper[]}} quorum */
function quorumTable({ kind, servers }) {
  const role = (/** @type {Keeper} */ { mode }) =>
    mode
      ? badge(
          mode.replace(/^./, (first) => first.toUpperCase()),
          mode === "leader" ? "accent" : "good",
        )
      : badge("Not answering", "bad");
  /** @type {import("../widgets.js").Column<Keeper>[]} */
  const columns = [
    { title: "Server", class: "mono", cell: (it) => it.address ?? `Node ${it.id}` },
    { title: "Role", cell: role },
    kind === "brokers"
      ? { title: "Lag", class: "num extra", cell: (it) => number(it.lag) }
      : { title: "Znodes", class: "num extra", cell: (it) => number(it.znodes) },
  ];
  return card(
    kind === "brokers" ? "Quorum" : "ZooKeeper",
    h("a", { href: "#/tree" }, "See the tree"),
    table(columns, servers),
  );
}

/**
 * A quick examination, and then one that watches the groups. It gives the way to start over.
 * @param {View} view
 * @param {HTMLElement} region
 */
function watchDoctor(view, region) {
  let visit = view.part(region);
  /**
   * @param {import("../dom.js").Child} body
   * @param {boolean} isDone
   */
  const draw = (body, isDone) => {
    const again = h("button", { class: "quiet", onclick: examine }, "Examine again");
    paint(region, card("Doctor", isDone ? again : "Examining…", body));
  };
  async function examine() {
    visit.leave();
    const own = (visit = view.part(region));
    try {
      for (const watch of [0, WATCH_SECONDS]) {
        draw(findingList((await own.get("doctor", { watch: `${watch}` })).findings), watch > 0);
      }
    } catch (error) {
      if (error instanceof ApiError) draw(h("p", "muted body", explain(error)), true);
    }
  }
  draw(h("p", "muted body", "Looking for faults."), false);
  examine();
  return examine;
}

/** @param {{kind: string, cause: string, remedy: string}[]} findings */
function findingList(findings) {
  if (findings.length === 0) return h("p", "body", badge("Healthy", "good"), " No faults found.");
  const items = findings.map(({ kind, cause, remedy }) => {
    const isGrave = /^(offline|under-minimum|no-|unreachable)/.test(kind);
    const words = [h("p", {}, sentence(cause)), h("p", "muted", sentence(remedy))];
    return h("li", {}, badge(kind, isGrave ? "bad" : "warn"), h("div", {}, words));
  });
  return h("ul", { class: "findings", "aria-label": count(items.length, "finding") }, items);
}
