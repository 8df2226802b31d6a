package sqlite

import (
	"slices"
	"sort"
	"time"

	"github.com/delayq/delayq/internal/duequeue"
	"github.com/delayq/delayq/internal/sqlite/store"
)

const (
	// prefetchLeadTime is how long before its due time a message causes an operation. It exceeds the time of two
	// slow transactions, and is less than store.PrefetchWindow, so that one operation leases several messages.
	prefetchLeadTime = int64(220 * time.Millisecond)
	maxPrefetchCount = 2048
)

// prefetchBuffer holds the messages that were leased before their due time, so that their delivery needs
// no write and does not wait for a sync or a checkpoint. It does no I/O, and the receiver's mutex guards it.
//
// A message that cannot be delivered at its due time is evicted: the next operation releases it, and
// then leases in delivery order as usual.
type prefetchBuffer struct {
	capacity int
	messages []store.LeasedMessage // in delivery order
	// evicted keeps its messages until an operation has committed their release.
	evicted []store.LeasedMessage
	// releasedCount is how many of them the current operation releases.
	releasedCount int
	// needsEviction means that the next operation must evict the messages that are due.
	needsEviction bool
	// barrier is the earliest due time that the current operation may lease. No message is delivered from that time on.
	barrier int64
	// isPrefetchBlocked means that the receiver's next event is not a message that can be prefetched.
	isPrefetchBlocked bool
	// recentDeliveries predicts how many messages the callers can take within store.PrefetchWindow.
	recentDeliveries recentCounter
}

func newPrefetchBuffer(deadLettered bool) prefetchBuffer {
	if deadLettered { // a dead letter has no due time to wait for
		return prefetchBuffer{barrier: store.Never}
	}
	return prefetchBuffer{capacity: maxPrefetchCount, barrier: store.Never}
}

func (b *prefetchBuffer) holdsLeases() bool { return len(b.messages)+len(b.evicted) > 0 }

// getFreeCount allows a message for each caller but one, and for each recent delivery. A single caller causes no prefetching.
func (b *prefetchBuffer) getFreeCount(callerCount int) int {
	if callerCount <= 1 {
		return 0
	}
	return min(callerCount-1+b.recentDeliveries.getTotal(), b.capacity) - len(b.messages)
}

// trim follows the cancellation of a waiter. It evicts the messages that the others cannot be expected to take.
func (b *prefetchBuffer) trim(waiterCount int) {
	if waiterCount > 0 {
		waiterCount += b.recentDeliveries.getTotal()
	}
	b.evict(min(waiterCount, len(b.messages)), len(b.messages))
}

// countDueBy returns the number of messages whose due time is at most t. They must be in delivery order.
func countDueBy(messages []store.LeasedMessage, t int64) int {
	return sort.Search(len(messages), func(i int) bool { return messages[i].Due.UnixNano() > t })
}

func (b *prefetchBuffer) needsRelease() bool { return b.needsEviction || len(b.evicted) > 0 }

// getOperationTime returns when the next operation must start. wakeTime is the earliest time at which there can be another message.
func (b *prefetchBuffer) getOperationTime(wakeTime int64, callerCount int) int64 {
	switch {
	case b.needsRelease():
		return duequeue.MinTime
	case callerCount == 0:
		return store.Never
	case b.getFreeCount(callerCount) > 0 && !b.isPrefetchBlocked && wakeTime != store.Never:
		return max(wakeTime, duequeue.MinTime+prefetchLeadTime) - prefetchLeadTime
	}
	return wakeTime
}

// beginOperation returns the messages to release, and the number to prefetch. nextDue is the earliest due time
// of the messages that are not leased. A repeated call releases the same messages again.
func (b *prefetchBuffer) beginOperation(callerCount int, now, nextDue int64) (evicted []store.LeasedMessage, prefetchCount int) {
	if b.needsRelease() || nextDue <= now {
		b.evict(0, countDueBy(b.messages, now))
	}
	if b.recentDeliveries.add(now, 0); !b.needsEviction {
		prefetchCount = b.getFreeCount(callerCount)
	}
	b.needsEviction, b.releasedCount, b.barrier = false, len(b.evicted), nextDue
	for i := range b.evicted {
		b.barrier = min(b.barrier, b.evicted[i].Due.UnixNano())
	}
	return b.evicted, prefetchCount
}

func (b *prefetchBuffer) evict(start, end int) {
	b.evicted = append(b.evicted, b.messages[start:end]...)
	b.messages = slices.Delete(b.messages, start, end)
}

// endOperation adds the messages that the operation has prefetched.
func (b *prefetchBuffer) endOperation(prefetched []store.LeasedMessage, areEvictedReleased bool) {
	if areEvictedReleased {
		b.evicted = slices.Delete(b.evicted, 0, b.releasedCount)
	}
	if len(b.evicted) > 0 { // they may precede the other messages
		b.needsEviction = true
	}
	b.barrier, b.releasedCount = store.Never, 0
	if len(prefetched) > 0 {
		// Only the end of the buffer can overlap them, and sorting all of it would delay deliveries.
		start, _ := slices.BinarySearchFunc(b.messages, prefetched[0], store.CompareDeliveryOrder)
		// A lease can be revoked before its due time, and its message prefetched again. The new lease then replaces it.
		merged := slices.Concat(prefetched, b.messages[start:])
		slices.SortStableFunc(merged, store.CompareDeliveryOrder)
		merged = slices.CompactFunc(merged, func(x, y store.LeasedMessage) bool { return store.CompareDeliveryOrder(x, y) == 0 })
		b.messages = append(b.messages[:start], merged...)
	}
}

// getDeliveryTime returns when listDeliverable will return a message, unless the buffer changes.
func (b *prefetchBuffer) getDeliveryTime() int64 {
	if deliverable := b.listDeliverable(store.Never); len(deliverable) > 0 {
		return deliverable[0].Due.UnixNano()
	}
	return store.Never
}

// listDeliverable returns the first messages, up to the last that is due. The slice is valid until the buffer changes.
func (b *prefetchBuffer) listDeliverable(now int64) []store.LeasedMessage {
	if b.needsEviction {
		return nil
	}
	return b.messages[:countDueBy(b.messages, min(now, b.barrier-1))]
}

// take removes m if it is the next deliverable message.
func (b *prefetchBuffer) take(m *store.LeasedMessage) bool {
	deliverable := b.listDeliverable(store.Never)
	if len(deliverable) == 0 || deliverable[0].Lease != m.Lease {
		return false
	}
	b.messages[0], b.messages = store.LeasedMessage{}, b.messages[1:]
	return true
}
