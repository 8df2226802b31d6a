package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/lifecycle"
	sqliteadmin "github.com/delayq/delayq/internal/sqlite/admin"
)

func newRunCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "run [FILE]",
		Short: "Schedule a file of messages, print each when it is due, and exit",
		Long: `Read JSON lines from FILE or standard input, schedule them all, print each body
when it is due, and exit when all are printed. A line with a key replaces an earlier
line with the same key, unless it has "if_absent":true.

The default backend is memory. In a file or on a broker, run creates a temporary queue
and removes it afterwards, so it never affects the messages of the URL's queue.`,
		Example: `  delayq run examples/messages.jsonl
  echo '{"after":"1.5s","body":"hello"}' | delayq run --url amqp://localhost`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.runFile(cmd.Context(), getFileArgument(args)) },
	}
}

func (a *app) runFile(ctx context.Context, name string) error {
	rawURL, scheme, err := a.resolveQueueURL()
	if err != nil {
		return err
	}
	file, closeInput, err := a.openInput(name)
	if err != nil {
		return err
	}
	defer closeInput()
	var msgs []delayq.Message
	if err := a.validateLines(ctx, file, false, func(m delayq.Message) { msgs = append(msgs, m) }); err != nil {
		return err
	}
	if i := slices.IndexFunc(msgs, func(m delayq.Message) bool { return m.Cron != "" }); i >= 0 {
		return newUsageError(`key %q has "cron", so 'delayq run' would never exit: use 'delayq schedule' and 'delayq receive'`, msgs[i].Key)
	}
	scheduleAndPrint := func(_ context.Context, q delayq.Delayer) error { return a.scheduleAndPrint(ctx, q, msgs) }
	switch scheme {
	case memoryScheme:
		return a.withQueue(ctx, rawURL, scheduleAndPrint)
	case sqliteScheme:
		return a.withSQLiteAdmin(rawURL, func(q *sqliteadmin.Queue) error { return a.withTemporarySQLiteQueue(ctx, q, scheduleAndPrint) })
	}
	adminQueue, err := admin.New(rawURL)
	if err != nil {
		return err
	}
	adminQueue.Dial = a.dial
	if adminQueue.Config.Provisioned {
		return errTemporaryQueueForbidden
	}
	// Open is uninterruptible, because an interrupted declare could complete after Remove.
	temporary := adminQueue.NewTemporaryQueue("run")
	err = a.withQueue(context.WithoutCancel(ctx), temporary.URL, scheduleAndPrint, temporary.WithTracking())
	return errors.Join(err, a.runUninterruptible(ctx, temporary.Remove))
}

var errTemporaryQueueForbidden = newUsageError(
	"'delayq run' creates a temporary queue, which declare=false forbids: use 'delayq schedule' and 'delayq receive'")

// withTemporarySQLiteQueue runs f on a new queue in the file of parent, and then destroys that queue.
func (a *app) withTemporarySQLiteQueue(ctx context.Context, parent *sqliteadmin.Queue, f func(context.Context, delayq.Delayer) error) error {
	if parent.Config.MustExist {
		return errTemporaryQueueForbidden
	}
	rawURL := parent.FormatURL("queue", "run-"+strings.ToLower(rand.Text()[:12]))
	return a.withSQLiteAdmin(rawURL, func(temporary *sqliteadmin.Queue) error {
		if err := a.runWithTimeout(ctx, temporary.Provision); err != nil {
			return err
		}
		err := a.withQueue(ctx, rawURL, f)
		if _, destroyErr := temporary.Destroy(ctx, true, a.runUninterruptible); destroyErr != nil {
			return errors.Join(err, fmt.Errorf(`the temporary %v remains; remove it with "delayq destroy --force": %w`, temporary, destroyErr))
		}
		return err
	})
}

// scheduleAndPrint schedules msgs on the empty queue q, and prints each message when it is delivered.
func (a *app) scheduleAndPrint(ctx context.Context, q delayq.Delayer, msgs []delayq.Message) error {
	batch := selectLiveMessages(msgs, a.clock.Now())
	// A single batch makes every delay relative to the same instant.
	if err := a.runUninterruptible(ctx, func(ctx context.Context) error { return q.Schedule(ctx, batch...) }); err != nil {
		return err
	}
	printed := make(map[delayq.ID]bool, len(batch)) // a broker may deliver one twice
	for len(printed) < len(batch) {
		d, err := q.Receive(ctx)
		if err != nil {
			return err
		}
		if !printed[d.ID] {
			printed[d.ID] = true
			// The ID and due time are omitted, so that the output is deterministic.
			if err := a.printJob(delayq.Job{Key: d.Key, Type: d.Type, Header: d.Header, Body: d.Body}); err != nil {
				return err
			}
		}
		if err := a.settleDelivery(ctx, d, delayq.Outcome{Verb: delayq.VerbAck}); err != nil {
			return err
		}
	}
	return nil
}

// selectLiveMessages returns the messages that msgs leaves in an empty queue, sorted by due time.
// Messages that become due while the batch is being published then reach the receiver in order, even
// through a broker.
func selectLiveMessages(msgs []delayq.Message, now time.Time) (live []delayq.Message) {
	winners := lifecycle.SelectMessageWinners(msgs)
	for i, m := range msgs {
		if winners.GetWinner(i, m.Key) == i {
			m.IfAbsent = false // the queue is empty, and each key now occurs once
			live = append(live, m)
		}
	}
	slices.SortStableFunc(live, func(x, y delayq.Message) int { return x.Due(now).Compare(y.Due(now)) })
	return live
}
