import { expect, type Locator, type Page } from "@playwright/test";
import { tokens } from "./server.ts";

/** The parts of the page that many tests use. */
export class Dashboard {
  readonly page: Page;
  readonly url: string;
  readonly modal: Locator;
  readonly panel: Locator;
  /** The link of each row of the message table. */
  readonly rowLinks: Locator;
  readonly lastResult: Locator;

  constructor(page: Page, url: string) {
    this.page = page;
    this.url = url;
    this.modal = page.locator("dialog:modal");
    this.panel = page.getByRole("dialog", { name: "Message", exact: true });
    this.rowLinks = page.locator("tbody .row-link");
    this.lastResult = page.getByRole("log").locator("p").last();
  }

  /** Signs in through the API, and opens #/queues/ followed by route, or the home page. */
  async openRoute(route?: string, token = tokens.write): Promise<void> {
    await expect(await this.page.request.post(`${this.url}v1/session`, { data: { token } })).toBeOK();
    await this.page.goto(route ? `${this.url}#/queues/${route}` : this.url);
    await expect(this.page.getByRole("heading", { level: 1 })).toBeVisible();
  }

  clickButton(name: string, scope: Locator | Page = this.page): Promise<void> {
    return scope.getByRole("button", { name, exact: true }).click();
  }

  async openMessage(name: string): Promise<void> {
    await this.rowLinks.getByText(name, { exact: true }).click();
    await expect(this.panel.getByRole("heading", { level: 2 })).toHaveText(name);
    await expect(this.panel.getByRole("region", { name: "Body" })).toBeVisible();
  }

  /** Submits the modal dialog, and waits until it has closed and the page has reported expectedResult. */
  async submitModal(buttonName: string, expectedResult: string | RegExp): Promise<void> {
    await this.clickButton(buttonName, this.modal);
    await expect(this.modal).toBeHidden();
    await expect(this.lastResult).toHaveText(expectedResult);
  }
}
