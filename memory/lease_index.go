package memory

import (
	"math"

	"github.com/google/btree"

	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/duequeue"
)

const (
	// leaseBatchSize is the maximum number of leases that a listing indexes or reads while
	// it holds the lock.
	leaseBatchSize   = 1024
	leaseIndexDegree = 32
)

// leaseIndex orders in-flight messages by due time and sequence number, for listings. Only
// a listing adds leases to it, so that Receive does no indexing. The zero value is empty.
type leaseIndex struct{ tree *btree.BTreeG[entry] }

func (s *leaseState) toEntry() entry { return entry{At: s.due, Seq: s.seq, Value: s.ref} }

func (x *leaseIndex) addLease(s *leaseState) {
	if s.deadLettered {
		return
	}
	if x.tree == nil {
		x.tree = btree.NewG(leaseIndexDegree, func(a, b entry) bool { return duequeue.CompareEntries(a, b) < 0 })
	}
	x.tree.ReplaceOrInsert(s.toEntry())
}

func (x *leaseIndex) deleteLease(s *leaseState) {
	if s.deadLettered {
		return
	}
	if x.tree.Delete(s.toEntry()); x.tree.Len() == 0 {
		x.tree = nil
	}
}

// appendEntriesAfter appends the first leaseBatchSize entries that follow after to dst, and
// reports whether later entries remain.
func (x *leaseIndex) appendEntriesAfter(dst []entry, after driver.Position) (entries []entry, hasMore bool) {
	if x.tree == nil {
		return dst, false
	}
	entries = dst
	x.tree.AscendGreaterOrEqual(entry{At: after.Time, Seq: after.Seq}, func(e entry) bool {
		if hasMore = len(entries)-len(dst) == leaseBatchSize; !hasMore && getPosition(e) != after {
			entries = append(entries, e)
		}
		return !hasMore
	})
	return entries, hasMore
}

// indexLeases adds up to leaseBatchSize new leases to leaseIndex, and reports whether it
// added all of them.
func (q *queue) indexLeases() bool {
	remainingCount := leaseBatchSize
	for _, h := range q.handles {
		for ; h.leases.Len() > 0; remainingCount-- {
			if remainingCount == 0 {
				return false
			}
			deadline := h.leases.NextDeadline()
			l := h.leases.PopExpired(math.MaxInt64)
			h.indexedLeases.Add(l, deadline)
			l.Value.isIndexed = true
			q.leaseIndex.addLease(&l.Value)
		}
	}
	return true
}
