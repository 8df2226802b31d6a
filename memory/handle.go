package memory

import (
	"context"
	"slices"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/duequeue"
	"github.com/delayq/delayq/internal/lifecycle"
)

// handle implements [driver.Driver]. queue.mu guards the fields after config.
type handle struct {
	queue      *queue
	config     driver.CommonConfig
	closed     bool
	isConsumer bool // the handle has called Receive
	// A new lease is appended to leases. A listing moves it to indexedLeases.
	leases, indexedLeases leaseList
}

// getLeaseLists returns the handle's leases, oldest first.
func (h *handle) getLeaseLists() [2]*leaseList { return [2]*leaseList{&h.indexedLeases, &h.leases} }

// lockIfOpen locks queue.mu and returns true, unless the handle is closed.
func (h *handle) lockIfOpen() bool {
	h.queue.mu.Lock()
	if h.closed {
		h.queue.mu.Unlock()
		return false
	}
	return true
}

func (h *handle) ScheduleBatch(_ context.Context, now time.Time, msgs []delayq.Message) error {
	// Headers and large bodies are copied before the lock is acquired.
	var singleBlob [1]string
	blobs, size := singleBlob[:], int64(0)
	if len(msgs) > 1 {
		blobs = make([]string, len(msgs))
	}
	for i := range msgs {
		blobs[i] = encodeBlobIfNeeded(&msgs[i])
		size += computeMessageSize(&msgs[i], blobs[i])
	}

	q := h.queue
	if !h.lockIfOpen() {
		return delayq.ErrClosed
	}
	nowNanos := now.UnixNano()
	q.expireLeases(nowNanos)
	if len(msgs) == 1 && msgs[0].IfPresent && q.findLiveRef(msgs[0].Key) == noRef {
		q.mu.Unlock()
		return delayq.ErrNotFound
	}
	if size > h.config.MaxBytes-q.records.usedBytes || !q.records.hasCapacity(len(msgs)) {
		if err := q.checkCapacity(msgs, blobs, h.config.MaxBytes); err != nil {
			q.mu.Unlock()
			return err
		}
	}
	for i := range msgs {
		m := &msgs[i]
		if m.IfAbsent && q.findLiveRef(m.Key) != noRef {
			continue
		}
		if m.Cron != "" {
			q.addSchedule(m, blobs[i], now)
			continue
		}
		due := nowNanos + int64(max(m.After, 0))
		if !m.At.IsZero() {
			due = m.Due(now).UnixNano()
		}
		q.addMessage(m, blobs[i], due)
	}
	q.mu.Unlock()
	return nil
}

func (h *handle) CancelKeys(_ context.Context, keys []string) error {
	q := h.queue
	if !h.lockIfOpen() {
		return delayq.ErrClosed
	}
	if q.nextExpiry != duequeue.Never {
		q.expireLeases(q.clock.Now().UnixNano())
	}
	for _, key := range keys {
		q.changeKey(key, noRef)
	}
	q.mu.Unlock()
	return nil
}

func (h *handle) RescheduleMessage(_ context.Context, key string, due int64) error {
	q := h.queue
	if !h.lockIfOpen() {
		return delayq.ErrClosed
	}
	defer q.mu.Unlock()
	q.refreshState()
	r := q.findLiveRef(key)
	if r == noRef {
		return delayq.ErrNotFound
	}
	rec := q.records.getRecord(r)
	q.supersedeRecord(rec, func() { q.assignSequence(rec) })
	q.rescheduleRecord(r, rec, due, rec.attempt())
	return nil
}

func (h *handle) AcquireLease(ctx context.Context, request driver.LeaseRequest) (*delayq.Delivery, error) {
	h.queue.mu.Lock()
	l, blob, err := h.awaitLease(ctx, request)
	h.queue.mu.Unlock()
	if err != nil {
		return nil, err
	}
	d := &l.Value.delivery
	if blob != "" {
		d.Header, d.Body = decodeBlob(blob, l.Value.hasHeader)
	}
	return d, nil
}

// awaitLease returns the next lease and its undecoded blob. It requires queue.mu,
// and releases it while it waits.
func (h *handle) awaitLease(ctx context.Context, request driver.LeaseRequest) (l *messageLease, blob string, err error) {
	q := h.queue
	waiters := &q.dueWaiters
	if request.DeadLettered {
		waiters = &q.deadLetterWaiters
	} else if request.Wait {
		h.isConsumer = true
	}
	for waited := false; !h.closed; waited = true {
		now, nextDue := q.refreshState(), int64(duequeue.Never)
		if request.DeadLettered {
			l, blob = q.leaseDeadLetter()
		} else if e, rec := q.dueIndex.popDueEntry(now); rec == nil {
			nextDue = e.At
		} else if rec.hasFlag(cronFlag) {
			q.advanceSchedule(e, rec, now)
			continue
		} else {
			l, blob = q.newLease(e, rec)
			q.inFlightCount++
		}

		switch {
		case l != nil:
			deadline := now + int64(h.config.AckTimeout)
			l.Value.handle = h
			h.leases.Add(l, deadline)
			if deadline < q.nextExpiry {
				q.nextExpiry = deadline
				q.dueWaiters.Wake()
				q.deadLetterWaiters.Wake()
			}
			if waited {
				waiters.Wake() // another waiter must set the timer for the next due time
			}
			return l, blob, nil
		case !request.Wait:
			return nil, "", delayq.ErrEmpty
		}
		if err := waiters.Wait(ctx, &q.mu, q.clock, min(nextDue, q.nextExpiry)); err != nil {
			return nil, "", err
		}
	}
	return nil, "", delayq.ErrClosed
}

func (h *handle) GetStats(context.Context) (delayq.Stats, error) {
	q := h.queue
	if !h.lockIfOpen() {
		return delayq.Stats{}, delayq.ErrClosed
	}
	defer q.mu.Unlock()
	readyCount := q.dueIndex.CountUntil(q.refreshState())
	stats := delayq.Stats{
		Waiting:  q.dueIndex.Len() - readyCount,
		Ready:    readyCount,
		InFlight: q.inFlightCount,
		Dead:     q.deadLetters.Len() + len(q.leasedDeadLetters),
	}
	if readyCount > 0 {
		oldest, _ := q.dueIndex.peekLiveEntry()
		stats.OldestOverdue = time.Unix(0, oldest.At)
	}
	for _, other := range q.handles {
		if other.isConsumer {
			stats.Consumers++
		}
	}
	return stats, nil
}

func (h *handle) CheckHealth(context.Context) error {
	return nil // the adapter reports a closed handle
}

func (h *handle) Close() error {
	registry.Lock()
	defer registry.Unlock()
	q := h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	h.closed = true
	now := q.refreshState() // a lease that has already expired counts toward MaxAbandons
	for _, leases := range h.getLeaseLists() {
		for l := range leases.PopAll {
			q.endLease(&l.Value, lifecycle.DecideRedelivery, now)
		}
	}
	q.handles = slices.DeleteFunc(q.handles, func(other *handle) bool { return other == h })
	if len(q.handles) == 0 {
		delete(registry.queues, h.config.Queue)
		q.queueState = queueState{} // frees the messages even if the handle stays reachable
	}
	q.dueWaiters.WakeAll()
	q.deadLetterWaiters.WakeAll()
	q.leaseLossWaiters.WakeAll()
	return nil
}
