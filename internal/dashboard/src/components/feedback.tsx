import type { UseQueryResult } from "@tanstack/preact-query";
import { CircleAlert, Info, LoaderCircle, type LucideIcon, RefreshCw, TriangleAlert } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { formatTime } from "../format/time.ts";
import { displayZone } from "../state/preferences.ts";
import { Button } from "./controls.tsx";

const noticeIcons = { info: Info, warning: TriangleAlert, error: CircleAlert };

export function Notice({ level, children }: { level: keyof typeof noticeIcons; children: ComponentChildren }) {
  const Icon = noticeIcons[level];
  return (
    <div class="notice" data-level={level} role={level === "info" ? "note" : "alert"}>
      <Icon />
      <div>{children}</div>
    </div>
  );
}

interface EmptyStateProps {
  icon: LucideIcon;
  title: string;
  action?: ComponentChildren;
  children: ComponentChildren;
}

export function EmptyState({ icon: Icon, title, action, children }: EmptyStateProps) {
  return (
    <div class="empty-state">
      <Icon />
      <strong>{title}</strong>
      <p>{children}</p>
      {action}
    </div>
  );
}

export function LoadingState() {
  return (
    <div class="loading-state" role="status">
      <LoaderCircle />
      Loading…
    </div>
  );
}

function RetryButton({ onRetry }: { onRetry: () => void }) {
  return (
    <Button icon={RefreshCw} onClick={onRetry}>
      Try again
    </Button>
  );
}

export function ErrorState({ error, onRetry }: { error: Error; onRetry: () => void }) {
  return (
    <div role="alert">
      <EmptyState icon={CircleAlert} title="The request failed" action={<RetryButton onRetry={onRetry} />}>
        {error.message}
      </EmptyState>
    </div>
  );
}

interface QueryResultProps<T> {
  query: UseQueryResult<T>;
  /** Replaces the notice that precedes the data after a failed refresh. */
  renderRefreshError?: (error: Error, dataTime: string) => ComponentChildren;
  children: (data: T) => ComponentChildren;
}

/** Renders the query's data, or else its error or a loading indicator. */
export function QueryResult<T>({ query, renderRefreshError, children }: QueryResultProps<T>) {
  const retryQuery = () => query.refetch();
  if (query.data === undefined) {
    return query.error ? <ErrorState error={query.error} onRetry={retryQuery} /> : <LoadingState />;
  }
  renderRefreshError ??= (error, dataTime) => (
    <Notice level="warning">
      <p>
        <strong>The refresh failed.</strong> The data is from {dataTime}. The cause is: {error.message}
      </p>
      <RetryButton onRetry={retryQuery} />
    </Notice>
  );
  return (
    <>
      {query.error && renderRefreshError(query.error, formatTime(query.dataUpdatedAt, displayZone.value, "second"))}
      {children(query.data)}
    </>
  );
}
