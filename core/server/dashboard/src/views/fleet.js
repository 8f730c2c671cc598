// Clusters, and the placements decided among them.
/** @import { Context, Schema } from "../types.js" */
import { element } from "../dom.js";
import { count, duration, fullName, plural } from "../format.js";
import { badge, card, faint, heading, link, pager, table } from "../widgets.js";

const PASSED_OVER_SHOWN = 5;

/** @param {Omit<Context, "overview">} context */
export async function fleet({ query, get }) {
  const { q, "cluster-page": place, "placement-page": placementPlace } = query;
  const [clusters, placements] = await Promise.all([
    get("clusters", { q, continue: place }),
    get("placements", { q, continue: placementPlace }),
  ]);
  const members = table(clusters.items, "No cluster has connected to this core yet.", [
    [
      "Cluster",
      "name",
      ({ name, peer }) =>
        peer === null ? link(name, "overview", { cluster: name, partition: null }) : [name, faint(` at ${peer}`)],
    ],
    [
      "Health",
      "short",
      ({ health, lastSeen }) => [
        badge(health),
        ["Disconnected", "Unreachable"].includes(health) && faint(` for ${duration(Date.now() - lastSeen)}`),
      ],
    ],
    ["Nodes", "number", ({ nodes }) => count(nodes)],
    [
      "Labels",
      "prose",
      ({ labels }) =>
        element(
          "code",
          {},
          Object.entries(labels)
            .map(([key, value]) => `${key}=${value}`)
            .join(" "),
        ),
    ],
    ["Taints", "name", ({ taints }) => element("code", {}, taints.join(" "))],
  ]);
  const decisions = table(placements.items, "This core has decided no placement since it started.", [
    ["Placement", "name", fullName],
    ["State", "short", ({ state }) => badge(state)],
    [
      "Clusters",
      "name",
      ({ clusters: shares }) =>
        shares
          .map(({ clusterName, replicas }) => (replicas > 0 ? `${clusterName} (${replicas})` : clusterName))
          .join(", "),
    ],
    ["Why", "prose", ({ message, passedOver }) => [message, whyNot(passedOver)]],
  ]);
  return [
    heading("Clusters"),
    card(plural(clusters.total, "cluster"), null, members, pager(clusters, "cluster-page")),
    card(plural(placements.total, "placement"), null, decisions, pager(placements, "placement-page")),
  ];
}

/** @param {Schema["Placement"]["passedOver"]} passedOver */
function whyNot(passedOver) {
  const lines = passedOver
    .slice(0, PASSED_OVER_SHOWN)
    .map(({ clusterName, message }) => `Not ${clusterName}: ${message}`);
  if (passedOver.length > lines.length) lines.push(`and ${count(passedOver.length - lines.length)} more`);
  return lines.map((line) => element("p.small.faint", {}, line));
}
