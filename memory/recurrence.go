package memory

import (
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/lifecycle"
)

// getRecurrence requires a record with cronFlag.
func (r record) getRecurrence() lifecycle.Recurrence {
	return lifecycle.Recurrence{Cron: string(r.cron()), Instant: r.instant(), Due: r.due()}
}

// addSchedule is addMessage for a message with a Cron.
func (q *queue) addSchedule(m *delayq.Message, blob string, now time.Time) {
	var live lifecycle.Recurrence
	var liveID uint64
	if r := q.findLiveRef(m.Key); r != noRef {
		if rec := q.records.getRecord(r); rec.hasFlag(cronFlag) {
			live, liveID = rec.getRecurrence(), rec.id()
		}
	}
	state, isSameSchedule := lifecycle.DecideRegistration(m, live, now)
	q.addMessage(m, blob, state.Due)
	rec := q.records.getRecord(q.findLiveRef(m.Key))
	if rec.setInstant(state.Instant); isSameSchedule {
		rec.setID(liveID)
	}
}

// advanceSchedule applies lifecycle.DecideAdvance to rec, whose entry e was removed from dueIndex.
func (q *queue) advanceSchedule(e entry, rec record, now int64) {
	advance := lifecycle.DecideAdvance(string(rec.key()), rec.getRecurrence(), now)
	rec.setInstant(advance.Next.Instant)
	q.rescheduleRecord(e.Value, rec, advance.Next.Due, 1)
	// An occurrence may exceed max_bytes, so that a full queue still runs its schedules.
	if advance.Err != nil || q.findLiveRef(advance.OccurrenceKey) != noRef || !q.records.hasCapacity(1) {
		return
	}
	m, blob := delayq.Message{Key: advance.OccurrenceKey, Type: string(rec.messageType()), Body: rec.body()}, ""
	if rec.hasFlag(blobFlag) {
		blob = q.records.getBlob(e.Value)
	}
	r := q.records.addRecord(e.Seq, advance.OccurrenceDue, &m, blob)
	q.records.getRecord(r).fields()[flagsOffset] |= occurrenceFlag | blobSharedFlag | rec.fields()[flagsOffset]&headerFlag
	q.enqueueEntry(entry{At: advance.OccurrenceDue, Seq: e.Seq, Value: r})
	q.keys.putKey(q.keys.hashKey(m.Key), r)
}
