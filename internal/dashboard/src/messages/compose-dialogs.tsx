// The dialogs that create and edit a message.
import { useState } from "preact/hooks";
import { hasErrorCode, sendRequest } from "../api/client.ts";
import { findLiveMessage } from "../api/queries.ts";
import type { Message, Queue } from "../api/schema.d.ts";
import { TextField } from "../components/controls.tsx";
import { FormDialog } from "../components/dialog.tsx";
import { Notice } from "../components/feedback.tsx";
import { RelativeTime } from "../components/labels.tsx";
import { type BodyDraft, createHexDraft, createTextDraft, encodeDraft } from "../format/body-draft.ts";
import { encodeText } from "../format/bytes.ts";
import { parseCron, serializeCron } from "../format/cron.ts";
import { formatName, getBodyBytes, getKeyBytes, listHeaders } from "../format/message.ts";
import { BodyEditor } from "../forms/body-editor.tsx";
import { CronEditor } from "../forms/cron-editor.tsx";
import { HeaderEditor, type HeaderRow, serializeHeaderRows } from "../forms/header-editor.tsx";
import { createTiming, describeTiming, serializeTiming, TimingEditor } from "../forms/timing-editor.tsx";
import { serverTime } from "../state/clock.ts";
import { HandlerWarning } from "./handler-warning.tsx";

function serializeBody(draft: BodyDraft): string {
  const bytes = encodeDraft(draft);
  if (!bytes) throw new Error("The body is not pairs of hexadecimal digits.");
  return bytes.toBase64();
}

function TypeField(props: { value: string; onInput: (value: string) => void }) {
  return <TextField label="Type" hint="Optional. Selects the handler." {...props} />;
}

function getNextWholeHour(): number {
  return Math.ceil(serverTime.peek() / 3_600_000) * 3_600_000;
}

/** If the key is live, the first submission fails, and a second one replaces that message. */
export function CreateDialog({ queueName, isRecurring }: { queueName: string; isRecurring: boolean }) {
  const [key, setKey] = useState("");
  const [type, setType] = useState("");
  const [timing, setTiming] = useState(() => createTiming(isRecurring ? "cron" : "at", getNextWholeHour()));
  const [body, setBody] = useState<BodyDraft>({ mode: "text", text: "", lineEnding: "\n" });
  const [headerRows, setHeaderRows] = useState<HeaderRow[]>([]);
  const [liveKey, setLiveKey] = useState<string>();
  const isReplacement = key === liveKey;
  const needsKey = timing.mode === "cron";

  const scheduleMessage = async () => {
    const header = serializeHeaderRows(headerRows);
    const message = { key, type, header, body_base64: serializeBody(body), ...serializeTiming(timing) };
    const mustBeAbsent = key !== "" && !isReplacement;
    if (mustBeAbsent && (await findLiveMessage(queueName, encodeText(key), 0))) {
      setLiveKey(key);
      throw new Error(`The key “${key}” already has a live message. Replace it, or change the key.`);
    }
    await sendRequest("POST /v1/queues/{queue}/messages", {
      queue: queueName,
      body: { ...message, if_absent: mustBeAbsent },
    });
    const name = key ? `“${key}”` : "a message with no key";
    return { text: isReplacement ? `Replaced ${name}.` : `Scheduled ${name} for ${describeTiming(timing)}.` };
  };

  return (
    <FormDialog
      title={needsKey ? "New recurring schedule" : "New message"}
      submitLabel={isReplacement ? "Replace" : "Schedule"}
      isDestructive={isReplacement}
      isWide
      onSubmit={scheduleMessage}
    >
      <div class="field-row">
        <TextField
          label="Key"
          hint={needsKey ? "Names the schedule." : "Optional. Needed to move or cancel it."}
          required={needsKey}
          value={key}
          onInput={setKey}
        />
        <TypeField value={type} onInput={setType} />
      </div>
      <TimingEditor modes={["now", "after", "at", "cron"]} value={timing} onChange={setTiming} />
      <BodyEditor value={body} onChange={setBody} />
      <HeaderEditor rows={headerRows} onChange={setHeaderRows} />
    </FormDialog>
  );
}

/** message must have its whole body. Only the fields that the user changed are sent, so the others stay exact. */
export function EditDialog({ queue, message }: { queue: Queue; message: Message }) {
  const [initial] = useState(() => ({
    type: message.type ?? "",
    cron: parseCron(message.cron ?? ""),
    body: createTextDraft(getBodyBytes(message)) ?? createHexDraft(getBodyBytes(message)),
    headerRows: listHeaders(message).map(([name, value], id) => ({ id, name, value })),
  }));
  const [type, setType] = useState(initial.type);
  const [cron, setCron] = useState(initial.cron);
  const [body, setBody] = useState(initial.body);
  const [headerRows, setHeaderRows] = useState(initial.headerRows);

  const updateMessage = async () => {
    const changes = {
      ...(type !== initial.type && { type }),
      ...(cron !== initial.cron && { cron: serializeCron(cron) }),
      ...(body !== initial.body && { body_base64: serializeBody(body) }),
      ...(headerRows !== initial.headerRows && { header: serializeHeaderRows(headerRows) }),
    };
    if (Object.keys(changes).length === 0) return { text: "Nothing was changed." };
    await sendRequest("PATCH /v1/queues/{queue}/message", {
      queue: queue.name,
      key: getKeyBytes(message),
      query: { max_body_bytes: 0 },
      body: { ...changes, id: message.id },
    }).catch((error) => {
      if (!hasErrorCode(error, "conflict")) throw error;
      throw new Error("The message changed after you opened it, so nothing was saved. Go back and edit it again.");
    });
    return { text: `Saved “${formatName(message)}”.` };
  };

  return (
    <FormDialog
      title={message.cron ? "Edit schedule" : "Edit message"}
      submitLabel="Save"
      isWide
      onSubmit={updateMessage}
    >
      <div class="field-row">
        <TextField label="Key" readOnly value={formatName(message)} />
        <TypeField value={type} onInput={setType} />
      </div>
      {message.cron ? (
        <div class="stack">
          <CronEditor value={cron} onChange={setCron} />
        </div>
      ) : (
        <Notice level="info">
          Saving replaces the message with one at attempt 1 that has the same due time (
          <RelativeTime time={message.due} />
          ).
        </Notice>
      )}
      <HandlerWarning queue={queue} messages={[message]}>
        Saving delivers it again.
      </HandlerWarning>
      <BodyEditor value={body} onChange={setBody} />
      {message.header_base64 ? (
        <Notice level="info">The headers are not UTF-8, so they cannot be edited here. They are kept.</Notice>
      ) : (
        <HeaderEditor rows={headerRows} onChange={setHeaderRows} />
      )}
    </FormDialog>
  );
}
