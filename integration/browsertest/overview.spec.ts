import type { Queue } from "../../internal/dashboard/src/api/schema.d.ts";
import { expect, test } from "./support/fixtures.ts";
import { setVisibility } from "./support/visibility.ts";

test.use({ queues: { names: ["orders", "expiring"] } });

test("counts, health, the oldest overdue message and the depth are live @root", async ({ page, dashboard, queue }) => {
  await queue.addDeadLetters("503", {});
  await queue.scheduleMessages({}, {}, {}, { after: "1h" }, { after: "1h" }, { after: "1h" });
  await queue.leaseMessage();
  await dashboard.openRoute();
  const getCells = (name: string) => page.getByRole("row", { name }).getByRole("cell");
  await expect(getCells("orders")).toHaveText([/sqlite/, "Healthy", "", "3", "2", "1", "1", /^\d+s$/, /^\d+$/]);
  await expect(getCells("expiring")).toHaveText([/sqlite/, "Healthy", "", "0", "0", "0", "0", "None", "0"]);

  await dashboard.rowLinks.getByText("orders").click();
  await expect(page.getByRole("link", { name: /^Oldest overdue \d+s/ })).toBeVisible();
  await queue.scheduleMessages({ after: "1h" });
  await expect(page.getByRole("link", { name: "Waiting 4" })).toBeVisible();
  const chart = page.getByRole("slider", { name: "Messages in each state" });
  await chart.press("Home");
  await expect(chart).toContainText("Waiting 3 · Ready 2 · In flight 1 · Dead 1");
  await dashboard.clickButton("Ready");
  await chart.press("End");
  await expect(chart).toContainText("Waiting 4 · In flight 1 · Dead 1");
  await expect(chart.locator(".line")).toHaveCount(3);
});

test("a bar of the histogram lists its messages", async ({ page, dashboard, queue }) => {
  await queue.scheduleMessages({ key: "a", after: "90m" }, { key: "b", after: "90m" }, { key: "c", after: "330m" });
  await dashboard.openRoute("orders/overview");
  const card = page.getByRole("region", { name: "Due next" });
  await expect(card).toContainText("0 messages");
  await card.getByRole("radio", { name: "24h" }).check();
  await expect(card.locator(".bar")).toHaveCount(2);
  await card.getByRole("slider").press("ArrowRight");
  await expect(card).toContainText("2 messages in the 1h from");
  await card.getByRole("slider").press("Enter");
  await expect(dashboard.rowLinks).toHaveText(["a", "b"]);
});

test("an unhealthy queue shows the cause", async ({ page, dashboard }) => {
  const queues: Queue[] = [
    { name: "orders", backend: "rabbit", can_list_unkeyed: false, health: "unavailable", health_detail: "no route" },
  ];
  await page.route("**/v1/queues", (route) => route.fulfill({ json: { time: new Date(), queues } }));
  await dashboard.openRoute("orders/overview");
  await expect(page.getByRole("alert")).toContainText(/unavailable.*delayq doctor.*no route/);
  await expect(page.getByRole("link", { name: "Waiting –" })).toBeVisible();
});

test("a healthy queue with no counts shows the cause", async ({ page, dashboard }) => {
  const queues: Queue[] = [
    { name: "orders", backend: "sqlite", can_list_unkeyed: true, health: "ok", stats_detail: "timeout" },
  ];
  await page.route("**/v1/queues", (route) => route.fulfill({ json: { time: new Date(), queues } }));
  await dashboard.openRoute("orders/overview");
  await expect(page.getByRole("alert")).toHaveText("The messages could not be counted. The cause is: timeout");
  await expect(page.getByRole("main").getByText("Healthy")).toBeVisible();
});

test("a failed refresh is reported, and the earlier data stays", async ({
  page,
  dashboard,
  queue,
  expectedFailures,
}) => {
  expectedFailures.add(502);
  await queue.scheduleMessages({ key: "a", after: "1h" });
  await dashboard.openRoute("orders/messages");
  await expect(dashboard.rowLinks).toHaveText(["a"]);
  await page.route("**/messages?*", (route) => route.fulfill({ status: 502 }));
  await setVisibility(page, "visible"); // refetches at once
  await expect(page.getByRole("alert")).toContainText(/The refresh failed. The data is from .*status 502/);
  await expect(dashboard.rowLinks).toHaveText(["a"]);
  await page.unroute("**/messages?*");
  await setVisibility(page, "visible");
  await expect(page.getByRole("alert")).toBeHidden();
});

test("an empty state filter does not say that the queue is empty", async ({ page, dashboard, queue }) => {
  await queue.scheduleMessages({ after: "1h" });
  await dashboard.openRoute("orders/messages?state=in_flight");
  await expect(page.getByText("No messages are in flight")).toBeVisible();
});

test("loading, error, empty and disconnected states say what to do", async ({ page, dashboard, expectedFailures }) => {
  expectedFailures.add(502).add("net::ERR_CONNECTION_REFUSED");
  const failure = Promise.withResolvers<void>();
  await page.route("**/messages?*", (route) => failure.promise.then(() => route.fulfill({ status: 502 })));
  await dashboard.openRoute("orders/messages");
  await expect(page.getByRole("status")).toHaveText("Loading…");
  failure.resolve();
  await expect(page.getByRole("alert")).toContainText("status 502. Check the server");
  await expect(page.getByRole("button", { name: "Try again" })).toBeVisible();
  await page.unroute("**/messages?*");
  await setVisibility(page, "visible"); // refetches at once
  await expect(page.getByText("Select New message")).toBeVisible();

  await page.route("**/v1/queues", (route) => route.abort("connectionrefused"));
  await expect(page.getByRole("alert")).toContainText(/Disconnected.*Check that it is running.*reconnects/);
  await page.unroute("**/v1/queues");
  await expect(page.getByRole("alert")).toBeHidden();

  await page.goto(`${dashboard.url}#/queues/%E0%A4%A/messages`);
  await page.getByRole("link", { name: "Show the queues" }).click();
  await expect(page.getByRole("heading", { name: "All queues" })).toBeVisible();
});

test("a hidden tab does not poll", async ({ page, dashboard, queue }) => {
  await page.clock.install();
  await dashboard.openRoute("orders/overview");
  await expect(page.getByRole("status")).toHaveCount(0);
  await setVisibility(page, "hidden");
  await using fetchCounter = await page.evaluateHandle(() => {
    const counter = { count: 0 };
    const originalFetch = fetch;
    window.fetch = (...parameters) => {
      counter.count++;
      return originalFetch(...parameters);
    };
    return counter;
  });
  await queue.scheduleMessages({ after: "1h" });
  await page.clock.runFor(11_000);
  expect(await fetchCounter.jsonValue()).toEqual({ count: 0 });

  await setVisibility(page, "visible");
  await expect(page.getByRole("link", { name: "Waiting 1" })).toBeVisible();
  expect(await fetchCounter.jsonValue()).not.toEqual({ count: 0 });
});
