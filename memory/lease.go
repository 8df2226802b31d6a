package memory

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/duequeue"
	"github.com/delayq/delayq/internal/lease"
	"github.com/delayq/delayq/internal/lifecycle"
)

type (
	// messageLease is one allocation for the list node, the Delivery, its Settler
	// and a body of up to 48 bytes.
	messageLease = lease.Lease[leaseState]
	leaseList    = lease.List[leaseState]
)

// leaseState identifies a leased message. The queue never reads the fields of
// delivery, because the caller may modify them.
type leaseState struct {
	delivery     delayq.Delivery
	handle       *handle
	due          int64
	seq          uint64
	ref          recordRef
	deadLettered bool
	hasHeader    bool
	isIndexed    bool // the lease is in handle.indexedLeases, not handle.leases
	inlineBody   [48]byte
}

func (q *queue) writeID(id *delayq.ID, rec record) {
	binary.BigEndian.PutUint64(id[:], q.idPrefix)
	binary.BigEndian.PutUint64(id[8:], rec.id())
}

// newLease returns a lease on rec, which e references, and the record's blob. The caller
// decodes the blob into the Delivery after it releases the lock.
func (q *queue) newLease(e entry, rec record) (l *messageLease, blob string) {
	l = new(messageLease)
	s, d := &l.Value, &l.Value.delivery
	s.due, s.seq, s.ref = e.At, e.Seq, e.Value
	d.Settler = (*settler)(l)
	q.writeID(&d.ID, rec)
	d.Due, d.Attempt = time.Unix(0, e.At), rec.attempt()
	if key := rec.key(); len(key) > 0 {
		if d.Key = string(key); rec.hasFlag(occurrenceFlag) {
			d.ID = lifecycle.DeriveOccurrenceID(d.Key)
		}
	}
	if rec.hasFlag(typeFlag) {
		d.Type = q.types.intern(rec.messageType())
	}
	if rec.hasFlag(blobFlag) {
		blob, s.hasHeader = q.records.readBlob(e.Value), rec.hasFlag(headerFlag)
	} else if body := rec.body(); len(body) > 0 {
		d.Body = append(s.inlineBody[:0], body...)
	}
	return l, blob
}

// leaseDeadLetter leases the oldest dead letter, or returns nil if there is none.
func (q *queue) leaseDeadLetter() (l *messageLease, blob string) {
	e, ok := q.deadLetters.Pop()
	if !ok {
		return nil, ""
	}
	l, blob = q.newLease(entry{At: e.Value.due, Seq: e.Seq, Value: e.Value.ref}, q.records.getRecord(e.Value.ref))
	s := &l.Value
	s.deadLettered, s.delivery.DeadLettered, s.delivery.Reason = true, true, e.Value.reason
	s.delivery.DeadLetteredAt = time.Unix(0, e.Value.deadLetteredAt)
	q.leasedDeadLetters[s.ref] = e.Value.deadLetterInfo
	return l, blob
}

// loadState fills state from a leased message. It returns the message's record,
// or nil if the message is superseded.
func (q *queue) loadState(s *leaseState, state *lifecycle.State) record {
	state.Due, state.DeadLettered = s.due, s.deadLettered
	rec := q.records.findRecord(s.ref, s.seq)
	if rec == nil {
		state.Superseded = true
	} else {
		state.Attempt, state.ExpiryCount = rec.attempt(), rec.expiryCount()
	}
	return rec
}

// applyDecision updates storage for a lease that was removed from its list at endTime.
func (q *queue) applyDecision(s *leaseState, rec record, decision *lifecycle.Decision, endTime int64) {
	if s.deadLettered {
		if decision.Action == lifecycle.ActionRequeue {
			q.pushDeadLetter(s, s.seq, q.leasedDeadLetters[s.ref])
		}
		delete(q.leasedDeadLetters, s.ref)
	} else if rec != nil { // supersedeRecord has counted a superseded message
		q.inFlightCount--
	}
	if s.isIndexed {
		q.leaseIndex.deleteLease(s)
	}
	switch decision.Action {
	case lifecycle.ActionNone, lifecycle.ActionDiscard: // applyKeyChanges frees superseded records
	case lifecycle.ActionRemove:
		q.releaseKey(s, rec)
		q.records.freeRecord(s.ref)
	case lifecycle.ActionRequeue:
		if !s.deadLettered {
			rec.setWaiting(decision.Attempt, decision.ExpiryCount)
			q.enqueueEntry(s.toEntry())
		}
	case lifecycle.ActionRedrive:
		if key := rec.key(); len(key) > 0 {
			q.keys.putKey(q.keys.hashKey(string(key)), s.ref)
		}
		fallthrough
	case lifecycle.ActionRetry:
		q.rescheduleRecord(s.ref, rec, decision.Due, decision.Attempt)
		if decision.ExpiryCount > 0 {
			rec.setWaiting(decision.Attempt, decision.ExpiryCount)
		}
	case lifecycle.ActionDeadLetter:
		q.releaseKey(s, rec)
		q.pushDeadLetter(s, q.assignSequence(rec), deadLetterInfo{decision.Reason, endTime})
	}
}

func (q *queue) pushDeadLetter(s *leaseState, seq uint64, info deadLetterInfo) {
	q.deadLetters.Push(duequeue.Entry[deadLetterEntry]{Seq: seq, Value: deadLetterEntry{ref: s.ref, due: s.due, deadLetterInfo: info}})
	q.deadLetterWaiters.Wake()
}

// releaseKey removes the key of rec from the index. Dead letters are not indexed.
func (q *queue) releaseKey(s *leaseState, rec record) {
	if key := rec.key(); len(key) > 0 && !s.deadLettered {
		q.keys.deleteRef(key, s.ref)
	}
}

// expireLeases ends the leases whose deadline is at or before now, earliest first.
func (q *queue) expireLeases(now int64) {
	for now >= q.nextExpiry {
		q.expireFirstLease(now)
	}
}

// expireFirstLease recomputes nextExpiry, and ends the earliest lease if it has expired.
func (q *queue) expireFirstLease(now int64) {
	q.applyKeyChanges()
	var earliest *leaseList
	q.nextExpiry = duequeue.Never
	for _, h := range q.handles {
		for _, leases := range h.getLeaseLists() {
			if deadline := leases.NextDeadline(); deadline < q.nextExpiry {
				earliest, q.nextExpiry = leases, deadline
			}
		}
	}
	if earliest == nil {
		return
	}
	if l := earliest.PopExpired(now); l != nil {
		q.endLease(&l.Value, lifecycle.DecideExpiry, q.nextExpiry)
	}
}

// endLease applies the result of decide to a lease that the caller did not settle.
func (q *queue) endLease(s *leaseState, decide func(lifecycle.State) lifecycle.Decision, endTime int64) {
	var state lifecycle.State
	rec := q.loadState(s, &state)
	decision := decide(state)
	q.applyDecision(s, rec, &decision, endTime)
}

// settler implements [delayq.Settler] on a lease without a second allocation.
type settler messageLease

func (s *settler) Settle(_ context.Context, o delayq.Outcome) error {
	l, h := (*messageLease)(s), s.Value.handle
	q := h.queue
	q.mu.Lock()
	now := q.refreshState()
	state := lifecycle.State{HandleClosed: h.closed, LeaseEnded: !l.IsListed()}
	var rec record
	if l.IsListed() {
		rec = q.loadState(&l.Value, &state)
	}
	decision := lifecycle.DecideSettlement(state, o, now)
	if decision.Action == lifecycle.ActionRedrive {
		decision = lifecycle.DecideRedrive(decision, q.findLiveRef(string(rec.key())) != noRef)
	}
	if decision.Action != lifecycle.ActionNone {
		leases := &h.leases
		if l.Value.isIndexed {
			leases = &h.indexedLeases
		}
		leases.Remove(l)
		// The only reader was this delivery, which has finished its copy.
		if decision.Action == lifecycle.ActionRemove && rec.hasFlag(blobFlag) && !rec.hasFlag(blobSharedFlag) {
			recycleBlob(q.records.getBlob(l.Value.ref))
		}
		q.applyDecision(&l.Value, rec, &decision, now)
	}
	q.mu.Unlock()
	return decision.Err
}
