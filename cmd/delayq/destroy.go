package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq/internal/amqp/admin"
	sqliteadmin "github.com/delayq/delayq/internal/sqlite/admin"
	"github.com/delayq/delayq/sqlite"
)

func newDestroyCommand(a *app) *cobra.Command {
	var options admin.DestroyOptions
	cmd := &cobra.Command{
		Use:   "destroy",
		Short: "Remove a queue from its broker or file",
		Long: `Delete the exchanges and queues of the URL's queue, for both broker backends and both
topology versions. Unless forced, it refuses until it has proved that no message
remains, which usually needs the management URL. Stop the queue's services first.
Without a management URL, give the same fixed= as they had.

In a SQLite file it deletes the queue's rows, and keeps the file and its other tables.
Unless forced, it refuses if the queue has a message or a receiver.`,
		Args: cobra.NoArgs,
		RunE: a.newAdminHandler(func(cmd *cobra.Command, q *admin.Queue) error {
			options.Clock = a.clock
			removed, err := callWithTimeout(cmd.Context(), a, func(ctx context.Context) (admin.Objects, error) { return q.Destroy(ctx, options) })
			if refusal, inUse := errors.AsType[*admin.InUseError](err); inUse {
				advice := "To discard them, add --force."
				if refusal.NeedsManagement {
					advice = "To prove the queue empty, add --management-url http://HOST:15672.\n" +
						"Or check that 'rabbitmqctl list_queues name messages' shows none, and add --force."
				}
				return newExitError(exitRefused, "queue %q: %w\nNothing was removed. %s", q.Config.Queue, refusal, advice)
			} else if err != nil {
				return err
			}
			c := newTopologyResult(q, removed)
			scope := ""
			if options.LegacyOnly {
				scope = "topology 1 of "
			}
			if c.Exchanges+c.Queues == 0 {
				return a.printResult(c, fmt.Sprintf("nothing to destroy: the broker has no %squeue %q", scope, c.Queue))
			}
			return a.printResult(c, "destroyed "+scope+c.String())
		}, func(cmd *cobra.Command, q *sqliteadmin.Queue) error {
			return a.destroySQLiteQueue(cmd.Context(), q, options.Force)
		}),
	}
	cmd.Flags().BoolVar(&options.Force, "force", false, "discard any messages that remain")
	cmd.Flags().BoolVar(&options.LegacyOnly, "old-topology", false, "remove only topology 1, at the end of an upgrade")
	a.addManagementFlag(cmd)
	a.addBridgeFlag(cmd)
	return cmd
}

// sqliteDestroyResult is the output of destroy for a SQLite file.
type sqliteDestroyResult struct {
	sqliteQueueResult
	Destroyed bool `json:"destroyed"`
	Discarded int  `json:"discarded"`
}

func (a *app) destroySQLiteQueue(ctx context.Context, q *sqliteadmin.Queue, force bool) error {
	discardedCount, err := q.Destroy(ctx, force, a.runWithTimeout)
	result := sqliteDestroyResult{newSQLiteQueueResult(q), err == nil, discardedCount}
	switch {
	case errors.Is(err, sqlite.ErrNoQueue):
		return a.printResult(result, fmt.Sprintf("nothing to destroy: there is no %v", q))
	case errors.Is(err, sqliteadmin.ErrInUse):
		return newExitError(exitRefused, "%w\nNothing was removed. To remove it with any messages, add --force.", err)
	case err != nil && discardedCount > 0:
		return newExitError(exitPartial, "%w\nDiscarded %s. To continue, run the command again.", err, formatQuantity(discardedCount, "message"))
	case err != nil:
		return err
	}
	return a.printResult(result, fmt.Sprintf("destroyed %v, and discarded %s", q, formatQuantity(discardedCount, "message")))
}
