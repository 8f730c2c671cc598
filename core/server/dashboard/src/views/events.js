// The latest events.
/** @import { Context, Schema } from "../types.js" */
import { duration, plural } from "../format.js";
import { badge, card, choices, faint, heading, link, pager, podLink, queueLink, table } from "../widgets.js";

/** @param {Context} context */
export async function events(context) {
  const { q, type, "event-page": place } = context.query;
  const page = await context.get("events", { q, type, continue: place });
  const types = choices("type", [
    ["", "All"],
    ["Warning", "Warnings"],
  ]);
  return [
    heading("Events"),
    card(plural(page.total, "event"), types, eventTable(page.items, context), pager(page, "event-page")),
  ];
}

/**
 * @param {Schema["Event"][]} items
 * @param {Context} context
 */
export function eventTable(items, { overview }) {
  return table(items, "The core has kept no event for this.", [
    ["Age", "number", ({ time }) => duration(overview.now - time)],
    ["Type", "short", ({ type }) => badge(type)],
    ["Reason", "short", ({ reason }) => reason],
    ["Object", "name", ({ regarding }) => [faint(`${regarding.kind} `), objectLink(regarding)]],
    ["Note", "prose", ({ note }) => note],
  ]);
}

/** @param {Schema["Event"]["regarding"]} object */
function objectLink({ kind, namespace, name }) {
  if (kind === "Pod") return podLink({ namespace, name });
  if (kind === "Node") return link(name, "node", { name });
  if (kind === "Application") return link(name, "pods", { application: name });
  return kind === "Queue" ? queueLink(name) : name;
}
