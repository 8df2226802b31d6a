import { convertToZone, type TimeStyle } from "../format/time.ts";

/** Returns up to six round integers, from 0 to at least maxCount. */
export function listCountTicks(maxCount: number): number[] {
  const limit = Math.max(maxCount, 4);
  const magnitude = Math.max(1, 10 ** Math.floor(Math.log10(limit / 5)));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude * 5 >= limit) ?? 10);
  return Array.from({ length: Math.ceil(limit / step) + 1 }, (_, index) => index * step);
}

const [minute, hour, day] = [60, 3600, 86_400];
const stepsInSeconds = [15, 30, minute, 120, 300, 600, 900, 1800, hour, 3 * hour, 6 * hour, 12 * hour, day];

/** Returns about maxTickCount times at most that are round in zone, and the style in which to format them. */
export function listTimeTicks(startTime: number, endTime: number, maxTickCount: number, zone: string) {
  const minStep = (endTime - startTime) / 1000 / maxTickCount;
  const step = stepsInSeconds.find((seconds) => seconds >= minStep) ?? Math.ceil(minStep / day) * day;
  // Days are added as calendar days, which keeps ticks at midnight across a DST transition.
  const increment = step >= day ? { days: step / day } : { seconds: step };
  const start = convertToZone(startTime, zone);
  const times = [];
  let tick = step > hour ? start.startOfDay() : start.round({ smallestUnit: "hour", roundingMode: "floor" });
  for (; tick.epochMilliseconds <= endTime; tick = tick.add(increment)) {
    if (tick.epochMilliseconds >= startTime) times.push(tick.epochMilliseconds);
  }
  const style: TimeStyle = step < minute ? "second" : step < day ? "minute" : "day";
  return { times, style };
}
