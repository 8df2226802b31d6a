import { expect, test } from "./support/fixtures.ts";

test("a schedule is previewed, created, edited and cancelled @root", async ({
  page,
  dashboard,
  queue,
  expectedFailures,
}) => {
  expectedFailures.add(400);
  const { modal } = dashboard;
  const instants = modal.getByRole("list", { name: "Next instants" }).getByRole("listitem");
  await queue.scheduleMessages({ key: "once", after: "1h" });
  await dashboard.openRoute("orders/recurring");
  await expect(page.getByText("No recurring schedules")).toBeVisible();
  await dashboard.clickButton("New schedule");
  await modal.getByLabel("Key").fill("digest");
  await modal.getByLabel("Cron expression").fill("0 0 31 2 *");
  await expect(modal.locator(".error-text")).toContainText("never");
  await modal.getByLabel("Zone").selectOption("Asia/Shanghai");
  await modal.getByLabel("Cron expression").fill("0 9 29 2 *");
  await expect(instants).toHaveText(Array(5).fill(/Feb 29, \d{4}, 09:00:00 UTC\+08:00/));
  await dashboard.submitModal("Schedule", /^Scheduled “digest”/);
  const [created] = await queue.listMessages({ recurring: "true" });
  expect(created).toMatchObject({
    cron: "CRON_TZ=Asia/Shanghai 0 9 29 2 *",
    due: expect.stringContaining("02-29T01:00"),
  });
  await expect(dashboard.rowLinks).toHaveText(["digest"]);
  await expect(page.getByRole("row", { name: "digest" })).toContainText("0 9 29 2 * · Asia/Shanghai");

  await dashboard.openMessage("digest");
  await dashboard.clickButton("Edit");
  await expect(modal.getByLabel("Zone")).toHaveValue("Asia/Shanghai");
  await dashboard.clickButton("Weekdays");
  await expect(modal).toContainText("At 09:00, Monday through Friday");
  await dashboard.submitModal("Save", "Saved “digest”.");
  await expect(dashboard.panel).toContainText("CRON_TZ=Asia/Shanghai 0 9 * * MON-FRI");

  await dashboard.clickButton("Cancel");
  await expect(modal).toContainText("stops permanently");
  await dashboard.submitModal("Cancel message", "Cancelled “digest”.");
  expect(await queue.listKeys()).toEqual(["once"]);
});
