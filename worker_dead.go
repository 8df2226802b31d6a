package delayq

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

const (
	// rotationLimit is how often RunDue moves one message to the tail of the
	// dead-letter queue. One rotation does not prove that the head was reached: a
	// broker backend sorts what it has prefetched, so a rotated message can
	// precede an undecodable one, or one from a host whose clock is ahead.
	rotationLimit = 2
	// lookaheadLimit is how many deliveries at rotationLimit end a RunDue. It is
	// above 1 because duplicates share an ID, and so share a rotation count.
	lookaheadLimit = 32
)

// isDeadLetter also tests Reason, for wrappers that do not copy DeadLettered.
func isDeadLetter(d *Delivery) bool { return d.DeadLettered || d.Reason != "" }

// deadLetterScan is the state of one RunDue on a dead-letter queue. A message
// that stays there is rotated to the tail, so only its ID stays in memory.
type deadLetterScan struct {
	mu             sync.Mutex
	rotationCounts map[ID]int // of the messages that were passed to the handler
	lookaheadCount int

	staleRedriveErr atomic.Pointer[error] // the first one
}

// recordDelivery reports whether id is new to the scan, and if it is not, whether
// it has reached rotationLimit.
func (c *deadLetterScan) recordDelivery(id ID) (isNew, atLimit bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	count, found := c.rotationCounts[id]
	if !found {
		c.rotationCounts[id] = 0
	} else if count >= rotationLimit {
		c.lookaheadCount++
	}
	return !found, count >= rotationLimit
}

func (c *deadLetterScan) isComplete() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lookaheadCount >= lookaheadLimit
}

// settleDelivery applies o. An error stops the run, unless it is a stale redrive. ErrKeyInUse
// is an expected refusal; after any other ErrStale the dead letter was not redriven as
// requested, so the error is kept for RunDue's result.
func (c *deadLetterScan) settleDelivery(ctx context.Context, pool *workerPool, d *Delivery, o Outcome) error {
	err := settleDelivery(ctx, pool, d, o)
	if err != nil {
		if o.Verb != VerbRetry || !errors.Is(err, ErrStale) {
			pool.failRun(err)
		} else if !errors.Is(err, ErrKeyInUse) {
			c.staleRedriveErr.CompareAndSwap(nil, &err)
		}
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if o.Verb == VerbAck {
		delete(c.rotationCounts, d.ID)
	} else { // a redriven message can return only at the tail
		c.rotationCounts[d.ID]++
	}
	return nil
}

// retainedDeadLetters is the dead letters that one Run has handled and that stay
// in the queue. Run has no last message, so rotating them would be a busy loop:
// it keeps them leased until it returns.
type retainedDeadLetters struct {
	mu         sync.Mutex
	deliveries map[ID]*Delivery // nil for a message that is not leased now
}

// retainIfHandled retains d if its message was handled before, and reports that.
func (r *retainedDeadLetters) retainIfHandled(d *Delivery) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, handled := r.deliveries[d.ID]
	if handled {
		d.DiscardContent()
		r.deliveries[d.ID] = d
	}
	return handled
}

// settleDelivery applies o, or retains d if o leaves it in the queue.
func (r *retainedDeadLetters) settleDelivery(ctx context.Context, pool *workerPool, d *Delivery, o Outcome) error {
	if o.Verb == VerbAck || o.Verb == VerbRelease {
		return settleWithRetries(ctx, pool, d, o)
	}
	// A refused redrive is redelivered immediately, so the ID is recorded first.
	r.mu.Lock()
	r.deliveries[d.ID] = nil
	r.mu.Unlock()
	if o.Verb == VerbDeadLetter {
		r.retainIfHandled(d)
		return nil
	}
	if err := settleWithRetries(ctx, pool, d, o); err != nil {
		return err
	}
	r.mu.Lock()
	redelivered := r.deliveries[d.ID]
	delete(r.deliveries, d.ID)
	r.mu.Unlock()
	if redelivered != nil { // dead-lettered again already, which is a new dead letter
		releaseDeliveries(pool, redelivered)
	}
	return nil
}

func (r *retainedDeadLetters) releaseAll(pool *workerPool) {
	var leased []*Delivery
	r.mu.Lock()
	for id, d := range r.deliveries {
		if d != nil {
			leased, r.deliveries[id] = append(leased, d), nil
		}
	}
	r.mu.Unlock()
	releaseDeliveries(pool, leased...)
}

// releaseDeliveries releases deliveries that no handler has. ErrStale and
// ErrClosed are not reported, because the queue has then requeued the message.
func releaseDeliveries(pool *workerPool, deliveries ...*Delivery) {
	for _, d := range deliveries {
		if err := d.Release(pool.settleCtx); err != nil && !errors.Is(err, ErrStale) && !errors.Is(err, ErrClosed) {
			_ = pool.reportSettleError(d, err) // the result is the error that it reported
		}
	}
}
