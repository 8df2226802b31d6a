package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/duequeue"
	"github.com/delayq/delayq/internal/sqlite/database"
	"github.com/delayq/delayq/internal/sqlite/store"
	"github.com/delayq/delayq/internal/wait"
)

const (
	maxLeaseBatchSize = 1024
	// clockCheckInterval bounds the effect of a step of the system clock, which no timer notices.
	clockCheckInterval = 500 * time.Millisecond
	failureRetryDelay  = 250 * time.Millisecond
)

// receiver serves the callers that receive from the live or the dead-letter queue. While there
// are any, one goroutine leases a message for each of them in one operation. Another delivers
// the messages that were leased before their due time.
type receiver struct {
	access       *queueAccess
	session      *session
	deadLettered bool
	dispatchers  sync.WaitGroup
	// settlementCount is the number of its deliveries that are being settled.
	settlementCount atomic.Int64

	mu      sync.Mutex
	waiters []*waiter // oldest first
	// reservedCount is how many of the first waiters the current operation serves. They cannot leave until it ends.
	reservedCount int
	isDispatching bool
	// wakeTime is the earliest time at which there can be a message.
	wakeTime int64
	wakeups  duequeue.DeadlineCond
	// failure is the error of the last operation, through which Receive waits.
	failure error

	prefetched      prefetchBuffer
	isDelivering    bool
	deliveryWakeups duequeue.DeadlineCond
}

// waiter is one call of Receive or TryReceive.
type waiter struct {
	blocks bool
	// err is set early if the call's context has ended while it was reserved.
	err      error
	delivery *delayq.Delivery
	done     chan struct{}
}

func newReceiver(access *queueAccess, s *session, deadLettered bool) *receiver {
	return &receiver{access: access, session: s, deadLettered: deadLettered, prefetched: newPrefetchBuffer(deadLettered)}
}

func (r *receiver) receive(ctx context.Context, blocks bool) (*delayq.Delivery, error) {
	w := &waiter{blocks: blocks, done: make(chan struct{})}
	if !r.addWaiter(w) {
		return nil, delayq.ErrClosed
	}
	select {
	case <-w.done:
	case <-ctx.Done():
		r.removeWaiter(w, ctx.Err())
		<-w.done
	}
	return w.delivery, w.err
}

func (r *receiver) addWaiter(w *waiter) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.access.lifetime.Err() != nil {
		return false
	}
	r.waiters = append(r.waiters, w)
	if !w.blocks { // it is served by one operation, which must see every message that is due
		r.prefetched.needsEviction = true
	}
	if !w.blocks || !r.isDispatching {
		r.wakeTime = duequeue.MinTime
	}
	if r.wakeups.Wake(); len(r.waiters) == 1 {
		r.deliveryWakeups.Wake()
	}
	if !r.isDispatching {
		r.isDispatching = true
		r.dispatchers.Go(r.dispatch)
	}
	return true
}

func (r *receiver) removeWaiter(w *waiter, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	index := slices.Index(r.waiters, w)
	if index < 0 {
		return
	}
	if w.err = r.access.file.DescribeTimeout(err); r.failure != nil && errors.Is(err, context.DeadlineExceeded) {
		w.err = fmt.Errorf("%w: %w", err, r.failure)
	}
	if index >= r.reservedCount {
		r.waiters = slices.Delete(r.waiters, index, index+1)
		r.prefetched.trim(len(r.waiters))
		close(w.done)
		r.wakeups.Wake()
	}
}

// getCallerCount needs the mutex. It includes the callers that wait for a settlement, because they usually receive next.
func (r *receiver) getCallerCount() int {
	if len(r.waiters) == 0 {
		return 0
	}
	return len(r.waiters) + int(r.settlementCount.Load())
}

// lowerWakeTime needs the mutex.
func (r *receiver) lowerWakeTime(t int64) {
	if t < r.wakeTime {
		r.wakeTime = t
		r.wakeups.Wake()
	}
}

func (r *receiver) dispatch() {
	defer r.access.file.Watch(&database.Watcher{Queue: r.access.id.Number, Notify: func(t int64) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lowerWakeTime(t)
	}})()
	for r.awaitWork() {
		result, isExhausted, err := r.acquireLeases()
		if r.serveWaiters(result, isExhausted, err); err != nil {
			wait.Sleep(r.access.lifetime, failureRetryDelay)
		}
	}
}

// awaitWork returns false, and ends the dispatching, when there is neither a waiter nor a prefetched message, or the handle closes.
func (r *receiver) awaitWork() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for a := r.access; (len(r.waiters) > 0 || r.prefetched.holdsLeases()) && a.lifetime.Err() == nil; {
		operationTime := r.prefetched.getOperationTime(r.wakeTime, r.getCallerCount())
		if operationTime <= a.clock.Now().UnixNano() {
			return true
		}
		r.waitUntil(&r.wakeups, operationTime)
	}
	for _, w := range r.waiters {
		w.err = delayq.ErrClosed
		close(w.done)
	}
	r.waiters, r.isDispatching = nil, false
	return false
}

// waitUntil needs the mutex. It may return before t.
func (r *receiver) waitUntil(wakeups *duequeue.DeadlineCond, t int64) {
	ctx, cancel := context.WithTimeout(r.access.lifetime, clockCheckInterval)
	defer cancel()
	_ = wakeups.Wait(ctx, &r.mu, r.access.clock, t) // the caller checks each cause
}

// acquireLeases reserves the waiters only once it has the write lock, which can take long.
func (r *receiver) acquireLeases() (result store.LeaseResult, isExhausted bool, err error) {
	if err := r.session.prepare(); err != nil {
		return result, false, err
	}
	err = r.access.write(context.Background(), writeOptions{skipsSync: true}, func(q *store.Queue, now int64) {
		request := store.LeaseRequest{
			DeadLettered: r.deadLettered, Session: r.session.renew(q, now), Now: now, AckTimeout: int64(r.access.cfg.AckTimeout),
			OnAdvanceError: func(err error) { r.access.log.Warn("delayq: a schedule is postponed", "error", err) },
		}
		nextDue := q.GetNextDue()
		r.mu.Lock()
		r.reservedCount, r.wakeTime = len(r.waiters), store.Never
		evicted, prefetchCount := r.prefetched.beginOperation(r.getCallerCount(), now, nextDue)
		request.MaxCount, request.PrefetchCount = min(r.reservedCount, maxLeaseBatchSize), prefetchCount
		r.deliveryWakeups.Wake()
		r.mu.Unlock()

		for i := range evicted {
			_ = q.SettleLease(&evicted[i].Lease, delayq.Outcome{Verb: delayq.VerbRelease}, now) // it may have been superseded
		}
		result = q.AcquireLeases(request)
		isExhausted = result.NextTime > now

		r.mu.Lock()
		defer r.mu.Unlock()
		r.lowerWakeTime(result.NextTime)
		r.prefetched.isPrefetchBlocked = result.IsPrefetchBlocked
	})
	if err != nil {
		return store.LeaseResult{}, false, err
	}
	return result, isExhausted, nil
}

// serveWaiters ends the operation's reservation. A failure ends only calls that do not block,
// unless the queue no longer exists.
func (r *receiver) serveWaiters(result store.LeaseResult, isExhausted bool, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if failure != nil {
		if r.wakeTime = duequeue.MinTime; r.failure == nil && r.access.lifetime.Err() == nil {
			r.access.log.Warn("delayq: cannot receive", "error", failure)
		}
	}
	remaining, hasCancellation := r.waiters[:0], false
	for i, w := range r.waiters {
		switch {
		case i < len(result.Due):
			w.delivery, w.err = newDelivery(r, &result.Due[i]), nil
		case w.err != nil:
			hasCancellation = true
		case failure != nil && (!w.blocks || errors.Is(failure, ErrNoQueue)):
			w.err = failure
		case isExhausted && !w.blocks && i < r.reservedCount:
			w.err = delayq.ErrEmpty
		default:
			remaining = append(remaining, w)
			continue
		}
		close(w.done)
	}
	clear(r.waiters[len(remaining):])
	r.waiters, r.reservedCount, r.failure = remaining, 0, failure

	r.prefetched.recentDeliveries.add(r.access.clock.Now().UnixNano(), len(result.Due))
	r.prefetched.endOperation(result.Prefetched, failure == nil || errors.Is(failure, ErrNoQueue))
	if hasCancellation {
		r.prefetched.trim(len(r.waiters))
	}
	r.startPrefetchedDelivery()
}

// close follows the end of the handle's lifetime.
func (r *receiver) close() {
	r.mu.Lock()   // no dispatcher starts after this
	r.mu.Unlock() //nolint:staticcheck // the empty critical section is a barrier
	r.dispatchers.Wait()
}
