import { expect, test } from "./support/fixtures.ts";
import { findSunday, futureYear } from "./support/time.ts";

test("a message is created in a zone, edited, run now and handled @root", async ({
  page,
  dashboard,
  queue,
  server,
}) => {
  const { modal, panel } = dashboard;
  await dashboard.openRoute("orders/messages");
  await dashboard.clickButton("New message");
  await modal.getByLabel("Key").fill("order-1");
  await modal.getByLabel("Type").fill("expire");
  await modal.getByRole("textbox", { name: "Date and time" }).fill(`${futureYear}-03-01T09:00`);
  await modal.getByLabel("Zone").selectOption("Asia/Kathmandu");
  await modal.getByLabel("Body").fill('{"n":9007199254740993}');
  await dashboard.clickButton("Add header");
  await modal.getByLabel("Header 1 name").fill("tenant");
  await modal.getByLabel("Header 1 value").fill("eu");
  await dashboard.submitModal("Schedule", `Scheduled “order-1” for Mar 1, ${futureYear}, 09:00:00 UTC+05:45.`);
  const expected = { key: "order-1", type: "expire", due: `${futureYear}-03-01T03:15:00Z`, header: { tenant: "eu" } };
  expect(await queue.listMessages()).toMatchObject([{ ...expected, body: '{"n":9007199254740993}' }]);

  await page.getByLabel("Show times in").selectOption("Asia/Shanghai");
  await dashboard.openMessage("order-1");
  await expect(panel).toContainText(`Mar 1, ${futureYear}, 11:15:00 UTC+08:00`);
  await expect(panel.locator("pre")).toHaveText('{ "n": 9007199254740993 }');
  await dashboard.clickButton("Edit");
  await dashboard.clickButton("Format JSON");
  await modal.getByLabel("Header 1 value").fill("us");
  await dashboard.submitModal("Save", "Saved “order-1”.");
  await expect(panel.getByRole("region", { name: "Headers" })).toContainText("tenantus");
  expect(await queue.listMessages()).toMatchObject([{ ...expected, header: { tenant: "us" } }]);

  await dashboard.clickButton("Run now");
  await dashboard.submitModal("Run now", "Moved “order-1” to now.");
  const body = Buffer.from('{\n  "n": 9007199254740993\n}');
  expect(await server.runWorker("orders")).toEqual([{ key: "order-1", attempt: 1, body }]);
});

test("the picker does not guess in a DST gap or a repeated hour", async ({ dashboard, queue }) => {
  const { modal } = dashboard;
  const [gapDate, repeatDate] = [findSunday(3, 1), findSunday(11, 0)];
  const submitUnresolvedTime = async (localTime: string, expectedWarning: string) => {
    await dashboard.openMessage("order-1");
    await dashboard.clickButton("Move");
    await modal.getByLabel("Zone").selectOption("America/New_York");
    await modal.getByRole("textbox", { name: "Date and time" }).fill(localTime);
    await expect(modal).toContainText(expectedWarning);
    await dashboard.clickButton("Move", modal);
    await expect(modal).toContainText("exactly one instant");
  };
  await queue.scheduleMessages({ key: "order-1", after: "1h" });
  await dashboard.openRoute("orders/messages");

  await submitUnresolvedTime(`${gapDate}T02:30`, "does not exist in America/New_York");
  await dashboard.clickButton("Use 03:00");
  await dashboard.submitModal("Move", /03:00:00 UTC-04:00/);
  expect(await queue.listMessages()).toMatchObject([{ due: `${gapDate}T07:00:00Z` }]);

  await submitUnresolvedTime(`${repeatDate}T01:30`, "occurs twice in America/New_York");
  await modal.getByLabel("First (UTC-04:00)").check();
  await expect(modal).toContainText("05:30:00 UTC");
  await modal.getByLabel("Second (UTC-05:00)").check();
  await dashboard.submitModal("Move", /01:30:00 UTC-05:00/);
  expect(await queue.listMessages()).toMatchObject([{ due: `${repeatDate}T06:30:00Z` }]);
});

test("cancelling asks first, and reports the messages that were no longer live", async ({
  page,
  dashboard,
  queue,
  expectedFailures,
}) => {
  expectedFailures.add(404);
  await queue.scheduleMessages(...["a", "b", "c", "d"].map((key) => ({ key, after: "1h" })));
  await dashboard.openRoute("orders/messages");
  await page.getByLabel("Select all on this page").check();
  await page.getByLabel("Select d", { exact: true }).uncheck();
  await dashboard.clickButton("Cancel");
  await expect(dashboard.modal.getByRole("listitem")).toHaveText(["a", "b", "c"]);
  await dashboard.clickButton("Back");
  expect(await queue.listKeys()).toEqual(["a", "b", "c", "d"]);

  await queue.cancelMessage("b");
  await dashboard.clickButton("Cancel");
  await dashboard.submitModal("Cancel 3 messages", /^Cancelled 2 messages. 1 had already been/);
  await expect(dashboard.rowLinks).toHaveText(["d"]);
});

test("Run now skips a message that was replaced after it was selected", async ({
  page,
  dashboard,
  queue,
  expectedFailures,
}) => {
  expectedFailures.add(409);
  await queue.scheduleMessages({ key: "a", after: "1h" }, { key: "b", after: "1h" });
  await dashboard.openRoute("orders/messages");
  await page.getByLabel("Select all on this page").check();
  await queue.scheduleMessages({ key: "a", after: "2h" });
  await dashboard.clickButton("Run now");
  await dashboard.submitModal("Run now", "Moved “b” to now. Skipped 1 that had been replaced.");
  expect(await queue.listKeys({ state: "waiting" })).toEqual(["a"]);
});

test("a form overwrites nothing without asking", async ({ dashboard, queue, expectedFailures }) => {
  expectedFailures.add(400).add(409);
  const { modal } = dashboard;
  await queue.scheduleMessages({ key: "order-1", after: "1h", body: "original" });
  await dashboard.openRoute("orders/messages");
  await dashboard.clickButton("New message");
  await modal.getByLabel("After a delay").check();
  await modal.getByRole("textbox", { name: "Delay" }).fill("90");
  await dashboard.clickButton("Schedule");
  await expect(modal.getByRole("alert")).toContainText("90 has no unit");

  await modal.getByRole("textbox", { name: "Delay" }).fill("90m");
  await modal.getByLabel("Key").fill("order-1");
  await modal.getByLabel("Body").fill("replacement");
  await dashboard.clickButton("Schedule");
  await expect(modal.getByRole("alert")).toContainText("already has a live message");
  expect(await queue.listMessages()).toMatchObject([{ body: "original" }]);
  await dashboard.submitModal("Replace", "Replaced “order-1”.");

  await dashboard.openMessage("order-1");
  await dashboard.clickButton("Edit");
  await expect(modal.getByLabel("Body")).toHaveValue("replacement");
  await modal.getByLabel("Body").fill("edited");
  await queue.scheduleMessages({ key: "order-1", after: "1h", body: "concurrent" });
  await dashboard.clickButton("Save");
  await expect(modal.getByRole("alert")).toContainText("changed after you opened it");
  expect(await queue.listMessages()).toMatchObject([{ body: "concurrent" }]);
});
