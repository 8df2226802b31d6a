package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/delayq/delayq"
)

// settlingQueue wraps the queue of one RedriveDeadLetters or PurgeDeadLetters. It applies --timeout to each
// operation and --after to each redrive, and reports progress and each refused dead letter.
type settlingQueue struct {
	delayq.Delayer
	app          *app
	redriveDelay time.Duration
	bar          *progressbar.ProgressBar

	redrivenKeys map[string]bool
	settledCount int
	// hasFailed means that an operation returned an error other than ErrEmpty and ErrStale.
	hasFailed bool
}

func (q *settlingQueue) Stats(ctx context.Context) (delayq.Stats, error) {
	return callWithTimeout(ctx, q.app, q.Delayer.Stats)
}

func (q *settlingQueue) Dead() delayq.Receiver { return settlingReceiver{q.Delayer.Dead(), q} }

type settlingReceiver struct {
	delayq.Receiver
	queue *settlingQueue
}

func (r settlingReceiver) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	d, err := callWithTimeout(ctx, r.queue.app, r.Receiver.TryReceive)
	if err != nil {
		r.queue.hasFailed = r.queue.hasFailed || !errors.Is(err, delayq.ErrEmpty)
		return nil, err
	}
	return &delayq.Delivery{
		Job: d.Job, DeadLettered: d.DeadLettered, Reason: d.Reason, DeadLetteredAt: d.DeadLetteredAt, Settler: deadLetterSettler{d, r.queue},
	}, nil
}

// deadLetterSettler embeds the original delivery, so that DiscardContent reaches it.
type deadLetterSettler struct {
	*delayq.Delivery
	queue *settlingQueue
}

func (s deadLetterSettler) Settle(ctx context.Context, o delayq.Outcome) error {
	q := s.queue
	if o.Verb == delayq.VerbRelease {
		return s.Delivery.Settle(ctx, o)
	}
	o.After = q.redriveDelay
	err := q.app.runUninterruptible(ctx, func(ctx context.Context) error { return s.Delivery.Settle(ctx, o) })
	switch {
	case errors.Is(err, delayq.ErrStale):
		q.app.printDiagnosticf("%v stays dead-lettered: %s", s.ID, describeStaleError(err, s.Key, q.redrivenKeys[s.Key]))
	case err != nil:
		q.hasFailed = true
	default:
		if o.Verb == delayq.VerbRetry {
			q.redrivenKeys[s.Key] = true
		}
		if q.settledCount++; q.settledCount%100 == 0 {
			_ = q.bar.Set(q.settledCount)
		}
	}
	return err
}

// describeStaleError explains why settling a dead letter returned err, which matches ErrStale.
func describeStaleError(err error, key string, keyWasRedriven bool) string {
	switch {
	case !errors.Is(err, delayq.ErrKeyInUse):
		return "its lease expired or was revoked; run the command again"
	case keyWasRedriven:
		return fmt.Sprintf("an older dead letter with its key %q was just redriven; redrive this one after that one is handled or cancelled", key)
	}
	return fmt.Sprintf("a newer message has its key %q; cancel that one first, or purge this one", key)
}
