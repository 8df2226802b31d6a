import { type Bytes, decodeText, encodeText, formatHex, parseHex } from "./bytes.ts";

/** A body in an editor. A textarea converts every line ending to LF, so the original one is kept in lineEnding. */
export interface BodyDraft {
  mode: "text" | "hex";
  text: string;
  lineEnding: "\n" | "\r\n";
}

/** Returns undefined if a textarea cannot represent bytes: they are not UTF-8, or the line endings are mixed. */
export function createTextDraft(bytes: Uint8Array): BodyDraft | undefined {
  const original = decodeText(bytes);
  if (original === undefined) return undefined;
  const text = original.replace(/\r\n?/g, "\n");
  const lineEnding = original.includes("\r") ? "\r\n" : "\n";
  return text.replaceAll("\n", lineEnding) === original ? { mode: "text", text, lineEnding } : undefined;
}

export function createHexDraft(bytes: Uint8Array): BodyDraft {
  return { mode: "hex", text: formatHex(bytes), lineEnding: "\n" };
}

/** Returns undefined if the draft is invalid hexadecimal. */
export function encodeDraft({ mode, text, lineEnding }: BodyDraft): Bytes | undefined {
  return mode === "hex" ? parseHex(text) : encodeText(text.replaceAll("\n", lineEnding));
}
