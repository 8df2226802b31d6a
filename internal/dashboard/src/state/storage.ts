import { type Signal, signal } from "@preact/signals";

/** Returns a signal that persists in Web Storage, separately for each path prefix. */
export function createStoredSignal<T>(area: "localStorage" | "sessionStorage", name: string, fallback: T): Signal<T> {
  const key = `delayq:${location.pathname}:${name}`;
  const stored = signal(fallback);
  try {
    stored.value = JSON.parse(window[area].getItem(key) ?? "null") ?? fallback;
  } catch {
    // Storage is disabled or the item is corrupt, so fallback applies.
  }
  stored.subscribe((value) => {
    try {
      window[area].setItem(key, JSON.stringify(value));
    } catch {
      // Storage is disabled or full, so the value lasts until the page is closed.
    }
  });
  return stored;
}
