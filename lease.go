package delayq

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errNoLease = fmt.Errorf("delayq: the delivery's Settler does not implement delayq.Lease: %w", errors.ErrUnsupported)

// Lease is the part of a [Settler] that renews and monitors a delivery. It is separate from
// Settle, so that no Settler can mistake an extension for a settlement. A wrapper's Settler
// implements it by embedding the wrapped *Delivery, whose methods define it.
//
// Its methods may be called concurrently with each other and with Settle.
type Lease interface {
	ExtendLease(ctx context.Context) error
	AwaitLeaseLoss(ctx context.Context) error
	AckTimeout() time.Duration
}

// ExtendLease makes the lease expire one ack timeout from now. It does not settle the
// delivery. It returns [ErrStale] if the lease has ended, [ErrSuperseded] if the message was
// cancelled or replaced, and [errors.ErrUnsupported] if Settler is not a [Lease].
func (d *Delivery) ExtendLease(ctx context.Context) error {
	lease, err := d.getLease(ctx)
	if err != nil {
		return err
	}
	return lease.ExtendLease(ctx)
}

// AwaitLeaseLoss blocks until the lease is revoked, as by a lost connection ([ErrStale]), the
// message is cancelled or replaced ([ErrSuperseded]), the handle closes ([ErrClosed]), or ctx
// is done. It need not notice an expiry or a settlement, whose times the caller knows.
func (d *Delivery) AwaitLeaseLoss(ctx context.Context) error {
	lease, err := d.getLease(ctx)
	if err != nil {
		return err
	}
	return lease.AwaitLeaseLoss(ctx)
}

// AckTimeout returns the duration of the lease and of each extension, or 0 if Settler is not
// a [Lease].
func (d *Delivery) AckTimeout() time.Duration {
	if lease, ok := d.Settler.(Lease); ok {
		return lease.AckTimeout()
	}
	return 0
}

func (d *Delivery) getLease(ctx context.Context) (Lease, error) {
	if d.settled.Load() {
		return nil, ErrSettled
	}
	lease, ok := d.Settler.(Lease)
	if !ok {
		return nil, errNoLease
	}
	return lease, ctx.Err()
}
