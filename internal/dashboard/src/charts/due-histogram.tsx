import { type Histogram, useHistogram } from "../api/queries.ts";
import type { Queue } from "../api/schema.d.ts";
import { Card } from "../components/card.tsx";
import { SegmentedControl } from "../components/controls.tsx";
import { QueryResult } from "../components/feedback.tsx";
import { formatQuantity } from "../format/text.ts";
import { formatDuration, formatTime } from "../format/time.ts";
import { displayZone } from "../state/preferences.ts";
import { buildLink, navigateTo, route } from "../state/route.ts";
import { Chart } from "./chart.tsx";

const bucketCounts = new Map([
  ["5m", 30],
  ["1h", 30],
  ["24h", 24],
  ["7d", 28],
  ["30d", 30],
]);

function summarizeHistogram({ counts, complete, includes_unkeyed }: Histogram): string {
  const total = counts.reduce((sum, count) => sum + count, 0);
  return `${complete ? "" : "At least "}${formatQuantity(total, includes_unkeyed ? "message" : "keyed message")}`;
}

function HistogramChart({ queue, histogram }: { queue: Queue; histogram: Histogram }) {
  const { counts, complete } = histogram;
  const bucketMs = histogram.bucket_seconds * 1000;
  const getBucketTime = (index: number) => Date.parse(histogram.time) + index * bucketMs;
  const endTime = getBucketTime(counts.length);
  const countedUntil = complete ? endTime : Date.parse(histogram.counted_until);

  const describeBucket = (index: number) => {
    const quantity = formatQuantity(counts[index] ?? 0, "message");
    const prefix = getBucketTime(index + 1) > countedUntil ? "At least " : "";
    const start = formatTime(getBucketTime(index), displayZone.value);
    return `${prefix}${quantity} in the ${formatDuration(bucketMs)} from ${start}`;
  };
  const listBucket = (index: number) => {
    const [due_from, due_before] = [index, index + 1].map((bound) => new Date(getBucketTime(bound)).toISOString());
    navigateTo(buildLink(queue.name, "messages", { due_from, due_before }));
  };

  return (
    <Chart
      label="Waiting messages by due time"
      startTime={getBucketTime(0)}
      endTime={endTime}
      maxCount={Math.max(...counts)}
      pointTimes={counts.map((_, index) => getBucketTime(index + 0.5))}
      describePoint={describeBucket}
      onActivate={listBucket}
    >
      {({ getX, getY, top }, selectedIndex) => {
        const getColumn = (start: number, end: number, y: number) => ({
          x: getX(start) + 1,
          y,
          width: Math.max(0, getX(end) - getX(start) - 2),
          height: getY(0) - y,
        });
        const getBucketColumn = (index: number, y: number) =>
          getColumn(getBucketTime(index), getBucketTime(index + 1), y);
        return (
          <>
            {!complete && (
              <>
                <rect class="highlight" {...getColumn(countedUntil, endTime, top)} />
                <text x={getX(endTime) - 8} y={top + 18} text-anchor="end">
                  Too many to count
                </text>
              </>
            )}
            {selectedIndex !== undefined && <rect class="highlight" {...getBucketColumn(selectedIndex, top)} />}
            {[...counts.entries()]
              .filter(([, count]) => count > 0)
              .map(([index, count]) => (
                <rect key={index} class="bar" rx={2} {...getBucketColumn(index, Math.min(getY(count), getY(0) - 2))} />
              ))}
          </>
        );
      }}
    </Chart>
  );
}

export function DueHistogram({ queue }: { queue: Queue }) {
  const { window: requestedWindow = "" } = route.value.parameters;
  const window = bucketCounts.has(requestedWindow) ? requestedWindow : "1h";
  const query = useHistogram(queue, { window, buckets: bucketCounts.get(window) });
  const windowControl = (
    <SegmentedControl
      label="Window"
      value={window}
      options={[...bucketCounts.keys()].map((value) => ({ value, label: value }))}
      onChange={(value) => navigateTo(buildLink(queue.name, "overview", { window: value }), "replaceState")}
    />
  );
  return (
    <Card title="Due next" subtitle={query.data ? summarizeHistogram(query.data) : "…"} controls={windowControl}>
      <QueryResult query={query}>{(histogram) => <HistogramChart queue={queue} histogram={histogram} />}</QueryResult>
    </Card>
  );
}
