// Lists of pods, and one pod with its explanation.
/** @import { Context, Schema } from "../types.js" */
import { Refusal } from "../api.js";
import { element } from "../dom.js";
import { amounts, count, duration, fullName, plural } from "../format.js";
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
import { eventTable } from "./events.js";

const NODES_NAMED = 6;

/** @param {Context} context */
export async function pods(context) {
  const { q, queue, application, gang, phase, cause, "pod-page": place } = context.query;
  const [page, causes] = await Promise.all([
    context.get("pods", { q, queue, application, gang, phase, cause, continue: place }),
    cause ? context.get("causes", { cause }) : null,
  ]);
  const why = causes && element("p.lead", {}, causes.items[0]?.message ?? "No pod waits for this cause any more.");
  const phases =
    !cause &&
    choices("phase", [
      ["", "All"],
      ["Waiting", "Waiting"],
      ["Bound", "Running"],
    ]);
  return [
    heading("Pods", filters("queue", "application", "gang")),
    card(plural(page.total, "pod"), phases, why, podTable(page.items, context), pager(page, "pod-page")),
  ];
}

/**
 * @param {Schema["Pod"][]} items
 * @param {Context} context
 */
export function podTable(items, { overview }) {
  return table(items, "There is no such pod.", [
    ["Pod", "name", podLink],
    ["Status", "short", ({ reason, phase }) => badge(reason ?? phase)],
    ["Queue", "name", ({ queue }) => queueLink(queue)],
    [
      "Application",
      "name",
      ({ application }) =>
        application === null ? faint("another scheduler's") : link(application, "pods", { application }),
    ],
    ["Node", "name", ({ node }) => node && link(node, "node", { name: node })],
    ["Requests", "name", ({ request }) => amounts(request)],
    ["Priority", "number", ({ priority }) => String(priority)],
    ["Age", "number", ({ created }) => duration(overview.now - created)],
  ]);
}

/** @param {Context} context */
export async function pod(context) {
  const { namespace = "", name = "" } = context.query;
  const [found, events, explanation] = await Promise.all([
    context.get("pods", { namespace, name, limit: "1" }),
    context.get("events", { namespace, name, limit: "10" }),
    context.get("explanation", { namespace, name }).catch(unlessPending),
  ]);
  return [
    heading(fullName({ namespace, name })),
    element("section.card", {}, podTable(found.items, context)),
    explanation && explained(explanation),
    card("Events", null, eventTable(events.items, context)),
  ];
}

/**
 * A pod that has a node, or has gone, has no explanation.
 * @param {unknown} error
 */
function unlessPending(error) {
  if (error instanceof Refusal && [404, 409].includes(error.status)) return null;
  throw error;
}

/** @param {Schema["Explanation"]} explanation */
function explained({ diagnosis, notes, summary, placeInLine, queue, funnel, totalNodes, remedies, feasibleNodes }) {
  const aboutNodes = diagnosis.slice(0, diagnosis.length - notes.join(" ").length).trim();
  // When nodes would take the pod, what holds it is in the notes.
  const sentences = feasibleNodes.length > 0 ? [...notes, aboutNodes] : [aboutNodes, ...notes];
  const steps = table([{ rule: "All nodes", nodesLeft: totalNodes }, ...funnel], "", [
    ["Rule", "prose", ({ rule }) => rule],
    ["Nodes left", "number", ({ nodesLeft }) => count(nodesLeft)],
    ["", "gauge", ({ nodesLeft }) => bar(nodesLeft, totalNodes, { warn: false })],
  ]);
  const changes = remedies.map(({ change, nodes }) =>
    element("li", {}, change, element("div.small", {}, faint("Then it fits "), nodeList(nodes))),
  );
  const outlook =
    feasibleNodes.length > 0
      ? card("Nodes that fit", null, element("p", {}, nodeList(feasibleNodes)))
      : card(
          "Remedies",
          null,
          changes.length > 0 ? element("ol", {}, changes) : faint("No small change would make it fit."),
        );
  return [
    card(
      "Why it waits",
      placeInLine !== null && faint(`number ${count(placeInLine)} in line in ${queue}`),
      sentences.filter(Boolean).map((sentence) => element("p.lead", {}, sentence)),
      summary && element("code.faint", {}, summary),
    ),
    element("div.columns", {}, card("Funnel", null, steps), outlook),
  ];
}

/** @param {string[]} names */
function nodeList(names) {
  const links = names.slice(0, NODES_NAMED).map((name, index) => [index > 0 && ", ", link(name, "node", { name })]);
  return [links, names.length > NODES_NAMED && faint(` and ${count(names.length - NODES_NAMED)} more`)];
}
