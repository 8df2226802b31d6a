package delayq

import (
	"encoding/binary"
	"slices"
	"sync"
)

// runningIDs is the messages whose handlers are running, so that a redelivery can wait for the
// earlier attempt to return. It is a hash table with a lock for each bucket.
type runningIDs []idBucket

type idBucket struct {
	mu      sync.Mutex
	entries []idEntry
	_       [32]byte // padding to a cache line
}

type idEntry struct {
	id      ID
	attempt *attempt
	removed chan struct{} // made by the first attempt that waits
}

// newRunningIDs returns nil for a single slot, in which no attempts overlap.
func newRunningIDs(slotCount int) runningIDs {
	if slotCount == 1 {
		return nil
	}
	return make(runningIDs, slotCount)
}

func (r runningIDs) getBucket(id ID) *idBucket {
	return &r[binary.BigEndian.Uint32(id[12:])%uint32(len(r))]
}

// addID records that a runs the message id, and returns nil. If another attempt does, it
// returns a channel that is closed when that has finished.
func (r runningIDs) addID(id ID, a *attempt) (removed <-chan struct{}) {
	b := r.getBucket(id)
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.entries {
		if e := &b.entries[i]; e.id == id {
			if e.removed == nil {
				e.removed = make(chan struct{})
			}
			return e.removed
		}
	}
	b.entries = append(b.entries, idEntry{id: id, attempt: a})
	return nil
}

// removeID removes the entry of a, if it has one.
func (r runningIDs) removeID(id ID, a *attempt) {
	b := r.getBucket(id)
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.entries {
		if e := &b.entries[i]; e.attempt == a {
			if e.removed != nil {
				close(e.removed)
			}
			b.entries = slices.Delete(b.entries, i, i+1)
			return
		}
	}
}
