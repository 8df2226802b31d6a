import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { formatCompactCount } from "../format/text.ts";
import { formatTime } from "../format/time.ts";
import { displayZone } from "../state/preferences.ts";
import { listCountTicks, listTimeTicks } from "./ticks.ts";

/** Converts times and counts to pixel coordinates. */
export interface Scale {
  getX: (time: number) => number;
  getY: (count: number) => number;
  top: number;
}

interface ChartProps {
  label: string;
  startTime: number;
  endTime: number;
  maxCount: number;
  /** The time of each point that the pointer or the arrow keys can select, in ascending order. */
  pointTimes: number[];
  describePoint: (index: number) => string;
  /** Called on a click or the Enter key. */
  onActivate?: (index: number) => void;
  children: (scale: Scale, selectedIndex: number | undefined) => ComponentChildren;
}

const height = 208;
const margin = { top: 8, right: 6, bottom: 24, left: 42 };
const timeLabelWidth = 84;

function useElementWidth() {
  const ref = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (ref.current) observer.observe(ref.current);
    return () => observer.disconnect();
  }, []);
  return [ref, Math.max(width, 200)] as const;
}

/** The axes, the selection and the readout of a chart of counts over time. children draws the data. */
export function Chart(props: ChartProps) {
  const { label, startTime, endTime, maxCount, pointTimes, describePoint, onActivate, children } = props;
  const [ref, width] = useElementWidth();
  const [requestedIndex, setRequestedIndex] = useState<number>();
  const lastIndex = pointTimes.length - 1;
  const selectedIndex = requestedIndex === undefined ? undefined : Math.max(0, Math.min(requestedIndex, lastIndex));

  const countTicks = listCountTicks(maxCount);
  const plotWidth = width - margin.left - margin.right;
  const plotHeight = height - margin.top - margin.bottom;
  const getX = (time: number) => margin.left + ((time - startTime) / (endTime - startTime)) * plotWidth;
  const getY = (count: number) => margin.top + (1 - count / Math.max(...countTicks)) * plotHeight;
  const timeTicks = listTimeTicks(startTime, endTime, plotWidth / timeLabelWidth, displayZone.value);

  const findNearestIndex = (event: MouseEvent) => {
    const x = event.clientX - (ref.current?.getBoundingClientRect().left ?? 0);
    const distances = pointTimes.map((time) => Math.abs(getX(time) - x));
    return distances.indexOf(Math.min(...distances));
  };
  const handleKeyDown = (event: KeyboardEvent) => {
    const index = selectedIndex ?? 0;
    const nextIndex = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: lastIndex }[event.key];
    if (event.key === "Enter") onActivate?.(index);
    if (nextIndex === undefined) return;
    event.preventDefault();
    setRequestedIndex(nextIndex);
  };

  return (
    <div
      ref={ref}
      class="chart"
      data-clickable={Boolean(onActivate)}
      role="slider"
      tabIndex={0}
      aria-label={label}
      aria-valuemin={0}
      aria-valuemax={lastIndex}
      aria-valuenow={selectedIndex ?? 0}
      aria-valuetext={describePoint(selectedIndex ?? 0)}
      onPointerMove={(event) => setRequestedIndex(findNearestIndex(event))}
      onPointerLeave={() => setRequestedIndex(undefined)}
      onFocus={() => setRequestedIndex(selectedIndex ?? 0)}
      onBlur={() => setRequestedIndex(undefined)}
      onClick={(event) => onActivate?.(findNearestIndex(event))}
      onKeyDown={handleKeyDown}
    >
      <p class="chart-readout">{selectedIndex !== undefined && describePoint(selectedIndex)}</p>
      <svg width="100%" height={height} aria-hidden="true">
        {countTicks.map((count) => (
          <g key={count}>
            <line class="grid-line" x1={margin.left} x2={width - margin.right} y1={getY(count)} y2={getY(count)} />
            <text x={margin.left - 8} y={getY(count) + 4} text-anchor="end">
              {formatCompactCount(count)}
            </text>
          </g>
        ))}
        {timeTicks.times.map((time) => (
          <text key={time} x={Math.min(getX(time), width - 26)} y={height - 5} text-anchor="middle">
            {formatTime(time, displayZone.value, timeTicks.style)}
          </text>
        ))}
        {children({ getX, getY, top: margin.top }, selectedIndex)}
      </svg>
    </div>
  );
}
