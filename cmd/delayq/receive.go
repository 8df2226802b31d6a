package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
)

type receiveFlags struct {
	count            uint
	wait             time.Duration
	waitIndefinitely bool // --wait was not given
	raw              bool
	outcome          delayq.Outcome
}

func newReceiveCommand(a *app) *cobra.Command {
	f := receiveFlags{outcome: delayq.Outcome{Verb: delayq.VerbAck}}
	cmd := &cobra.Command{
		Use:   "receive",
		Short: "Print messages as they fall due, and acknowledge them",
		Long: `Print each message as it falls due, until interrupted. A message is acknowledged
only after it has been written, so one that cannot be written stays in the queue.

The plain output is one body per line. With --json it is the whole message, in a
form that schedule reads back.`,
		Example: `  delayq receive
  delayq receive --wait 0 --json > due.jsonl
  delayq receive --raw > card.png
  delayq receive --dead-letter 'card declined'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			isFlagSet := cmd.Flags().Changed
			f.waitIndefinitely = !isFlagSet("wait")
			if isFlagSet("dead-letter") {
				f.outcome.Verb = delayq.VerbDeadLetter
			}
			if !isFlagSet("count") && (f.raw || isFlagSet("dead-letter")) {
				f.count = 1
			}
			switch {
			case f.raw && a.json:
				return newUsageError("--raw and --json are mutually exclusive")
			case f.raw && isTerminal(a.stdout):
				return newUsageError("--raw would write unescaped control characters to the terminal: redirect the output to a file or a pipe")
			}
			return a.withDurableQueue(cmd, func(ctx context.Context, q delayq.Delayer) error {
				if f.count == 0 {
					return ignoreInterrupt(ctx, a.receiveMessages(ctx, q, f))
				}
				return a.receiveMessages(ctx, q, f)
			})
		},
	}
	flags := cmd.Flags()
	flags.UintVarP(&f.count, "count", "n", 0, "stop after `N` messages; 0 is no limit (default 1 with --raw or --dead-letter)")
	flags.Var(&durationFlag{target: &f.wait}, "wait", "stop when nothing has been due for this long; 0 receives only what is due now")
	flags.BoolVar(&f.raw, "raw", false, "write the body byte for byte, with nothing added")
	flags.StringVar(&f.outcome.Reason, "dead-letter", "", "move the message to the dead-letter queue with this `reason`")
	return cmd
}

func (a *app) receiveMessages(ctx context.Context, q delayq.Delayer, f receiveFlags) error {
	for n := uint(0); f.count == 0 || n < f.count; n++ {
		d, err := a.receiveNext(ctx, q, f)
		switch {
		case errors.Is(err, delayq.ErrEmpty) && f.count == 0:
			return nil
		case errors.Is(err, delayq.ErrEmpty):
			return newExitError(exitNotFound, "received %d of %d: nothing more was due within %v", n, f.count, f.wait)
		case err != nil:
			return err
		case f.raw:
			err = a.writeOutput(d.Body)
		default:
			err = a.printJob(d.Job)
		}
		if err != nil {
			return err // closing the queue requeues the message
		}
		if err := a.settleDelivery(ctx, d, f.outcome); err != nil {
			return err
		}
	}
	return nil
}

// receiveNext returns ErrEmpty when --wait expires.
func (a *app) receiveNext(ctx context.Context, q delayq.Delayer, f receiveFlags) (*delayq.Delivery, error) {
	if f.waitIndefinitely {
		return q.Receive(ctx)
	}
	if f.wait > 0 {
		waitCtx, cancel := a.clock.WithTimeout(ctx, f.wait)
		defer cancel()
		if d, err := q.Receive(waitCtx); !errors.Is(err, context.DeadlineExceeded) {
			return d, err
		}
	}
	// TryReceive also distinguishes an empty queue from an unreachable broker.
	return callWithTimeout(ctx, a, q.TryReceive)
}

// settleDelivery applies o to a printed delivery. ErrStale is expected with at-least-once delivery, so
// it is reported on stderr and not returned.
func (a *app) settleDelivery(ctx context.Context, d *delayq.Delivery, o delayq.Outcome) error {
	err := a.runUninterruptible(ctx, func(ctx context.Context) error { return d.Settle(ctx, o) })
	if errors.Is(err, delayq.ErrStale) {
		a.printDiagnosticf("message %v lost its lease or was superseded before it was settled, and may be redelivered", d.ID)
		return nil
	}
	return err
}
