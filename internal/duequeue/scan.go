package duequeue

import (
	"math"
	"slices"
)

// All yields every entry, including those that are marked as deleted, in unspecified order.
func (q *Queue[T]) All(yield func(Entry[T]) bool) {
	continues := yieldEntries(yield, q.run[q.runIndex:], q.heap)
	if continues && q.buckets != nil {
		q.buckets.tree.Ascend(func(n node[T]) bool { return yieldEntries(yield, n.fullBlocks...) && yieldEntries(yield, n.tail) })
	}
}

func yieldEntries[T any](yield func(Entry[T]) bool, blocks ...[]Entry[T]) bool {
	for _, block := range blocks {
		for _, e := range block {
			if !yield(e) {
				return false
			}
		}
	}
	return true
}

// CountUntil returns the number of entries with an At of at most until, without those that are
// marked as deleted. It reads the entries of the heap, the run and one bucket, and only the
// counts of earlier buckets.
func (q *Queue[T]) CountUntil(until int64) (count int) {
	countEntry := func(e Entry[T]) bool {
		if e.At <= until {
			count++
		}
		return true
	}
	q.purgeFront()
	yieldEntries(countEntry, q.run[q.runIndex:], q.heap)
	lastKey := sortKey{until, math.MaxUint64}
	if b := q.buckets.findCachedBucket(lastKey); b != nil && b.deletedCount > 0 {
		q.buckets.compactBucket(b)
	}
	if last := q.buckets.findCachedBucket(lastKey); last != nil {
		yieldEntries(countEntry, last.fullBlocks...)
		yieldEntries(countEntry, last.tail)
		// A merge can have added marked entries, which all precede lastKey.
		count -= last.deletedCount
		q.buckets.tree.AscendLessThan(node[T]{from: last.from}, func(n node[T]) bool {
			count += n.entryCount() - n.deletedCount
			return true
		})
	}
	return count
}

// AppendEntriesAfter appends to dst, in unspecified order, the first entries whose sort keys
// follow (at, seq), and reports whether later entries remain. It appends at least one entry if
// any follows. It does not modify q, and reads at most the heap, the run and two buckets, so
// its cost does not depend on Len.
func (q *Queue[T]) AppendEntriesAfter(dst []Entry[T], at int64, seq uint64) (entries []Entry[T], hasMore bool) {
	entries, after := dst, sortKey{at, seq}
	appendBlock := func(block []Entry[T]) {
		for i := range block {
			if after.isBefore(block[i].getSortKey()) {
				entries = append(entries, block[i])
			}
		}
	}
	appendBlock(q.run[q.runIndex:])
	appendBlock(q.heap)
	if q.buckets == nil {
		return entries, false
	}
	start := node[T]{from: after}
	if b := q.buckets.findBucket(after); b != nil {
		start.from = b.from
	}
	q.buckets.tree.AscendGreaterOrEqual(start, func(n node[T]) bool {
		if hasMore = len(entries) > len(dst); hasMore {
			return false
		}
		for _, block := range n.fullBlocks {
			appendBlock(block)
		}
		appendBlock(n.tail)
		return true
	})
	return entries, hasMore
}

// Sorter sorts entries into a buffer that it reuses. The zero value is ready for use.
type Sorter[T any] struct {
	sorter sorter[T]
	sorted []Entry[T]
}

// SortEntries returns a copy of entries in order, which is valid until the next call.
func (s *Sorter[T]) SortEntries(entries []Entry[T]) []Entry[T] {
	s.sorted = slices.Grow(s.sorted[:0], len(entries))[:len(entries)]
	if len(entries) > 0 {
		s.sorter.sort(s.sorted, [][]Entry[T]{entries})
	}
	return s.sorted
}
