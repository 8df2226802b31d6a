import { signal } from "@preact/signals";

let serverOffsetMs = 0;

/** The server's time in milliseconds, updated every second. That clock decides what is due. */
export const serverTime = signal(Date.now());

export function synchronizeClock(serverTimeMs: number): void {
  serverOffsetMs = serverTimeMs - Date.now();
  serverTime.value = serverTimeMs;
}

setInterval(() => {
  if (!document.hidden) serverTime.value = Date.now() + serverOffsetMs;
}, 1000);
