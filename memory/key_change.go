package memory

const (
	// keyBatchingThreshold is approximately the key count at which the index exceeds the CPU
	// cache.
	keyBatchingThreshold = 1 << 14
	// keyChangeBatchSize is the maximum number of deferred key changes.
	keyChangeBatchSize = 32
)

// keyChange assigns key to a record, or cancels key if ref is noRef.
type keyChange struct {
	key hashedKey
	ref recordRef
}

// changeKey applies a key change, or defers it if the index has at least
// keyBatchingThreshold keys and no caller is in AwaitLeaseLoss. At that size each change has two
// dependent cache misses, which a batch overlaps. Code that reads key state must call
// applyKeyChanges first.
func (q *queue) changeKey(key string, r recordRef) {
	q.pendingKeyChanges = append(q.pendingKeyChanges, keyChange{key: q.keys.hashKey(key), ref: r})
	if q.keys.count < keyBatchingThreshold || q.leaseLossWaiters.WaiterCount() > 0 {
		q.applyKeyChanges()
	} else if len(q.pendingKeyChanges) == keyChangeBatchSize {
		q.prefetchKeyChanges()
		q.applyKeyChanges()
	}
}

// prefetchKeyChanges loads the buckets, and then the records, of the pending changes into
// the CPU cache.
func (q *queue) prefetchKeyChanges() {
	var found [keyChangeBatchSize]entry
	for i := range q.pendingKeyChanges {
		found[i].Value = q.keys.getInitialBucket(q.pendingKeyChanges[i].key).ref
	}
	foundCount := 0
	for i := range q.pendingKeyChanges {
		if r := q.keys.findByHash(q.pendingKeyChanges[i].key); found[i].Value != noRef && r != noRef {
			found[foundCount].Value = r
			foundCount++
		}
	}
	q.records.prefetchRecords(found[:foundCount])
}

// findLiveRef returns the record of the live message with key, or noRef.
func (q *queue) findLiveRef(key string) recordRef {
	q.applyKeyChanges()
	return q.keys.findRef(q.keys.hashKey(key))
}

// supersedeRecord calls invalidate, which must free the live keyed record rec or give it a new
// sequence number. Its entry or lease detects that later, because the number no longer matches.
func (q *queue) supersedeRecord(rec record, invalidate func()) {
	state, due, seq := rec.state(), rec.due(), rec.seq()
	invalidate()
	if state == stateWaiting {
		q.dueIndex.markCancelled(due, seq)
	} else {
		q.inFlightCount--
		q.leaseLossWaiters.WakeAll()
	}
}

func (q *queue) applyKeyChanges() {
	for i := range q.pendingKeyChanges {
		c := &q.pendingKeyChanges[i]
		var old recordRef
		if c.ref == noRef {
			old = q.keys.deleteKey(c.key)
		} else {
			old = q.keys.putKey(c.key, c.ref)
		}
		if old != noRef {
			q.supersedeRecord(q.records.getRecord(old), func() { q.records.freeRecord(old) })
		}
		*c = keyChange{}
	}
	q.pendingKeyChanges = q.pendingKeyChanges[:0]
}
