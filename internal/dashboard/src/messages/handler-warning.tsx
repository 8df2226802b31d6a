import type { ComponentChildren } from "preact";
import { isBrokerQueue } from "../api/queries.ts";
import type { Message, Queue } from "../api/schema.d.ts";
import { Notice } from "../components/feedback.tsx";

interface HandlerWarningProps {
  queue: Queue;
  messages: Message[];
  /** The consequence, as a sentence. */
  children: ComponentChildren;
}

/** Warns if a message may be leased. A broker reports one that another process has leased as ready. */
export function HandlerWarning({ queue, messages, children }: HandlerWarningProps) {
  const hasState = (expected: Message["state"]) => messages.some(({ state }) => state === expected);
  const isInFlight = hasState("in_flight");
  if (!isInFlight && !(isBrokerQueue(queue) && hasState("ready"))) return null;
  return (
    <Notice level="warning">
      A handler {isInFlight ? "is" : "may be"} processing{" "}
      {messages.length === 1 ? "this message" : "one of these messages"} now. {children}
    </Notice>
  );
}
