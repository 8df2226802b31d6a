package keystream

import (
	"cmp"
	"slices"

	"github.com/delayq/delayq/internal/amqp/keyindex"
)

// Starting a consumer costs the broker about as much as sending maxGapCount small
// messages or maxGapKiB, so a smaller gap is read through.
const (
	maxGapCount, maxGapKiB     = 32, 128
	maxRangeCount, maxRangeKiB = 1024, 512
)

// contentRange is a run of stream messages that one consumer reads.
type contentRange struct {
	first, last *keyindex.Entry
	// indexes are those of the entries whose content it has, in order of offset.
	indexes []int
}

func isWithin(from, to *keyindex.Entry, count int64, sizeKiB uint32) bool {
	return to.Offset-from.Offset <= count && to.PositionKiB-from.PositionKiB <= sizeKiB
}

// planRanges covers the entries with ranges, in the order in which the entries first need them.
func planRanges(entries []*keyindex.Entry) (ranges []contentRange) {
	indexes := make([]int, len(entries))
	for i := range indexes {
		indexes[i] = i
	}
	slices.SortFunc(indexes, func(a, b int) int { return cmp.Compare(entries[a].Offset, entries[b].Offset) })
	var current *contentRange
	for _, i := range indexes {
		e := entries[i]
		if current == nil || !isWithin(current.last, e, maxGapCount, maxGapKiB) || !isWithin(current.first, e, maxRangeCount, maxRangeKiB) {
			ranges = append(ranges, contentRange{first: e})
			current = &ranges[len(ranges)-1]
		}
		current.last, current.indexes = e, append(current.indexes, i)
	}
	slices.SortFunc(ranges, func(a, b contentRange) int { return cmp.Compare(slices.Min(a.indexes), slices.Min(b.indexes)) })
	return ranges
}
