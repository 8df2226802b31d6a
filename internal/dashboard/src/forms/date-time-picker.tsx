import { useId } from "preact/hooks";
import { Button, SegmentedControl } from "../components/controls.tsx";
import { Notice } from "../components/feedback.tsx";
import { RelativeTime } from "../components/labels.tsx";
import { createLocalTime, type LocalTime, listInstants, resolveLocalTime } from "../format/local-time.ts";
import { formatOffset, formatZonedTime } from "../format/time.ts";
import { ZoneSelect } from "./zone-select.tsx";

interface PickerProps {
  value: LocalTime;
  onChange: (value: LocalTime) => void;
}

function GapNotice({ value: { text, zone }, onChange }: PickerProps) {
  const beforeGap = Temporal.PlainDateTime.from(text).toZonedDateTime(zone, { disambiguation: "earlier" });
  const gapEnd = beforeGap.getTimeZoneTransition("next") ?? beforeGap;
  return (
    <Notice level="warning">
      <p>This time does not exist in {zone}, because clocks move forward over it.</p>
      <Button onClick={() => onChange(createLocalTime(gapEnd.epochMilliseconds, zone))}>
        Use {gapEnd.toPlainTime().toString({ smallestUnit: "minute" })}
      </Button>
    </Notice>
  );
}

function RepeatNotice({ value, onChange }: PickerProps) {
  const options = listInstants(value).map(({ offset }, index) => ({
    value: offset,
    label: `${index === 0 ? "First" : "Second"} (${formatOffset(offset)})`,
  }));
  return (
    <Notice level="warning">
      <p>This time occurs twice in {value.zone}, because clocks move back. Select one.</p>
      <SegmentedControl
        label="UTC offset"
        value={value.offset ?? ""}
        options={options}
        onChange={(offset) => onChange({ ...value, offset })}
      />
    </Notice>
  );
}

/** Selects an instant as a local time and a zone. It never guesses in a DST gap or a repeated hour. */
export function DateTimePicker({ label, value, onChange }: PickerProps & { label: string }) {
  const id = useId();
  const instantCount = listInstants(value).length;
  const instant = resolveLocalTime(value)?.toInstant();
  return (
    <fieldset class="stack" aria-label={label}>
      <div class="field-row">
        <div class="field">
          <label for={id}>{label}</label>
          <input
            id={id}
            type="datetime-local"
            step={1}
            max="9999-12-31T23:59:59"
            value={value.text}
            onInput={(event) => onChange({ text: event.currentTarget.value, zone: value.zone })}
          />
        </div>
        <ZoneSelect label="Zone" value={value.zone} onChange={(zone) => onChange({ text: value.text, zone })} />
      </div>
      {value.text && instantCount === 0 && <GapNotice value={value} onChange={onChange} />}
      {instantCount === 2 && <RepeatNotice value={value} onChange={onChange} />}
      {instant && (
        <small>
          {formatZonedTime(instant.epochMilliseconds, "UTC")} · <RelativeTime time={instant.toString()} />
        </small>
      )}
    </fieldset>
  );
}
