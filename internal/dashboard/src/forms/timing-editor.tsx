import { SegmentedControl, TextField } from "../components/controls.tsx";
import { type Cron, serializeCron } from "../format/cron.ts";
import { createLocalTime, type LocalTime, resolveLocalTime, serializeLocalTime } from "../format/local-time.ts";
import { formatZonedTime } from "../format/time.ts";
import { displayZone } from "../state/preferences.ts";
import { CronEditor } from "./cron-editor.tsx";
import { DateTimePicker } from "./date-time-picker.tsx";

const modeLabels = { now: "Now", after: "After a delay", at: "At a time", cron: "Recurring" };

/** When a message is due. mode selects the field that applies, and the others keep what the user entered. */
export interface Timing {
  mode: keyof typeof modeLabels;
  after: string;
  at: LocalTime;
  cron: Cron;
}

export function createTiming(mode: Timing["mode"], timeMs: number): Timing {
  const zone = displayZone.value;
  return { mode, after: "", at: createLocalTime(timeMs, zone), cron: { expression: "", zone } };
}

export function serializeTiming(timing: Timing): { after: string } | { at: string } | { cron: string } {
  switch (timing.mode) {
    case "now":
      return { after: "0s" };
    case "after":
      return { after: timing.after };
    case "at":
      return { at: serializeLocalTime(timing.at) };
    case "cron":
      return { cron: serializeCron(timing.cron) };
  }
}

/** Returns the due time as a noun phrase. */
export function describeTiming({ mode, after, at }: Timing): string {
  const instant = mode === "at" && resolveLocalTime(at);
  if (instant) return formatZonedTime(instant.epochMilliseconds, at.zone);
  return mode === "cron" ? "each instant of its expression" : mode === "after" ? `${after} from now` : "now";
}

interface TimingEditorProps {
  modes: Timing["mode"][];
  value: Timing;
  onChange: (value: Timing) => void;
}

export function TimingEditor({ modes, value, onChange }: TimingEditorProps) {
  return (
    <div class="stack">
      {modes.length > 1 && (
        <SegmentedControl
          label="When"
          value={value.mode}
          options={modes.map((mode) => ({ value: mode, label: modeLabels[mode] }))}
          onChange={(mode) => onChange({ ...value, mode })}
        />
      )}
      {value.mode === "after" && (
        <TextField
          label="Delay"
          hint="From now, such as 90s, 1h30m or 7d."
          required
          value={value.after}
          onInput={(after) => onChange({ ...value, after })}
        />
      )}
      {value.mode === "at" && (
        <DateTimePicker label="Date and time" value={value.at} onChange={(at) => onChange({ ...value, at })} />
      )}
      {value.mode === "cron" && <CronEditor value={value.cron} onChange={(cron) => onChange({ ...value, cron })} />}
    </div>
  );
}
