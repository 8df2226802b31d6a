package delayq

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// RunDue handles and settles the messages that are due at the time of the call, and returns
// the number of attempts. A failed attempt does not make it return an error. If ctx is done
// first, it shuts down as Run does and returns ctx.Err().
//
// Messages that become due later are left for the next call, so RunDue terminates even if its
// handlers always schedule or retry. A mock clock does not advance, so there a message
// scheduled or retried with no delay is handled in the same call.
//
// On a dead-letter queue, RunDue handles every message once, regardless of its Due. A nil
// result discards the message, [RetryAfter] redrives it, and [Permanent] leaves it there with
// its original Reason. Any other failure redrives it with backoff, or leaves it there if its
// Attempt has reached MaxAttempts. A redrive that fails with [ErrKeyInUse] is only reported to
// OnError. After any other [ErrStale] from a redrive, RunDue continues and then returns the
// first such error.
func (w Worker) RunDue(ctx context.Context, q Receiver) (int, error) {
	run := dueRun{q: q, cutoff: q.Clock().Now()}
	run.deadLetters.rotationCounts = map[ID]int{}
	err := w.runPool(ctx, q, run.processDueMessages)
	if err == nil && run.interrupted.Load() {
		err = ctx.Err()
	}
	if staleErr := run.deadLetters.staleRedriveErr.Load(); staleErr != nil {
		err = errors.Join(err, *staleErr)
	}
	return int(run.attemptCount.Load()), err
}

// dueRun is the state of one RunDue.
type dueRun struct {
	q            Receiver
	cutoff       time.Time
	attemptCount atomic.Int64
	interrupted  atomic.Bool
	// processedIDs holds the IDs of live messages that must not be handled again, though
	// they may be redelivered with a Due at or before cutoff.
	processedIDs sync.Map
	deadLetters  deadLetterScan
}

func (run *dueRun) processDueMessages(r *runner) error {
	// A skipped message stays leased: if released now, it would be received next.
	skipDelivery := func(d *Delivery) { r.slot.skipped = append(r.slot.skipped, d) }
	for {
		d, err := r.receiveDelivery(run.q, false)
		if errors.Is(err, ErrEmpty) {
			return nil
		}
		if err != nil {
			if !errors.Is(err, errNoSlot) || r.pool.receiveCtx.Err() != nil {
				run.interrupted.Store(true)
			}
			return err
		}
		if isDeadLetter(d) {
			if !run.processDeadLetter(r, d) {
				if skipDelivery(d); run.deadLetters.isComplete() {
					return nil
				}
			}
			continue
		}
		if d.Due.After(run.cutoff) {
			skipDelivery(d)
			return nil
		}
		if _, processed := run.processedIDs.Load(d.ID); processed {
			skipDelivery(d)
			continue
		}
		run.attemptCount.Add(1)
		r.handleDelivery(d, run.settleDelivery)
	}
}

// processDeadLetter handles d, or rotates it if it was handled before. It returns
// false if d has reached rotationLimit, and is left unsettled.
func (run *dueRun) processDeadLetter(r *runner, d *Delivery) bool {
	isNew, atLimit := run.deadLetters.recordDelivery(d.ID)
	if isNew {
		run.attemptCount.Add(1)
		r.handleDelivery(d, run.deadLetters.settleDelivery)
	} else if !atLimit {
		_ = run.deadLetters.settleDelivery(r.pool.settleCtx, r.pool, d, Outcome{Verb: VerbDeadLetter, Reason: d.Reason}) // an error fails the run
	}
	return !atLimit
}

// settleDelivery adds d.ID to processedIDs before another slot can receive it again.
func (run *dueRun) settleDelivery(ctx context.Context, pool *workerPool, d *Delivery, o Outcome) error {
	if o.Verb == VerbDeadLetter {
		run.processedIDs.Store(d.ID, nil)
	}
	err := settleDelivery(ctx, pool, d, o)
	if errors.Is(err, ErrStale) {
		run.processedIDs.Store(d.ID, nil)
	} else if err != nil {
		pool.failRun(err)
	}
	return err
}
