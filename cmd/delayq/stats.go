package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/admin"
	sqliteadmin "github.com/delayq/delayq/internal/sqlite/admin"
)

// statsSample is one output line.
type statsSample struct {
	Time      time.Time `json:"time"`
	Waiting   *int      `json:"waiting"`
	Ready     *int      `json:"ready"`
	Dead      *int      `json:"dead"`
	Consumers *int      `json:"consumers"`
	// InFlight is absent on a broker, where it would cover only this process.
	InFlight *int `json:"in_flight,omitzero"`
	// OldestOverdue is nil if no ready message has a known due time.
	OldestOverdue *time.Time `json:"oldest_overdue"`
	// Management is present only with a management URL.
	Management *admin.HeldCounts `json:"management,omitzero"`
}

func newStatsCommand(a *app) *cobra.Command {
	watch, interval := false, 2*time.Second
	// brokerQueue is nil for a SQLite file.
	printStats := func(cmd *cobra.Command, brokerQueue *admin.Queue) error {
		return a.withExistingQueue(cmd, func(ctx context.Context, q delayq.Delayer) error {
			readSample := func(ctx context.Context) (statsSample, error) { return a.readSample(ctx, q, brokerQueue) }
			if watch || cmd.Flags().Changed("interval") {
				return ignoreInterrupt(ctx, a.watchStats(ctx, readSample, interval))
			}
			s, err := callWithTimeout(ctx, a, readSample)
			if err != nil {
				return err
			}
			return a.printSample(s)
		})
	}
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Count the waiting, ready and dead messages",
		Long: `Count the waiting, ready and dead messages and the consumers, and show how long the
oldest ready message is overdue. In a SQLite file the counts are exact, and include the
messages in flight.

On RabbitMQ, keyed messages are counted exactly. The counts of the
others are the broker's, and exclude those that a receiver holds. The plugin
does not report how many are waiting. A management URL adds the unacknowledged
messages and those in the broker's dead-letter worker, which lag by several seconds.`,
		Args: cobra.NoArgs,
		RunE: a.newAdminHandler(printStats, func(cmd *cobra.Command, _ *sqliteadmin.Queue) error { return printStats(cmd, nil) }),
	}
	a.addManagementFlag(cmd)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "print a line every interval, until interrupted")
	cmd.Flags().Var(&durationFlag{target: &interval, minimum: 10 * time.Millisecond}, "interval", "the time between lines; implies --watch")
	return cmd
}

// watchStats prints a sample every interval until ctx is done. It reports read errors and continues.
func (a *app) watchStats(ctx context.Context, readSample func(context.Context) (statsSample, error), interval time.Duration) error {
	ticker := a.clock.Ticker(interval)
	defer ticker.Stop()
	for {
		s, err := callWithTimeout(ctx, a, readSample)
		if err == nil {
			if err := a.printSample(s); err != nil {
				return err
			}
		} else if ctx.Err() == nil {
			a.printDiagnosticf("%s", a.formatError(err))
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *app) readSample(ctx context.Context, q delayq.Delayer, brokerQueue *admin.Queue) (statsSample, error) {
	stats, err := q.Stats(ctx)
	s := statsSample{Time: a.clock.Now().UTC(), Waiting: omitNegative(stats.Waiting), Ready: omitNegative(stats.Ready), Dead: omitNegative(stats.Dead)}
	s.Consumers = omitNegative(stats.Consumers)
	if !stats.OldestOverdue.IsZero() {
		s.OldestOverdue = new(stats.OldestOverdue.UTC())
	}
	if brokerQueue == nil {
		s.InFlight = &stats.InFlight
	} else if err == nil && brokerQueue.HasManagement() {
		s.Management, err = brokerQueue.CountHeld(ctx)
	}
	return s, err
}

func (a *app) printSample(s statsSample) error {
	text := fmt.Sprintf("%s  waiting %-8s ready %-8s dead %-8s ",
		s.Time.Local().Format(time.TimeOnly), formatCount(s.Waiting), formatCount(s.Ready), formatCount(s.Dead))
	if s.InFlight != nil {
		text += fmt.Sprintf("in-flight %-8d ", *s.InFlight)
	}
	if held := s.Management; held != nil {
		text += fmt.Sprintf("unacknowledged %-8s dead-lettering %-8s ", formatCount(held.Unacknowledged), formatCount(held.DeadLettering))
		if held.Delayed != nil {
			text += fmt.Sprintf("delayed %-8d ", *held.Delayed)
		}
	}
	overdue := "unknown"
	if s.OldestOverdue != nil {
		overdue = s.Time.Sub(*s.OldestOverdue).Round(time.Second).String()
	} else if s.Ready != nil && *s.Ready == 0 {
		overdue = "none"
	}
	return a.printResult(s, text+fmt.Sprintf("consumers %-4s overdue %s", formatCount(s.Consumers), overdue))
}

func omitNegative(n int) *int {
	if n < 0 {
		return nil
	}
	return &n
}

func formatCount(n *int) string {
	if n == nil {
		return "unknown"
	}
	return strconv.Itoa(*n)
}
