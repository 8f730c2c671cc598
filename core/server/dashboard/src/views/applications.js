// Applications and gangs.
/** @import { Context, Schema } from "../types.js" */
import { element } from "../dom.js";
import { amounts, count, duration, plural } from "../format.js";
import {
  badge,
  bar,
  card,
  choices,
  faint,
  filters,
  heading,
  link,
  pager,
  podLink,
  queueLink,
  table,
} from "../widgets.js";

/** @type {[string, string][]} */
const STATES = [
  ["", "Current"],
  ["Running", "Running"],
  ["Accepted", "Not started"],
  ["Completed", "Completed"],
  ["Failed", "Failed"],
  ["Rejected", "Rejected"],
];

/** @param {Context} context */
export async function applications(context) {
  const { q, queue, state, "application-page": place, "gang-page": gangPlace } = context.query;
  const [page, gangs] = await Promise.all([
    context.get("applications", { q, queue, state, continue: place }),
    context.get("gangs", { q, queue, continue: gangPlace, limit: "10" }),
  ]);
  return [
    heading("Applications", filters("queue")),
    gangs.total > 0 &&
      card(plural(gangs.total, "gang"), null, gangTable(gangs.items, context), pager(gangs, "gang-page")),
    card(
      plural(page.total, "application"),
      choices("state", STATES),
      applicationTable(page.items, context),
      pager(page, "application-page"),
    ),
  ];
}

/**
 * @param {Schema["Application"][]} items
 * @param {Context} context
 */
export function applicationTable(items, { overview }) {
  return table(items, "There is none.", [
    ["Application", "name", ({ id }) => link(id, "pods", { application: id })],
    ["State", "name", ({ state, rejection }) => [badge(state), rejection && element("p.small", {}, rejection)]],
    ["Queue", "name", ({ queue }) => queueLink(queue)],
    ["User", "name", ({ user }) => user],
    ["Holds", "name", ({ allocated }) => amounts(allocated)],
    ["Waits for", "name", ({ id, pending }) => amounts(pending) && link(amounts(pending), "waiting", { q: id })],
    ["Age", "number", ({ submitted }) => duration(overview.now - submitted)],
  ]);
}

/**
 * @param {Schema["Gang"][]} items
 * @param {Context} context
 */
function gangTable(items, { overview }) {
  const progress = (/** @type {Schema["Gang"]} */ { placed, members, minimum }) => [
    element(
      "div.small",
      {},
      `${count(placed)} of ${count(members)} placed`,
      minimum > 0 && faint(` · needs ${count(minimum)}`),
    ),
    bar(placed, Math.max(members, minimum), { mark: minimum, warn: false }),
  ];
  return table(items, "", [
    ["Gang", "name", ({ name }) => link(name, "pods", { gang: name })],
    ["Phase", "short", ({ phase }) => badge(phase)],
    ["Queue", "name", ({ queue }) => queueLink(queue)],
    ["Members", "gauge", progress],
    [
      "Style",
      "short",
      ({ hard, deadline }) => [
        hard ? "Hard" : "Soft",
        deadline !== null && faint(`, times out in ${duration(deadline - overview.now)}`),
      ],
    ],
    ["Explain a waiting member", "name", ({ waitingMember }) => waitingMember && podLink(waitingMember)],
  ]);
}
