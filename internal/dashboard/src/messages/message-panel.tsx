import { Pencil, SearchX, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { type MessageLocator, useMessage } from "../api/queries.ts";
import type { Message, Queue } from "../api/schema.d.ts";
import { Button, CopyButton, IconButton } from "../components/controls.tsx";
import { openDialog } from "../components/dialog.tsx";
import { EmptyState, Notice, QueryResult } from "../components/feedback.tsx";
import { useDialog, useShortcut } from "../components/hooks.ts";
import { RelativeTime, StateBadge } from "../components/labels.tsx";
import { formatBytes } from "../format/bytes.ts";
import { formatName, listHeaders } from "../format/message.ts";
import { escapeControls } from "../format/text.ts";
import { formatZonedTime } from "../format/time.ts";
import { CronPreview } from "../forms/cron-editor.tsx";
import { displayZone } from "../state/preferences.ts";
import { buildChangedLink, navigateTo } from "../state/route.ts";
import { canWrite } from "../state/session.ts";
import { BodyViewer } from "./body-viewer.tsx";
import { EditDialog } from "./compose-dialogs.tsx";
import { DeadActions } from "./dead-actions.tsx";
import { LiveActions } from "./live-actions.tsx";
import { isActionable, noMessageParameters } from "./locator.ts";

function closePanel(): void {
  navigateTo(buildChangedLink(noMessageParameters));
}

/** Renders nothing if children is undefined. */
function Property({ name, children }: { name: string; children: ComponentChildren }) {
  if (children === undefined) return null;
  return (
    <>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </>
  );
}

function renderTime(time: string | undefined) {
  return (
    time && (
      <time dateTime={time} title={time}>
        {formatZonedTime(Date.parse(time), displayZone.value)}{" "}
        <small>
          <RelativeTime time={time} />
        </small>
      </time>
    )
  );
}

interface MessageProps {
  queue: Queue;
  message: Message;
}

function MessageActions({ queue, message }: MessageProps) {
  if (!isActionable(message)) {
    return <Notice level="info">This message has no key, so it cannot be edited, moved or cancelled.</Notice>;
  }
  const props = { queue, messages: [message], onDone: closePanel };
  if (message.state === "dead") return <DeadActions {...props} />;
  return (
    <>
      <Button icon={Pencil} onClick={() => openDialog(<EditDialog queue={queue} message={message} />)}>
        Edit
      </Button>
      <LiveActions {...props} />
    </>
  );
}

function MessageDetails({ queue, message }: MessageProps) {
  const headers = listHeaders(message);
  return (
    <>
      {canWrite.value && (
        <div class="actions">
          <MessageActions queue={queue} message={message} />
        </div>
      )}
      <dl class="properties">
        <Property name="State">
          <StateBadge state={message.state} />
        </Property>
        <Property name="Reason">{message.reason}</Property>
        <Property name="Dead-lettered">{renderTime(message.dead_lettered_at)}</Property>
        <Property name="Due">{renderTime(message.due)}</Property>
        <Property name="Cron">{message.cron && <span class="code">{message.cron}</span>}</Property>
        <Property name="Type">{message.type && escapeControls(message.type)}</Property>
        <Property name="Attempt">{message.attempt}</Property>
        <Property name="ID">
          <span class="code">{message.id}</span>
        </Property>
      </dl>
      {message.cron && <CronPreview cron={message.cron} />}
      <BodyViewer key={message.id} message={message} />
      {headers.length > 0 && (
        <section class="field" aria-label="Headers">
          <h3>Headers</h3>
          <dl class="properties code">
            {headers.map(([name, value]) => (
              <Property key={name} name={escapeControls(name)}>
                {escapeControls(value)}
              </Property>
            ))}
          </dl>
        </section>
      )}
    </>
  );
}

/** A non-modal panel with one message, so that another row can be selected while it is open. */
export function MessagePanel({ queue, locator }: { queue: Queue; locator: MessageLocator }) {
  const ref = useDialog("show");
  const query = useMessage(queue, locator);
  useShortcut("Escape", closePanel);
  const locatorText = "key" in locator ? escapeControls(formatBytes(locator.key)) : locator.id;
  return (
    <dialog ref={ref} class="panel" aria-label="Message">
      <header>
        <h2 class="code">{query.data ? formatName(query.data) : locatorText}</h2>
        <CopyButton label="Copy link" text={location.href} />
        <IconButton data-initial-focus label="Close" icon={X} onClick={closePanel} />
      </header>
      <div class="panel-body">
        <QueryResult query={query}>
          {(message) =>
            message ? (
              <MessageDetails queue={queue} message={message} />
            ) : (
              <EmptyState icon={SearchX} title="No such message">
                It was delivered, cancelled or moved to another state, or it never existed. Search the messages and the
                dead letters for its key.
              </EmptyState>
            )
          }
        </QueryResult>
      </div>
    </dialog>
  );
}
