package delayq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/benbjohnson/clock"
)

// leaseRenewer keeps one delivery leased, and reports the loss of its lease.
type leaseRenewer struct {
	delivery   *Delivery
	ackTimeout time.Duration
	clock      clock.Clock
	logger     *slog.Logger
	onLoss     func(error)
	ctx        context.Context // ends with the renewal
	cancel     context.CancelFunc

	mu                        sync.Mutex
	renewalTimer, expiryTimer *clock.Timer
}

// startLeaseRenewer renews d, which was leased at leasedAt. It returns nil if d's Settler is
// not a Lease. It calls onLoss on another goroutine, possibly more than once.
func startLeaseRenewer(pool *workerPool, d *Delivery, leasedAt time.Time, onLoss func(error)) *leaseRenewer {
	r := &leaseRenewer{delivery: d, ackTimeout: d.AckTimeout(), clock: pool.clock, logger: pool.Logger, onLoss: onLoss}
	if r.ackTimeout <= 0 {
		return nil
	}
	r.ctx, r.cancel = context.WithCancel(pool.settleCtx)
	r.recordRenewal(leasedAt)
	go func() { r.checkForLoss(d.AwaitLeaseLoss(r.ctx)) }()
	return r
}

// recordRenewal schedules the next renewal after a third of the lease. If none succeeds, the loss
// is reported with a tenth of it left, so that the handler can return before the redelivery.
func (r *leaseRenewer) recordRenewal(renewedAt time.Time) {
	r.setTimer(&r.renewalTimer, renewedAt.Add(r.ackTimeout/3), r.renewLease)
	r.setTimer(&r.expiryTimer, renewedAt.Add(r.ackTimeout-r.ackTimeout/10), func() {
		if r.ctx.Err() == nil {
			r.onLoss(fmt.Errorf("%w: the lease was not renewed in time (ack_timeout=%v)", ErrStale, r.ackTimeout))
		}
	})
}

func (r *leaseRenewer) renewLease() {
	start := r.clock.Now()
	if err := r.delivery.ExtendLease(r.ctx); err == nil {
		r.recordRenewal(start)
	} else if !r.checkForLoss(err) && r.ctx.Err() == nil {
		r.logger.WarnContext(r.ctx, "delayq: lease not renewed", listLogAttributes(&r.delivery.Job, err)...)
		r.setTimer(&r.renewalTimer, r.clock.Now().Add(r.ackTimeout/10), r.renewLease)
	}
}

// checkForLoss ends the renewal and returns true, if err means that the lease is lost.
func (r *leaseRenewer) checkForLoss(err error) bool {
	isLost := errors.Is(err, ErrStale) || errors.Is(err, ErrClosed)
	if isLost {
		r.stopRenewal()
		r.onLoss(err)
	}
	return isLost
}

// setTimer replaces *timer, unless the renewal has ended.
func (r *leaseRenewer) setTimer(timer **clock.Timer, at time.Time, run func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if *timer != nil {
		(*timer).Stop()
	}
	if *timer = nil; r.ctx.Err() == nil {
		*timer = r.clock.AfterFunc(max(r.clock.Until(at), 0), run)
	}
}

func (r *leaseRenewer) stopRenewal() {
	r.cancel()
	r.setTimer(&r.renewalTimer, time.Time{}, nil)
	r.setTimer(&r.expiryTimer, time.Time{}, nil)
}
