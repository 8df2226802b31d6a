package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/driver"
	sqliteadmin "github.com/delayq/delayq/internal/sqlite/admin"
)

// maxReportedKeyCount is the most conflicting keys that migrate prints.
const maxReportedKeyCount = 10

// migrateResult is the output of migrate.
type migrateResult struct {
	Moved     int `json:"moved"`
	Remaining int `json:"remaining"`
	// Conflicts counts the remaining messages whose key is live in the target.
	Conflicts int `json:"conflicts"`
}

func newMigrateCommand(a *app) *cobra.Command {
	var sourceURL, targetURL string
	cmd := &cobra.Command{
		Use:   "migrate --from URL --to URL",
		Short: "Move a SQLite queue to another file, another queue or RabbitMQ",
		Long: `Move every message and dead letter of a SQLite queue to another queue, with its ID,
key, due time, order, attempt and headers. Stop the source's receivers first. One of
--from and --to may be omitted, and is then --url or DELAYQ_URL.

After an interruption, run the same command again. Nothing is lost, and between SQLite
queues nothing is duplicated. RabbitMQ can get the last batch twice after a crash or
an error. A message whose key is already live in the target stays in the source.`,
		Example: `  delayq migrate --from 'sqlite:app.db?queue=orders' --to 'amqp://localhost:5672/?queue=orders'`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch isFlagSet := cmd.Flags().Changed; {
			case (isFlagSet("from") && sourceURL == "") || (isFlagSet("to") && targetURL == ""):
				return newUsageError("--from or --to is empty")
			case sourceURL != "" && targetURL != "" && isFlagSet("url"):
				return newUsageError("--url has no effect with both --from and --to")
			}
			defaultURL := cmp.Or(a.url, a.getenv("DELAYQ_URL"))
			if cmp.Or(sourceURL, targetURL) == "" || cmp.Or(sourceURL, defaultURL) == "" || cmp.Or(targetURL, defaultURL) == "" {
				return newUsageError("--from URL and --to URL are required; --url or DELAYQ_URL can replace one of them")
			}
			return a.migrateQueue(cmd.Context(), cmp.Or(sourceURL, defaultURL), cmp.Or(targetURL, defaultURL))
		},
	}
	cmd.Flags().StringVar(&sourceURL, "from", "", "the source queue's sqlite: `URL`")
	cmd.Flags().StringVar(&targetURL, "to", "", "the target queue's `URL`, in a SQLite file or on RabbitMQ")
	return cmd
}

func (a *app) migrateQueue(ctx context.Context, sourceURL, targetURL string) error {
	from, fromErr := delayq.ParseURL(sourceURL)
	to, toErr := delayq.ParseURL(targetURL)
	switch {
	case fromErr != nil:
		return fmt.Errorf("--from: %w", fromErr)
	case toErr != nil:
		return fmt.Errorf("--to: %w", toErr)
	case from.Scheme != sqliteScheme:
		return newUsageError("--from must be a sqlite: URL, because no other backend lets a command read all of its waiting messages")
	case to.Scheme == memoryScheme:
		return newUsageError("--to must be a file or a broker: a memory:// queue is lost when this process exits")
	}
	return a.withSQLiteAdmin(sourceURL, func(source *sqliteadmin.Queue) error {
		m := &sqliteadmin.Migration{Source: source, RunStep: a.runWithTimeout}
		if to.Scheme == sqliteScheme {
			return a.withSQLiteAdmin(targetURL, func(target *sqliteadmin.Queue) error {
				return a.runMigration(ctx, m, target.String(), func() error { return m.MoveToFile(ctx, target) })
			})
		}
		target, err := admin.New(targetURL)
		if err != nil {
			return fmt.Errorf("--to: %w", err)
		}
		return a.runMigration(ctx, m, fmt.Sprintf("queue %q in vhost %q", target.Config.Queue, target.Vhost), func() error {
			return a.withQueue(ctx, targetURL, func(ctx context.Context, q delayq.Delayer) error {
				importer, found := driver.GetImporter(q)
				if !found {
					return newUsageError("--to: the %s backend cannot import messages", to.Scheme)
				}
				return m.MoveToBroker(ctx, importer)
			})
		})
	})
}

// runMigration checks the source before moveMessages can create the target, and reports the result.
func (a *app) runMigration(ctx context.Context, m *sqliteadmin.Migration, targetName string, moveMessages func() error) error {
	var conflictCount int
	var conflictLines string
	m.OnKeyInUse = func(message delayq.MessageInfo) {
		if conflictCount++; conflictCount <= maxReportedKeyCount {
			conflictLines += "\n  " + strconv.Quote(message.Key)
		}
	}
	err := m.CheckSource(ctx)
	if err == nil {
		bar := a.newProgressBar("moving", m.RemainingCount)
		m.OnProgress = func() { _ = bar.Set(m.MovedCount + conflictCount) }
		err = moveMessages()
		_ = bar.Clear()
	}
	if err != nil {
		return describeMigrationError(m, err)
	}
	text := fmt.Sprintf("moved %s from %v to %s", formatQuantity(m.MovedCount, "message"), m.Source, targetName)
	if err := a.printResult(migrateResult{m.MovedCount, m.RemainingCount, conflictCount}, text); err != nil {
		return err
	}
	switch {
	case m.RemainingCount > conflictCount:
		return newExitError(exitPartial, "the source still has %s, because it changed meanwhile: stop its producers, and run the command again",
			formatQuantity(m.RemainingCount, "message"))
	case conflictCount > 0:
		return newExitError(exitRefused, "the source keeps %s whose key has another live message in the target, such as:%s\n"+
			"Cancel each key in the queue whose message you do not need, and run the command again.", formatQuantity(conflictCount, "message"), conflictLines)
	}
	return nil
}

func describeMigrationError(m *sqliteadmin.Migration, err error) error {
	code := exitPartial
	switch {
	case errors.Is(err, sqliteadmin.ErrInUse), errors.Is(err, delayq.ErrRefused) && !errors.Is(err, delayq.ErrUnconfirmed):
		code = exitRefused
	case !m.HasStarted:
		return err
	case errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	return newExitError(code, "%w\nMoved %s. To continue, run the same command again.", err, formatQuantity(m.MovedCount, "message"))
}
