package memory

import "github.com/delayq/delayq/internal/duequeue"

// prefetchBatchSize is the number of records loaded into the CPU cache together.
const prefetchBatchSize = 32

// entry is a record's due time and sequence number. It is cancelled if the record's
// sequence number differs.
type entry = duequeue.Entry[recordRef]

// dueIndex orders the messages that are neither leased nor dead-lettered. A cancelled entry
// stays until it reaches the head or its bucket is purged.
type dueIndex struct {
	duequeue.Queue[recordRef]
	records *slabAllocator
	keys    *keyIndex
	// listingCount is the number of listings that have copied entries and not yet read their
	// records. No record moves while there is one.
	listingCount      int
	mayMoveRecords    bool
	popsUntilPrefetch int // prefetchEntries runs when this becomes negative
}

// peekLiveEntry returns the first live entry and its record, or an entry whose At is Never.
func (x *dueIndex) peekLiveEntry() (entry, record) {
	for x.Len() > 0 {
		e, _ := x.Peek()
		if rec := x.records.findRecord(e.Value, e.Seq); rec != nil {
			return e, rec
		}
		x.DiscardFirst()
	}
	return entry{At: duequeue.Never}, nil
}

// popDueEntry removes the first entry if it is due at now, and returns it with its record.
// Otherwise it returns an entry whose At is the next due time, and nil.
func (x *dueIndex) popDueEntry(now int64) (entry, record) {
	e, rec := x.peekLiveEntry()
	if e.At > now {
		return e, nil
	}
	rec.setState(stateUnindexed)
	x.Pop()
	if x.popsUntilPrefetch--; x.popsUntilPrefetch < 0 && x.Len() > 0 {
		x.prefetchEntries()
	}
	return e, rec
}

// prefetchEntries loads the records of the next entries in one loop, so that their cache
// misses overlap.
func (x *dueIndex) prefetchEntries() {
	next := x.PeekUpcoming()
	next = next[:min(len(next), prefetchBatchSize)]
	x.popsUntilPrefetch = len(next)
	x.records.prefetchRecords(next)
}

// markCancelled follows the end of a waiting record's sequence number. It may move any other
// waiting record, so the caller must not keep one across the call.
func (x *dueIndex) markCancelled(due int64, seq uint64) {
	x.mayMoveRecords = x.listingCount == 0
	x.MarkDeleted(due, seq)
	x.mayMoveRecords = false
}

// purgeEntries removes the cancelled entries. It also moves each remaining record out of a page
// that is mostly free, so that a few records do not retain the memory of many cancelled ones.
func (x *dueIndex) purgeEntries(entries []entry) []entry {
	x.records.prefetchRecords(entries)
	live := entries[:0]
	for _, e := range entries {
		rec := x.records.findRecord(e.Value, e.Seq)
		if rec == nil {
			continue
		}
		if x.mayMoveRecords && x.records.shouldMoveRecord(e.Value) {
			e.Value = x.moveRecord(e.Value, rec.key())
		}
		live = append(live, e)
	}
	return live
}

// moveRecord returns the new reference of the record at r.
func (x *dueIndex) moveRecord(r recordRef, key []byte) recordRef {
	if len(key) == 0 {
		return x.records.moveRecord(r)
	}
	if b := x.keys.findBucketByRef(key, r); b != nil { // otherwise a pending key change references r
		r = x.records.moveRecord(r)
		b.ref = r
	}
	return r
}
