import { type UseQueryResult, useMutation } from "@tanstack/preact-query";
import { CircleCheck, RefreshCw } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { isBrokerQueue, type ReasonCounts, refreshDeadLetters, useDeadLetterReasons } from "../api/queries.ts";
import type { Queue } from "../api/schema.d.ts";
import { Card } from "../components/card.tsx";
import { Button } from "../components/controls.tsx";
import { EmptyState, QueryResult } from "../components/feedback.tsx";
import { RelativeTime } from "../components/labels.tsx";
import { formatCount, formatReason } from "../format/text.ts";
import { formatTime } from "../format/time.ts";
import { MatchingDeadActions } from "../messages/dead-actions.tsx";
import { FilterBar, FilterInput } from "../messages/filter-bar.tsx";
import { MessageList } from "../messages/message-list.tsx";
import { displayZone } from "../state/preferences.ts";
import { buildLink, getFilter } from "../state/route.ts";
import { canWrite } from "../state/session.ts";

function NoDeadLetters() {
  return (
    <EmptyState icon={CircleCheck} title="No dead letters">
      A message appears here when a consumer rejects it or it has no attempts left.
    </EmptyState>
  );
}

/** Renders nothing for a queue whose dead letters are polled. */
export function RefreshButton({ queue }: { queue: Queue }) {
  const { mutate, isPending } = useMutation({ mutationFn: refreshDeadLetters });
  if (!isBrokerQueue(queue)) return null;
  return (
    <Button icon={RefreshCw} aria-disabled={isPending} onClick={() => mutate(queue)}>
      Refresh
    </Button>
  );
}

interface ReasonsCardProps {
  queue: Queue;
  query: UseQueryResult<ReasonCounts>;
  maxRowCount?: number;
  controls?: ComponentChildren;
}

/** Each reason links to its dead letters. */
export function ReasonsCard({ queue, query, maxRowCount, controls }: ReasonsCardProps) {
  const subtitle = query.data?.complete === false ? `Among the oldest ${formatCount(query.data.examined_count)}` : "";
  const filter = getFilter();
  return (
    <Card title="Dead letters by reason" subtitle={subtitle} controls={controls}>
      <QueryResult query={query}>
        {({ reasons, examined_count }) =>
          reasons.length === 0 ? (
            <NoDeadLetters />
          ) : (
            <ul class="reasons">
              {reasons.slice(0, maxRowCount).map(({ reason, count, last_dead_lettered_at }) => (
                <li key={reason}>
                  <a
                    href={buildLink(queue.name, "dead", { ...filter, reason })}
                    aria-current={reason === filter.reason}
                    title={reason}
                  >
                    <span>{formatReason(reason)}</span>
                    <strong>{formatCount(count)}</strong>
                    <progress value={count} max={examined_count} aria-hidden="true" />
                    <small>
                      last <RelativeTime time={last_dead_lettered_at} />
                    </small>
                  </a>
                </li>
              ))}
            </ul>
          )
        }
      </QueryResult>
    </Card>
  );
}

/** Returns the number of dead letters that match the route's filters, if it is known. */
function getMatchCount(queue: Queue, counts: ReasonCounts | undefined): number | undefined {
  const { reason, ...otherConditions } = getFilter();
  if (Object.keys(otherConditions).length > 0) return undefined;
  // A broker's stats omit the dead letters that a scan holds.
  if (reason === undefined && !isBrokerQueue(queue)) return queue.stats?.dead;
  if (!counts?.complete) return undefined;
  return reason === undefined ? counts.examined_count : counts.reasons.find((group) => group.reason === reason)?.count;
}

/** A broker's counts by reason are not polled, so a count that comes from them has its time. */
function describeMatchCount(queue: Queue, counts: ReasonCounts | undefined): string | undefined {
  const count = getMatchCount(queue, counts);
  if (count === undefined) return undefined;
  return counts && isBrokerQueue(queue)
    ? `${formatCount(count)} as of ${formatTime(Date.parse(counts.time), displayZone.value, "second")}`
    : `now ${formatCount(count)}`;
}

export function DeadLettersView({ queue }: { queue: Queue }) {
  const reasonsQuery = useDeadLetterReasons(queue);
  const { data: counts } = reasonsQuery;
  const hasDeadLetters = (isBrokerQueue(queue) ? counts?.examined_count : queue.stats?.dead) !== 0;
  const toolbar = (
    <>
      <h2>
        Dead letters <small>oldest first</small>
      </h2>
      <RefreshButton queue={queue} />
      {canWrite.value && hasDeadLetters && (
        <MatchingDeadActions
          queueName={queue.name}
          filter={getFilter()}
          countText={describeMatchCount(queue, counts)}
        />
      )}
    </>
  );
  return (
    <>
      <FilterBar>
        <FilterInput name="reason_contains" label="Reason contains" />
      </FilterBar>
      <div class="split">
        {hasDeadLetters && <ReasonsCard queue={queue} query={reasonsQuery} />}
        <MessageList
          queue={queue}
          scope={{ state: "dead" }}
          columnNames={["reason", "dead-lettered"]}
          toolbar={toolbar}
          emptyState={<NoDeadLetters />}
        />
      </div>
    </>
  );
}
