import type { Queue, State } from "../api/schema.d.ts";
import { stateLabels } from "../format/message.ts";
import { formatDuration, formatRelativeTime, formatTime } from "../format/time.ts";
import { serverTime } from "../state/clock.ts";
import { displayZone } from "../state/preferences.ts";

export const healthLabels: Record<Queue["health"], string> = {
  ok: "Healthy",
  stalled: "Stalled",
  unavailable: "Unavailable",
};

export function StateBadge({ state }: { state: State }) {
  return (
    <span class="badge" data-color={state}>
      {stateLabels[state]}
    </span>
  );
}

export function HealthBadge({ queue }: { queue: Queue }) {
  return (
    <span class="badge" data-color={queue.health} title={queue.health_detail}>
      {healthLabels[queue.health]}
    </span>
  );
}

export function RelativeTime({ time }: { time: string }) {
  return <>{formatRelativeTime(Date.parse(time), serverTime.value)}</>;
}

export function Timestamp({ time }: { time: string }) {
  return (
    <time class="timestamp" dateTime={time} title={time}>
      <span>
        <RelativeTime time={time} />
      </span>
      <small>{formatTime(Date.parse(time), displayZone.value)}</small>
    </time>
  );
}

/** The age of the queue's oldest ready message. */
export function OverdueDuration({ queue: { stats } }: { queue: Queue }) {
  if (!stats?.oldest_overdue) return <span class="muted">{stats?.ready === 0 ? "None" : "–"}</span>;
  const durationMs = Math.max(0, serverTime.value - Date.parse(stats.oldest_overdue));
  return <span class={durationMs > 60_000 ? "warning-text" : undefined}>{formatDuration(durationMs)}</span>;
}
