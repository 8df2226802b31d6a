package duequeue

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAppendEntriesAfterVisitsEveryEntryInBoundedBatches(t *testing.T) {
	for _, count := range []int{0, 1, maxHeapLen - 1, 30_000} {
		r := rand.New(rand.NewPCG(1, 1))
		var q Queue[int]
		for i := range count {
			q.Push(Entry[int]{At: r.Int64N(2000) - 1000, Seq: uint64(i + 1), Value: i})
			if i == count/2+1 {
				q.Pop() // starts a run, so that some later entries go to the heap
			}
		}
		var sorter Sorter[int]
		var actual, expected []Entry[int]
		for last, hasMore := (Entry[int]{At: math.MinInt64}), true; hasMore; {
			var entries []Entry[int]
			entries, hasMore = q.AppendEntriesAfter(make([]Entry[int], 1), last.At, last.Seq)
			require.LessOrEqual(t, len(entries), maxHeapLen+(maxBlocks+1)*blockLen)
			entries = sorter.SortEntries(entries[1:])
			if actual = append(actual, entries...); hasMore {
				last = entries[len(entries)-1]
			}
		}
		for e, ok := q.Pop(); ok; e, ok = q.Pop() {
			expected = append(expected, e)
		}
		require.Equal(t, expected, actual)
	}
}
