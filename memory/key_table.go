package memory

// keyTable is a hash table with linear probing.
type keyTable struct {
	buckets []bucket // the length is a power of two; the load factor is at most 0.75
	count   int
}

// probe returns the index of the first bucket in the probe sequence of hash that is empty or matches.
func (t *keyTable) probe(hash uint32, matches func(bucket) bool) uint32 {
	mask := uint32(len(t.buckets) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		if b := t.buckets[i]; b.ref == noRef || matches(b) {
			return i
		}
	}
}

func (t *keyTable) fillBucket(emptyIndex uint32, b bucket) {
	t.buckets[emptyIndex] = b
	if t.count++; t.count > len(t.buckets)/4*3 {
		t.resize(len(t.buckets) * 2)
	}
}

// clearBucket uses backward-shift deletion.
func (t *keyTable) clearBucket(emptyIndex uint32) {
	buckets, mask := t.buckets, uint32(len(t.buckets)-1)
	for i := (emptyIndex + 1) & mask; buckets[i].ref != noRef; i = (i + 1) & mask {
		if (i-buckets[i].hash)&mask >= (i-emptyIndex)&mask {
			buckets[emptyIndex], emptyIndex = buckets[i], i
		}
	}
	buckets[emptyIndex] = bucket{}
	if t.count--; t.count < len(buckets)/16 {
		t.resize(len(buckets) / 4)
	}
}

func (t *keyTable) resize(bucketCount int) {
	old := t.buckets
	t.buckets = make([]bucket, bucketCount)
	for _, b := range old {
		if b.ref != noRef {
			t.buckets[t.probe(b.hash, func(bucket) bool { return false })] = b
		}
	}
}
