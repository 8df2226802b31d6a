// The reads of the API, as cached and polled queries. TanStack Query stops polling in a hidden tab.
import { keepPreviousData, QueryClient, useQuery } from "@tanstack/preact-query";
import { encodeText } from "../format/bytes.ts";
import { synchronizeClock } from "../state/clock.ts";
import { recordDepth } from "../state/depth-history.ts";
import { type ApiResponse, hasErrorCode, sendRequest } from "./client.ts";
import type { Message, Operations, Queue } from "./schema.d.ts";

const listEndpoint = "GET /v1/queues/{queue}/messages";

export type MessageQuery = Operations[typeof listEndpoint]["query"];
export type MessagePage = ApiResponse<typeof listEndpoint>;
export type ReasonCounts = ApiResponse<"GET /v1/queues/{queue}/dead/reasons">;
export type Histogram = ApiResponse<"GET /v1/queues/{queue}/histogram">;
/** A live keyed message by its key, or any listed message by its ID and cursor. */
export type MessageLocator = { key: Uint8Array } | { id: string; cursor: string };

const countsIntervalMs = 2000;
const listIntervalMs = 5000;
/** A broker reads each counted message from the key stream. */
const brokerHistogramIntervalMs = 30_000;
const previewBytes = 160;
const maxPolledBodyBytes = 64 << 10;
const maxRequestsPerPage = 20;

export const queryClient = new QueryClient({
  // The network mode "always" keeps requests to a local server going while the browser is offline.
  defaultOptions: { queries: { retry: false, networkMode: "always" }, mutations: { networkMode: "always" } },
});

/** The field backend is an arbitrary label, so a broker is identified by this capability. */
export function isBrokerQueue(queue: Queue): boolean {
  return !queue.can_list_unkeyed;
}

/** The options of a read of dead letters on a broker, which takes and requeues every one of them. */
const manualRefreshOptions = { refetchInterval: false, refetchOnWindowFocus: false } as const;

/** Reads the queue's visible listing and counts by reason again, except one that is already being read. */
export async function refreshDeadLetters({ name }: Queue): Promise<void> {
  await Promise.all(
    ["reasons", "messages"].map((kind) =>
      queryClient.invalidateQueries({ queryKey: [kind, name] }, { cancelRefetch: false }),
    ),
  );
}

export function useQueues() {
  return useQuery({
    queryKey: ["queues"],
    queryFn: async () => {
      const { time, queues } = await sendRequest("GET /v1/queues");
      synchronizeClock(Date.parse(time));
      recordDepth(Date.parse(time), queues);
      return queues;
    },
    refetchInterval: countsIntervalMs,
  });
}

export function useHistogram(queue: Queue, query: Operations["GET /v1/queues/{queue}/histogram"]["query"]) {
  return useQuery({
    queryKey: ["histogram", queue.name, query],
    queryFn: () => sendRequest("GET /v1/queues/{queue}/histogram", { queue: queue.name, query }),
    refetchInterval: isBrokerQueue(queue) ? brokerHistogramIntervalMs : listIntervalMs,
    placeholderData: keepPreviousData,
  });
}

export function useDeadLetterReasons(queue: Queue) {
  return useQuery({
    queryKey: ["reasons", queue.name],
    queryFn: () => sendRequest("GET /v1/queues/{queue}/dead/reasons", { queue: queue.name }),
    refetchInterval: listIntervalMs,
    ...(isBrokerQueue(queue) && manualRefreshOptions),
  });
}

export function useCronInstants(expression: string) {
  return useQuery({
    queryKey: ["cron", expression],
    queryFn: async () => (await sendRequest("GET /v1/cron", { query: { expression, count: 5 } })).instants,
    enabled: expression !== "",
    gcTime: 0,
    placeholderData: keepPreviousData,
  });
}

/**
 * Lists about limit messages. The server examines a bounded number per request, so that can take
 * several. A live message whose key equals key_prefix is looked up directly, and comes first.
 */
async function listPage(queue: Queue, filter: MessageQuery, limit: number, signal: AbortSignal) {
  const query = {
    ...filter,
    include_unkeyed: queue.can_list_unkeyed && !filter.recurring,
    body_encoding: "text",
    max_body_bytes: previewBytes,
  } as const;
  const exactKey = filter.state === "dead" ? undefined : filter.key_prefix;
  const page: MessagePage = { messages: [], next_cursor: filter.cursor };
  if (exactKey && !filter.cursor) {
    page.messages = (await sendRequest(listEndpoint, { queue: queue.name, key: encodeText(exactKey), query })).messages;
  }
  const requestLimit = page.messages.length > 0 ? 1 : maxRequestsPerPage;
  let requestCount = 0;
  do {
    signal.throwIfAborted();
    const { messages, next_cursor } = await sendRequest(listEndpoint, {
      queue: queue.name,
      query: { ...query, cursor: page.next_cursor, limit: limit - page.messages.length },
    });
    page.messages.push(...messages.filter(({ key }) => !exactKey || key !== exactKey));
    page.next_cursor = next_cursor;
    requestCount++;
  } while (page.next_cursor && page.messages.length < limit && requestCount < requestLimit);
  return { ...page, requestCount };
}

/** A page that took several requests is expensive for the server, and is not polled. */
export function useMessagePage(queue: Queue, filter: MessageQuery, limit: number, isPaused = false) {
  return useQuery({
    queryKey: ["messages", queue.name, filter, limit],
    queryFn: ({ signal }) => listPage(queue, filter, limit, signal),
    refetchInterval: ({ state }) => !isPaused && (state.data?.requestCount ?? 1) === 1 && listIntervalMs,
    ...(isBrokerQueue(queue) && filter.state === "dead" && manualRefreshOptions),
    gcTime: 0,
  });
}

/** Resolves with the key's live message, or null. The body is in body_base64, and is whole without maxBodyBytes. */
export async function findLiveMessage(queue: string, key: Uint8Array, maxBodyBytes?: number): Promise<Message | null> {
  const query = { body_encoding: "base64", max_body_bytes: maxBodyBytes } as const;
  const { messages } = await sendRequest(listEndpoint, { queue, key, query });
  return messages[0] ?? null;
}

async function findListedMessage(queue: string, locator: { id: string; cursor: string }): Promise<Message | null> {
  try {
    return await sendRequest("GET /v1/queues/{queue}/message", {
      queue,
      query: { ...locator, body_encoding: "base64" },
    });
  } catch (error) {
    if (hasErrorCode(error, "not_found")) return null;
    throw error;
  }
}

/** Reads a whole message. Only a live keyed message can change, so only that is read again. */
export function useMessage({ name }: Queue, locator: MessageLocator) {
  return useQuery({
    queryKey: ["message", name, locator],
    queryFn: () => ("key" in locator ? findLiveMessage(name, locator.key) : findListedMessage(name, locator)),
    staleTime: "key" in locator ? 0 : "static",
    refetchInterval: ({ state }) =>
      "key" in locator && (state.data?.body_size ?? 0) <= maxPolledBodyBytes && listIntervalMs,
    gcTime: 0,
  });
}
