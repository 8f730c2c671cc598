// Shows the view that the address names, and keeps it current.
/** @import { Child, Context, Query, Schema } from "./types.js" */
import { changed, current, to } from "./address.js";
import { get, Refusal, useToken } from "./api.js";
import { element, find, render } from "./dom.js";
import { onKey } from "./keys.js";
import { applications } from "./views/applications.js";
import { events } from "./views/events.js";
import { fleet } from "./views/fleet.js";
import { node, nodes } from "./views/nodes.js";
import { overview, search } from "./views/overview.js";
import { pod, pods } from "./views/pods.js";
import { queues } from "./views/queues.js";
import { waiting } from "./views/waiting.js";

const REFRESH_MILLISECONDS = 2000;
const TYPING_MILLISECONDS = 200;
const THEME = "berth-theme";
const TABS = ["Overview", "Queues", "Waiting", "Applications", "Nodes", "Clusters", "Events"];

/** @type {Map<string, (context: Context) => Promise<Child>>} */
const VIEWS = new Map(
  Object.entries({ overview, queues, waiting, applications, nodes, events, pods, pod, node, search }),
);
/** A search in any other view filters it. */
const UNFILTERED = ["overview", "pod"];

const main = find("main", HTMLElement);
const problem = find("#problem", HTMLElement);
const login = find("#login", HTMLFormElement);
const searchBox = find("#search", HTMLInputElement);
const scopeBox = find("#scope", HTMLSelectElement);
const pause = find("#pause", HTMLButtonElement);

let loading = new AbortController();
let refreshTimer = 0;
let typingTimer = 0;
/** The address that the page was last drawn for. */
let shown = /** @type {string | null} */ (null);

async function refresh() {
  clearTimeout(refreshTimer);
  loading.abort();
  loading = new AbortController();
  const [{ signal }, started, moved] = [loading, performance.now(), shown !== location.hash];
  main.ariaBusy = String(moved);
  try {
    const content = await load(signal);
    if (signal.aborted) return;
    render(main, content);
    if (moved) scrollTo(0, 0);
    shown = location.hash;
    problem.hidden = login.hidden = true;
  } catch (error) {
    if (signal.aborted) return;
    const unauthorized = error instanceof Refusal && error.status === 401;
    const cause =
      error instanceof Refusal ? `The core says: ${error.message}.` : `The core does not answer (${error}).`;
    if (moved || unauthorized) render(main, null);
    problem.textContent = main.hasChildNodes() ? `${cause} This is what it last showed.` : cause;
    [problem.hidden, login.hidden] = [unauthorized, !unauthorized];
  }
  main.ariaBusy = "false";
  // A view that is slow to load asks less often.
  refreshTimer = setTimeout(refreshIfWatched, Math.max(REFRESH_MILLISECONDS, 4 * (performance.now() - started)));
}

function refreshIfWatched() {
  if (!document.hidden && pause.ariaPressed !== "true") void refresh();
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const { view, query } = current();
  const scope = showScopes((await get("clusters", { limit: "10000" }, signal)).items, query);
  /** @type {Context["get"]} */
  const inScope = (route, parameters) => get(route, { ...scope, ...parameters }, signal);
  if (view === "clusters") return fleet({ query, get: inScope });
  const draw = VIEWS.get(view);
  if (!draw) return notice(`There is no view named ${view}.`);
  if (!scope.cluster)
    return notice("No cluster has connected to this core yet. Start berth shim --core with this core's gRPC address.");
  const summary = await inScope("overview");
  const warning = !summary.connected
    ? `Cluster ${summary.cluster} is disconnected. This is how it was last seen.`
    : !summary.stateComplete &&
      `Cluster ${summary.cluster} is still sending its state. Nothing is scheduled until it has.`;
  return [warning && notice(warning), await draw({ query, overview: summary, get: inScope })];
}

/** @param {string} text */
function notice(text) {
  return element("p.notice", {}, text);
}

/**
 * Fills the list of clusters and partitions, and gives the one that the address means.
 * @param {Schema["Cluster"][]} clusters
 * @param {Query} query
 * @returns {Query}
 */
function showScopes(clusters, query) {
  const own = clusters.filter((cluster) => cluster.partitions.length > 0);
  const cluster = query.cluster || (own.find((each) => each.health === "Ready") ?? own[0])?.name;
  const partitions = own.find((each) => each.name === cluster)?.partitions ?? [];
  const partition = query.partition || (partitions.includes("default") ? "default" : partitions[0]);
  const options = own.flatMap(({ name, partitions: all }) =>
    all.map((each) =>
      element("option", { value: JSON.stringify([name, each]) }, all.length > 1 ? `${name} · ${each}` : name),
    ),
  );
  render(scopeBox, options);
  scopeBox.hidden = options.length < 2;
  if (document.activeElement !== scopeBox) scopeBox.value = JSON.stringify([cluster, partition]);
  return { cluster, partition };
}

function navigate() {
  const { view, query } = current();
  const tab = (/** @type {string} */ title) =>
    element(
      "a",
      { href: to(title.toLowerCase()), "aria-current": title.toLowerCase() === view ? "page" : null },
      title,
    );
  render(find("nav", HTMLElement), TABS.map(tab));
  document.title = `${query.name ?? view} · Berth`;
  if (document.activeElement !== searchBox) searchBox.value = query.q ?? "";
  void refresh();
}

searchBox.addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => {
    const q = searchBox.value.trim();
    if (UNFILTERED.includes(current().view)) location.assign(to("search", { q }));
    else location.replace(changed({ q }));
  }, TYPING_MILLISECONDS);
});
scopeBox.addEventListener("change", () => {
  /** @type {[string, string]} */
  const [cluster, partition] = JSON.parse(scopeBox.value);
  const { view } = current();
  location.assign(to(TABS.some((title) => title.toLowerCase() === view) ? view : "overview", { cluster, partition }));
});
pause.addEventListener("click", () => {
  pause.ariaPressed = String(pause.ariaPressed !== "true");
  refreshIfWatched();
});
find("#theme", HTMLButtonElement).addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  localStorage.setItem(THEME, dataset.theme);
});
login.addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(find("#token", HTMLInputElement).value);
  login.reset();
  void refresh();
});
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", refreshIfWatched);
addEventListener("hashchange", navigate);

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
navigate();
