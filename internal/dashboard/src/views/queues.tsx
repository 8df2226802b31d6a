import { isBrokerQueue } from "../api/queries.ts";
import type { Queue, State } from "../api/schema.d.ts";
import { Sparkline } from "../charts/series.tsx";
import { useDocumentTitle } from "../components/hooks.ts";
import { HealthBadge, OverdueDuration } from "../components/labels.tsx";
import { stateLabels, states } from "../format/message.ts";
import { formatCount, formatQuantity } from "../format/text.ts";
import { buildLink, buildStateLink } from "../state/route.ts";

function sumCounts(queues: Queue[], state: State): string {
  const counts = queues.map(({ stats }) => stats?.[state] ?? -1);
  const total = formatCount(counts.reduce((sum, count) => sum + Math.max(0, count), 0));
  return counts.includes(-1) ? `≥ ${total}` : total;
}

function QueueRow({ queue }: { queue: Queue }) {
  return (
    <tr>
      <td data-column="name">
        <a class="row-link" href={buildLink(queue.name)}>
          <span class="truncated">{queue.name}</span>
        </a>
        <small title={queue.stats_detail}>
          {queue.backend}
          {!queue.stats && " · not counted"}
        </small>
      </td>
      <td data-column="health">
        <HealthBadge queue={queue} />
      </td>
      <td data-column="trend">
        <Sparkline queueName={queue.name} state="waiting" />
      </td>
      {states.map((state) => (
        <td key={state} data-label={stateLabels[state]}>
          <a href={buildStateLink(queue.name, state)} class={state === "dead" && queue.stats?.dead ? "error-text" : ""}>
            {formatCount(queue.stats?.[state])}
          </a>
        </td>
      ))}
      <td data-label="Oldest overdue">
        <OverdueDuration queue={queue} />
      </td>
      <td data-label="Consumers">{formatCount(queue.stats?.consumers)}</td>
    </tr>
  );
}

export function QueuesView({ queues }: { queues: Queue[] }) {
  useDocumentTitle("All queues");
  const healthyCount = queues.filter(({ health }) => health === "ok").length;
  return (
    <>
      <div class="page-header">
        <h1>All queues</h1>
        <span class="muted">
          {healthyCount} of {formatQuantity(queues.length, "queue")} healthy
        </span>
      </div>
      <div class="tiles">
        {states.map((state) => (
          <div key={state} class="card tile" data-color={state}>
            <span class="tile-label">{stateLabels[state]}</span>
            <strong>{sumCounts(queues, state)}</strong>
          </div>
        ))}
      </div>
      <div class="card">
        <table class="table queue-table">
          <thead>
            <tr>
              <th data-column="name">Queue</th>
              <th data-column="health">Health</th>
              <th data-column="trend">Trend</th>
              {[...Object.values(stateLabels), "Oldest overdue", "Consumers"].map((label) => (
                <th key={label} data-label={label}>
                  {label}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {queues.map((queue) => (
              <QueueRow key={queue.name} queue={queue} />
            ))}
          </tbody>
        </table>
      </div>
      {queues.some(isBrokerQueue) && (
        <small>
          On RabbitMQ, In flight counts only this server’s leases, and Ready includes the keyed messages that other
          processes have leased. A dash is a count that is unknown.
        </small>
      )}
    </>
  );
}
