import { useState } from "preact/hooks";
import { Button } from "../components/controls.tsx";
import { Notice } from "../components/feedback.tsx";
import { useDocumentTitle } from "../components/hooks.ts";
import { signIn } from "../state/session.ts";

export function SignInView({ error }: { error: string | undefined }) {
  const [token, setToken] = useState("");
  useDocumentTitle("Sign in");
  const submitForm = (event: Event) => {
    event.preventDefault();
    void signIn(token.trim());
  };
  return (
    <form class="card sign-in" onSubmit={submitForm}>
      <img src="icon.svg" alt="" width={44} height={44} />
      <h1>Sign in to delayq</h1>
      <p class="muted">
        Open the link that <code>delayq serve</code> printed, or enter the value of <code>DELAYQ_TOKEN</code> or{" "}
        <code>DELAYQ_READ_TOKEN</code>.
      </p>
      <label class="field">
        Token
        <input
          type="password"
          autocomplete="current-password"
          required
          value={token}
          onInput={(event) => setToken(event.currentTarget.value)}
        />
      </label>
      {error && <Notice level="error">{error}</Notice>}
      <Button type="submit" variant="primary">
        Sign in
      </Button>
    </form>
  );
}
