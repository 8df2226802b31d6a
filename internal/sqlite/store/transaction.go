package store

import (
	"iter"
	"math"
)

// Never is a time after every due time and deadline.
const Never = math.MaxInt64

// Transaction is the operations of one write transaction. It reads the row of each queue
// once, and writes it once in Flush.
type Transaction struct {
	*Statements
	queues []*Queue
	// lastSeq is the last sequence number that any queue of the file has used.
	lastSeq int64
}

// Queue is one queue within a Transaction.
type Queue struct {
	*Statements
	id      int64
	lastSeq *int64
	// nextExpiry is no later than the earliest deadline of a lease.
	nextExpiry int64
	// wakeTime is the earliest time at which the changes can give a blocked receiver work.
	wakeTime int64
	// liveDelta and deadDelta are the changes to the counts.
	liveDelta, deadDelta int
	usedSequence         bool
}

// NewTransaction needs statements that hold the write lock.
func NewTransaction(s *Statements) *Transaction { return &Transaction{Statements: s} }

const selectNextExpiry = `SELECT ifnull(min(lease_deadline), 9223372036854775807) FROM` + fromLeased + whereLeased

// GetQueue returns the queue, with the leases ended that have expired by now.
func (t *Transaction) GetQueue(id QueueID, now int64) *Queue {
	q := t.loadQueue(id)
	if q.nextExpiry <= now {
		q.expireLeases(now)
	}
	return q
}

func (t *Transaction) loadQueue(id QueueID) *Queue {
	for _, q := range t.queues {
		if q.id == id.Number {
			return q
		}
	}
	q := &Queue{Statements: t.Statements, id: id.Number, lastSeq: &t.lastSeq, nextExpiry: Never, wakeTime: Never}
	var version int
	var lastSeq int64
	if !t.NewQuery(`SELECT (SELECT version FROM delayq_schema), (SELECT max(last_seq) FROM delayq_queues), (`+selectNextExpiry+`)
		FROM delayq_queues WHERE id = ?1 AND uid = ?2`, id.Number, id.UID).ScanRow(&version, &lastSeq, &q.nextExpiry) {
		t.Fail(ErrNoQueue)
	}
	t.checkSchemaVersion(version)
	t.queues, t.lastSeq = append(t.queues, q), max(t.lastSeq, lastSeq)
	return q
}

// Flush must precede the commit.
func (t *Transaction) Flush() {
	for _, q := range t.queues {
		if q.usedSequence || q.liveDelta != 0 || q.deadDelta != 0 {
			t.Exec(`UPDATE delayq_queues SET last_seq = ?, live_count = live_count + ?, dead_count = dead_count + ? WHERE id = ?`,
				t.lastSeq, q.liveDelta, q.deadDelta, q.id)
		}
	}
}

// ListWakeTimes yields, by queue number, the earliest time at which the changes can give a blocked receiver work.
func (t *Transaction) ListWakeTimes() iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		for _, q := range t.queues {
			if q.wakeTime != Never && !yield(q.id, q.wakeTime) {
				return
			}
		}
	}
}

// ReserveSequence returns the next sequence number. None is used twice in a file.
func (q *Queue) ReserveSequence() int64 {
	*q.lastSeq++
	q.usedSequence = true
	return *q.lastSeq
}

// addCount records that count messages were added, or removed if it is negative.
func (q *Queue) addCount(isDead bool, count int) {
	if isDead {
		q.deadDelta += count
	} else {
		q.liveDelta += count
	}
}

func (q *Queue) wakeReceiversAt(t int64) { q.wakeTime = min(q.wakeTime, t) }

// AcquireWriteLock must come first in a transaction that may not hold the lock. SQLite does
// not wait for the lock in a transaction that has already read.
func (t *Transaction) AcquireWriteLock(id QueueID) {
	t.Exec(`UPDATE delayq_queues SET uid = uid WHERE id = ?`, id.Number)
}
