import { convertToZone } from "./time.ts";

/** The value of a date and time picker. */
export interface LocalTime {
  /** The value of a datetime-local input, or the empty string. */
  text: string;
  zone: string;
  /** The UTC offset that selects one instant of a time that occurs twice. */
  offset?: string;
}

export function createLocalTime(timeMs: number, zone: string): LocalTime {
  const zoned = convertToZone(timeMs, zone);
  return { text: zoned.toPlainDateTime().toString({ smallestUnit: "second" }), zone, offset: zoned.offset };
}

/** Returns the instants at which clocks in the zone show the time: none in a DST gap, and two in a repeated hour. */
export function listInstants({ text, zone }: LocalTime): Temporal.ZonedDateTime[] {
  if (!text) return [];
  const local = Temporal.PlainDateTime.from(text);
  const earlier = local.toZonedDateTime(zone, { disambiguation: "earlier" });
  const later = local.toZonedDateTime(zone, { disambiguation: "later" });
  if (!earlier.toPlainDateTime().equals(local)) return [];
  return earlier.equals(later) ? [earlier] : [earlier, later];
}

/** Returns undefined if the time is empty, does not exist, or occurs twice and has no offset. */
export function resolveLocalTime(time: LocalTime): Temporal.ZonedDateTime | undefined {
  const instants = listInstants(time);
  return instants.length === 1 ? instants[0] : instants.find(({ offset }) => offset === time.offset);
}

/** Returns the time in RFC 3339, or throws an error for the user if it is not one instant. */
export function serializeLocalTime(time: LocalTime): string {
  const instant = resolveLocalTime(time);
  if (!instant) throw new Error("Enter a date and time that is exactly one instant in the selected zone.");
  return instant.toInstant().toString();
}
