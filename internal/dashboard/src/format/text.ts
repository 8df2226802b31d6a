const countFormat = new Intl.NumberFormat("en");
const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** The API reports an unknown count as -1. */
export function formatCount(count: number | undefined): string {
  return count === undefined || count < 0 ? "–" : countFormat.format(count);
}

export function formatCompactCount(count: number): string {
  return compactFormat.format(count);
}

/** Returns "1 message" or "2 messages". */
export function formatQuantity(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Escapes control characters, which are invisible or reorder the text around them. */
export function escapeControls(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (character) =>
    character < " "
      ? JSON.stringify(character).slice(1, -1)
      : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function formatReason(reason: string | undefined): string {
  return reason ? escapeControls(reason) : "(no reason)";
}
