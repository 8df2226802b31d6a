// The queue is on SQLite, and its status is replaced by that of a RabbitMQ queue.
import type { Queue } from "../../internal/dashboard/src/api/schema.d.ts";
import { expect, test } from "./support/fixtures.ts";
import { setVisibility } from "./support/visibility.ts";

// The count dead is 0, as it is while a scan holds every dead letter.
const stats = { waiting: -1, ready: 7, in_flight: 0, dead: 0, consumers: 1 };
const queues: Queue[] = [{ name: "orders", backend: "plugin", can_list_unkeyed: false, health: "ok", stats }];

test.beforeEach(async ({ page }) => {
  await page.route("**/v1/queues", (route) => route.fulfill({ json: { time: new Date(), queues } }));
});

test("a broker's counts and empty listings are explained", async ({ page, dashboard, queue }) => {
  await queue.scheduleMessages({});
  await dashboard.openRoute("orders/overview");
  await expect(page.getByRole("link", { name: "Waiting – The broker cannot count these" })).toBeVisible();
  await expect(page.getByRole("link", { name: "Ready 7 May be leased by other processes" })).toBeVisible();
  await expect(page.getByRole("link", { name: "In flight 0 Leased by this server only" })).toBeVisible();
  await expect(page.getByRole("region", { name: "First in the queue" })).toContainText(
    /No keyed messages.*with no key/,
  );
  await page.getByRole("link", { name: "Ready 7" }).click();
  await expect(page.getByText("No keyed messages are ready")).toBeVisible();
});

test("an action on a broker's ready message warns of a handler", async ({ dashboard, queue }) => {
  await queue.scheduleMessages({ key: "ready" }, { key: "waiting", after: "1h" });
  await dashboard.openRoute("orders/messages");
  for (const [key, expectedWarnings] of [
    ["ready", [/^A handler may be processing this message now/]],
    ["waiting", []],
  ] as const) {
    await dashboard.openMessage(key);
    for (const action of ["Edit", "Run now"]) {
      await dashboard.clickButton(action);
      await expect(dashboard.modal).toBeVisible();
      await expect(dashboard.modal.getByRole("alert")).toHaveText(expectedWarnings);
      await dashboard.clickButton("Back");
    }
  }
});

test("a broker's dead letters are read on entry, on Refresh and after an action", async ({
  page,
  dashboard,
  queue,
}) => {
  let scanCount = 0;
  page.on("request", (request) => {
    if (/dead\/reasons|state=dead/.test(request.url())) scanCount++;
  });
  const reasons = page.getByRole("region", { name: "by reason" }).getByRole("link");
  await queue.addDeadLetters("503", { key: "a" });
  await page.clock.install();
  await dashboard.openRoute("orders/dead");
  await expect(dashboard.rowLinks).toHaveText(["a"]);
  await expect(reasons).toHaveText([/^5031/]);

  await queue.addDeadLetters("503", { key: "b" });
  await page.clock.runFor(11_000);
  await setVisibility(page, "visible");
  await page.waitForResponse("**/v1/queues");
  expect(scanCount).toBe(2);

  await dashboard.clickButton("Refresh");
  await expect(dashboard.rowLinks).toHaveText(["a", "b"]);
  await expect(reasons).toHaveText([/^5032/]);
  await dashboard.clickButton("Purge all");
  await expect(dashboard.modal.getByRole("listitem")).toHaveText(/on every page, 2 as of /);
  await dashboard.submitModal("Purge", "Purged 2 dead letters.");
  await expect(page.getByRole("button", { name: "Purge all" })).toBeHidden();
  await expect(dashboard.rowLinks).toHaveCount(0);
  expect(scanCount).toBe(6);
});

test("Purge all omits a broker's count if it is incomplete", async ({ page, dashboard }) => {
  const json = { time: new Date(), reasons: [], examined_count: 10_000, complete: false };
  await page.route("**/dead/reasons", (route) => route.fulfill({ json }));
  await dashboard.openRoute("orders/dead");
  await expect(page.getByText("Among the oldest 10,000")).toBeVisible();
  await dashboard.clickButton("Purge all");
  await expect(dashboard.modal.getByRole("listitem")).toHaveText("Dead letters of “orders” on every page");
});
