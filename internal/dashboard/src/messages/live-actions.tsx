// The actions on live keyed messages. Each applies to one message or to a selection.
import { CalendarClock, Play, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { hasErrorCode, sendRequest } from "../api/client.ts";
import type { Message, Queue } from "../api/schema.d.ts";
import { Button } from "../components/controls.tsx";
import { FormDialog, openDialog } from "../components/dialog.tsx";
import { Notice } from "../components/feedback.tsx";
import type { Toast } from "../components/toasts.tsx";
import { describeMessages, getKeyBytes } from "../format/message.ts";
import { formatCount } from "../format/text.ts";
import { createTiming, describeTiming, serializeTiming, type Timing, TimingEditor } from "../forms/timing-editor.tsx";
import { HandlerWarning } from "./handler-warning.tsx";
import { MessageNames } from "./message-names.tsx";

export interface ActionProps {
  queue: Queue;
  messages: Message[];
  /** Called after a successful action. */
  onDone: () => void;
}

/**
 * Moves the messages to timing, or cancels them if it is undefined, one at a time. A move skips a
 * message that has been replaced, and a cancellation applies to whichever message has the key.
 */
async function changeMessages(
  { queue: { name: queue }, messages, onDone }: ActionProps,
  timing?: Timing,
): Promise<Toast> {
  const change = timing && serializeTiming(timing);
  const changed: Message[] = [];
  let missingCount = 0;
  let replacedCount = 0;
  const describeResult = () =>
    timing
      ? `Moved ${describeMessages(changed)} to ${describeTiming(timing)}.`
      : `Cancelled ${describeMessages(changed)}.`;
  for (const message of messages) {
    const key = getKeyBytes(message);
    try {
      await (change
        ? sendRequest("PATCH /v1/queues/{queue}/message", {
            queue,
            key,
            query: { max_body_bytes: 0 },
            body: { ...change, id: message.id },
          })
        : sendRequest("DELETE /v1/queues/{queue}/message", { queue, key }));
      changed.push(message);
    } catch (error) {
      if (hasErrorCode(error, "not_found")) missingCount++;
      else if (hasErrorCode(error, "conflict")) replacedCount++;
      else if (changed.length === 0) throw error;
      else throw new Error(`${describeResult()} Then a request failed: ${(error as Error).message}`);
    }
  }
  onDone();
  let text = describeResult();
  if (missingCount > 0) text += ` ${formatCount(missingCount)} had already been delivered, dead-lettered or cancelled.`;
  if (replacedCount > 0) text += ` Skipped ${formatCount(replacedCount)} that had been replaced.`;
  return { text, isWarning: changed.length < messages.length };
}

/** Lists the messages, and warns of effects on those that are in flight or recurring. */
function AffectedMessages({ queue, messages, recurringEffect }: ActionProps & { recurringEffect: string }) {
  return (
    <>
      <MessageNames messages={messages} />
      {messages.some(({ cron }) => cron) && <Notice level="info">{recurringEffect}</Notice>}
      <HandlerWarning queue={queue} messages={messages}>
        Its work cannot be undone.
      </HandlerWarning>
    </>
  );
}

const recurringMoveEffect = "For a recurring schedule, this moves only the next occurrence.";

function RunNowDialog(props: ActionProps) {
  return (
    <FormDialog title="Run now?" submitLabel="Run now" onSubmit={() => changeMessages(props, createTiming("now", 0))}>
      <p>A consumer can receive the following immediately.</p>
      <AffectedMessages {...props} recurringEffect={recurringMoveEffect} />
    </FormDialog>
  );
}

function MoveDialog(props: ActionProps) {
  const [timing, setTiming] = useState(() => createTiming("at", Date.parse(props.messages[0]?.due ?? "")));
  return (
    <FormDialog title="Move to another time" submitLabel="Move" isWide onSubmit={() => changeMessages(props, timing)}>
      <AffectedMessages {...props} recurringEffect={recurringMoveEffect} />
      <TimingEditor modes={["at", "after"]} value={timing} onChange={setTiming} />
    </FormDialog>
  );
}

function CancelDialog(props: ActionProps) {
  const noun = props.messages.length === 1 ? "message" : `${props.messages.length} messages`;
  return (
    <FormDialog
      title={`Cancel ${props.messages.length === 1 ? "this " : ""}${noun}?`}
      submitLabel={`Cancel ${noun}`}
      isDestructive
      onSubmit={() => changeMessages(props)}
    >
      <p>The following will be removed and never delivered. This cannot be undone.</p>
      <AffectedMessages {...props} recurringEffect="A recurring schedule stops permanently." />
    </FormDialog>
  );
}

export function LiveActions(props: ActionProps) {
  return (
    <>
      <Button icon={Play} onClick={() => openDialog(<RunNowDialog {...props} />)}>
        Run now
      </Button>
      <Button icon={CalendarClock} onClick={() => openDialog(<MoveDialog {...props} />)}>
        Move
      </Button>
      <Button icon={Trash2} data-color="dead" onClick={() => openDialog(<CancelDialog {...props} />)}>
        Cancel
      </Button>
    </>
  );
}
