export type Bytes = Uint8Array<ArrayBuffer>;

export function encodeText(text: string): Bytes {
  return new TextEncoder().encode(text);
}

/** Returns undefined if bytes is not valid UTF-8. A byte order mark is kept. */
export function decodeText(bytes: Uint8Array): string | undefined {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return undefined;
  }
}

export function encodePercent(bytes: Uint8Array): string {
  return bytes.toHex().replace(/../g, "%$&");
}

/** Returns pairs of hexadecimal digits, 16 to a line. */
export function formatHex(bytes: Uint8Array): string {
  return bytes
    .toHex()
    .replace(/..(?!$)/g, "$& ")
    .replace(/(.{47}) /g, "$1\n");
}

/** Ignores whitespace. Returns undefined if the rest is not pairs of hexadecimal digits. */
export function parseHex(text: string): Bytes | undefined {
  try {
    return Uint8Array.fromHex(text.replace(/\s/g, ""));
  } catch {
    return undefined;
  }
}

function isPrintableAscii(byte: number): boolean {
  return byte >= 0x20 && byte < 0x7f;
}

/** Returns lines of an offset, 16 bytes in hexadecimal, and the same bytes as ASCII. */
export function formatHexDump(bytes: Uint8Array): string {
  const lines = [];
  for (let offset = 0; offset < bytes.length; offset += 16) {
    const row = bytes.subarray(offset, offset + 16);
    const ascii = Array.from(row, (byte) => (isPrintableAscii(byte) ? String.fromCharCode(byte) : ".")).join("");
    lines.push(`${offset.toString(16).padStart(6, "0")}  ${formatHex(row).padEnd(47)}  ${ascii}`);
  }
  return lines.join("\n");
}

/** Decodes UTF-8. If bytes is not valid UTF-8, each byte that is not printable ASCII becomes \xNN. */
export function formatBytes(bytes: Uint8Array): string {
  const formatByte = (byte: number) =>
    isPrintableAscii(byte) ? String.fromCharCode(byte) : `\\x${byte.toString(16).padStart(2, "0")}`;
  return decodeText(bytes) ?? Array.from(bytes, formatByte).join("");
}
