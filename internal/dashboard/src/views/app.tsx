import { ErrorState, LoadingState } from "../components/feedback.tsx";
import { loadSession, sessionState } from "../state/session.ts";
import { Layout } from "./layout.tsx";
import { SignInView } from "./sign-in.tsx";

export function App() {
  const state = sessionState.value;
  if (state.status === "signed-in") return <Layout session={state.session} />;
  return (
    <main class="centered">
      {state.status === "loading" && <LoadingState />}
      {state.status === "failed" && <ErrorState error={state.error} onRetry={loadSession} />}
      {state.status === "signed-out" && <SignInView error={state.error} />}
    </main>
  );
}
