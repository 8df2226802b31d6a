import { SearchX, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type MessagePage, type MessageQuery, useMessagePage } from "../api/queries.ts";
import type { Message, Queue } from "../api/schema.d.ts";
import { IconButton } from "../components/controls.tsx";
import { EmptyState, QueryResult } from "../components/feedback.tsx";
import { buildLink, getFilter, route } from "../state/route.ts";
import { canWrite } from "../state/session.ts";
import type { ColumnName } from "./columns.tsx";
import { DeadActions } from "./dead-actions.tsx";
import { LiveActions } from "./live-actions.tsx";
import { MessageTable } from "./message-table.tsx";
import { Pagination } from "./pagination.tsx";

const pageSize = 50;

interface MessageListProps {
  queue: Queue;
  /** The conditions of the view, to which the filters in the route are added. */
  scope: Pick<MessageQuery, "state" | "recurring">;
  columnNames: ColumnName[];
  /** Shown above the table while no message is selected. */
  toolbar: ComponentChildren;
  /** Shown if scope selects no message. */
  emptyState: ComponentChildren;
}

function NoMatches({ queue, page }: { queue: Queue; page: MessagePage }) {
  if (page.next_cursor) {
    return (
      <EmptyState icon={SearchX} title="No matches so far">
        The search has not reached the end of the queue. Select Next to continue it, or narrow the due time.
      </EmptyState>
    );
  }
  const resetLink = (
    <a class="button" href={buildLink(queue.name, route.value.tab)}>
      Show all
    </a>
  );
  return (
    <EmptyState
      icon={SearchX}
      title={route.value.parameters.page ? "No more matches" : "No matches"}
      action={resetLink}
    >
      Keys are case-sensitive, and a type must match exactly. A delivered or cancelled message is not kept.
    </EmptyState>
  );
}

/** A page of the messages that match the route. Polling pauses while messages are selected, so that no row moves. */
export function MessageList({ queue, scope, columnNames, toolbar, emptyState }: MessageListProps) {
  const filter: MessageQuery = { ...getFilter(), cursor: route.value.parameters.page };
  const [selection, setSelection] = useState({ listing: "", messages: [] as Message[] });
  const listing = JSON.stringify([filter, scope]);
  const selected = selection.listing === listing ? selection.messages : [];
  const selectMessages = (messages: Message[]) => setSelection({ listing, messages });
  const query = useMessagePage(queue, { ...filter, ...scope }, pageSize, selected.length > 0);
  const Actions = scope.state === "dead" ? DeadActions : LiveActions;

  const renderPage = (page: MessagePage) => {
    if (page.messages.length === 0) {
      return page.next_cursor || Object.values(filter).some((value) => value !== undefined) ? (
        <NoMatches queue={queue} page={page} />
      ) : (
        emptyState
      );
    }
    const tableSelection = canWrite.value ? { messages: selected, onChange: selectMessages } : undefined;
    return <MessageTable messages={page.messages} columnNames={columnNames} selection={tableSelection} />;
  };

  return (
    <div class="card">
      <div class="toolbar" data-selecting={selected.length > 0}>
        {selected.length === 0 ? (
          toolbar
        ) : (
          <>
            <IconButton label="Clear selection" icon={X} onClick={() => selectMessages([])} />
            <strong>{selected.length} selected</strong>
            <Actions queue={queue} messages={selected} onDone={() => selectMessages([])} />
          </>
        )}
      </div>
      <QueryResult query={query}>{renderPage}</QueryResult>
      {(filter.cursor || query.data?.next_cursor) && <Pagination page={query.data} />}
    </div>
  );
}
