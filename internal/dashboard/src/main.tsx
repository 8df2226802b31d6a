import "temporal-polyfill/global";
import { QueryClientProvider } from "@tanstack/preact-query";
import { render } from "preact";
import { queryClient } from "./api/queries.ts";
import { startSession } from "./state/session.ts";
import { App } from "./views/app.tsx";

startSession();
render(
  <QueryClientProvider client={queryClient}>
    <App />
  </QueryClientProvider>,
  document.getElementById("app") ?? document.body,
);
