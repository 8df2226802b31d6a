package main

import (
	"context"
	"errors"
	"iter"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// listOptions selects the messages that list and dead list print.
type listOptions struct {
	filter delayq.Filter
	// matches, if not nil, selects among the messages of filter.
	matches func(delayq.MessageInfo) bool
	limit   uint // 0 for no limit
}

func (o *listOptions) addPagingFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.UintVarP(&o.limit, "count", "n", 0, "show only the first `N`, and the cursor of the next page")
	flags.UintVar(&o.limit, "limit", 0, "an alias of --count `N`")
	flags.StringVar(&o.filter.Cursor, "cursor", "", "continue after the message that has this `cursor`")
	cmd.MarkFlagsMutuallyExclusive("count", "limit")
}

func newListCommand(a *app) *cobra.Command {
	var options listOptions
	var state, messageType string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the live messages that have a key, by due time",
		Long: `List the live messages that have a key, by due time, without changing them. The plain
output has the due time, state, key, type, cron expression and truncated body. With
--json it is complete, in a form that schedule reads back. On RabbitMQ, a leased message
is shown as ready.`,
		Example: `  delayq list --key-prefix push- --due-before 24h
  delayq list --due-from '2030-03-01 09:00 Asia/Shanghai' -n 100 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("state") {
				if err := options.filter.State.UnmarshalText([]byte(state)); err != nil {
					return err
				}
			}
			if cmd.Flags().Changed("type") {
				options.matches = func(m delayq.MessageInfo) bool { return m.Type == messageType }
			}
			return a.withExistingQueue(cmd, func(ctx context.Context, q delayq.Delayer) error { return a.printListing(ctx, q, options) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.filter.KeyPrefix, "key-prefix", "", "only keys that start with this `text`")
	flags.StringVar(&state, "state", "", "only this `state`: waiting, ready, in_flight or dead (default: all but dead)")
	flags.Var(newTimeFlag(&options.filter.DueFrom, a.addToNow), "due-from", "only messages due at or after this time, or this long from now")
	flags.Var(newTimeFlag(&options.filter.DueBefore, a.addToNow), "due-before", "only messages due before this time, or this long from now")
	flags.BoolVar(&options.filter.IncludeUnkeyed, "include-unkeyed", false, "add the live messages that have no key; RabbitMQ does not support this")
	flags.StringVar(&messageType, "type", "", "only messages of this `type`")
	flags.BoolVar(&options.filter.Recurring, "recurring", false, "only messages that have a cron expression")
	options.addPagingFlags(cmd)
	return cmd
}

// listMessages is ListMessages, but fails only if --timeout passes without a message. A long listing or a
// slow reader of the output continues from the last cursor with a new deadline.
func (a *app) listMessages(ctx context.Context, q delayq.Delayer, filter delayq.Filter) iter.Seq2[delayq.MessageInfo, error] {
	return func(yield func(delayq.MessageInfo, error) bool) {
		for {
			startCursor := filter.Cursor
			err := a.runWithTimeout(ctx, func(ctx context.Context) error {
				for m, err := range q.ListMessages(ctx, filter) {
					if err != nil || !yield(m, nil) {
						return err
					}
					filter.Cursor = m.Cursor
				}
				return nil
			})
			if err == nil {
				return
			}
			if !errors.Is(err, context.DeadlineExceeded) || filter.Cursor == startCursor {
				yield(delayq.MessageInfo{}, err)
				return
			}
		}
	}
}

func (a *app) printListing(ctx context.Context, q delayq.Delayer, options listOptions) error {
	printedCount, lastCursor := 0, ""
	for m, err := range a.listMessages(ctx, q, options.filter) {
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			return newUsageError("--include-unkeyed: %w", err)
		case errors.Is(err, delayq.ErrInvalid), err != nil && ctx.Err() != nil:
			return err
		case err != nil:
			return newExitError(exitPartial, "the list is incomplete after %s: %w", formatQuantity(printedCount, "message"), err)
		case options.matches != nil && !options.matches(m):
			continue
		case options.limit > 0 && uint(printedCount) == options.limit:
			a.printDiagnosticf("more messages follow; continue with --cursor %s", lastCursor)
			return nil
		}
		if a.json {
			err = a.printJSON(jsonmessage.NewRecord(m))
		} else {
			err = a.writeOutput([]byte(a.formatListEntry(m) + "\n"))
		}
		if err != nil {
			return err
		}
		printedCount, lastCursor = printedCount+1, m.Cursor
	}
	switch {
	case printedCount > 0 || a.json:
	case options.filter.State == delayq.StateDead:
		a.printDiagnosticf("no dead letters")
	case options.filter.Recurring:
		a.printDiagnosticf("no recurring messages")
	default:
		a.printDiagnosticf("no keyed messages")
	}
	return nil
}
