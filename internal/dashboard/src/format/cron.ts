import cronstrue from "cronstrue";

export interface Cron {
  expression: string;
  zone: string;
}

const zonePrefix = /^\s*(?:CRON_)?TZ=(\S*)\s*/;

export function parseCron(text: string): Cron {
  return { expression: text.replace(zonePrefix, ""), zone: text.match(zonePrefix)?.[1] ?? "UTC" };
}

/** A zone that the user typed in expression takes precedence over zone. */
export function serializeCron({ expression, zone }: Cron): string {
  const text = expression.trim();
  return text === "" || zone === "UTC" || zonePrefix.test(text) ? text : `CRON_TZ=${zone} ${text}`;
}

/** Returns an English description, or the empty string if there is none for the expression. */
export function describeCron(expression: string): string {
  if (expression.startsWith("@every ")) return expression.replace("@every", "Every");
  try {
    return cronstrue.toString(expression, { use24HourTimeFormat: true });
  } catch {
    return "";
  }
}
