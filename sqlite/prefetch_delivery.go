package sqlite

import (
	"context"
	"slices"
	"time"

	"github.com/delayq/delayq/internal/sqlite/store"
)

const (
	// readerWaitTimeout keeps slow reads, which can occupy every connection, from delaying a delivery.
	readerWaitTimeout = 10 * time.Millisecond
	// callerWaitTimeout is how long a due message waits for a busy caller before other handles may have it.
	callerWaitTimeout = 10 * time.Millisecond
)

// startPrefetchedDelivery follows each operation. It needs the mutex.
func (r *receiver) startPrefetchedDelivery() {
	r.deliveryWakeups.Wake()
	if r.prefetched.holdsLeases() && !r.isDelivering {
		r.isDelivering = true
		r.dispatchers.Go(r.deliverPrefetched)
	}
}

// deliverPrefetched delivers each prefetched message at its due time, until there is none.
func (r *receiver) deliverPrefetched() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for a := r.access; r.prefetched.holdsLeases() && a.lifetime.Err() == nil; {
		now := a.clock.Now().UnixNano()
		switch due := r.prefetched.listDeliverable(now); {
		case len(due) == 0:
			r.waitUntil(&r.deliveryWakeups, r.prefetched.getDeliveryTime())
			continue
		case now-due[0].Due.UnixNano() > min(store.PrefetchWindow, int64(a.cfg.AckTimeout/20)): // its lease is running
			r.prefetched.needsEviction = true
		case len(r.waiters) == 0:
			r.awaitCaller()
		default:
			r.deliverMessages(slices.Clone(due[:min(len(due), len(r.waiters))]), now)
		}
		r.wakeups.Wake()
	}
	r.isDelivering = false
}

// awaitCaller needs the mutex. Its timeout uses the real clock, because a mock clock may never advance.
func (r *receiver) awaitCaller() {
	ctx, cancel := context.WithTimeout(r.access.lifetime, callerWaitTimeout)
	defer cancel()
	for len(r.waiters) == 0 && ctx.Err() == nil {
		_ = r.deliveryWakeups.Wait(ctx, &r.mu, r.access.clock, store.Never) // the loop checks ctx
	}
	if len(r.waiters) == 0 {
		r.prefetched.needsEviction = true
	}
}

// deliverMessages needs the mutex, and releases it while it checks the messages.
func (r *receiver) deliverMessages(due []store.LeasedMessage, now int64) {
	r.mu.Unlock()
	canDeliver := r.access.checkPrefetched(due, now)
	r.mu.Lock()
	if !canDeliver {
		r.prefetched.needsEviction = true
	}
	for i := 0; i < len(due) && len(r.waiters) > 0 && r.prefetched.take(&due[i]); i++ {
		w := r.waiters[0]
		r.waiters[0], r.waiters, r.reservedCount = nil, r.waiters[1:], max(r.reservedCount-1, 0)
		w.delivery, w.err = newDelivery(r, &due[i]), nil
		close(w.done)
		r.prefetched.recentDeliveries.add(now, 1)
	}
}

// checkPrefetched reports whether messages may be delivered. Any process may have superseded one
// of them, or scheduled a message that precedes them.
func (a *queueAccess) checkPrefetched(messages []store.LeasedMessage, now int64) (canDeliver bool) {
	ctx, cancel := context.WithTimeout(a.lifetime, readerWaitTimeout)
	defer cancel()
	err := a.file.Read(ctx, func(s *store.Statements) {
		canDeliver = store.View{Statements: s, ID: a.id, Now: now}.CanDeliver(messages)
	})
	return err == nil && canDeliver
}
