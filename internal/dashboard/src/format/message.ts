import type { Message, State } from "../api/schema.d.ts";
import { type Bytes, encodeText, formatBytes } from "./bytes.ts";
import { escapeControls, formatQuantity } from "./text.ts";

export const stateLabels: Record<State, string> = {
  waiting: "Waiting",
  ready: "Ready",
  in_flight: "In flight",
  dead: "Dead",
};

export const states = Object.keys(stateLabels) as State[];

/** Returns no bytes if the message has no key. */
export function getKeyBytes({ key = "", key_base64 }: Pick<Message, "key" | "key_base64">): Bytes {
  return key_base64 ? Uint8Array.fromBase64(key_base64) : encodeText(key);
}

export function hasKey(message: Message): boolean {
  return Boolean(message.key ?? message.key_base64);
}

/** Returns the key, or the ID if the message has none. */
export function formatName(message: Message): string {
  return hasKey(message) ? escapeControls(formatBytes(getKeyBytes(message))) : message.id;
}

/** The message must have been read with the body_encoding text or base64. */
export function getBodyBytes({ body, body_base64 }: Message): Bytes {
  return typeof body === "string" ? encodeText(body) : Uint8Array.fromBase64(body_base64 ?? "");
}

export function listHeaders({ header = {}, header_base64 }: Message): [name: string, value: string][] {
  const decode = (base64: string) => formatBytes(Uint8Array.fromBase64(base64));
  return header_base64
    ? Object.entries(header_base64).map(([name, value]) => [decode(name), decode(value)])
    : Object.entries(header);
}

/** Returns the quoted name of a single message, and otherwise the number of messages. */
export function describeMessages(messages: Message[]): string {
  const [first] = messages;
  return first && messages.length === 1 ? `“${formatName(first)}”` : formatQuantity(messages.length, "message");
}
