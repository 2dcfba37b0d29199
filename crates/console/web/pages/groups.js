// Consumer groups: all of them, and one with its members and its lag over time.

import { Series, chart } from "../chart.js";
import { h, paint } from "../dom.js";
import { compact, count, most, number, sum } from "../format.js";
import { pace } from "../view.js";
import {
  Pager,
  badge,
  bar,
  card,
  empty,
  figure,
  heading,
  none,
  searchBox,
  topicLink,
} from "../widgets.js";

/**
 * @typedef {import("../view.js").View} View
 * @typedef {{id: string, state: string, topics: string[], lag: ?number}} GroupLine
 * @typedef {{id: string, instance_id: ?string, client_id: string, host: string}} Member
 * @typedef {{topic: string, partition: number, committed: ?number, end: ?number, lag: ?number,
 *   member: ?string}} Position
 * @typedef {{time: number, id: string, state: string, assignor: string, coordinator: ?number,
 *   members: Member[], positions: Position[]}} Group
 */

/** Asking about a group costs about as much as this many partitions. */
const GROUP_WEIGHT = 25;
const TOPICS_NAMED = 3;

/** @type {Map<string, Series>} */
const lags = new Map();

/** @param {string} group */
function lagOf(group) {
  const series = lags.get(group) ?? new Series();
  lags.set(group, series);
  return series;
}

/** @param {string} state */
function stateBadge(state) {
  const words = state.replace(/(?<=.)[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`) || "Unknown";
  return badge(words, state === "Stable" ? "good" : /^(Empty|Dead|)$/.test(state) ? "" : "warn");
}

/** @param {View} view */
export function groupsPage(view) {
  const search = searchBox("Filter groups", () => refresh());
  const [tally, list] = [h("span", "muted push"), h("div", "card")];
  view.root.append(heading("Groups"), h("div", "toolbar", search, tally), list);
  const pager = new Pager(() => refresh());
  const refresh = view.keepFresh(list, async () => {
    /** @type {{time: number, total: number, matching: number, groups: GroupLine[]}} */
    const { time, total, matching, groups } = await view.get("groups", {
      search: search.value.trim(),
    });
    groups.forEach((group) => group.lag === null || lagOf(group.id).add(time, group.lag));
    paint(tally, groups.length < total && `${number(groups.length)} of `, count(total, "group"));
    const greatest = most(groups, (group) => group.lag);
    const link = (/** @type {GroupLine} */ { id }) =>
      h("a", { href: `#/groups/${encodeURIComponent(id)}` }, id || "(no name)");
    /** @type {import("../widgets.js").Column<GroupLine>[]} */
    const columns = [
      { title: "Group", class: "name", cell: link },
      { title: "State", cell: (it) => stateBadge(it.state) },
      {
        title: "Reads",
        class: "extra links",
        cell: ({ topics }) => [
          ...topics.slice(0, TOPICS_NAMED).map(topicLink),
          topics.length > TOPICS_NAMED && `and ${topics.length - TOPICS_NAMED} more`,
        ],
      },
      { title: "Lag", class: "num", cell: (it) => bar(it.lag, greatest, number(it.lag)) },
    ];
    const command = h("code", {}, "zooka consume --topic greetings --group readers");
    paint(
      list,
      total === 0 &&
        empty(none(view, "groups"), "A group appears when a consumer joins it:", command),
      total > 0 &&
        (matching ? pager.table(columns, groups) : empty("No group has that in its name")),
      matching > groups.length && h("footer", {}, "Use the filter to see the others."),
    );
    return pace(GROUP_WEIGHT * groups.length + total);
  });
}

/**
 * @param {View} view
 * @param {string} id
 */
export function groupPage(view, id) {
  /** @type {Group} */
  let group;
  const region = h("div", "stack");
  view.root.append(heading(id, { parent: ["Groups", "#/groups"] }), region);
  const draw = () =>
    paint(
      region,
      figures(group),
      h(
        "div",
        "pair",
        chart("Lag", lagOf(id), compact, { unit: "records" }),
        members(group, memberPager),
      ),
      positions(group, positionPager),
    );
  const [memberPager, positionPager] = [new Pager(draw), new Pager(draw)];
  view.keepFresh(region, async () => {
    group = await view.get("group", { id });
    lagOf(id).add(
      group.time,
      sum(group.positions, (position) => position.lag),
    );
    draw();
    return pace(group.positions.length);
  });
}

/** @param {Group} group */
function figures({ state, assignor, coordinator, members, positions }) {
  const idle = positions.filter((position) => position.member === null).length;
  const topics = new Set(positions.map((position) => position.topic)).size;
  const assigned = idle ? `${number(idle)} with no member` : `Of ${count(topics, "topic")}`;
  return h(
    "div",
    "figures",
    figure(
      "State",
      stateBadge(state).textContent ?? "",
      `Broker ${coordinator ?? "?"} coordinates it`,
    ),
    figure(
      "Members",
      number(members.length),
      assignor ? `Assigned by ${assignor}` : "None assigned",
    ),
    figure("Partitions", number(positions.length), assigned),
    figure("Lag", number(sum(positions, (position) => position.lag)), "Records after its commits"),
  );
}

/**
 * Members often share a client id, and differ in the end of their own.
 * @param {Member} member
 */
function memberName({ id, instance_id: instance, client_id: client }) {
  return h("span", { title: id }, instance ?? client, h("span", "muted mono", ` ${id.slice(-6)}`));
}

/**
 * @param {Group} group
 * @param {Pager} pager
 */
function members(group, pager) {
  if (group.members.length === 0) {
    return card("Members", null, empty("No members", "The group keeps its place until one joins."));
  }
  const owned = Map.groupBy(group.positions, (position) => position.member);
  /** @type {import("../widgets.js").Column<Member>[]} */
  const columns = [
    { title: "Member", class: "name", cell: memberName },
    { title: "Host", class: "mono extra", cell: (it) => it.host.replace(/^\//, "") },
    { title: "Partitions", class: "num", cell: (it) => owned.get(it.id)?.length ?? 0 },
    {
      title: "Lag",
      class: "num",
      cell: (it) => number(sum(owned.get(it.id) ?? [], (at) => at.lag)),
    },
  ];
  return card("Members", null, pager.table(columns, group.members));
}

/**
 * @param {Group} group
 * @param {Pager} pager
 */
function positions(group, pager) {
  const greatest = most(group.positions, (position) => position.lag);
  const byId = new Map(group.members.map((member) => [member.id, member]));
  const owner = (/** @type {Position} */ position) => {
    const member = byId.get(position.member ?? "");
    return member ? memberName(member) : h("span", "absent", "none");
  };
  /** @type {import("../widgets.js").Column<Position>[]} */
  const columns = [
    { title: "Topic", class: "name", cell: (it) => topicLink(it.topic) },
    { title: "Partition", cell: (it) => it.partition },
    { title: "Member", class: "extra", cell: owner },
    { title: "Committed", class: "num extra", cell: (it) => number(it.committed) },
    { title: "Next offset", class: "num extra", cell: (it) => number(it.end) },
    { title: "Lag", class: "num", cell: (it) => bar(it.lag, greatest, number(it.lag)) },
  ];
  return card("Assignments", null, pager.table(columns, group.positions));
}
