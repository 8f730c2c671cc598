// The heat map of nodes, and one node.
/** @import { Column, Context, Schema } from "../types.js" */
import { to } from "../address.js";
import { element } from "../dom.js";
import { amount, count, plural, resourceName, resourcesOf } from "../format.js";
import { badge, card, choices, faint, heading, link, pager, table, usage } from "../widgets.js";
import { podTable } from "./pods.js";

const MAIN_RESOURCES = 4;
const BUSIEST = 25;
/** With more nodes than this, cells are small. */
const ROOMY_MAP = 600;
const LEVELS = ["idle", "to 25%", "to 50%", "to 75%", "under 100%", "full"];

/** @param {Schema["Overview"]} overview */
export function mainResources({ allocatable }) {
  const wanted = resourcesOf(allocatable).filter((name) => ["vcore", "memory"].includes(name) || name.includes("/"));
  return wanted.slice(0, MAIN_RESOURCES);
}

/** @param {Context} context */
export async function nodes(context) {
  const resources = resourcesOf(context.overview.allocatable);
  const { q, resource = resources[0] ?? "vcore", "node-page": place } = context.query;
  const page = await context.get("nodes", { q, continue: place, limit: "10000" });
  const share = (/** @type {Schema["Node"]} */ { used, allocatable }) =>
    (used[resource] ?? 0) / (allocatable[resource] || 1);
  const having = page.items.filter((each) => each.allocatable[resource]);
  const cells = having.map((each, index) => {
    const level = share(each) >= 1 ? 5 : Math.ceil(4 * share(each));
    const title = `${each.name}: ${amount(resource, each.used[resource] ?? 0)} of ${amount(resource, each.allocatable[resource] ?? 0)}`;
    const attributes = { href: to("node", { name: each.name }), title, tabindex: index === 0 ? "0" : "-1" };
    return element(`a.cell.level-${level}${each.cordoned ? ".cordoned" : ""}`, attributes);
  });
  const key = [...LEVELS.map((text, level) => [`level-${level}`, text]), ["level-4.cordoned", "cordoned"]];
  const legend = key.map(([kind, text]) => element("span", {}, element(`span.cell.${kind}`), ` ${text}`));
  const lacking = page.items.length - having.length;
  const busiest = (q ? page.items : having).toSorted((a, b) => share(b) - share(a)).slice(0, BUSIEST);
  return [
    heading("Nodes"),
    card(
      `${resourceName(resource)} requested, on ${plural(having.length, "node")}`,
      choices(
        "resource",
        resources.map((name) => [name, resourceName(name)]),
      ),
      element(having.length > ROOMY_MAP ? "div.heat.dense" : "div.heat", {}, cells),
      element("div.row.small.faint", {}, legend, lacking > 0 && `Not shown: ${plural(lacking, "node")} without it.`),
      pager(page, "node-page"),
    ),
    card("Busiest first", faint("Search by name, label or taint for others."), nodeTable(busiest, context)),
  ];
}

/**
 * @param {Schema["Node"][]} items
 * @param {Context} context
 */
export function nodeTable(items, { overview }) {
  /** @type {Column<Schema["Node"]>[]} */
  const gauges = mainResources(overview).map((name) => [
    resourceName(name),
    "gauge",
    ({ used, allocatable }) => usage(name, used, allocatable),
  ]);
  return table(items, "The cluster has no node.", [
    ["Node", "name", (each) => element("div.row", {}, link(each.name, "node", { name: each.name }), states(each))],
    ...gauges,
    ["Pods", "number", ({ pods }) => count(pods)],
    ["Taints", "name", ({ taints }) => element("code", {}, taints.join(" "))],
  ]);
}

/** @param {Schema["Node"]} each */
function states({ cordoned, reserved }) {
  return [cordoned && badge("Cordoned"), reserved && badge("Reserved")];
}

/** @param {Context} context */
export async function node(context) {
  const { q, name = "", "pod-page": place } = context.query;
  const [found, pods] = await Promise.all([
    context.get(`nodes/${encodeURIComponent(name)}`),
    context.get("pods", { q, node: name, continue: place }),
  ]);
  const resources = table(
    resourcesOf(found.allocatable).filter((each) => found.allocatable[each]),
    "It offers nothing.",
    [
      ["Resource", "name", resourceName],
      ["Requested", "gauge", (each) => usage(each, found.used, found.allocatable)],
    ],
  );
  const lines = (/** @type {string[]} */ texts) =>
    texts.length > 0
      ? element(
          "div",
          {},
          texts.map((text) => element("div", {}, element("code", {}, text))),
        )
      : faint("None.");
  const labels = Object.entries(found.labels ?? {}).map(([key, value]) => `${key}=${value}`);
  return [
    heading(name, states(found)),
    element(
      "div.columns",
      {},
      card("Resources", null, resources),
      card("Labels", null, lines(labels)),
      card("Taints", null, lines(found.taints)),
    ),
    card(plural(pods.total, "pod"), null, pods.total > 0 && podTable(pods.items, context), pager(pods, "pod-page")),
  ];
}
