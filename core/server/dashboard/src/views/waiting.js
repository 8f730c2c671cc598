// Waiting pods, grouped by cause.
/** @import { Context, Schema } from "../types.js" */
import { element } from "../dom.js";
import { amounts, count, duration } from "../format.js";
import { badge, card, choices, filters, heading, link, pager, queueLink, table } from "../widgets.js";

/** kube-scheduler's tally ends a message. A list has no room for it, and the explanation shows it. */
const TALLY = / \d+\/\d+ nodes are available:.*$/s;

/** @param {Context} context */
export async function waiting(context) {
  const { q, queue, reason, "cause-page": place } = context.query;
  const page = await context.get("causes", { q, queue, reason, continue: place, limit: "50" });
  /** @type {[string, string][]} */
  const reasons = Object.entries(context.overview.waiting)
    .filter(([name, pods]) => pods > 0 || name === reason)
    .map(([name, pods]) => [name, `${name} ${count(pods)}`]);
  return [
    heading("Waiting pods", filters("queue")),
    card(
      "By cause",
      choices("reason", [["", "All"], ...reasons]),
      causeTable(page.items, context),
      pager(page, "cause-page"),
    ),
  ];
}

/**
 * @param {Schema["Cause"][]} items
 * @param {Context} context
 */
export function causeTable(items, { overview }) {
  return table(items, "No pod is waiting.", [
    ["Reason", "short", ({ reason, oldest }) => (oldest ? link(badge(reason), "pod", oldest) : badge(reason))],
    ["Pods", "number", ({ pods, id }) => link(count(pods), "pods", { cause: id })],
    ["Queue", "name", ({ queue }) => queueLink(queue)],
    [
      "Why",
      "prose",
      ({ message, oldest }) => [
        message.replace(TALLY, ""),
        " ",
        oldest && element("span.short", {}, link("Explain", "pod", oldest)),
      ],
    ],
    ["Asking for", "name", ({ requested }) => amounts(requested)],
    ["Oldest", "number", ({ since }) => duration(overview.now - since)],
  ]);
}
