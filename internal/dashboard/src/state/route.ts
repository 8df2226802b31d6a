// The URL fragment holds the state of the view: #/queues/NAME/TAB?PARAMETERS.
import { signal } from "@preact/signals";
import type { State } from "../api/schema.d.ts";

const tabs = ["overview", "messages", "recurring", "dead"] as const;
export type Tab = (typeof tabs)[number];

const filterNames = ["key_prefix", "type", "due_from", "due_before", "reason", "reason_contains"] as const;
/** The conditions that both a listing and a selection of dead letters accept. */
export type Filter = Partial<Record<(typeof filterNames)[number], string>>;

/** page is the cursor of the listing. key, key_base64, or id and cursor select the message in the panel. */
export type RouteParameters = Filter &
  Partial<Record<"state" | "page" | "window" | "key" | "key_base64" | "id" | "cursor", string>>;

export interface Route {
  queue?: string;
  tab: Tab;
  parameters: RouteParameters;
}

function parseRoute(fragment: string): Route {
  const [, queue, tab, search] = fragment.match(/^#\/queues\/([^/?]*)\/?([^?]*)(.*)/) ?? [];
  return {
    // Unlike decodeURIComponent, URLSearchParams does not throw on a malformed escape.
    queue: queue && (new URLSearchParams(`queue=${queue}`).get("queue") ?? ""),
    tab: tabs.find((name) => name === tab) ?? "overview",
    parameters: Object.fromEntries(new URLSearchParams(search)),
  };
}

export const route = signal(parseRoute(location.hash));

addEventListener("hashchange", () => {
  route.value = parseRoute(location.hash);
});

export function buildLink(queue: string, tab: Tab = "overview", parameters: RouteParameters = {}): string {
  const search = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== undefined));
  return `#/queues/${encodeURIComponent(queue)}/${tab}${search.size > 0 ? `?${search}` : ""}`;
}

export function buildStateLink(queue: string, state: State): string {
  return state === "dead" ? buildLink(queue, "dead") : buildLink(queue, "messages", { state });
}

/** Returns the link to the current view with some parameters changed. undefined removes a parameter. */
export function buildChangedLink(changes: RouteParameters): string {
  const { queue = "", tab, parameters } = route.value;
  return buildLink(queue, tab, { ...parameters, ...changes });
}

/** Returns the link to the first page of the current view with some filters changed. */
export function buildFilterLink(changes: RouteParameters): string {
  return buildChangedLink({ ...changes, page: undefined });
}

export function navigateTo(link: string, method: "pushState" | "replaceState" = "pushState"): void {
  history[method](null, "", link);
  route.value = parseRoute(link);
}

/** Returns the filters in the route. An empty reason is a condition: it selects dead letters with no reason. */
export function getFilter(): Filter {
  const { parameters } = route.value;
  const names = filterNames.filter((name) => parameters[name] || (name === "reason" && parameters[name] === ""));
  return Object.fromEntries(names.map((name) => [name, parameters[name]]));
}
