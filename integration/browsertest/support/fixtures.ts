import { test as baseTest, expect } from "@playwright/test";
import { Dashboard } from "./dashboard.ts";
import type { QueueClient } from "./queue-client.ts";
import { type QueueName, type Server, startServer } from "./server.ts";

export interface ServerOptions {
  pathPrefix: string;
  queues: { names: QueueName[] };
}

interface Fixtures {
  server: Server;
  /** The queue "orders". */
  queue: QueueClient;
  dashboard: Dashboard;
  /** Chromium logs each failed request as a console error. A test that causes one adds its status or error name. */
  expectedFailures: Set<number | "net::ERR_CONNECTION_REFUSED">;
}

export const test = baseTest.extend<ServerOptions & Fixtures>({
  pathPrefix: ["", { option: true }],
  queues: [{ names: ["orders"] }, { option: true }],

  server: async ({ pathPrefix, queues }, use) => {
    await using server = await startServer(pathPrefix, queues.names);
    await use(server);
  },
  queue: ({ server }, use) => use(server.getQueue("orders")),
  // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's dependencies from this pattern
  expectedFailures: ({}, use) => use(new Set()),

  // It fails the test on a console error, an exception, a CSP violation or a request outside the server's URL.
  dashboard: async ({ page, server, expectedFailures }, use) => {
    const errors: string[] = [];
    page.on("pageerror", (error) => errors.push(String(error.stack)));
    page.on("request", (request) => {
      if (!request.url().startsWith(server.url) && !request.url().startsWith("data:")) errors.push(request.url());
    });
    page.on("console", (message) => {
      const text = message.text();
      const isExpected = [...expectedFailures].some(
        (failure) => text.startsWith("Failed to load resource") && text.includes(String(failure)),
      );
      if (message.type() === "error" && !isExpected) errors.push(`${text} ${message.location().url}`);
    });
    await use(new Dashboard(page, server.url));
    await page.close();
    expect(errors).toEqual([]);
  },
});

export { expect };
