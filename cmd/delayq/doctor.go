package main

import (
	"context"
	"fmt"
	"iter"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/diagnosis"
	sqliteadmin "github.com/delayq/delayq/internal/sqlite/admin"
)

func newDoctorCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the queue and its broker or file",
		Long: `Check the broker's version, the plugin, the user's permissions and the topology,
look for an alarm, overdue messages and a queue without a consumer, and time a round
trip. Each failure includes a fix. It is safe on a queue in use: the round trip uses a
temporary queue. With a management URL it also checks the policies and the vhost's limits.

For a sqlite: URL it checks the file, its schema version, its integrity and the size of
its write-ahead log, times a write, and looks for overdue messages and a missing consumer.`,
		Args: cobra.NoArgs,
		RunE: a.newAdminHandler(func(cmd *cobra.Command, q *admin.Queue) error {
			return a.printChecks(cmd.Context(), q.Doctor(cmd.Context(), a.timeout, delayq.WithClock(a.clock), delayq.WithLogger(a.newLogger(slog.LevelWarn))))
		}, func(cmd *cobra.Command, q *sqliteadmin.Queue) error {
			return a.printChecks(cmd.Context(), q.Doctor(cmd.Context(), a.timeout))
		}),
	}
	a.addManagementFlag(cmd)
	a.addBridgeFlag(cmd)
	return cmd
}

// printChecks returns an error if a check has failed.
func (a *app) printChecks(ctx context.Context, results iter.Seq[diagnosis.CheckResult]) error {
	failureCount := 0
	for result := range results {
		text := fmt.Sprintf("%-4s  %-12s  %s", result.Status, result.Check, result.Detail)
		if result.Status == diagnosis.Failed {
			failureCount++
		}
		if result.Fix != "" {
			text += fmt.Sprintf("\n%18s  %s", "fix:", result.Fix)
		}
		if err := a.printResult(result, formatPrintableLines(text)); err != nil {
			return err
		}
	}
	if failureCount > 0 {
		return fmt.Errorf("%s failed", formatQuantity(failureCount, "check"))
	}
	return ctx.Err()
}
