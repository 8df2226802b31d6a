const durationUnits = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
] as const;

/** Returns the two largest units of the duration's magnitude, as in "3h 5m". */
export function formatDuration(durationMs: number): string {
  let seconds = Math.floor(Math.abs(durationMs) / 1000);
  const parts = [];
  for (const [symbol, unitSeconds] of durationUnits) {
    const count = Math.floor(seconds / unitSeconds);
    seconds %= unitSeconds;
    if (count > 0 || parts.length > 0) parts.push(count > 0 ? `${count}${symbol}` : "");
  }
  return parts.slice(0, 2).join(" ").trim() || "0s";
}

export function formatRelativeTime(timeMs: number, nowMs: number): string {
  if (Math.abs(timeMs - nowMs) < 1000) return "now";
  const duration = formatDuration(timeMs - nowMs);
  return timeMs > nowMs ? `in ${duration}` : `${duration} ago`;
}

const timeStyles = {
  full: { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" },
  weekday: { weekday: "short" },
  day: { month: "short", day: "numeric" },
  minute: { hour: "2-digit", minute: "2-digit" },
  second: { hour: "2-digit", minute: "2-digit", second: "2-digit" },
} satisfies Record<string, Intl.DateTimeFormatOptions>;

export type TimeStyle = keyof typeof timeStyles;

// Constructing a format is slow, and a table formats many times on each render.
const formatCache = new Map<string, Intl.DateTimeFormat>();

export function formatTime(timeMs: number, timeZone: string, style: TimeStyle = "full"): string {
  const cacheKey = `${style} ${timeZone}`;
  const format =
    formatCache.get(cacheKey) ?? new Intl.DateTimeFormat("en-US", { ...timeStyles[style], timeZone, hourCycle: "h23" });
  formatCache.set(cacheKey, format);
  return format.format(timeMs);
}

export function convertToZone(timeMs: number, zone: string): Temporal.ZonedDateTime {
  return Temporal.Instant.fromEpochMilliseconds(Math.floor(timeMs)).toZonedDateTimeISO(zone);
}

export function formatOffset(offset: string): string {
  return offset === "+00:00" ? "UTC" : `UTC${offset}`;
}

/** Adds the UTC offset, which makes a time in a repeated hour unambiguous. */
export function formatZonedTime(timeMs: number, zone: string): string {
  return `${formatTime(timeMs, zone)} ${formatOffset(convertToZone(timeMs, zone).offset)}`;
}

/** The server's zone database can have names that the browser's lacks. */
export function isKnownZone(zone: string): boolean {
  try {
    formatTime(0, zone);
    return true;
  } catch {
    return false;
  }
}
