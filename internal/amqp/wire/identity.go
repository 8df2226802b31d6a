package wire

import (
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/delayq/delayq"
)

// NewID returns a random message ID.
func NewID() (id delayq.ID) {
	_, _ = rand.Read(id[:]) // never fails
	return id
}

var lastSequence atomic.Uint64

// ReserveSequence returns the first of count consecutive sequence numbers. They are
// shared by the process's handles and follow real time, so that ties keep their
// order across handles, and approximately across processes.
func ReserveSequence(count int) uint64 {
	for {
		last := lastSequence.Load()
		first := max(last+1, uint64(time.Now().UnixNano()))
		if lastSequence.CompareAndSwap(last, first+uint64(count)) {
			return first
		}
	}
}
