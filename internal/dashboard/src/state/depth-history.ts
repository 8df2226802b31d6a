// The server stores no history, so the page records the counts that it polls.
import type { Queue, State } from "../api/schema.d.ts";
import { createStoredSignal } from "./storage.ts";

export type DepthSample = Record<State, number> & { time: number };

const retentionMs = 15 * 60_000;
const history = createStoredSignal<[queue: string, samples: DepthSample[]][]>("sessionStorage", "depth", []);

export function getDepthSamples(queueName: string): DepthSample[] {
  return history.value.find(([name]) => name === queueName)?.[1] ?? [];
}

export function recordDepth(time: number, queues: Queue[]): void {
  history.value = queues.map(({ name, stats }) => {
    const samples = getDepthSamples(name).filter((sample) => sample.time > time - retentionMs && sample.time < time);
    if (!stats) return [name, samples];
    const { waiting, ready, in_flight, dead } = stats;
    return [name, [...samples, { time, waiting, ready, in_flight, dead }]];
  });
}
