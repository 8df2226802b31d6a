package keyindex

import (
	"encoding/binary"

	"github.com/delayq/delayq/internal/amqp/wire"
)

const (
	minBucketCount = 64
	// growthFactor is large, because growing hashes every key again.
	growthFactor = 4
	// maxLoadFactor is the most entries for each bucket.
	maxLoadFactor = 2
)

// keyTable is a chained hash table of entries. It takes about 8 bytes for each, where a map takes 36.
type keyTable struct {
	buckets    []*Entry
	entryCount int
}

func (t *keyTable) getBucket(hash wire.KeyHash) **Entry {
	if t.buckets == nil {
		t.buckets = make([]*Entry, minBucketCount)
	}
	return &t.buckets[binary.LittleEndian.Uint64(hash[:])&uint64(len(t.buckets)-1)]
}

// findEntry returns the entry in hash's bucket that matches, or nil.
func (t *keyTable) findEntry(hash wire.KeyHash, matches func(*Entry) bool) *Entry {
	e := *t.getBucket(hash)
	for e != nil && !matches(e) {
		e = e.next
	}
	return e
}

func (t *keyTable) addEntry(hash wire.KeyHash, e *Entry) {
	t.linkEntry(hash, e)
	if t.entryCount++; t.entryCount <= maxLoadFactor*len(t.buckets) {
		return
	}
	previous := t.buckets
	t.buckets = make([]*Entry, growthFactor*len(previous))
	for _, e := range previous {
		for e != nil {
			next := e.next
			t.linkEntry(wire.HashKey(e.Key), e)
			e = next
		}
	}
}

func (t *keyTable) linkEntry(hash wire.KeyHash, e *Entry) {
	bucket := t.getBucket(hash)
	e.next, *bucket = *bucket, e
}

func (t *keyTable) removeEntry(hash wire.KeyHash, e *Entry) {
	link := t.getBucket(hash)
	for *link != e {
		link = &(*link).next
	}
	*link = e.next
	t.entryCount--
}
