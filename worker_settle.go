package delayq

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/delayq/delayq/internal/handlerctx"
	"github.com/delayq/delayq/internal/wait"
)

const (
	settleRetryInterval = 250 * time.Millisecond
	// maxPendingAckCount bounds the acknowledgements that wait without a slot.
	maxPendingAckCount = 4096
)

// finalSettleErrors are those that a retry cannot change.
var finalSettleErrors = []error{ErrStale, ErrSettled, ErrClosed, ErrInvalid, ErrRefused}

func settleDelivery(ctx context.Context, pool *workerPool, d *Delivery, o Outcome) error {
	if err := d.Settle(ctx, o); err != nil {
		return pool.reportSettleError(d, err)
	}
	return nil
}

// settleWithRetries reports the first failure, and retries for up to one ack timeout. Otherwise a brief
// fault, such as a locked file, would leave the message in flight until its lease expires.
func settleWithRetries(ctx context.Context, pool *workerPool, d *Delivery, o Outcome) error {
	err := settleDelivery(ctx, pool, d, o)
	if err == nil {
		return nil
	}
	retryCtx, cancel := context.WithTimeout(ctx, d.AckTimeout())
	defer cancel()
	for err != nil && !slices.ContainsFunc(finalSettleErrors, func(final error) bool { return errors.Is(err, final) }) {
		if wait.Sleep(retryCtx, settleRetryInterval); retryCtx.Err() != nil {
			break
		}
		err = d.Settle(retryCtx, o)
	}
	return err
}

// newYieldingSettleFunc returns settleWithRetries, except that a backend can pass the slot to a new
// runner while an acknowledgement waits for a sync. Other actions keep the slot, because they can change which message is next.
func (r *runner) newYieldingSettleFunc() settleFunc {
	ackCtx := handlerctx.WithSlotYielder(r.pool.settleCtx, func() {
		if pool := r.pool; pool.runnerCount.Load() < int64(pool.Concurrency+maxPendingAckCount) {
			if slot := r.yieldableSlot.Swap(nil); slot != nil {
				pool.startRunner(slot)
			}
		}
	})
	return func(ctx context.Context, pool *workerPool, d *Delivery, o Outcome) error {
		if o.Verb != VerbAck {
			return settleWithRetries(ctx, pool, d, o)
		}
		r.yieldableSlot.Store(r.slot)
		defer func() { r.slot = r.yieldableSlot.Swap(nil) }() // OnError may call runtime.Goexit
		return settleWithRetries(ackCtx, pool, d, o)
	}
}
