package memory

import (
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/duequeue"
)

// queue is the state that handles with the same name share. Its methods require mu.
type queue struct {
	clock    clock.Clock
	idPrefix uint64 // the first 8 bytes of every message ID; random for each queue

	mu                sync.Mutex
	handles           []*handle // those that are open
	dueWaiters        duequeue.DeadlineCond
	deadLetterWaiters duequeue.DeadlineCond
	leaseLossWaiters  duequeue.DeadlineCond
	queueState
}

// queueState stores the messages. Each message is one record, referenced by exactly one of
// dueIndex, deadLetters and a lease.
type queueState struct {
	records           slabAllocator
	keys              keyIndex
	pendingKeyChanges []keyChange // not yet applied to keys
	dueIndex          dueIndex
	deadLetters       duequeue.Queue[deadLetterEntry] // ordered by Seq only
	seq               uint64                          // the last assigned sequence number

	types typeCache

	inFlightCount int // excludes superseded messages
	leaseIndex    leaseIndex
	// leasedDeadLetters is outside leaseState to keep that allocation small.
	leasedDeadLetters map[recordRef]deadLetterInfo
	// nextExpiry is a lower bound on the earliest lease deadline.
	nextExpiry int64
}

type deadLetterEntry struct {
	ref recordRef
	due int64
	deadLetterInfo
}

type deadLetterInfo struct {
	reason         string
	deadLetteredAt int64
}

func newQueue(clk clock.Clock) *queue {
	q := &queue{clock: clk, idPrefix: rand.Uint64()}
	q.keys = newKeyIndex(&q.records)
	q.dueIndex.records, q.dueIndex.keys, q.dueIndex.Purge = &q.records, &q.keys, q.dueIndex.purgeEntries
	q.leasedDeadLetters = map[recordRef]deadLetterInfo{}
	q.nextExpiry = duequeue.Never
	return q
}

// refreshState applies pending key changes and lease expiries, and returns the current
// time.
func (q *queue) refreshState() int64 {
	if len(q.pendingKeyChanges) > 0 {
		q.applyKeyChanges()
	}
	now := q.clock.Now().UnixNano()
	q.expireLeases(now)
	return now
}

// checkCapacity returns ErrFull if msgs would grow the queue beyond maxBytes. It subtracts
// the messages that msgs replace, so a full queue can still replace a key, and it ignores
// the messages that IfAbsent skips.
func (q *queue) checkCapacity(msgs []delayq.Message, blobs []string, maxBytes int64) error {
	q.applyKeyChanges()
	var growth int64
	addedCount := 0
	sizeByKey := map[string]int64{}
	for i := range msgs {
		m := &msgs[i]
		size := computeMessageSize(m, blobs[i])
		if m.Key != "" {
			previousSize, isLive := sizeByKey[m.Key]
			if old := q.findLiveRef(m.Key); !isLive && old != noRef {
				previousSize, isLive = q.records.getSize(old), true
			}
			if isLive && m.IfAbsent {
				continue
			}
			growth -= previousSize
			sizeByKey[m.Key] = size
		}
		growth += size
		addedCount++
	}
	if growth > max(maxBytes-q.records.usedBytes, 0) {
		return fmt.Errorf("%w: the queue uses %d bytes, and %d more would exceed max_bytes of %d",
			delayq.ErrFull, q.records.usedBytes, growth, maxBytes)
	}
	if addedCount > 0 && !q.records.hasCapacity(addedCount) {
		return fmt.Errorf("%w: cannot allocate %d records: the page count is too close to the limit of %d pages", delayq.ErrFull, addedCount, maxPages)
	}
	return nil
}

func (q *queue) addMessage(m *delayq.Message, blob string, due int64) {
	q.seq++
	r := q.records.addRecord(q.seq, due, m, blob)
	q.enqueueEntry(entry{At: due, Seq: q.seq, Value: r})
	if m.Key != "" {
		q.changeKey(m.Key, r)
	}
}

// rescheduleRecord makes rec, which is at r, wait until due with a new sequence number.
// That invalidates any entry or lease that references it.
func (q *queue) rescheduleRecord(r recordRef, rec record, due int64, attempt int) {
	rec.setWaiting(attempt, 0)
	if len(rec.key()) > 0 {
		rec.setDue(due)
	}
	q.enqueueEntry(entry{At: due, Seq: q.assignSequence(rec), Value: r})
}

// enqueueEntry adds e to dueIndex. Its record must be in stateWaiting.
func (q *queue) enqueueEntry(e entry) {
	q.dueIndex.Push(e)
	if q.dueWaiters.WaiterCount() > 0 {
		if first, _ := q.dueIndex.peekLiveEntry(); first.Seq == e.Seq {
			q.dueWaiters.Wake()
		}
	}
}

// assignSequence assigns the next sequence number to rec, which orders it last among
// records with the same due time.
func (q *queue) assignSequence(rec record) uint64 {
	q.seq++
	rec.setSeq(q.seq)
	return q.seq
}
