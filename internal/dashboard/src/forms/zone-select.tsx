import { useId, useMemo } from "preact/hooks";
import { browserZone } from "../state/preferences.ts";

// Intl in Chromium lists these zones only by their former names.
const currentZoneNames: Record<string, string> = {
  "America/Buenos_Aires": "America/Argentina/Buenos_Aires",
  "America/Godthab": "America/Nuuk",
  "Asia/Calcutta": "Asia/Kolkata",
  "Asia/Katmandu": "Asia/Kathmandu",
  "Asia/Rangoon": "Asia/Yangon",
  "Asia/Saigon": "Asia/Ho_Chi_Minh",
  "Europe/Kiev": "Europe/Kyiv",
};
const zones = Intl.supportedValuesOf("timeZone")
  .map((zone) => currentZoneNames[zone] ?? zone)
  .sort();

interface ZoneSelectProps {
  label: string;
  value: string;
  onChange: (zone: string) => void;
}

export function ZoneSelect({ label, value, onChange }: ZoneSelectProps) {
  const id = useId();
  const options = useMemo(
    () => [...new Set(["UTC", browserZone, ...zones, value])].map((zone) => <option key={zone}>{zone}</option>),
    [value],
  );
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <select id={id} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        {options}
      </select>
    </div>
  );
}
