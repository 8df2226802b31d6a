import { useCronInstants } from "../api/queries.ts";
import { Button, TextField } from "../components/controls.tsx";
import { useDebouncedValue } from "../components/hooks.ts";
import { RelativeTime } from "../components/labels.tsx";
import { type Cron, describeCron, parseCron, serializeCron } from "../format/cron.ts";
import { formatTime, formatZonedTime, isKnownZone } from "../format/time.ts";
import { ZoneSelect } from "./zone-select.tsx";

const presets = {
  "Every 15 minutes": "*/15 * * * *",
  Hourly: "0 * * * *",
  Daily: "0 9 * * *",
  Weekdays: "0 9 * * MON-FRI",
  Monthly: "0 0 1 * *",
};

/** The next five instants of a cron expression, in its zone. The server computes them. */
export function CronPreview({ cron }: { cron: string }) {
  const { data: instants, error } = useCronInstants(cron);
  const { expression, zone: cronZone } = parseCron(cron);
  const zone = isKnownZone(cronZone) ? cronZone : "UTC";
  if (cron === "") return <p class="cron-preview muted">Enter an expression to see its next five instants.</p>;
  if (error) return <p class="cron-preview error-text">{error.message}</p>;
  return (
    <div class="cron-preview">
      <strong>{describeCron(expression)}</strong>
      <ol aria-label="Next instants">
        {instants?.map((instant) => (
          <li key={instant}>
            <time dateTime={instant}>
              {formatTime(Date.parse(instant), zone, "weekday")}, {formatZonedTime(Date.parse(instant), zone)}
            </time>
            <small>
              <RelativeTime time={instant} />
            </small>
          </li>
        ))}
      </ol>
    </div>
  );
}

export function CronEditor({ value, onChange }: { value: Cron; onChange: (value: Cron) => void }) {
  const previewedCron = useDebouncedValue(serializeCron(value));
  return (
    <>
      <div class="field-row">
        <TextField
          label="Cron expression"
          placeholder="minute hour day month weekday"
          required
          value={value.expression}
          onInput={(expression) => onChange({ ...value, expression })}
        />
        <ZoneSelect label="Zone" value={value.zone} onChange={(zone) => onChange({ ...value, zone })} />
      </div>
      <div class="presets">
        {Object.entries(presets).map(([label, expression]) => (
          <Button key={label} onClick={() => onChange({ ...value, expression })}>
            {label}
          </Button>
        ))}
      </div>
      <CronPreview cron={previewedCron} />
    </>
  );
}
