package memory

import "hash/maphash"

const (
	// shardBits makes each table small enough to resize in under a millisecond with 10,000,000 keys.
	shardBits      = 8
	minBucketCount = 4
)

// bucket is a hash table entry. It is empty if ref is noRef.
type bucket struct {
	hash uint32
	ref  recordRef
}

// keyIndex maps a key to its waiting or in-flight message. Unlike a Go map it stores no
// pointers and no copy of the key, and it shrinks.
type keyIndex struct {
	records *slabAllocator
	seed    maphash.Seed
	tables  *[1 << shardBits]keyTable // selected by the high bits of a hash; nil before the first use
	count   int
}

func newKeyIndex(s *slabAllocator) keyIndex { return keyIndex{records: s, seed: maphash.MakeSeed()} }

type hashedKey struct {
	text string
	hash uint32
}

func (k *keyIndex) hashKey(key string) hashedKey {
	return hashedKey{key, uint32(maphash.String(k.seed, key))}
}

func (k *keyIndex) getTable(hash uint32) *keyTable {
	if k.tables == nil {
		k.allocateTables()
	}
	return &k.tables[hash>>(32-shardBits)]
}

func (k *keyIndex) allocateTables() {
	k.tables = new([1 << shardBits]keyTable)
	buckets := make([]bucket, minBucketCount<<shardBits)
	for i := range k.tables {
		k.tables[i].buckets = buckets[i*minBucketCount:][:minBucketCount]
	}
}

// getInitialBucket returns the first bucket in the probe sequence of key.
func (k *keyIndex) getInitialBucket(key hashedKey) bucket {
	t := k.getTable(key.hash)
	return t.buckets[key.hash&uint32(len(t.buckets)-1)]
}

// findByHash is findRef without the key comparison. It reads no record.
func (k *keyIndex) findByHash(key hashedKey) recordRef {
	t := k.getTable(key.hash)
	return t.buckets[t.probe(key.hash, func(b bucket) bool { return b.hash == key.hash })].ref
}

// findBucket returns the bucket with key, or the empty bucket that ends its probe sequence.
func (k *keyIndex) findBucket(key hashedKey) (t *keyTable, index uint32) {
	t = k.getTable(key.hash)
	return t, t.probe(key.hash, func(b bucket) bool {
		return b.hash == key.hash && string(k.records.getRecord(b.ref).key()) == key.text
	})
}

// findBucketByRef returns the bucket that maps key to r, or nil.
func (k *keyIndex) findBucketByRef(key []byte, r recordRef) *bucket {
	if t, i := k.probeForRef(key, r); t.buckets[i].ref == r {
		return &t.buckets[i]
	}
	return nil
}

func (k *keyIndex) probeForRef(key []byte, r recordRef) (t *keyTable, index uint32) {
	hash := uint32(maphash.Bytes(k.seed, key))
	t = k.getTable(hash)
	return t, t.probe(hash, func(b bucket) bool { return b.ref == r })
}

func (k *keyIndex) findRef(key hashedKey) recordRef {
	t, i := k.findBucket(key)
	return t.buckets[i].ref
}

// putKey maps key to r, and returns the previous reference or noRef.
func (k *keyIndex) putKey(key hashedKey, r recordRef) recordRef {
	t, i := k.findBucket(key)
	old := t.buckets[i].ref
	if old == noRef {
		k.count++
		t.fillBucket(i, bucket{key.hash, r})
	} else {
		t.buckets[i].ref = r
	}
	return old
}

// deleteKey removes key, and returns its reference or noRef.
func (k *keyIndex) deleteKey(key hashedKey) recordRef {
	t, i := k.findBucket(key)
	old := t.buckets[i].ref
	if old != noRef {
		k.count--
		t.clearBucket(i)
	}
	return old
}

// deleteRef removes key, which must map to r.
func (k *keyIndex) deleteRef(key []byte, r recordRef) {
	t, i := k.probeForRef(key, r)
	k.count--
	t.clearBucket(i)
}
