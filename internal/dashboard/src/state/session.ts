import { computed, signal } from "@preact/signals";
import { isUnauthorized, sendRequest } from "../api/client.ts";
import { queryClient } from "../api/queries.ts";
import type { Session } from "../api/schema.d.ts";
import { navigateTo } from "./route.ts";

export type SessionState =
  | { status: "loading" }
  | { status: "signed-in"; session: Session }
  | { status: "signed-out"; error?: string }
  | { status: "failed"; error: Error };

export const sessionState = signal<SessionState>({ status: "loading" });

/** Whether to offer actions. The server enforces read-only access regardless. */
export const canWrite = computed(
  () => sessionState.value.status === "signed-in" && !sessionState.value.session.read_only,
);

function clearSession(error?: string): void {
  sessionState.value = { status: "signed-out", error };
  queryClient.clear();
}

function setSession(session: Session): void {
  isUnauthorized.value = false;
  sessionState.value = { status: "signed-in", session };
}

export async function signIn(token: string): Promise<void> {
  try {
    setSession(await sendRequest("POST /v1/session", { body: { token } }));
  } catch (error) {
    clearSession((error as Error).message);
  }
}

export async function signOut(): Promise<void> {
  await sendRequest("DELETE /v1/session");
  clearSession();
}

export async function loadSession(): Promise<void> {
  try {
    setSession(await sendRequest("GET /v1/session"));
  } catch (error) {
    sessionState.value = isUnauthorized.value ? { status: "signed-out" } : { status: "failed", error: error as Error };
  }
}

/** Signs in if the fragment is #token=TOKEN, after it has replaced that history entry, and reports whether it was. */
function consumeSignInLink(): boolean {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return false;
  sessionState.value = { status: "loading" };
  navigateTo("#/", "replaceState");
  void signIn(token);
  return true;
}

export function startSession(): void {
  isUnauthorized.subscribe((value) => {
    if (value && sessionState.peek().status === "signed-in") clearSession("Your session has ended. Sign in again.");
  });
  addEventListener("hashchange", consumeSignInLink);
  if (!consumeSignInLink()) void loadSession();
}
