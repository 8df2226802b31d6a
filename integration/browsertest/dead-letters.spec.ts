import { expect, test } from "./support/fixtures.ts";

for (const { verb, pastVerb, isLiveAfterwards } of [
  { verb: "Redrive", pastVerb: "Redrove", isLiveAfterwards: true },
  { verb: "Purge", pastVerb: "Purged", isLiveAfterwards: false },
]) {
  test(`${verb} applies to one, a selection, all that match, or all`, async ({ page, dashboard, queue }) => {
    await queue.addDeadLetters("503", { key: "a" }, { key: "b" }, { key: "c" }, { key: "d" });
    await queue.addDeadLetters("", { key: "e" }, { key: "f" });
    await queue.addDeadLetters("404", { key: "g" });
    await dashboard.openRoute("orders/dead");
    const reasons = page.getByRole("region", { name: "by reason" }).getByRole("link");
    await expect(reasons).toHaveText([/^5034/, /^\(no reason\)2/, /^4041/]);

    await dashboard.openMessage("a");
    await dashboard.clickButton(verb);
    await dashboard.submitModal(verb, `${pastVerb} 1 dead letter.`);
    await expect(dashboard.rowLinks).toHaveText([..."bcdefg"]);

    for (const key of "bd") await page.getByLabel(`Select ${key}`, { exact: true }).check();
    await dashboard.clickButton(verb);
    await dashboard.submitModal(verb, `${pastVerb} 2 dead letters.`);
    await expect(dashboard.rowLinks).toHaveText([..."cefg"]);

    await reasons.getByText("(no reason)").click();
    await expect(dashboard.rowLinks).toHaveText([..."ef"]);
    await dashboard.clickButton(`${verb} all matching`);
    await expect(dashboard.modal.getByRole("listitem")).toHaveText([/now 2$/, "Reason is “”"]);
    await dashboard.submitModal(verb, `${pastVerb} 2 dead letters.`);
    expect(await queue.listKeys({ state: "dead" })).toEqual([..."cg"]);

    await page.getByRole("link", { name: "Show all" }).click();
    await dashboard.clickButton(`${verb} all`);
    await dashboard.submitModal(verb, `${pastVerb} 2 dead letters.`);
    await expect(page.getByRole("main").getByText("No dead letters").last()).toBeVisible();
    expect((await queue.listKeys()).sort()).toEqual(isLiveAfterwards ? [..."abcdefg"] : []);
  });
}

test("a redrive reports the dead letters that it skipped @root", async ({ page, dashboard, queue }) => {
  await queue.addDeadLetters("status 503", { key: "a" }, { key: "b" });
  await queue.addDeadLetters("status 404", { key: "c" });
  await queue.scheduleMessages({ key: "a", after: "1h" });
  await dashboard.openRoute("orders/dead");
  await page.getByLabel("Reason contains").fill("503");
  await dashboard.clickButton("Redrive all matching");
  await dashboard.submitModal("Redrive", /^Redrove 1 dead letter. Skipped 1: .*key/);
  expect(await queue.listKeys({ state: "dead" })).toEqual(["a", "c"]);
});

test("a purge that fails reports how many it purged", async ({ page, dashboard, queue, expectedFailures }) => {
  expectedFailures.add(503);
  await queue.addDeadLetters("503", { key: "a" });
  const json = { title: "Service Unavailable", status: 503, code: "unavailable", detail: "no route", count: 3 };
  await page.route("**/dead/purge", (route) =>
    route.fulfill({ status: 503, contentType: "application/problem+json", json }),
  );
  await dashboard.openRoute("orders/dead");
  await dashboard.clickButton("Purge all");
  await dashboard.clickButton("Purge", dashboard.modal);
  await expect(dashboard.modal.getByRole("alert")).toHaveText(
    "Purged 3 dead letters. Then the request failed: no route",
  );
});

test.describe(() => {
  test.use({ queues: { names: ["expiring"] } });

  test("a message that was dead-lettered for timeouts reaches the handler at attempt 1", async ({
    dashboard,
    server,
  }) => {
    const queue = server.getQueue("expiring");
    const leaseExpiryLimit = 5;
    await queue.scheduleMessages({ key: "slow", body: "payload" });
    for (let count = 0; count < leaseExpiryLimit; count++) await queue.leaseMessage();
    await expect.poll(() => queue.listKeys({ state: "dead" })).toEqual(["slow"]);

    await dashboard.openRoute("expiring/dead");
    await dashboard.openMessage("slow");
    await expect(dashboard.panel).toContainText("ack timeout");
    await dashboard.clickButton("Redrive");
    await dashboard.submitModal("Redrive", "Redrove 1 dead letter.");
    expect(await server.runWorker("expiring")).toEqual([{ key: "slow", attempt: 1, body: Buffer.from("payload") }]);
  });
});
