package memory

import (
	"context"
	"math"
	"runtime"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
)

const (
	// Pages start at firstPageSize messages and double maxPageDoublings times.
	firstPageSize, maxPageDoublings = 128, 5
	// maxPageBlobBytes is the total blob size at which a page ends.
	maxPageBlobBytes = 4 << 20
	// recordBatchSize is the maximum number of records that a listing reads while it holds the lock.
	recordBatchSize = 256
)

// listing is the buffers of one ListMessages call. Its pages reuse them, because a garbage
// collection of a large queue delays deliveries more than the listing does.
type listing struct {
	live            entryRange[recordRef]
	dead            entryRange[deadLetterEntry]
	deadEntries     []entry
	deadLetterInfos []deadLetterInfo // one for each of deadEntries
	snapshots       []snapshot
	recordBuffer    []byte
	messages        []driver.ListedMessage
}

// ListMessages copies the next few thousand entries from every index under one lock, so it
// finds a message exactly once even if the message moves between indexes. It sorts the entries
// without the lock, and then copies, in batches, the records that still exist and match.
func (h *handle) ListMessages(_ context.Context, query *driver.ListQuery) (driver.Page, error) {
	l, ok := query.DriverState.(*listing)
	if ok {
		runtime.Gosched() // otherwise a receiver may wait for the scheduler to preempt a long listing
	} else {
		l = new(listing)
		query.DriverState = l
	}
	if query.State == delayq.StateDead {
		return h.listDeadLetters(l, query)
	}
	return h.listLiveMessages(l, query)
}

func (h *handle) listLiveMessages(l *listing, query *driver.ListQuery) (driver.Page, error) {
	q, r := h.queue, &l.live
	if !h.lockIfOpen() {
		return driver.Page{}, delayq.ErrClosed
	}
	now, after, lastDue := q.refreshState(), query.After, query.DueBefore
	if !q.indexLeases() {
		q.mu.Unlock()
		return driver.Page{Next: after}, nil
	}
	if query.State == delayq.StateWaiting && after.Time <= now {
		after = driver.Position{Time: now, Seq: math.MaxUint64}
	} else if query.State == delayq.StateReady {
		lastDue = min(lastDue, now)
	}
	r.reset()
	r.addIndex(q.leaseIndex.appendEntriesAfter(r.entries, after))
	if query.State != delayq.StateInFlight {
		r.addIndex(q.dueIndex.AppendEntriesAfter(r.entries, after.Time, after.Seq))
	}
	q.dueIndex.listingCount++
	q.mu.Unlock()
	defer func() {
		q.mu.Lock()
		q.dueIndex.listingCount--
		q.mu.Unlock()
	}()
	return h.readPage(l, query, driver.Page{Next: r.end, IsLast: r.isLast || r.end.Time > lastDue}, r.sortEntries())
}

func (h *handle) listDeadLetters(l *listing, query *driver.ListQuery) (driver.Page, error) {
	q, r := h.queue, &l.dead
	if !h.lockIfOpen() {
		return driver.Page{}, delayq.ErrClosed
	}
	q.refreshState()
	r.reset()
	r.addIndex(q.deadLetters.AppendEntriesAfter(r.entries, query.After.Time, query.After.Seq))
	q.mu.Unlock()

	l.deadEntries, l.deadLetterInfos = l.deadEntries[:0], l.deadLetterInfos[:0]
	for _, e := range r.sortEntries() {
		l.deadEntries = append(l.deadEntries, entry{At: e.Value.due, Seq: e.Seq, Value: e.Value.ref})
		l.deadLetterInfos = append(l.deadLetterInfos, e.Value.deadLetterInfo)
	}
	return h.readPage(l, query, driver.Page{Next: r.end, IsLast: r.isLast}, l.deadEntries)
}

// readPage adds the messages of entries that still exist and match query to page. If they do
// not all fit, it ends the page after the last one that does.
func (h *handle) readPage(l *listing, query *driver.ListQuery, page driver.Page, entries []entry) (driver.Page, error) {
	pageSize, blobBytes := firstPageSize<<min(query.PageIndex, maxPageDoublings), 0
	clear(l.messages) // releases the previous page's bodies
	l.messages = l.messages[:0]
	for start := 0; start < len(entries); start += recordBatchSize {
		if !h.takeSnapshots(l, query, entries[:min(start+recordBatchSize, len(entries))], start) {
			return driver.Page{}, delayq.ErrClosed
		}
		for i := range l.snapshots {
			s := &l.snapshots[i]
			l.messages = append(l.messages, driver.ListedMessage{MessageInfo: h.queue.decodeSnapshot(s), Position: s.getPosition()})
			if blobBytes += len(s.blob); len(l.messages) == pageSize || blobBytes >= maxPageBlobBytes {
				return driver.Page{Messages: l.messages, Next: s.getPosition()}, nil
			}
		}
	}
	page.Messages = l.messages
	return page, nil
}

// takeSnapshots sets l.snapshots to the messages of entries[start:] that still exist and
// match query. It returns false if the handle is closed.
func (h *handle) takeSnapshots(l *listing, query *driver.ListQuery, entries []entry, start int) bool {
	clear(l.snapshots)
	l.snapshots, l.recordBuffer = l.snapshots[:0], l.recordBuffer[:0]
	q := h.queue
	if !h.lockIfOpen() {
		return false
	}
	now := q.refreshState()
	q.records.prefetchRecords(entries[start:])
	for i, e := range entries[start:] {
		rec := q.records.findRecord(e.Value, e.Seq)
		if rec == nil || (query.Recurring && !rec.hasFlag(cronFlag)) {
			continue
		}
		state, info := getLiveState(rec, e.At, now), deadLetterInfo{}
		if query.State == delayq.StateDead {
			state, info = delayq.StateDead, l.deadLetterInfos[start+i]
		}
		if query.Matches(string(rec.key()), state, e.At) {
			s, buffer := q.takeSnapshot(l.recordBuffer, e.Value, e.At, state, info)
			l.snapshots, l.recordBuffer = append(l.snapshots, s), buffer
		}
	}
	q.mu.Unlock()
	return true
}

func (s *snapshot) getPosition() driver.Position {
	if s.state == delayq.StateDead {
		return driver.Position{Seq: s.record.seq()}
	}
	return driver.Position{Time: s.due, Seq: s.record.seq()}
}
