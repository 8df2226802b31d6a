import type { Message } from "../api/schema.d.ts";
import { formatName, hasKey } from "../format/message.ts";
import { escapeControls } from "../format/text.ts";
import { buildChangedLink, route } from "../state/route.ts";
import { type ColumnName, columns } from "./columns.tsx";
import { getMessageParameters, isActionable, isLocatedBy } from "./locator.ts";

export interface TableSelection {
  messages: Message[];
  onChange: (messages: Message[]) => void;
}

interface MessageTableProps {
  messages: Message[];
  columnNames: ColumnName[];
  /** Adds a checkbox to each row. */
  selection?: TableSelection;
}

/** A checkbox that selects or deselects the actionable messages among targets. */
function SelectionCheckbox(props: { label: string; targets: Message[]; selection: TableSelection }) {
  const { messages: selected, onChange } = props.selection;
  const targets = props.targets.filter(isActionable);
  const others = selected.filter(({ id }) => !targets.some((target) => target.id === id));
  const selectedCount = selected.length - others.length;
  const isChecked = selectedCount > 0 && selectedCount === targets.length;
  return (
    <label>
      <input
        type="checkbox"
        aria-label={props.label}
        disabled={targets.length === 0}
        checked={isChecked}
        indeterminate={selectedCount > 0 && !isChecked}
        onChange={() => onChange(isChecked ? others : [...others, ...targets])}
      />
    </label>
  );
}

export function MessageTable({ messages, columnNames, selection }: MessageTableProps) {
  return (
    <table class="table message-table">
      <thead>
        <tr>
          {selection && (
            <td data-column="select">
              <SelectionCheckbox label="Select all on this page" targets={messages} selection={selection} />
            </td>
          )}
          <th data-column="key">Key</th>
          {columnNames.map((name) => (
            <th key={name} data-column={name}>
              {columns[name].label}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {messages.map((message) => (
          <tr key={message.id} aria-current={isLocatedBy(message, route.value.parameters)}>
            {selection && (
              <td data-column="select">
                <SelectionCheckbox label={`Select ${formatName(message)}`} targets={[message]} selection={selection} />
              </td>
            )}
            <td data-column="key">
              <a class="row-link code" href={buildChangedLink(getMessageParameters(message))}>
                <span class="truncated">{formatName(message)}</span>
              </a>
              <small class="truncated">
                {[escapeControls(message.type ?? ""), !hasKey(message) && "no key"].filter(Boolean).join(" · ")}
              </small>
            </td>
            {columnNames.map((name) => (
              <td key={name} data-column={name}>
                {columns[name].renderCell(message)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
