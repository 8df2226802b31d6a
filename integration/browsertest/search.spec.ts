import { expect, test } from "./support/fixtures.ts";
import { futureYear } from "./support/time.ts";

function createMessages(count: number, firstIndex = 0) {
  return Array.from({ length: count }, (_, index) => ({ key: `order-${firstIndex + index}`, after: "1h" }));
}

test("filters select messages, and are kept in the URL @root", async ({ page, dashboard, queue }) => {
  await queue.scheduleMessages(
    { key: "order-ready", type: "expire" },
    { key: "order-1", type: "expire", at: `${futureYear}-01-01T00:00:00Z` },
    { key: "order-2", type: "expire", at: `${futureYear}-02-01T00:00:00Z` },
    { key: "order-3", type: "remind", at: `${futureYear}-03-01T00:00:00Z` },
    { key: "refund-1", type: "expire", at: `${futureYear}-04-01T00:00:00Z` },
  );
  await dashboard.openRoute("orders/messages");
  await page.getByLabel("Key or prefix").fill("order-");
  await expect(dashboard.rowLinks).toHaveText(["order-ready", "order-1", "order-2", "order-3"]);
  await page.getByLabel("Type").fill("expire");
  await page.getByRole("radio", { name: "Waiting" }).check();
  await expect(dashboard.rowLinks).toHaveText(["order-1", "order-2"]);
  await dashboard.clickButton("Due time");
  await dashboard.modal.getByRole("textbox", { name: "From" }).fill(`${futureYear}-01-15T00:00`);
  await dashboard.clickButton("Apply");
  await expect(dashboard.rowLinks).toHaveText(["order-2"]);

  await page.reload();
  await expect(dashboard.rowLinks).toHaveText(["order-2"]);
  await page.getByRole("link", { name: "Remove filter: Due from Jan 15" }).click();
  await expect(dashboard.rowLinks).toHaveText(["order-1", "order-2"]);
  await page.goBack();
  await expect(dashboard.rowLinks).toHaveText(["order-2"]);
  await page.getByLabel("Key or prefix").fill("absent");
  await page.getByRole("link", { name: "Show all" }).click();
  await expect(dashboard.rowLinks).toHaveCount(5);
});

test("pages follow each other in both directions", async ({ page, dashboard, queue }) => {
  const messages = createMessages(120);
  const keys = messages.map(({ key }) => key);
  await queue.scheduleMessages(...messages);
  await dashboard.openRoute("orders/messages");
  for (const [button, startIndex] of [
    ["Next", 50],
    ["Next", 100],
    ["Previous", 50],
  ] as const) {
    await dashboard.clickButton(button);
    await expect(dashboard.rowLinks).toHaveText(keys.slice(startIndex, startIndex + 50));
  }
  await page.reload();
  await expect(dashboard.rowLinks).toHaveText(keys.slice(50, 100));
  await dashboard.clickButton("First");
  await expect(dashboard.rowLinks).toHaveText(keys.slice(0, 50));
});

test("a search finds messages beyond the limit of one request", async ({ page, dashboard, queue }) => {
  for (let index = 0; index < 11_000; index += 1000) await queue.scheduleMessages(...createMessages(1000, index));
  await queue.scheduleMessages({ key: "order-", type: "rare", after: "2h" });
  await dashboard.openRoute("orders/messages?type=rare");
  await expect(dashboard.rowLinks).toHaveText(["order-"]);

  await page.goto(`${dashboard.url}#/queues/orders/messages?key_prefix=order-`);
  await expect(dashboard.rowLinks).toHaveCount(50);
  await expect(dashboard.rowLinks.first()).toHaveText("order-");
  await page.getByRole("link", { name: "Overview" }).click();
  await expect(page.getByRole("region", { name: "Due next" })).toContainText(/At least [\d,]+ messages/);
});

test("a message with no key can be read but not changed", async ({ page, dashboard, queue }) => {
  await queue.scheduleMessages({ after: "1h", body: "anonymous" });
  await dashboard.openRoute("orders/messages");
  await dashboard.rowLinks.click();
  await expect(dashboard.panel.locator("pre")).toHaveText("anonymous");
  await expect(dashboard.panel).toContainText("has no key, so it cannot be edited");
  await expect(page.getByRole("checkbox", { disabled: false })).toHaveCount(0);
});
