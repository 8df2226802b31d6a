package memory

import (
	"math"
	"slices"

	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/duequeue"
)

func getPosition[T any](e duequeue.Entry[T]) driver.Position {
	return driver.Position{Time: e.At, Seq: e.Seq}
}

// entryRange merges the first entries after one position of several indexes.
type entryRange[T any] struct {
	entries []duequeue.Entry[T] // unsorted
	// end is the last position up to which entries is complete for every index.
	end    driver.Position
	isLast bool // no index has more entries
	sorter duequeue.Sorter[T]
}

func (r *entryRange[T]) reset() {
	r.entries, r.end, r.isLast = r.entries[:0], driver.Position{Time: math.MaxInt64, Seq: math.MaxUint64}, true
}

// addIndex takes r.entries with one index's entries appended, and whether that index has more.
func (r *entryRange[T]) addIndex(extended []duequeue.Entry[T], hasMore bool) {
	if hasMore {
		last := getPosition(slices.MaxFunc(extended[len(r.entries):], duequeue.CompareEntries))
		if r.isLast = false; last.Compare(r.end) < 0 {
			r.end = last
		}
	}
	r.entries = extended
}

// sortEntries returns the entries up to end, in order.
func (r *entryRange[T]) sortEntries() []duequeue.Entry[T] {
	end := duequeue.Entry[T]{At: r.end.Time, Seq: r.end.Seq}
	r.entries = slices.DeleteFunc(r.entries, func(e duequeue.Entry[T]) bool { return duequeue.CompareEntries(e, end) > 0 })
	return r.sorter.SortEntries(r.entries)
}
