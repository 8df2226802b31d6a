package sqlite

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/sqlite/store"
)

// Other processes revoke and supersede leases, so AwaitLeaseLoss polls. The interval grows with
// the number of its callers in the process, which bounds the rate of reads.
const (
	minLeasePollInterval       = 100 * time.Millisecond
	leasePollIntervalPerCaller = time.Millisecond
)

var leasePollerCount atomic.Int64

// leasedDelivery is a Delivery and its Settler.
type leasedDelivery struct {
	delivery delayq.Delivery
	access   *queueAccess
	// settlementCount is that of its receiver.
	settlementCount *atomic.Int64
	// lock guards the fields after it. It is a channel, so that a wait for it ends with its context.
	lock     chan struct{}
	lease    store.Lease
	hasEnded bool
}

func newDelivery(r *receiver, m *store.LeasedMessage) *delayq.Delivery {
	l := &leasedDelivery{access: r.access, settlementCount: &r.settlementCount, lock: make(chan struct{}, 1), lease: m.Lease}
	d := &l.delivery
	d.Job, d.Reason, d.DeadLetteredAt, d.DeadLettered, d.Settler = m.Job, m.Reason, m.DeadLetteredAt, m.State == delayq.StateDead, l
	return d
}

// Settle syncs every action but a release, which a power loss repeats anyway.
func (l *leasedDelivery) Settle(ctx context.Context, o delayq.Outcome) error {
	if err := l.acquireLock(ctx); err != nil {
		return err
	}
	defer l.releaseLock()
	l.settlementCount.Add(1)
	defer l.settlementCount.Add(-1)
	result := delayq.ErrStale
	if err := l.access.write(ctx, writeOptions{skipsSync: o.Verb == delayq.VerbRelease}, func(q *store.Queue, now int64) {
		if !l.hasEnded {
			result = q.SettleLease(&l.lease, o, now)
		}
	}); err != nil {
		return err
	}
	l.hasEnded = true
	return result
}

func (l *leasedDelivery) acquireLock(ctx context.Context) error {
	select {
	case l.lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *leasedDelivery) releaseLock() { <-l.lock }

func (l *leasedDelivery) AckTimeout() time.Duration { return l.access.cfg.AckTimeout }

// ExtendLease does not sync, because a power loss ends the lease anyway.
func (l *leasedDelivery) ExtendLease(ctx context.Context) error {
	if err := l.acquireLock(ctx); err != nil {
		return err
	}
	defer l.releaseLock()
	var extended store.Lease
	var result error
	if err := l.access.write(ctx, writeOptions{skipsSync: true}, func(q *store.Queue, now int64) {
		extended, result = q.ExtendLease(l.lease, now+int64(l.AckTimeout()), now)
	}); err != nil {
		return err
	}
	l.lease = extended
	return result
}

func (l *leasedDelivery) AwaitLeaseLoss(ctx context.Context) error {
	leasePollerCount.Add(1)
	defer leasePollerCount.Add(-1)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-l.access.lifetime.Done():
			return delayq.ErrClosed
		case <-time.After(max(minLeasePollInterval, time.Duration(leasePollerCount.Load())*leasePollIntervalPerCaller)):
		}
		if err := l.checkLease(ctx); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

// checkLease returns nil if the read fails, which says nothing about the lease.
func (l *leasedDelivery) checkLease(ctx context.Context) (result error) {
	if err := l.acquireLock(ctx); err != nil {
		return err
	}
	defer l.releaseLock()
	a := l.access
	if a.file.Read(ctx, func(s *store.Statements) { result = s.CheckLease(&l.lease, a.clock.Now().UnixNano()) }) != nil {
		return nil
	}
	if a.lifetime.Err() != nil {
		return delayq.ErrClosed
	}
	return result
}
