import type { components } from "../generated/api.js";

export type Schema = components["schemas"];
export type Child = Node | string | null | false | Child[];
export type Query = Record<string, string | null | undefined>;

/** What each route under api/v1 gives. */
export interface Routes {
  overview: Schema["Overview"];
  queues: Schema["Queues"];
  causes: Schema["Causes"];
  pods: Schema["Pods"];
  explanation: Schema["Explanation"];
  applications: Schema["Applications"];
  gangs: Schema["Gangs"];
  nodes: Schema["Nodes"];
  events: Schema["Events"];
  clusters: Schema["Clusters"];
  placements: Schema["Placements"];
  [node: `nodes/${string}`]: Schema["Node"];
}

export interface Page<T> {
  items: T[];
  total: number;
  continue: string | null;
}

/** A heading, the class of its cells, and what each cell shows. */
export type Column<T> = [
  heading: string,
  kind: "name" | "short" | "number" | "prose" | "gauge",
  cell: (item: T) => Child,
];

/** What a view is drawn from. */
export interface Context {
  /** The parameters in the page's address. */
  query: Record<string, string>;
  overview: Schema["Overview"];
  get<R extends keyof Routes>(route: R, query?: Query): Promise<Routes[R]>;
}
