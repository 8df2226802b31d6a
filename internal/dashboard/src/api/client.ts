import { signal } from "@preact/signals";
import { encodePercent } from "../format/bytes.ts";
import type { Operations, Problem } from "./schema.d.ts";

/** "METHOD /path" of an operation in the OpenAPI document. */
export type Endpoint = Exclude<keyof Operations, "problem">;
export type ApiResponse<E extends Endpoint> = Operations[E]["response"];

export interface ApiRequest<E extends Endpoint> {
  queue?: string;
  /** The query parameter key, as bytes because a key need not be UTF-8. */
  key?: Uint8Array;
  query?: Omit<Operations[E]["query"], "key">;
  body?: Operations[E]["body"];
}

/** A failed request. problem is undefined if the response did not come from delayq. */
export class ApiError extends Error {
  readonly problem: Problem | undefined;

  constructor(message: string, problem?: Problem) {
    super(message);
    this.problem = problem;
  }
}

export function hasErrorCode(error: unknown, code: Problem["code"]): boolean {
  return error instanceof ApiError && error.problem?.code === code;
}

/** Whether a response had status 401 since the last sign-in. */
export const isUnauthorized = signal(false);

const readTimeoutMs = 15_000;

/** Returns a URL relative to the page, so that it is valid under any path prefix. */
function buildUrl(path: string, { queue = "", key, query }: ApiRequest<Endpoint>): string {
  const parameters = Object.entries(query ?? {})
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name}=${encodeURIComponent(String(value).toWellFormed())}`);
  if (key) parameters.push(`key=${encodePercent(key)}`);
  const search = parameters.length > 0 ? `?${parameters.join("&")}` : "";
  return `.${path.replace("{queue}", encodeURIComponent(queue))}${search}`;
}

/** Resolves with the response body, or rejects with an ApiError. Only a GET has a timeout. */
export async function sendRequest<E extends Endpoint>(
  endpoint: E,
  request: ApiRequest<E> = {},
): Promise<ApiResponse<E>> {
  const [method, path = ""] = endpoint.split(" ");
  const isRead = method === "GET";
  const response = await fetch(buildUrl(path, request), {
    method,
    headers: request.body ? { "Content-Type": "application/json" } : {},
    body: JSON.stringify(request.body),
    signal: isRead ? AbortSignal.timeout(readTimeoutMs) : null,
  }).catch(() => {
    throw new ApiError(
      isRead
        ? "The server did not respond. Check that it is running and reachable."
        : "The server did not respond. Check whether the change was applied before you repeat it.",
    );
  });
  if (response.ok) return response.status === 204 ? undefined : response.json();
  if (response.status === 401) isUnauthorized.value = true;
  if (!response.headers.get("Content-Type")?.startsWith("application/problem+json")) {
    throw new ApiError(`The response has status ${response.status}. Check the server and any proxy in front of it.`);
  }
  const problem: Problem = await response.json();
  throw new ApiError(problem.detail, problem);
}
