import { isBrokerQueue, useDeadLetterReasons, useMessagePage } from "../api/queries.ts";
import type { Queue, State } from "../api/schema.d.ts";
import { DepthChart } from "../charts/depth-chart.tsx";
import { DueHistogram } from "../charts/due-histogram.tsx";
import { Sparkline } from "../charts/series.tsx";
import { Card } from "../components/card.tsx";
import { QueryResult } from "../components/feedback.tsx";
import { OverdueDuration } from "../components/labels.tsx";
import { stateLabels, states } from "../format/message.ts";
import { formatCount, formatQuantity } from "../format/text.ts";
import { MessageTable } from "../messages/message-table.tsx";
import { buildLink, buildStateLink } from "../state/route.ts";
import { ReasonsCard, RefreshButton } from "./dead-letters.tsx";
import { NoMessages } from "./messages.tsx";

const previewRowCount = 5;

/** Returns the caption of a count that has another meaning on a broker. */
function getCountCaption(queue: Queue, state: State): string | undefined {
  if (!isBrokerQueue(queue) || !queue.stats) return undefined;
  if (queue.stats[state] < 0) return "The broker cannot count these";
  if (state === "ready") return "May be leased by other processes";
  return state === "in_flight" ? "Leased by this server only" : undefined;
}

function StatTiles({ queue }: { queue: Queue }) {
  const consumerCount = queue.stats?.consumers ?? -1;
  return (
    <div class="tiles">
      {states.map((state) => (
        <a key={state} class="card tile" data-color={state} href={buildStateLink(queue.name, state)}>
          <span class="tile-label">{stateLabels[state]}</span>
          <strong>{formatCount(queue.stats?.[state])}</strong>
          <small>{getCountCaption(queue, state)}</small>
          <Sparkline queueName={queue.name} state={state} />
        </a>
      ))}
      <a class="card tile" href={buildStateLink(queue.name, "ready")}>
        <span class="tile-label">Oldest overdue</span>
        <strong>
          <OverdueDuration queue={queue} />
        </strong>
        {consumerCount === 0 && queue.stats?.oldest_overdue ? (
          <small class="warning-text">No consumer is waiting</small>
        ) : (
          <small>{consumerCount >= 0 && formatQuantity(consumerCount, "consumer")}</small>
        )}
      </a>
    </div>
  );
}

function NextMessagesCard({ queue }: { queue: Queue }) {
  const query = useMessagePage(queue, {}, previewRowCount);
  return (
    <Card title="First in the queue" controls={<a href={buildLink(queue.name, "messages")}>All messages</a>}>
      <QueryResult query={query}>
        {({ messages }) =>
          messages.length > 0 ? (
            <MessageTable messages={messages} columnNames={["state", "due"]} />
          ) : (
            <NoMessages queue={queue} />
          )
        }
      </QueryResult>
    </Card>
  );
}

export function OverviewView({ queue }: { queue: Queue }) {
  const reasonsQuery = useDeadLetterReasons(queue);
  return (
    <>
      <StatTiles queue={queue} />
      <div class="card-grid">
        <DepthChart queue={queue} />
        <DueHistogram queue={queue} />
        <NextMessagesCard queue={queue} />
        <ReasonsCard
          queue={queue}
          query={reasonsQuery}
          maxRowCount={previewRowCount}
          controls={<RefreshButton queue={queue} />}
        />
      </div>
    </>
  );
}
