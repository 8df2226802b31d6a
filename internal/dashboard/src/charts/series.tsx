import type { State } from "../api/schema.d.ts";
import { type DepthSample, getDepthSamples } from "../state/depth-history.ts";
import type { Scale } from "./chart.tsx";

// A longer interval between samples means that polling had stopped, so no line is drawn across it.
const maxSampleIntervalMs = 20_000;

interface SeriesProps {
  state: State;
  samples: DepthSample[];
  scale: Scale;
  marked?: DepthSample;
}

/** The line and the area of one state's count. */
export function Series({ state, samples, scale: { getX, getY }, marked }: SeriesProps) {
  const segments: DepthSample[][] = [];
  for (const sample of samples.filter((sample) => sample[state] >= 0)) {
    const previous = segments.at(-1)?.at(-1);
    if (!previous || sample.time - previous.time > maxSampleIntervalMs) segments.push([]);
    segments.at(-1)?.push(sample);
  }
  return (
    <g class="series" data-color={state}>
      {segments.map((segment) => {
        const startTime = segment[0]?.time ?? 0;
        const line = `M${segment.map((sample) => `${getX(sample.time)},${getY(sample[state])}`).join(" ")}`;
        return (
          <g key={startTime}>
            <path class="area" d={`${line}V${getY(0)}H${getX(startTime)}z`} />
            <path class="line" d={line} />
          </g>
        );
      })}
      {marked && marked[state] >= 0 && <circle cx={getX(marked.time)} cy={getY(marked[state])} r={3.5} />}
    </g>
  );
}

/** One state's count, scaled to its own range, or to a tenth of its maximum if that is more. */
export function Sparkline({ queueName, state }: { queueName: string; state: State }) {
  const samples = getDepthSamples(queueName);
  const counts = samples.map((sample) => sample[state]);
  const minCount = Math.min(...counts);
  const maxCount = Math.max(...counts);
  const countRange = Math.max(maxCount - minCount, maxCount / 10, 4);
  const startTime = samples[0]?.time ?? 0;
  const timeRange = (samples.at(-1)?.time ?? 0) - startTime || 1;
  const scale = {
    getX: (time: number) => ((time - startTime) / timeRange) * 100,
    getY: (count: number) => Math.min(32, 28 - ((count - minCount) / countRange) * 26),
    top: 0,
  };
  return (
    <svg class="sparkline" viewBox="0 0 100 32" preserveAspectRatio="none" aria-hidden="true">
      <Series state={state} samples={samples} scale={scale} />
    </svg>
  );
}
