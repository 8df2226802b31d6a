import { readFile } from "node:fs/promises";
import { expect, test } from "./support/fixtures.ts";

test.describe(() => {
  const queueName = "a/b #?%2F <b>";
  test.use({ queues: { names: ["orders", queueName] } });

  test("an action on a key with URL syntax affects that message alone", async ({ page, dashboard, server }) => {
    const queue = server.getQueue(queueName);
    const [movedKey, cancelledKey, otherKeys] = ["a%2Fb", "a/b#c?d&e=+ ..", ["a", "a/b", "a/b#c"]];
    await queue.scheduleMessages(
      ...[movedKey, cancelledKey, ...otherKeys].map((key) => ({ key, after: "1h", body: key })),
    );
    await queue.scheduleMessages({ key_base64: btoa("a\xff"), after: "1h" });
    await dashboard.openRoute();
    await dashboard.rowLinks.getByText(queueName).click();
    await page.getByRole("link", { name: "All messages" }).click();
    await expect(dashboard.rowLinks).toHaveCount(6);

    await dashboard.openMessage(movedKey);
    await page.reload();
    await expect(dashboard.panel.locator("pre")).toHaveText(movedKey);
    await dashboard.clickButton("Move");
    await dashboard.modal.getByLabel("After a delay").check();
    await dashboard.modal.getByRole("textbox", { name: "Delay" }).fill("2h");
    await dashboard.submitModal("Move", `Moved “${movedKey}” to 2h from now.`);
    for (const name of [cancelledKey, "a\\xff"]) {
      await dashboard.openMessage(name);
      await dashboard.clickButton("Cancel");
      await dashboard.submitModal("Cancel message", `Cancelled “${name}”.`);
    }
    expect(await queue.listKeys()).toEqual([...otherKeys, movedKey]);
  });
});

test("markup is shown as text", async ({ page, dashboard, queue }) => {
  const markup = "<b>x</b>";
  await queue.addDeadLetters(markup, { key: markup, type: markup, body: markup, header: { [markup]: "\u202e\n" } });
  await dashboard.openRoute("orders/dead");
  await page.getByRole("region", { name: "by reason" }).getByText(markup).click();
  await expect(page.getByText(`Reason is “${markup}”`)).toBeVisible();
  await dashboard.openMessage(markup);
  await expect(dashboard.panel.getByText(markup, { exact: true })).toHaveCount(5); // key, reason, type, body and header
  await expect(dashboard.panel.getByRole("definition").last()).toHaveText("\\u202e\\n");
  await dashboard.clickButton("Purge");
  await expect(dashboard.modal.getByRole("listitem")).toHaveText(markup);
  await expect(page.locator("b")).toHaveCount(0);
});

test("a body is shown as JSON, text or hex", async ({ page, dashboard, queue }) => {
  const json = String.raw`{"2":1e400,"1":[1.10,{ },"\u00e9\",:["],"1":-0}`;
  const large = `${"[".repeat(100_000)}${"]".repeat(100_000)}`;
  await queue.scheduleMessages({ key: "json", body: json }, { key: "large", body: large });
  await dashboard.openRoute("orders/messages?key=json");
  const body = dashboard.panel.locator("pre");
  expect(await body.textContent()).toBe(String.raw`{
  "2": 1e400,
  "1": [
    1.10,
    {},
    "\u00e9\",:["
  ],
  "1": -0
}`);
  await page.getByRole("radio", { name: "Text" }).check();
  await expect(body).toHaveText(json);
  await page.getByRole("radio", { name: "Hex" }).check();
  await expect(body).toContainText('000000 7b 22 32 22 3a 31 65 34 30 30 2c 22 31 22 3a 5b {"2":1e400,"1":[');

  await dashboard.openMessage("large");
  await expect(dashboard.panel).toContainText("Only the start is shown");
  const [download] = await Promise.all([page.waitForEvent("download"), dashboard.clickButton("Download body")]);
  expect(await readFile(await download.path(), "utf8")).toBe(large);
});

test("an edit keeps every other byte of the body", async ({ dashboard, queue, server }) => {
  const cases = [
    { key: "binary", bytes: "\xff\xfe\x00", shown: "ff fe 00", typed: "01", expected: "\xff\xfe\x00\x01" },
    {
      key: "crlf",
      bytes: "\xef\xbb\xbfa\r\nb",
      shown: "\ufeffa\nb",
      typed: "\nc",
      expected: "\xef\xbb\xbfa\r\nb\r\nc",
    },
    { key: "mixed", bytes: "a\r\n\n\r", shown: "61 0d 0a 0a 0d", typed: "62", expected: "a\r\n\n\rb" },
  ];
  await queue.scheduleMessages(...cases.map(({ key, bytes }) => ({ key, body_base64: btoa(bytes) })));
  await dashboard.openRoute("orders/messages");
  for (const { key, shown, typed } of cases) {
    await dashboard.openMessage(key);
    await dashboard.clickButton("Edit");
    const editor = dashboard.modal.getByLabel("Body");
    await expect(editor).toHaveValue(shown);
    await editor.fill(shown + typed);
    await dashboard.submitModal("Save", `Saved “${key}”.`);
  }
  const jobs = await server.runWorker("orders");
  expect(jobs.map(({ body }) => body.toString("latin1"))).toEqual(cases.map(({ expected }) => expected));
});
