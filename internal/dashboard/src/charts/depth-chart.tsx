import { ChartLine } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Queue, State } from "../api/schema.d.ts";
import { Card } from "../components/card.tsx";
import { EmptyState } from "../components/feedback.tsx";
import { stateLabels, states } from "../format/message.ts";
import { formatCount } from "../format/text.ts";
import { formatTime } from "../format/time.ts";
import { type DepthSample, getDepthSamples } from "../state/depth-history.ts";
import { displayZone } from "../state/preferences.ts";
import { Chart } from "./chart.tsx";
import { Series } from "./series.tsx";

const minSpanMs = 60_000;

function describeSample(sample: DepthSample | undefined, visibleStates: State[]): string {
  if (!sample) return "";
  const counts = visibleStates.map((state) => `${stateLabels[state]} ${formatCount(sample[state])}`);
  return [formatTime(sample.time, displayZone.value, "second"), ...counts].join(" · ");
}

export function DepthChart({ queue }: { queue: Queue }) {
  const [visibleStates, setVisibleStates] = useState(states);
  const samples = getDepthSamples(queue.name);
  const pointTimes = samples.map(({ time }) => time);
  const startTime = Math.min(...pointTimes);

  const toggleState = (toggled: State) =>
    setVisibleStates(states.filter((state) => visibleStates.includes(state) !== (state === toggled)));
  const legend = (
    <div class="legend">
      {states.map((state) => (
        <button
          key={state}
          type="button"
          data-color={state}
          aria-pressed={visibleStates.includes(state)}
          onClick={() => toggleState(state)}
        >
          {stateLabels[state]}
        </button>
      ))}
    </div>
  );

  return (
    <Card title="Depth" subtitle="While this tab is open" controls={legend}>
      {samples.length === 0 ? (
        <EmptyState icon={ChartLine} title="No counts yet">
          The chart starts when the messages have been counted.
        </EmptyState>
      ) : (
        <Chart
          label="Messages in each state over time"
          startTime={startTime}
          endTime={Math.max(startTime + minSpanMs, ...pointTimes)}
          maxCount={Math.max(0, ...samples.flatMap((sample) => visibleStates.map((state) => sample[state])))}
          pointTimes={pointTimes}
          describePoint={(index) => describeSample(samples[index], visibleStates)}
        >
          {(scale, selectedIndex = samples.length - 1) =>
            visibleStates.map((state) => (
              <Series key={state} state={state} samples={samples} scale={scale} marked={samples[selectedIndex]} />
            ))
          }
        </Chart>
      )}
    </Card>
  );
}
