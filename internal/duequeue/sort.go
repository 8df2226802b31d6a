package duequeue

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// maxInsertionSortLen is the largest bin that insertion sort orders.
const maxInsertionSortLen = 16

// sorter is a distribution sort, linear for evenly distributed times. It partitions n
// entries by At into approximately n bins, and then sorts each bin.
type sorter[T any] struct{ bins []int }

// sort writes the entries of blocks to dst in order. len(dst) must equal their count.
func (s *sorter[T]) sort(dst []Entry[T], blocks [][]Entry[T]) {
	lo, hi := int64(math.MaxInt64), int64(math.MinInt64)
	for _, block := range blocks {
		for i := range block {
			lo, hi = min(lo, block[i].At), max(hi, block[i].At)
		}
	}
	span := uint64(hi - lo)
	shift := uint(max(bits.Len64(span)-bits.Len(uint(len(dst))), 0)) & 63
	binCount := int(span>>shift) + 1
	s.bins = slices.Grow(s.bins[:0], binCount)[:binCount]
	bins := s.bins
	clear(bins)

	for _, block := range blocks {
		for i := range block {
			bins[uint64(block[i].At-lo)>>shift]++
		}
	}
	start, maxBinLen := 0, 0
	for i, count := range bins {
		bins[i] = start
		start, maxBinLen = start+count, max(maxBinLen, count)
	}
	for _, block := range blocks {
		for i := range block {
			bin := &bins[uint64(block[i].At-lo)>>shift]
			dst[*bin] = block[i]
			*bin++
		}
	}

	if maxBinLen > maxInsertionSortLen {
		start = 0
		for _, end := range bins {
			if end-start > maxInsertionSortLen {
				slices.SortFunc(dst[start:end], CompareEntries)
			}
			start = end
		}
	}
	for i := 1; i < len(dst); i++ {
		for j := i; j > 0 && dst[j].getSortKey().isBefore(dst[j-1].getSortKey()); j-- {
			dst[j], dst[j-1] = dst[j-1], dst[j]
		}
	}
}

// CompareEntries orders entries by At, then Seq.
func CompareEntries[T any](a, b Entry[T]) int {
	if a.At != b.At {
		return cmp.Compare(a.At, b.At)
	}
	return cmp.Compare(a.Seq, b.Seq)
}
