// Converts between a message and the route parameters that select it.
import type { MessageLocator } from "../api/queries.ts";
import type { Message } from "../api/schema.d.ts";
import { getKeyBytes, hasKey } from "../format/message.ts";
import type { RouteParameters } from "../state/route.ts";

export const noMessageParameters = { key: undefined, key_base64: undefined, id: undefined, cursor: undefined };

/** A link to a live keyed message has only the key, so it stays valid after an edit or a move. */
export function getMessageParameters(message: Message): RouteParameters {
  const { key, key_base64, id, cursor, state } = message;
  return { ...noMessageParameters, ...(hasKey(message) && state !== "dead" ? { key, key_base64 } : { id, cursor }) };
}

export function parseLocator({ key, key_base64, id, cursor }: RouteParameters): MessageLocator | undefined {
  if (id && cursor) return { id, cursor };
  try {
    return key || key_base64 ? { key: getKeyBytes({ key, key_base64 }) } : undefined;
  } catch {
    return undefined; // key_base64 is malformed.
  }
}

export function isLocatedBy(message: Message, parameters: RouteParameters): boolean {
  const { key, key_base64, id } = getMessageParameters(message);
  return key === parameters.key && key_base64 === parameters.key_base64 && id === parameters.id;
}

/** The API changes a live message by its key, and a dead letter by its ID. */
export function isActionable(message: Message): boolean {
  return message.state === "dead" || hasKey(message);
}
