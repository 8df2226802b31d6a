import { expect, test } from "./support/fixtures.ts";
import { tokens } from "./support/server.ts";

test("the sign-in link leaves the token in no URL, history entry or storage @root", async ({ page, dashboard }) => {
  const requestUrls: string[] = [];
  page.on("request", (request) => requestUrls.push(request.url()));
  await page.goto(`${dashboard.url}#token=${tokens.write}`);
  await expect(page).toHaveURL(`${dashboard.url}#/queues/orders/overview`);
  const readableState = await page.evaluate(() => ({
    history: navigation.entries().map(({ url }) => url),
    storage: JSON.stringify([localStorage, sessionStorage]),
    cookie: document.cookie,
  }));
  expect(readableState).toMatchObject({ history: [page.url()], cookie: "" });
  expect(readableState.storage + requestUrls).not.toContain(tokens.write);

  await page.reload();
  await expect(page.getByRole("heading", { name: "orders" })).toBeVisible();
});

test("a shared link asks for the token, and the session can end", async ({
  page,
  dashboard,
  queue,
  expectedFailures,
}) => {
  expectedFailures.add(401);
  await queue.scheduleMessages({ key: "order-1", after: "1h", body: "shared" });
  await page.goto(`${dashboard.url}#/queues/orders/messages?key=order-1`);
  const submitToken = async (token: string) => {
    await page.getByLabel("Token").fill(token);
    await dashboard.clickButton("Sign in");
  };
  await submitToken("wrong");
  await expect(page.getByRole("alert")).toContainText("token is wrong");
  await submitToken(tokens.write);
  await expect(dashboard.panel.locator("pre")).toHaveText("shared");

  await page.context().clearCookies();
  await expect(page.getByRole("alert")).toHaveText("Your session has ended. Sign in again.");
  await submitToken(tokens.write);
  await dashboard.clickButton("Sign out");
  await expect(page.getByLabel("Token")).toBeVisible();
  await expect.poll(() => page.context().cookies()).toEqual([]);
});

test("a read-only session has no actions", async ({ page, dashboard, queue }) => {
  await queue.addDeadLetters("503", { key: "dead" });
  await queue.scheduleMessages({ key: "live", after: "1h" });
  await dashboard.openRoute("orders/overview", tokens.read);
  await expect(page.getByText("Read-only access")).toBeVisible();
  for (const [tab, key] of Object.entries({ Messages: "live", "Dead letters": "dead" })) {
    await page.getByRole("navigation", { name: "Views" }).getByText(tab).click();
    await expect(page.getByRole("searchbox").first()).toBeVisible();
    await dashboard.openMessage(key);
    await expect(page.getByRole("button", { name: /New|Edit|Run|Move|Cancel|Redrive|Purge/ })).toHaveCount(0);
    await expect(page.getByRole("checkbox")).toHaveCount(0);
  }
  await page.keyboard.press("n");
  await expect(dashboard.modal).toHaveCount(0);
});
