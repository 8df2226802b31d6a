// Package duequeue keeps entries in due-time order, and lets callers wait for the next one.
//
// Most entries are stored in a B-tree of unsorted buckets, so a push is an append. A
// bucket is sorted only when it becomes the first, and is small enough to fit in the CPU
// cache. Entries that precede every bucket are stored in a small min-heap.
package duequeue

import "slices"

const (
	// maxHeapLen is the length at which the heap becomes a bucket. Without this limit, a first
	// bucket far in the future would route every later push to the heap.
	maxHeapLen = 1024
	// shrinkThreshold is the entry count below which the buckets are released.
	shrinkThreshold = 64
)

// Entry is a value and its sort key: At, then Seq.
type Entry[T any] struct {
	At    int64
	Seq   uint64
	Value T
}

// sortKey is the fields of an Entry that determine its order.
type sortKey struct {
	at  int64
	seq uint64
}

func (k sortKey) isBefore(other sortKey) bool {
	return k.at < other.at || k.at == other.at && k.seq < other.seq
}

func (e *Entry[T]) getSortKey() sortKey { return sortKey{e.At, e.Seq} }

// Queue is a priority queue that allows duplicate sort keys. The zero value is empty. It
// is not safe for concurrent use; Peek also modifies it.
type Queue[T any] struct {
	// Purge is needed only by callers of MarkDeleted. It removes the marked entries from a
	// slice in place, and returns the rest. It may change their Values, and must not use the queue.
	Purge func([]Entry[T]) []Entry[T]

	// Every entry in run[runIndex:] and in heap precedes every entry in buckets.
	run      []Entry[T] // the sorted entries of the current bucket
	runIndex int
	heap     heap[T]
	buckets  *buckets[T]
	count    int
	// frontDeletedCount is the number of marked entries in run and heap.
	frontDeletedCount int
}

// Len returns the number of entries that are not marked as deleted.
func (q *Queue[T]) Len() int { return q.count }

// Push adds an entry.
func (q *Queue[T]) Push(e Entry[T]) {
	q.count++
	if q.buckets.addEntry(e) {
		return
	}
	q.heap.push(e)
	if len(q.heap) >= maxHeapLen {
		q.flushToBucket()
	}
}

// Peek returns the first entry, which may be marked as deleted, or false if Len is 0.
func (q *Queue[T]) Peek() (Entry[T], bool) {
	switch {
	case q.count == 0:
		return Entry[T]{}, false
	case q.isRunFirst():
		return q.run[q.runIndex], true
	default:
		return q.heap[0], true
	}
}

// Pop removes and returns the first entry, or false if Len is 0. That entry must not be
// marked as deleted.
func (q *Queue[T]) Pop() (e Entry[T], ok bool) {
	if q.count == 0 {
		return e, false
	}
	e = q.removeFirst()
	q.decrementCount()
	return e, true
}

func (q *Queue[T]) removeFirst() (e Entry[T]) {
	if !q.isRunFirst() {
		return q.heap.pop()
	}
	e, q.run[q.runIndex] = q.run[q.runIndex], e
	q.runIndex++
	return e
}

func (q *Queue[T]) decrementCount() {
	if q.count--; q.count < shrinkThreshold && q.buckets != nil {
		q.releaseBuckets()
	}
}

// PeekUpcoming returns the remaining entries of the current bucket, so that the caller can
// prefetch the data they reference. The slice is valid until the next call on q.
func (q *Queue[T]) PeekUpcoming() []Entry[T] { return q.run[q.runIndex:] }

// isRunFirst reports whether the first entry is in run rather than in heap. q must not be
// empty.
func (q *Queue[T]) isRunFirst() bool {
	if len(q.heap) > 0 {
		return q.runIndex < len(q.run) && q.run[q.runIndex].getSortKey().isBefore(q.heap[0].getSortKey())
	}
	if q.runIndex == len(q.run) {
		q.run, q.runIndex = q.popFirstBucket(q.run), 0
	}
	return true
}

func (q *Queue[T]) popFirstBucket(buf []Entry[T]) []Entry[T] {
	q.frontDeletedCount += q.buckets.first.deletedCount
	return q.buckets.popFirstBucket(buf)
}

// flushToBucket moves the entries of heap and run to a new first bucket.
func (q *Queue[T]) flushToBucket() {
	if q.purgeFront(); len(q.heap) < maxHeapLen/2 {
		return
	}
	if q.buckets == nil {
		q.buckets = newBuckets(q.Purge)
	}
	first, _ := q.Peek()
	q.buckets.prependBucket(first.getSortKey(), q.heap, q.run[q.runIndex:])
	clear(q.heap)
	clear(q.run)
	q.heap, q.run, q.runIndex = q.heap[:0], q.run[:0], 0
}

// releaseBuckets moves all entries to a new heap and releases the other buffers.
func (q *Queue[T]) releaseBuckets() {
	remaining := slices.Concat(q.heap, q.run[q.runIndex:])
	for q.buckets.first != nil {
		remaining = append(remaining, q.popFirstBucket(nil)...)
	}
	q.heap, q.run, q.runIndex, q.buckets = remaining, nil, 0, nil
	q.heap.heapify()
	q.purgeFront()
}
