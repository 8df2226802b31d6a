import { computed } from "@preact/signals";
import { createStoredSignal } from "./storage.ts";

export const browserZone = Temporal.Now.timeZoneId();

/** The zone that the user selected, or null to follow the browser. */
export const selectedZone = createStoredSignal<string | null>("localStorage", "zone", null);

/** The IANA zone in which times are shown. */
export const displayZone = computed(() => selectedZone.value ?? browserZone);

export const theme = createStoredSignal<"system" | "light" | "dark">("localStorage", "theme", "system");

theme.subscribe((value) => {
  document.documentElement.dataset.theme = value;
});
