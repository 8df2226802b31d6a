import type { Message, NewMessage } from "../../../internal/dashboard/src/api/schema.d.ts";

/** Prepares and checks a queue through the HTTP API, independently of the page. */
export class QueueClient {
  readonly #url: string;
  readonly #token: string;

  constructor(url: string, token: string) {
    this.#url = url;
    this.#token = token;
  }

  async #sendRequest(method: string, path: string, body?: unknown): Promise<Message[]> {
    const response = await fetch(`${this.#url}/${path}`, {
      method,
      headers: { Authorization: `Bearer ${this.#token}`, "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path} has status ${response.status}: ${text}`);
    return JSON.parse(text || "{}").messages ?? [];
  }

  async scheduleMessages(...messages: NewMessage[]): Promise<void> {
    await this.#sendRequest("POST", "messages", messages);
  }

  async cancelMessage(key: string): Promise<void> {
    await this.#sendRequest("DELETE", `message?key=${encodeURIComponent(key)}`);
  }

  listMessages(query: Record<string, string> = { include_unkeyed: "true" }): Promise<Message[]> {
    return this.#sendRequest("GET", `messages?${new URLSearchParams({ body_encoding: "text", ...query })}`);
  }

  async listKeys(query?: Record<string, string>): Promise<(string | undefined)[]> {
    return (await this.listMessages(query)).map(({ key }) => key);
  }

  leaseMessage(): Promise<Message[]> {
    return this.#sendRequest("POST", "leases?wait=20s");
  }

  /** Dead-letters each message with reason. No other message of the queue may be due. */
  async addDeadLetters(reason: string, ...messages: NewMessage[]): Promise<void> {
    for (const message of messages) {
      await this.scheduleMessages(message);
      const [leased] = await this.leaseMessage();
      await this.#sendRequest("POST", `leases/${leased?.lease}/dead-letter`, { reason });
    }
  }
}
