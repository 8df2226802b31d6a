package delayq

import (
	"context"
	"strings"
	"sync/atomic"
	"time"
)

// Delivery is a received Job, to be settled once by Ack, Retry, RequeueAfter, Release or
// DeadLetter. A second settlement returns [ErrSettled]. A call that fails has not settled it.
//
// Every settlement action returns [ErrStale] once the lease has expired or was revoked. If the
// key was cancelled or replaced during the lease, Ack succeeds, and the other actions discard
// the message and return [ErrSuperseded].
type Delivery struct {
	Job
	// Reason says why a dead letter was dead-lettered. It may be empty.
	Reason string
	// DeadLetteredAt is when a dead letter entered the dead-letter queue.
	DeadLetteredAt time.Time
	// Settler is set by the backend or wrapper that made the Delivery.
	Settler Settler
	// DeadLettered reports whether the delivery came from a dead-letter queue. A
	// wrapper that makes its own Delivery must copy it.
	DeadLettered bool

	settled atomic.Bool // shares a word with DeadLettered
}

// DiscardContent frees the memory of Body and Header, for a caller that keeps many
// dead letters leased in order to skip them. Afterwards only Ack and Release may be used.
func (d *Delivery) DiscardContent() {
	d.Body, d.Header = nil, nil
	if s, ok := d.Settler.(interface{ DiscardContent() }); ok {
		s.DiscardContent()
	}
}

// Ack removes the message from the queue.
func (d *Delivery) Ack(ctx context.Context) error {
	return d.Settle(ctx, Outcome{Verb: VerbAck})
}

// Retry delivers the message again after a delay, with Attempt incremented.
func (d *Delivery) Retry(ctx context.Context, after time.Duration) error {
	return d.Settle(ctx, Outcome{Verb: VerbRetry, After: after})
}

// RequeueAfter delivers the message again after a delay, with the same Attempt. On a
// dead letter it is the same as Retry.
func (d *Delivery) RequeueAfter(ctx context.Context, after time.Duration) error {
	return d.Settle(ctx, Outcome{Verb: VerbRetry, After: after, KeepsAttempt: true})
}

// Release delivers the message again now, with the same Attempt and Due.
func (d *Delivery) Release(ctx context.Context) error {
	return d.Settle(ctx, Outcome{Verb: VerbRelease})
}

// DeadLetter moves the message to the dead-letter queue. reason is truncated to
// [MaxReasonBytes].
func (d *Delivery) DeadLetter(ctx context.Context, reason string) error {
	return d.Settle(ctx, Outcome{Verb: VerbDeadLetter, Reason: reason})
}

// Settle applies any settlement action, so that a Delivery can be the Settler of another that
// wraps it.
func (d *Delivery) Settle(ctx context.Context, o Outcome) error {
	if err := checkDelay(o.After); err != nil {
		return err
	}
	if o.Verb < VerbAck || o.Verb > VerbDeadLetter {
		return newInvalidError("Outcome.Verb=%d is not a settlement action", o.Verb)
	}
	o.After = max(o.After, 0)
	if len(o.Reason) > MaxReasonBytes {
		o.Reason = strings.Clone(strings.ToValidUTF8(o.Reason[:MaxReasonBytes], ""))
	}
	if !d.settled.CompareAndSwap(false, true) {
		return ErrSettled
	}
	err := ctx.Err()
	if err == nil {
		err = d.Settler.Settle(ctx, o)
	}
	if err != nil {
		d.settled.Store(false)
	}
	return err
}

// Settler applies an Outcome. Delivery has already validated the Outcome, never makes
// concurrent calls, and makes none after one has succeeded.
type Settler interface {
	Settle(ctx context.Context, o Outcome) error
}

// Outcome is a settlement action and its arguments.
type Outcome struct {
	Verb   Verb
	After  time.Duration // for VerbRetry
	Reason string        // for VerbDeadLetter
	// KeepsAttempt makes VerbRetry leave Attempt unchanged, as RequeueAfter does.
	KeepsAttempt bool
}

// Verb identifies a settlement action.
type Verb int

// The settlement actions.
const (
	VerbAck Verb = iota + 1
	VerbRetry
	VerbRelease
	VerbDeadLetter
)
