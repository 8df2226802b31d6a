package keyindex

import (
	"encoding/binary"

	"github.com/delayq/delayq/internal/amqp/wire"
)

// Resolution is the state of a keyed message, or why that is not known yet.
type Resolution struct {
	State State
	// Pending means that the state depends on a sync that started at SyncStart.
	Pending   bool
	SyncStart int64
	// Err is set if the broker refuses that sync.
	Err error
}

// SyncTracker knows how current a reader of a key stream is. To know that it has
// seen every record written before some time, a reader appends a marker and reads
// up to it, which is a sync. The zero value has completed no sync.
type SyncTracker struct {
	syncCount uint64
	// pending is the sync in progress, or nil, and completed the last one that finished.
	pending   *keySync
	completed keySync
	// recentWrites holds this handle's latest writes, so that its own Cancel wins
	// even after the due time, without a sync for every message.
	recentWrites [1 << 12]recentWrite
}

// keySync is one sync. Once its marker is read, so is every record confirmed before start.
type keySync struct {
	marker wire.Token
	number uint64
	start  int64
}

// recentWrite is a write to a key, and the sync count when it was confirmed.
type recentWrite struct {
	key       wire.KeyHash
	syncCount uint64
}

// SyncCount returns how many syncs have started.
func (t *SyncTracker) SyncCount() uint64 { return t.syncCount }

// GetPendingMarker returns the marker that completes the sync in progress, if there is one.
func (t *SyncTracker) GetPendingMarker() (marker wire.Token, found bool) {
	if t.pending == nil {
		return marker, false
	}
	return t.pending.marker, true
}

// RenewPendingMarker gives the sync in progress, if there is one, a new marker.
func (t *SyncTracker) RenewPendingMarker() {
	if t.pending != nil {
		t.pending.marker = wire.NewToken()
	}
}

// Reset forgets the completed sync, when the reader starts again.
func (t *SyncTracker) Reset() { t.completed = keySync{} }

// RecordMarker reports whether a marker that was read completes the sync in progress.
func (t *SyncTracker) RecordMarker(marker wire.Token) bool {
	if t.pending == nil || marker != t.pending.marker {
		return false
	}
	t.completed, t.pending = *t.pending, nil
	return true
}

func (t *SyncTracker) getWriteSlot(key wire.KeyHash) *recentWrite {
	return &t.recentWrites[int(binary.BigEndian.Uint16(key[:]))%len(t.recentWrites)]
}

// RecordWrite records that the broker has confirmed this handle's write to a key.
func (t *SyncTracker) RecordWrite(key wire.KeyHash) {
	*t.getWriteSlot(key) = recentWrite{key, t.syncCount}
}

// IsCurrent reports whether a sync has completed that follows syncCount and the
// handle's own writes to key, and that started at or after notBefore.
func (t *SyncTracker) IsCurrent(key wire.KeyHash, syncCount uint64, notBefore int64) bool {
	if write := t.getWriteSlot(key); write.key == key {
		syncCount = max(syncCount, write.syncCount)
	}
	return t.completed.number > syncCount && t.completed.start >= notBefore
}

// StartSync starts a sync unless one is in progress. It returns when that sync
// started, and whether it is new, in which case its marker must be appended.
func (t *SyncTracker) StartSync(now int64) (start int64, isNew bool) {
	if isNew = t.pending == nil; isNew {
		t.syncCount++
		t.pending = &keySync{marker: wire.NewToken(), number: t.syncCount, start: now}
	}
	return t.pending.start, isNew
}
