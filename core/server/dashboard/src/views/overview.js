// Who uses the cluster, who waits and why; and the search across everything.
/** @import { Child, Context } from "../types.js" */
import { to } from "../address.js";
import { element } from "../dom.js";
import { amount, count, duration, plural, resourceName } from "../format.js";
import { badge, bar, card, faint, heading, link, plot } from "../widgets.js";
import { applicationTable } from "./applications.js";
import { mainResources, nodeTable } from "./nodes.js";
import { podTable } from "./pods.js";
import { queueTable } from "./queues.js";
import { causeTable } from "./waiting.js";

const TOP_QUEUES = 8;

/** @param {Context} context */
export async function overview(context) {
  const { overview: summary, get } = context;
  const [causes, queues] = await Promise.all([
    get("causes", { limit: "5" }),
    get("queues", { depth: "2", limit: "10000" }),
  ]);
  const resources = mainResources(summary);
  const weight = (/** @type {(typeof queues.items)[number]} */ queue) =>
    Math.max(0, ...resources.map((name) => (queue.allocated[name] ?? 0) / (summary.allocatable[name] ?? 1)));
  const largest = queues.items.slice(1).sort((a, b) => weight(b) - weight(a) || b.waitingPods - a.waitingPods);
  const longest =
    summary.waitingSince === null ? "nothing waits" : `the oldest for ${duration(summary.now - summary.waitingSince)}`;
  const resourceTile = (/** @type {string} */ name) => {
    const [used, whole] = [summary.used[name] ?? 0, summary.allocatable[name] ?? 0];
    const detail = [`${amount(name, used)} of ${amount(name, whole)}`, bar(used, whole)];
    return tile(to("nodes", { resource: name }), resourceName(name), `${Math.round((100 * used) / whole)}%`, detail);
  };
  return [
    heading(summary.cluster, summary.simulated && badge("Simulated")),
    element(
      "div.tiles",
      {},
      tile(
        to("pods", { phase: "Bound" }),
        "Running pods",
        count(summary.pods.Bound ?? 0),
        `in ${plural(summary.runningApplications, "application")}`,
      ),
      tile(to("waiting"), "Waiting pods", count(summary.pods.Waiting ?? 0), longest),
      tile(to("nodes"), "Nodes", count(summary.nodes), `${count(summary.cordonedNodes)} cordoned`),
      resources.map(resourceTile),
    ),
    card(
      "Who waits, and why",
      causes.total > 0 && link(`All ${plural(causes.total, "cause")}`, "waiting"),
      causeTable(causes.items, context),
    ),
    card("Who uses the cluster", link("All queues", "queues"), queueTable(largest.slice(0, TOP_QUEUES), context)),
    !summary.simulated &&
      element(
        "div.columns",
        {},
        plot("Pods placed per second", summary.history, "allocationsPerSecond"),
        plot("Pods waiting", summary.history, "waiting"),
      ),
  ];
}

/**
 * @param {string} href
 * @param {string} title
 * @param {string} figure
 * @param {Child} detail
 */
function tile(href, title, figure, detail) {
  return element(
    "a.card.tile",
    { href },
    faint(title),
    element("div.figure", {}, figure),
    element("div.faint.small", {}, detail),
  );
}

/** @param {Context} context */
export async function search(context) {
  const { get, query } = context;
  const some = { q: query.q, limit: "8" };
  const [pods, applications, queues, nodes] = await Promise.all([
    get("pods", some),
    get("applications", some),
    get("queues", some),
    get("nodes", some),
  ]);
  /** @type {[title: string, total: number, content: Child][]} */
  const kinds = [
    ["Pods", pods.total, podTable(pods.items, context)],
    ["Applications", applications.total, applicationTable(applications.items, context)],
    ["Queues", queues.total, queueTable(queues.items, context)],
    ["Nodes", nodes.total, nodeTable(nodes.items, context)],
  ];
  const found = kinds.filter(([, total]) => total > 0);
  return [
    heading("Search"),
    found.length === 0 && element("p.faint", {}, "No pod, application, queue or node matches."),
    found.map(([title, total, content]) =>
      card(title, link(`All ${count(total)}`, title.toLowerCase(), { q: query.q }), content),
    ),
  ];
}
