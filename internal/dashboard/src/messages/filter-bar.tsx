import { CalendarRange, Search, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useCallback, useEffect, useRef, useState } from "preact/hooks";
import { Button } from "../components/controls.tsx";
import { FormDialog, openDialog } from "../components/dialog.tsx";
import { debounceMs, useShortcut } from "../components/hooks.ts";
import { createLocalTime, type LocalTime, serializeLocalTime } from "../format/local-time.ts";
import { escapeControls } from "../format/text.ts";
import { formatZonedTime } from "../format/time.ts";
import { DateTimePicker } from "../forms/date-time-picker.tsx";
import { displayZone } from "../state/preferences.ts";
import { buildFilterLink, type Filter, getFilter, navigateTo } from "../state/route.ts";

const conditionLabels: Record<keyof Filter, string> = {
  key_prefix: "Key starts with",
  type: "Type is",
  reason: "Reason is",
  reason_contains: "Reason contains",
  due_from: "Due from",
  due_before: "Due before",
};

export function describeConditions(filter: Filter): { name: keyof Filter; text: string }[] {
  return (Object.entries(filter) as [keyof Filter, string][]).map(([name, value]) => {
    const time = name.startsWith("due_") ? Date.parse(value) : Number.NaN;
    const operand = Number.isNaN(time) ? `“${escapeControls(value)}”` : formatZonedTime(time, displayZone.value);
    return { name, text: `${conditionLabels[name]} ${operand}` };
  });
}

/** Edits one filter. The route changes, without a new history entry, when typing pauses or the input loses focus. */
export function FilterInput({ name, label }: { name: keyof Filter; label: string }) {
  const [pendingText, setPendingText] = useState<string>();
  const applyText = useCallback(() => {
    if (pendingText === undefined) return;
    navigateTo(buildFilterLink({ [name]: pendingText || undefined }), "replaceState");
    setPendingText(undefined);
  }, [name, pendingText]);
  useEffect(() => {
    const timer = setTimeout(applyText, debounceMs);
    return () => clearTimeout(timer);
  }, [applyText]);
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      autocomplete="off"
      autocapitalize="off"
      spellcheck={false}
      value={pendingText ?? getFilter()[name] ?? ""}
      onInput={(event) => setPendingText(event.currentTarget.value)}
      onBlur={applyText}
    />
  );
}

function parseBound(bound = ""): LocalTime {
  const time = Date.parse(bound);
  return Number.isNaN(time) ? { text: "", zone: displayZone.value } : createLocalTime(time, displayZone.value);
}

function DueRangeDialog() {
  const [from, setFrom] = useState(() => parseBound(getFilter().due_from));
  const [before, setBefore] = useState(() => parseBound(getFilter().due_before));
  const applyRange = async () => {
    const [due_from, due_before] = [from, before].map((bound) => (bound.text ? serializeLocalTime(bound) : undefined));
    navigateTo(buildFilterLink({ due_from, due_before }));
    return undefined;
  };
  return (
    <FormDialog title="Filter by due time" submitLabel="Apply" isWide onSubmit={applyRange}>
      <DateTimePicker label="From" value={from} onChange={setFrom} />
      <DateTimePicker label="Before" value={before} onChange={setBefore} />
      <small>An empty field is no bound.</small>
    </FormDialog>
  );
}

/** children adds inputs. The conditions that have no input are shown as links that remove them. */
export function FilterBar({ children }: { children?: ComponentChildren }) {
  const ref = useRef<HTMLElement>(null);
  useShortcut("/", () => ref.current?.querySelector("input")?.focus());
  const { reason, due_from, due_before } = getFilter();
  const removable = Object.entries({ reason, due_from, due_before }).filter(([, value]) => value !== undefined);
  return (
    <search ref={ref} class="filter-bar">
      <div class="search-input">
        <Search />
        <FilterInput name="key_prefix" label="Key or prefix" />
        <kbd>/</kbd>
      </div>
      <FilterInput name="type" label="Type" />
      {children}
      <Button icon={CalendarRange} onClick={() => openDialog(<DueRangeDialog />)}>
        Due time
      </Button>
      {removable.length > 0 && (
        <div class="conditions">
          {describeConditions(Object.fromEntries(removable)).map(({ name, text }) => (
            <a key={name} href={buildFilterLink({ [name]: undefined })} aria-label={`Remove filter: ${text}`}>
              <span class="truncated">{text}</span>
              <X />
            </a>
          ))}
        </div>
      )}
    </search>
  );
}
