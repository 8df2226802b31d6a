package duequeue

import (
	"math"
	"math/bits"
	"slices"

	"github.com/google/btree"
)

const (
	blockLen    = 128 // entries in a block
	maxBlocks   = 32  // block count at which a bucket splits
	sampleCount = 31  // entries sampled to select the pivot of a split
	// hintBits makes a hint cover about 1/32 of a bucket's time span.
	hintBits = 5
)

var maxSortKey = sortKey{math.MaxInt64, math.MaxUint64}

// bucket stores the entries with sort keys in [from, to), unsorted. It consists of
// fixed-size blocks, so growth copies no entry and leaves at most one block partly unused.
type bucket[T any] struct {
	from, to     sortKey
	tail         []Entry[T] // the block being filled
	fullBlocks   [][]Entry[T]
	blockLimit   int // len(fullBlocks) at which the bucket splits
	deletedCount int // entries that are marked as deleted
}

func (b *bucket[T]) covers(key sortKey) bool {
	return b != nil && !key.isBefore(b.from) && key.isBefore(b.to)
}

func (b *bucket[T]) entryCount() int { return len(b.fullBlocks)*blockLen + len(b.tail) }

// detachBlocks empties the bucket and returns its blocks.
func (b *bucket[T]) detachBlocks() [][]Entry[T] {
	blocks := b.fullBlocks
	if len(b.tail) > 0 {
		blocks = append(blocks, b.tail)
	}
	b.fullBlocks, b.tail = nil, nil
	return blocks
}

// node stores the key inline, so that a tree search dereferences no bucket.
type node[T any] struct {
	from sortKey
	*bucket[T]
}

// buckets is a set of non-empty buckets that covers every sort key from first.from upward.
// Buckets split by entry count, so their ranges adapt to any distribution of times.
type buckets[T any] struct {
	tree  *btree.BTreeG[node[T]]
	first *bucket[T]
	// recent and hints cache search results, so that most pushes skip the tree search.
	recent     *bucket[T]
	hints      []*bucket[T] // indexed by at>>shift, modulo a power of two
	shift      uint
	freeBlocks [][]Entry[T]
	sorter     sorter[T]
	purge      func([]Entry[T]) []Entry[T] // see Queue.Purge
}

func newBuckets[T any](purge func([]Entry[T]) []Entry[T]) *buckets[T] {
	return &buckets[T]{
		purge: purge,
		tree:  btree.NewG(16, func(a, b node[T]) bool { return a.from.isBefore(b.from) }),
		hints: make([]*bucket[T], 1),
	}
}

// addEntry adds e, or returns false if e precedes the first bucket.
func (s *buckets[T]) addEntry(e Entry[T]) bool {
	b := s.findCachedBucket(e.getSortKey())
	if b == nil {
		return false
	}
	if len(b.tail) == cap(b.tail) {
		s.addTailBlock(b)
	}
	b.tail = append(b.tail, e)
	if len(b.fullBlocks) >= b.blockLimit {
		s.splitBucket(b)
	}
	return true
}

// findCachedBucket returns the bucket that covers key, or nil if there is none. s may be nil.
func (s *buckets[T]) findCachedBucket(key sortKey) *bucket[T] {
	if s == nil || s.first == nil || key.isBefore(s.first.from) {
		return nil
	}
	hint := &s.hints[uint64(key.at>>(s.shift&63))&uint64(len(s.hints)-1)]
	if !(*hint).covers(key) {
		if !s.recent.covers(key) {
			s.recent = s.findBucket(key)
		}
		*hint = s.recent
	}
	return *hint
}

func (s *buckets[T]) findBucket(key sortKey) (b *bucket[T]) {
	s.tree.DescendLessOrEqual(node[T]{from: key}, func(n node[T]) bool {
		b = n.bucket
		return false
	})
	return b
}

// addTailBlock appends an empty block to b.
func (s *buckets[T]) addTailBlock(b *bucket[T]) {
	if b.tail != nil {
		b.fullBlocks = append(b.fullBlocks, b.tail)
	}
	if n := len(s.freeBlocks) - 1; n >= 0 {
		b.tail, s.freeBlocks[n] = s.freeBlocks[n], nil
		s.freeBlocks = s.freeBlocks[:n]
	} else {
		b.tail = make([]Entry[T], 0, blockLen)
	}
}

func (s *buckets[T]) appendEntries(b *bucket[T], entries []Entry[T]) {
	for len(entries) > 0 {
		if len(b.tail) == cap(b.tail) {
			s.addTailBlock(b)
		}
		n := min(len(entries), cap(b.tail)-len(b.tail))
		b.tail, entries = append(b.tail, entries[:n]...), entries[n:]
	}
}

func (s *buckets[T]) recycleBlock(block []Entry[T]) {
	if len(s.freeBlocks) < maxBlocks {
		clear(block[:cap(block)])
		s.freeBlocks = append(s.freeBlocks, block[:0])
	}
}

func (s *buckets[T]) insertBucket(from, to sortKey) *bucket[T] {
	b := &bucket[T]{from: from, to: to, blockLimit: maxBlocks}
	s.tree.ReplaceOrInsert(node[T]{from, b})
	if s.tree.Len()<<hintBits > len(s.hints) {
		s.hints = make([]*bucket[T], 1<<(bits.Len(uint(s.tree.Len()))+hintBits))
	}
	return b
}

// removeBucket removes an empty bucket. Its range becomes empty, so a stale hint to it
// never matches.
func (s *buckets[T]) removeBucket(b *bucket[T]) {
	s.tree.Delete(node[T]{from: b.from})
	b.to = b.from
	first, _ := s.tree.Min()
	s.first = first.bucket
	if reducedLen := len(s.hints) / 8; s.tree.Len()<<hintBits < reducedLen {
		s.hints = make([]*bucket[T], reducedLen)
	}
}

// prependBucket creates a bucket from parts, whose entries all precede the first bucket.
func (s *buckets[T]) prependBucket(from sortKey, parts ...[]Entry[T]) {
	to := maxSortKey
	if s.first != nil {
		to = s.first.from
	}
	b := s.insertBucket(from, to)
	s.first = b
	for _, part := range parts {
		s.appendEntries(b, part)
	}
	if len(b.fullBlocks) >= b.blockLimit {
		s.splitBucket(b)
	}
}

// splitBucket moves approximately the later half of b to a new bucket.
func (s *buckets[T]) splitBucket(b *bucket[T]) {
	s.purgeBucket(b) // otherwise the number of marked entries in each half would be unknown
	var sample [sampleCount]Entry[T]
	for i := range sample {
		sample[i] = b.fullBlocks[i*len(b.fullBlocks)/sampleCount][i*37%blockLen]
	}
	slices.SortFunc(sample[:], CompareEntries)
	pivot := sample[sampleCount/2].getSortKey()
	if !sample[0].getSortKey().isBefore(pivot) {
		b.blockLimit *= 2 // equal sort keys cannot be partitioned
		return
	}
	// Changing shift invalidates every hint, so a difference of 1 is ignored.
	span := uint64(sample[sampleCount-1].At - sample[0].At)
	if idealShift := uint(max(bits.Len64(span)-1-hintBits, 0)); idealShift+1 < s.shift || idealShift > s.shift+1 {
		s.shift = idealShift
	}

	halves := [2]*bucket[T]{s.insertBucket(pivot, b.to), b}
	b.to, b.blockLimit = pivot, maxBlocks
	for _, block := range b.detachBlocks() {
		for i := range block {
			e := &block[i]
			// A 128-bit subtraction compares the keys without an unpredictable branch.
			_, borrow := bits.Sub64(e.Seq, pivot.seq, 0)
			_, borrow = bits.Sub64(uint64(e.At)^1<<63, uint64(pivot.at)^1<<63, borrow)
			half := halves[borrow&1]
			if len(half.tail) == cap(half.tail) {
				s.addTailBlock(half)
			}
			half.tail = append(half.tail, *e)
		}
		s.recycleBlock(block)
	}
}

// popFirstBucket removes the first bucket and returns its sorted entries, reusing buf if
// it has the capacity.
func (s *buckets[T]) popFirstBucket(buf []Entry[T]) []Entry[T] {
	b := s.first
	buf = slices.Grow(buf[:0], b.entryCount())[:b.entryCount()]
	blocks := b.detachBlocks()
	s.removeBucket(b)
	s.sorter.sort(buf, blocks)
	for _, block := range blocks {
		s.recycleBlock(block)
	}
	return buf
}
