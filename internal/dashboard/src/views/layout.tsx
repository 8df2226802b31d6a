import { SearchX } from "lucide-preact";
import { useLayoutEffect } from "preact/hooks";
import { useQueues } from "../api/queries.ts";
import type { Queue, Session } from "../api/schema.d.ts";
import { Button } from "../components/controls.tsx";
import { ActiveDialog } from "../components/dialog.tsx";
import { EmptyState, Notice, QueryResult } from "../components/feedback.tsx";
import { Toasts } from "../components/toasts.tsx";
import { buildLink, navigateTo, route } from "../state/route.ts";
import { QueueView } from "./queue.tsx";
import { QueuesView } from "./queues.tsx";
import { Sidebar } from "./sidebar.tsx";

function CurrentView({ queues }: { queues: Queue[] }) {
  const { queue: queueName } = route.value;
  const soleQueueName = queues.length === 1 ? queues[0]?.name : undefined;
  useLayoutEffect(() => {
    if (queueName === undefined && soleQueueName) navigateTo(buildLink(soleQueueName), "replaceState");
  }, [queueName, soleQueueName]);
  if (queueName === undefined) return <QueuesView queues={queues} />;
  const queue = queues.find(({ name }) => name === queueName);
  if (queue) return <QueueView key={queueName} queue={queue} />;
  const homeLink = (
    <a class="button" href="#/">
      Show the queues
    </a>
  );
  return (
    <EmptyState icon={SearchX} title="No such queue" action={homeLink}>
      This server does not serve a queue named “{queueName}”.
    </EmptyState>
  );
}

function renderDisconnectedBanner(error: Error, dataTime: string) {
  return (
    <div class="banner">
      <Notice level="error">
        <strong>Disconnected.</strong> {error.message} The data is from {dataTime}, and the page reconnects
        automatically.
      </Notice>
    </div>
  );
}

export function Layout({ session }: { session: Session }) {
  const query = useQueues();
  return (
    <div class="layout">
      <div class="skip-link">
        <Button onClick={() => document.querySelector("main")?.focus()}>Skip to content</Button>
      </div>
      <Sidebar session={session} queues={query.data ?? []} isConnected={!query.error} />
      <main tabIndex={-1}>
        <QueryResult query={query} renderRefreshError={renderDisconnectedBanner}>
          {(queues) => <CurrentView queues={queues} />}
        </QueryResult>
      </main>
      <ActiveDialog />
      <Toasts />
    </div>
  );
}
