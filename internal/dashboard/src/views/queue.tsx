import { Plus } from "lucide-preact";
import { useLayoutEffect } from "preact/hooks";
import type { Queue } from "../api/schema.d.ts";
import { Button } from "../components/controls.tsx";
import { openDialog } from "../components/dialog.tsx";
import { Notice } from "../components/feedback.tsx";
import { useDocumentTitle, useShortcut } from "../components/hooks.ts";
import { HealthBadge } from "../components/labels.tsx";
import { formatCompactCount } from "../format/text.ts";
import { CreateDialog } from "../messages/compose-dialogs.tsx";
import { parseLocator } from "../messages/locator.ts";
import { MessagePanel } from "../messages/message-panel.tsx";
import { buildLink, route, type Tab } from "../state/route.ts";
import { canWrite } from "../state/session.ts";
import { DeadLettersView } from "./dead-letters.tsx";
import { MessagesView, RecurringView } from "./messages.tsx";
import { OverviewView } from "./overview.tsx";

const tabs = {
  overview: { label: "Overview", View: OverviewView },
  messages: { label: "Messages", View: MessagesView },
  recurring: { label: "Recurring", View: RecurringView },
  dead: { label: "Dead letters", View: DeadLettersView },
} satisfies Record<Tab, unknown>;

function HealthNotice({ queue }: { queue: Queue }) {
  if (queue.health === "ok") return null;
  const isStalled = queue.health === "stalled";
  return (
    <Notice level={isStalled ? "warning" : "error"}>
      <strong>{isStalled ? "Some messages are late." : "The queue is unavailable."}</strong> Run{" "}
      <code>delayq doctor</code> to diagnose it. The cause is: {queue.health_detail}
    </Notice>
  );
}

function MissingCountsNotice({ queue }: { queue: Queue }) {
  if (queue.stats || queue.health === "unavailable") return null;
  return (
    <Notice level="warning">
      <strong>The messages could not be counted.</strong> The cause is: {queue.stats_detail}
    </Notice>
  );
}

export function QueueView({ queue }: { queue: Queue }) {
  const { tab: currentTab, parameters } = route.value;
  const { label: currentLabel, View } = tabs[currentTab];
  const locator = parseLocator(parameters);
  const deadCount = queue.stats?.dead ?? 0;
  const isRecurring = currentTab === "recurring";
  const openCreateDialog = () => openDialog(<CreateDialog queueName={queue.name} isRecurring={isRecurring} />);
  useShortcut("n", () => canWrite.value && openCreateDialog());
  // biome-ignore lint/correctness/useExhaustiveDependencies: a change of tab is what must reset the scroll position
  useLayoutEffect(() => void scrollTo(0, 0), [currentTab]);
  useDocumentTitle(`${currentLabel} · ${queue.name}`);

  return (
    <>
      <div class="page-header">
        <h1 class="truncated">{queue.name}</h1>
        <HealthBadge queue={queue} />
        <span class="backend muted">{queue.backend}</span>
        {canWrite.value && (
          <Button icon={Plus} variant="primary" aria-keyshortcuts="n" onClick={openCreateDialog}>
            {isRecurring ? "New schedule" : "New message"}
          </Button>
        )}
      </div>
      <nav class="tabs" aria-label="Views">
        {(Object.keys(tabs) as Tab[]).map((tab) => (
          <a key={tab} href={buildLink(queue.name, tab)} aria-current={tab === currentTab && "page"}>
            {tabs[tab].label}
            {tab === "dead" && deadCount > 0 && (
              <span class="count" data-color="dead">
                {formatCompactCount(deadCount)}
              </span>
            )}
          </a>
        ))}
      </nav>
      <HealthNotice queue={queue} />
      <MissingCountsNotice queue={queue} />
      <View queue={queue} />
      {locator && <MessagePanel key={JSON.stringify(locator)} queue={queue} locator={locator} />}
    </>
  );
}
