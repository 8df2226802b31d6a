package keyindex

import (
	"iter"
	"slices"

	"github.com/delayq/delayq/internal/amqp/wire"
)

// chunkBytes is the size of a snapshot chunk. Other records are written between chunks.
const chunkBytes = 60 << 10

// Snapshot is a copy of an Index that can be read without the lock.
type Snapshot struct {
	View
	// Start is the snapshot's KeySnapshotStart record, and Position the number of bytes before it.
	Start    wire.Cursor
	Position int64
	// TrafficBytes is the size of what handles wrote, other than for compaction, since the previous snapshot.
	TrafficBytes int64

	token     wire.Token
	tentative []tentativeEntry
	finished  []finishedToken
	suspects  []Suspect

	consumedUntil int64
}

func (x *Index) takeSnapshot(token wire.Token) *Snapshot {
	s := &Snapshot{View: x.CloneView(), token: token, finished: slices.Clone(x.finishedOrder[max(len(x.finishedOrder)-minFinishedCount, 0):])}
	s.consumedUntil, s.suspects = x.consumedUntil, slices.Collect(x.ListSuspects())
	for _, entries := range x.tentative {
		s.tentative = append(s.tentative, entries...)
	}
	return s
}

// NewRecord returns the record of the given kind for the token, without content.
func (e *Entry) NewRecord(kind wire.KeyRecordKind) wire.KeyRecord {
	return wire.KeyRecord{Kind: kind, Token: e.Token, Key: e.Key, Due: e.Due, Seq: e.Seq, Offset: e.Offset, PositionKiB: e.PositionKiB}
}

// listEntries yields one record for each token. Live ones are in due order, which is the fastest to load.
func (s *Snapshot) listEntries(yield func(wire.KeyRecord) bool) {
	more := true
	s.live.Ascend(func(e *Entry) bool {
		r := e.NewRecord(wire.KeyLiveEntry)
		r.IsRecurring = s.IsRecurring(e)
		more = yield(r)
		return more
	})
	s.tombstones.Ascend(func(t tombstone) bool {
		r := wire.KeyRecord{Kind: wire.KeySupersededEntry, Token: t.token, Due: t.due}
		if t.mayBeLost {
			r.Condition = wire.IfSuspected
		}
		more = more && yield(r)
		return more
	})
	for _, suspect := range s.suspects {
		more = more && yield(suspect.NewRecord(wire.KeySuspect))
	}
	for _, t := range s.tentative {
		r := t.NewRecord(wire.KeyTentativeEntry)
		r.Condition, r.IsRecurring, r.Replaces = t.condition, t.isRecurring, t.replaces
		more = more && yield(r)
	}
	for _, f := range s.finished {
		more = more && yield(wire.KeyRecord{Kind: wire.KeyFinishedEntry, Token: f.token})
	}
}

// ListRecords yields the chunks of the snapshot and then its KeySnapshotEnd. They must be appended in that order.
func (s *Snapshot) ListRecords() iter.Seq[wire.KeyRecord] {
	return func(yield func(wire.KeyRecord) bool) {
		chunk := wire.KeyRecord{Kind: wire.KeySnapshotChunk, Token: s.token, Offset: s.Start.Offset - 1}
		for r := range s.listEntries {
			if chunk.Content = r.AppendTo(chunk.Content); len(chunk.Content) >= chunkBytes {
				if !yield(chunk) {
					return
				}
				chunk.Seq, chunk.Content = chunk.Seq+1, make([]byte, 0, chunkBytes+1024)
			}
		}
		_ = yield(chunk) && yield(wire.KeyRecord{Kind: wire.KeySnapshotEnd, Token: s.token, Due: s.consumedUntil, Seq: chunk.Seq + 1, Offset: s.Position})
	}
}

// loadEntry adds one record of a snapshot chunk.
func (x *Index) loadEntry(r *wire.KeyRecord) {
	switch location := (Location{r.Offset, r.PositionKiB}); r.Kind {
	case wire.KeyLiveEntry:
		x.addLive(wire.HashKey(r.Key), newEntry(r, location), r.IsRecurring)
	case wire.KeyTentativeEntry:
		x.addTentative(wire.HashKey(r.Key), r, location)
	case wire.KeySupersededEntry:
		x.tombstones.ReplaceOrInsert(tombstone{r.Due, r.Token, r.Condition == wire.IfSuspected})
	case wire.KeySuspect:
		x.addSuspect(r, x.now)
	case wire.KeyFinishedEntry:
		x.addFinished(r.Token)
	default:
	}
}
