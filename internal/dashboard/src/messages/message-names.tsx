import type { Message } from "../api/schema.d.ts";
import { formatName } from "../format/message.ts";

const maxNameCount = 5;

/** Names the messages to which an action will apply. */
export function MessageNames({ messages }: { messages: Message[] }) {
  return (
    <ul class="summary-list code">
      {messages.slice(0, maxNameCount).map((message) => (
        <li key={message.id}>{formatName(message)}</li>
      ))}
      {messages.length > maxNameCount && <li class="muted">and {messages.length - maxNameCount} more</li>}
    </ul>
  );
}
