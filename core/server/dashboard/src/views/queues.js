// The queue tree, with usage against guarantee and max.
/** @import { Column, Context, Schema } from "../types.js" */
import { element } from "../dom.js";
import { amount, count, resourceName } from "../format.js";
import { badge, bar, card, faint, filters, heading, link, pager, table } from "../widgets.js";
import { mainResources } from "./nodes.js";

const INDENT_PIXELS = 18;

/** @param {Context} context */
export async function queues(context) {
  const { q, queue, "queue-page": place } = context.query;
  const page = await context.get("queues", { q, queue, continue: place, limit: "200" });
  const key = faint("A bar ends at the queue's max, or else at the cluster's size. The tick is its guarantee.");
  return [
    heading("Queues", filters("queue")),
    card("Usage", key, queueTable(page.items, context), pager(page, "queue-page")),
  ];
}

/**
 * @param {Schema["Queue"][]} items
 * @param {Context} context
 */
export function queueTable(items, { overview }) {
  const paths = new Set(items.map((queue) => queue.path));
  /** @type {Column<Schema["Queue"]>[]} */
  const gauges = mainResources(overview).map((name) => [
    resourceName(name),
    "gauge",
    (queue) => gauge(queue, name, overview.allocatable[name] ?? 0),
  ]);
  return table(items, "No queue has been used yet.", [
    ["Queue", "name", (queue) => label(queue, paths)],
    ...gauges,
    ["Running applications", "number", applications],
    [
      "Waiting pods",
      "number",
      ({ waitingPods, path }) => (waitingPods > 0 ? link(count(waitingPods), "waiting", { queue: path }) : faint("0")),
    ],
  ]);
}

/**
 * Indented below those of its ancestors that are listed.
 * @param {Schema["Queue"]} queue
 * @param {Set<string>} listed
 */
function label({ path, leaf, draining, paused }, listed) {
  const segments = path.split(".");
  let depth = 0;
  while (listed.has(segments.slice(0, -1 - depth).join("."))) depth += 1;
  const text = depth > 0 ? (segments.at(-1) ?? path) : path;
  const name = link(text, leaf ? "applications" : "queues", { queue: path });
  return element(
    "div.row",
    { style: `padding-left: ${depth * INDENT_PIXELS}px`, title: path },
    name,
    draining && badge("Draining"),
    paused && badge("Paused"),
  );
}

/**
 * @param {Schema["Queue"]} queue
 * @param {string} resource
 * @param {number} clusterSize
 */
function gauge(queue, resource, clusterSize) {
  const [used, guaranteed, max] = [queue.allocated[resource] ?? 0, queue.guaranteed[resource], queue.max[resource]];
  const bounds = [
    guaranteed === undefined ? "" : ` · guaranteed ${amount(resource, guaranteed)}`,
    max === undefined ? "" : ` · max ${amount(resource, max)}`,
  ];
  return [
    element("div.small", {}, amount(resource, used), faint(bounds.join(""))),
    bar(used, max ?? clusterSize, { mark: guaranteed }),
  ];
}

/** @param {Schema["Queue"]} queue */
function applications({ path, runningApplications, maxApplications }) {
  const running =
    runningApplications > 0 ? link(count(runningApplications), "applications", { queue: path }) : faint("0");
  return [running, maxApplications !== null && faint(` of ${count(maxApplications)}`)];
}
