package duequeue

// minPurgeCount is the number of marked entries below which a purge is not worth its fixed cost.
const minPurgeCount = 64

func needsPurge(deletedCount, entryCount int) bool {
	return deletedCount >= minPurgeCount && 2*deletedCount > entryCount
}

// MarkDeleted records that the entry with this sort key is one that Purge removes. The sort key
// must be unique. The entry stays until half of its bucket is marked, and then that bucket alone
// is purged, so the cost of a call does not depend on Len.
func (q *Queue[T]) MarkDeleted(at int64, seq uint64) {
	if b := q.buckets.findCachedBucket(sortKey{at, seq}); b != nil {
		if b.deletedCount++; needsPurge(b.deletedCount, b.entryCount()) {
			q.buckets.compactBucket(b)
		}
	} else if q.frontDeletedCount++; needsPurge(q.frontDeletedCount, len(q.run)-q.runIndex+len(q.heap)) {
		q.purgeFront()
	}
	q.decrementCount()
}

// DiscardFirst removes the entry that Peek has returned, which must be marked as deleted.
func (q *Queue[T]) DiscardFirst() {
	q.removeFirst()
	q.frontDeletedCount--
}

// purgeFront removes the marked entries from run and heap.
func (q *Queue[T]) purgeFront() {
	if q.frontDeletedCount > 0 {
		q.run = q.run[:q.runIndex+len(q.Purge(q.run[q.runIndex:]))]
		q.heap, q.frontDeletedCount = q.Purge(q.heap), 0
		q.heap.heapify()
	}
}

// purgeBucket removes the marked entries from b, which may leave it empty.
func (s *buckets[T]) purgeBucket(b *bucket[T]) {
	if b.deletedCount == 0 {
		return
	}
	b.deletedCount = 0
	for _, block := range b.detachBlocks() {
		s.appendEntries(b, s.purge(block))
		s.recycleBlock(block)
	}
}

// compactBucket purges b, and merges it into the previous bucket if both are small.
func (s *buckets[T]) compactBucket(b *bucket[T]) {
	s.purgeBucket(b)
	var previous *bucket[T]
	s.tree.DescendLessOrEqual(node[T]{from: b.from}, func(n node[T]) bool {
		previous = n.bucket
		return previous == b
	})
	switch {
	case previous != b && (b.entryCount() == 0 || previous.entryCount()+b.entryCount() <= maxBlocks*blockLen/2):
		for _, block := range b.detachBlocks() {
			s.appendEntries(previous, block)
			s.recycleBlock(block)
		}
		previous.to = b.to
		s.removeBucket(b)
	case b.entryCount() == 0:
		s.removeBucket(b)
	}
}
