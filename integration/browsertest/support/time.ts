/** The server uses the real clock and accepts delays of up to ten years, so due times are relative to this year. */
export const futureYear = new Date().getUTCFullYear() + 2;

/** Returns the date of the month's Sunday with the given index, counting from 0, in futureYear. */
export function findSunday(month: number, index: number): string {
  const daysToSunday = (7 - new Date(Date.UTC(futureYear, month - 1)).getUTCDay()) % 7;
  return new Date(Date.UTC(futureYear, month - 1, 1 + daysToSunday + 7 * index)).toISOString().slice(0, 10);
}
