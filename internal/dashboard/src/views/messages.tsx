import { Inbox, Repeat } from "lucide-preact";
import { isBrokerQueue } from "../api/queries.ts";
import type { Queue, State } from "../api/schema.d.ts";
import { SegmentedControl } from "../components/controls.tsx";
import { EmptyState } from "../components/feedback.tsx";
import { stateLabels } from "../format/message.ts";
import { formatCompactCount } from "../format/text.ts";
import { FilterBar } from "../messages/filter-bar.tsx";
import { MessageList } from "../messages/message-list.tsx";
import { buildFilterLink, navigateTo, route } from "../state/route.ts";
import { canWrite } from "../state/session.ts";

const liveStates = ["waiting", "ready", "in_flight"] as const;

/** The empty state of a listing of the live messages, or of those in one state. */
export function NoMessages({ queue, state }: { queue: Queue; state?: State }) {
  const noun = isBrokerQueue(queue) ? "keyed messages" : "messages";
  const title = state ? `No ${noun} are ${stateLabels[state].toLowerCase()}` : `No ${noun}`;
  if (isBrokerQueue(queue) || state) {
    return (
      <EmptyState icon={Inbox} title={title}>
        {isBrokerQueue(queue) && "The queue may have messages with no key, which RabbitMQ cannot list. "}
        {state && "Select All to list the messages in every state."}
      </EmptyState>
    );
  }
  return (
    <EmptyState icon={Inbox} title={title}>
      A message appears here from when it is scheduled until it is acknowledged.{" "}
      {canWrite.value && (
        <>
          Select New message, or run <code>delayq schedule</code>.
        </>
      )}
    </EmptyState>
  );
}

export function MessagesView({ queue }: { queue: Queue }) {
  const state = liveStates.find((name) => name === route.value.parameters.state);
  const stateOptions = liveStates.map((value) => {
    const count = queue.stats?.[value] ?? -1;
    const label = (
      <>
        {stateLabels[value]} {count >= 0 && <small>{formatCompactCount(count)}</small>}
      </>
    );
    return { value, label };
  });
  const toolbar = (
    <>
      <SegmentedControl
        label="State"
        value={state ?? ""}
        options={[{ value: "", label: "All" }, ...stateOptions]}
        onChange={(value) => navigateTo(buildFilterLink({ state: value || undefined }))}
      />
      {isBrokerQueue(queue) && (
        <small>Only keyed messages are listed. Those that other processes have leased appear as ready.</small>
      )}
    </>
  );
  return (
    <>
      <FilterBar />
      <MessageList
        queue={queue}
        scope={{ state }}
        columnNames={["state", "due", "body"]}
        toolbar={toolbar}
        emptyState={<NoMessages queue={queue} state={state} />}
      />
    </>
  );
}

export function RecurringView({ queue }: { queue: Queue }) {
  const emptyState = (
    <EmptyState icon={Repeat} title="No recurring schedules">
      A schedule delivers a message at each instant of a cron expression.
      {canWrite.value && " Select New schedule to create one."}
    </EmptyState>
  );
  return (
    <>
      <FilterBar />
      <MessageList
        queue={queue}
        scope={{ recurring: true }}
        columnNames={["cron", "next", "body"]}
        toolbar={<h2>Recurring schedules</h2>}
        emptyState={emptyState}
      />
    </>
  );
}
