import { AxeBuilder } from "@axe-core/playwright";
import type { Locator, Page } from "@playwright/test";
import { expect, test } from "./support/fixtures.ts";

test.use({ queues: { names: ["orders", "expiring"] } });

/** Presses Tab until target has the focus, and then presses key. */
async function tabAndPress(page: Page, target: Locator, key: string): Promise<void> {
  for (let count = 0; count < 30 && !(await target.evaluate((element) => element.matches(":focus"))); count++) {
    await page.keyboard.press("Tab");
  }
  await expect(target).toBeFocused();
  await page.keyboard.press(key);
}

test("a message is created, found and cancelled by keyboard", async ({ page, dashboard, queue }) => {
  const { modal, panel, rowLinks } = dashboard;
  await queue.scheduleMessages({ key: "other", after: "1h" });
  await dashboard.openRoute("orders/messages");
  await page.keyboard.press("n");
  await expect(modal.getByLabel("Key")).toBeFocused();
  await page.keyboard.type("n/1\n");
  await expect(rowLinks).toHaveCount(2);
  await page.keyboard.press("/");
  await page.keyboard.type("n/");
  await expect(rowLinks).toHaveText(["n/1"]);

  await tabAndPress(page, rowLinks, "Enter");
  await expect(panel.getByRole("button", { name: "Close" })).toBeFocused();
  await page.keyboard.press("Escape");
  await expect(rowLinks).toBeFocused();
  await page.keyboard.press("Enter");
  await tabAndPress(page, panel.getByRole("button", { name: "Cancel" }), "Enter");
  await expect(modal.getByRole("button", { name: "Back" })).toBeFocused();
  await page.keyboard.press("Escape");
  await expect(panel.getByRole("button", { name: "Cancel" })).toBeFocused();
  await page.keyboard.press("Enter");
  await tabAndPress(page, modal.getByRole("button", { name: "Cancel message" }), "Enter");
  await expect(dashboard.lastResult).toHaveText("Cancelled “n/1”.");
});

test("the theme follows the system until one is selected", async ({ page, dashboard }) => {
  const [light, dark] = ["rgb(246, 247, 249)", "rgb(13, 15, 20)"];
  await dashboard.openRoute();
  await expect(page.locator("body")).toHaveCSS("background-color", light);
  await page.emulateMedia({ colorScheme: "dark" });
  await expect(page.locator("body")).toHaveCSS("background-color", dark);
  await page.getByRole("radio", { name: "Light" }).check();
  await page.reload();
  await expect(page.locator("body")).toHaveCSS("background-color", light);
});

for (const [name, options] of Object.entries({
  "desktop, light": { colorScheme: "light" },
  "phone, dark": { colorScheme: "dark", viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true },
} as const)) {
  test.describe(name, () => {
    test.use(options);

    test("every view fits the screen and passes axe", async ({ page, dashboard, queue }) => {
      const checkView = async () => {
        await expect(page.getByRole("status")).toHaveCount(0);
        expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(page.viewportSize()?.width);
        expect((await new AxeBuilder({ page }).setLegacyMode().analyze()).violations).toEqual([]);
      };
      const longText = "x".repeat(255);
      await queue.addDeadLetters(longText, { key: "dead", body: longText });
      await queue.scheduleMessages({
        key: longText,
        after: "1h",
        body: { longText },
        header: { [longText]: longText },
      });
      await dashboard.openRoute();
      await checkView();
      if ("isMobile" in options) await dashboard.clickButton("Menu");
      await page.getByRole("navigation", { name: "Queues" }).getByText("orders").click();
      for (const tab of ["Overview", "Dead letters", "Messages"]) {
        const link = page.getByRole("navigation", { name: "Views" }).getByRole("link", { name: tab });
        await link.click();
        await expect(link).toHaveAttribute("aria-current", "page");
        await checkView();
      }
      await page.getByLabel("Select all on this page").check();
      await dashboard.openMessage(longText);
      await checkView();
      await dashboard.clickButton("Edit");
      await checkView();
    });
  });
}
