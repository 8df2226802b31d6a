import { defineConfig } from "@playwright/test";
import type { ServerOptions } from "./support/fixtures.ts";

// Without a path, Playwright uses its own build of Chromium.
const executablePath = process.env.DELAYQ_TEST_CHROMIUM || undefined;

export default defineConfig<ServerOptions>({
  globalSetup: "./support/build-programs.ts",
  outputDir: "results",
  fullyParallel: true,
  forbidOnly: true,
  workers: 2,
  timeout: 180_000,
  expect: { timeout: 20_000 },
  reporter: "list",
  use: {
    locale: "en-US",
    timezoneId: "UTC",
    screenshot: "only-on-failure",
    launchOptions: { executablePath, args: ["--disable-gpu", "--disable-quic"] },
  },
  // Every test runs under a path prefix. One for each capability, tagged @root, also runs without it.
  projects: [
    { name: "root", grep: /@root/, use: { pathPrefix: "" } },
    { name: "prefix", use: { pathPrefix: "/ops/delay%20q" } },
  ],
});
