// The actions on dead letters. Each applies to listed messages or to all that match a filter.
import { RotateCcw, Trash2 } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { type ApiError, sendRequest } from "../api/client.ts";
import type { Selection } from "../api/schema.d.ts";
import { Button } from "../components/controls.tsx";
import { FormDialog, openDialog } from "../components/dialog.tsx";
import { formatCount, formatQuantity } from "../format/text.ts";
import type { Filter } from "../state/route.ts";
import { describeConditions } from "./filter-bar.tsx";
import type { ActionProps } from "./live-actions.tsx";
import { MessageNames } from "./message-names.tsx";

const operations = {
  redrive: {
    icon: RotateCcw,
    verb: "Redrive",
    pastVerb: "Redrove",
    effect: "The following will be delivered again, from attempt 1.",
  },
  purge: {
    icon: Trash2,
    verb: "Purge",
    pastVerb: "Purged",
    effect: "The following will be deleted permanently. This cannot be undone.",
  },
};

interface SelectionProps {
  queueName: string;
  selection: Selection;
  /** The selection as a noun phrase. */
  description: string;
  /** Follows the verb in the label of each button. */
  labelSuffix?: string;
  onDone?: () => void;
  children: ComponentChildren;
}

function SelectionDialog({ operation, ...props }: SelectionProps & { operation: keyof typeof operations }) {
  const { verb, pastVerb, effect } = operations[operation];
  const describeResult = (count: number) => `${pastVerb} ${formatQuantity(count, "dead letter")}.`;
  const applyOperation = async () => {
    const { count, skipped_count, detail } = await sendRequest(`POST /v1/queues/{queue}/dead/${operation}`, {
      queue: props.queueName,
      body: props.selection,
    }).catch((error: ApiError) => {
      if (!error.problem?.count) throw error;
      throw new Error(`${describeResult(error.problem.count)} Then the request failed: ${error.message}`);
    });
    props.onDone?.();
    const text = describeResult(count);
    if (skipped_count === 0) return { text, isWarning: count === 0 };
    return { text: `${text} Skipped ${formatCount(skipped_count)}: ${detail}`, isWarning: true };
  };
  return (
    <FormDialog
      title={`${verb} ${props.description}?`}
      submitLabel={verb}
      isDestructive={operation === "purge"}
      onSubmit={applyOperation}
    >
      <p>{effect}</p>
      {props.children}
    </FormDialog>
  );
}

function SelectionActions(props: SelectionProps) {
  return (["redrive", "purge"] as const).map((operation) => (
    <Button
      key={operation}
      icon={operations[operation].icon}
      data-color={operation === "purge" ? "dead" : undefined}
      onClick={() => openDialog(<SelectionDialog operation={operation} {...props} />)}
    >
      {operations[operation].verb} {props.labelSuffix}
    </Button>
  ));
}

export function DeadActions({ queue, messages, onDone }: ActionProps) {
  const [firstId, ...otherIds] = messages.map(({ id }) => id);
  if (!firstId) return null;
  return (
    <SelectionActions
      queueName={queue.name}
      onDone={onDone}
      selection={{ ids: [firstId, ...otherIds] }}
      description={formatQuantity(messages.length, "dead letter")}
    >
      <MessageNames messages={messages} />
    </SelectionActions>
  );
}

interface MatchingActionsProps {
  queueName: string;
  filter: Filter;
  /** States the number of dead letters that match, if it is known. */
  countText: string | undefined;
}

export function MatchingDeadActions({ queueName, filter, countText }: MatchingActionsProps) {
  const conditions = describeConditions(filter);
  const isFiltered = conditions.length > 0;
  return (
    <SelectionActions
      queueName={queueName}
      selection={isFiltered ? filter : { all: true }}
      description={isFiltered ? "all matching dead letters" : "all dead letters"}
      labelSuffix={isFiltered ? "all matching" : "all"}
    >
      <ul class="summary-list">
        <li>
          Dead letters of “{queueName}” on every page{countText && `, ${countText}`}
        </li>
        {conditions.map(({ name, text }) => (
          <li key={name}>{text}</li>
        ))}
      </ul>
    </SelectionActions>
  );
}
