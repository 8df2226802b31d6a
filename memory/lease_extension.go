package memory

import (
	"context"
	"time"

	"github.com/delayq/delayq/internal/duequeue"
	"github.com/delayq/delayq/internal/lifecycle"
)

func (s *settler) AckTimeout() time.Duration { return s.Value.handle.config.AckTimeout }

// checkLease requires queue.mu and a refreshed state.
func (s *settler) checkLease() error {
	h := s.Value.handle
	state := lifecycle.State{HandleClosed: h.closed, LeaseEnded: !(*messageLease)(s).IsListed()}
	if !state.LeaseEnded {
		h.queue.loadState(&s.Value, &state)
	}
	return lifecycle.CheckLease(state)
}

func (s *settler) ExtendLease(context.Context) error {
	l, h := (*messageLease)(s), s.Value.handle
	q := h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.refreshState()
	if err := s.checkLease(); err != nil {
		return err
	}
	// Only the tail of h.leases keeps both lists in deadline order.
	if l.Value.isIndexed {
		h.indexedLeases.Remove(l)
		q.leaseIndex.deleteLease(&l.Value)
		l.Value.isIndexed = false
	} else {
		h.leases.Remove(l)
	}
	h.leases.Add(l, now+int64(h.config.AckTimeout))
	return nil
}

func (s *settler) AwaitLeaseLoss(ctx context.Context) error {
	q := s.Value.handle.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		q.refreshState()
		if err := s.checkLease(); err != nil {
			return err
		}
		if err := q.leaseLossWaiters.Wait(ctx, &q.mu, q.clock, duequeue.Never); err != nil {
			return err
		}
	}
}
