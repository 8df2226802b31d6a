// The columns that a MessageTable can show after the key.
import type { ComponentChildren } from "preact";
import type { Message } from "../api/schema.d.ts";
import { StateBadge, Timestamp } from "../components/labels.tsx";
import { describeCron, parseCron } from "../format/cron.ts";
import { escapeControls, formatQuantity, formatReason } from "../format/text.ts";

interface Column {
  label: string;
  renderCell: (message: Message) => ComponentChildren;
}

function CronCell({ cron = "" }: { cron?: string }) {
  const { expression, zone } = parseCron(cron);
  return (
    <>
      <div class="truncated">{describeCron(expression) || expression}</div>
      <small class="truncated">
        <span class="code">{expression}</span> · {zone}
      </small>
    </>
  );
}

export const columns = {
  state: {
    label: "State",
    renderCell: ({ state, attempt, cron }) => (
      <>
        <StateBadge state={state} />
        {(cron || attempt > 1) && <small>{cron ? "recurring" : `attempt ${attempt}`}</small>}
      </>
    ),
  },
  due: { label: "Due", renderCell: ({ due }) => <Timestamp time={due} /> },
  next: { label: "Next", renderCell: ({ due }) => <Timestamp time={due} /> },
  cron: { label: "Schedule", renderCell: ({ cron }) => <CronCell cron={cron} /> },
  body: {
    label: "Body",
    renderCell: ({ body, body_size }) =>
      body && typeof body === "string" ? (
        <div class="code truncated muted">{escapeControls(body.replace(/\s+/g, " "))}</div>
      ) : (
        <small>{body_size > 0 ? `Binary, ${formatQuantity(body_size, "byte")}` : "Empty"}</small>
      ),
  },
  reason: {
    label: "Reason",
    renderCell: ({ reason, attempt }) => (
      <>
        <div class="truncated">{formatReason(reason)}</div>
        <small>at attempt {attempt}</small>
      </>
    ),
  },
  "dead-lettered": {
    label: "Dead-lettered",
    renderCell: ({ dead_lettered_at }) => dead_lettered_at && <Timestamp time={dead_lettered_at} />,
  },
} satisfies Record<string, Column>;

export type ColumnName = keyof typeof columns;
