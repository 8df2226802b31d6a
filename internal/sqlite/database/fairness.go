package database

import "time"

const (
	// pauseDuration is longer than lockRetryInterval and the timer's resolution, so that a waiting process gets the lock.
	pauseDuration = 1500 * time.Microsecond
	// maxSharedBusyTime applies for contentionPeriod after another connection's commit, and maxBusyTime otherwise.
	maxBusyTime, maxSharedBusyTime = 100 * time.Millisecond, 4 * time.Millisecond
	contentionPeriod               = 250 * time.Millisecond
)

// lockFairness decides when a writer that always has work must pause. SQLite has no queue of the
// connections that wait for its write lock, so such a writer would otherwise starve other processes.
type lockFairness struct {
	// busySince is the start of the transactions that have followed each other without a pause.
	busySince, lastEnd time.Time
	lastExternalCommit time.Time
}

// recordTransaction reports whether the writer must pause before its next transaction.
func (f *lockFairness) recordTransaction(start, end time.Time) (mustPause bool) {
	if start.Sub(f.lastEnd) >= pauseDuration {
		f.busySince = start
	}
	f.lastEnd = end
	limit := maxBusyTime
	if end.Sub(f.lastExternalCommit) < contentionPeriod {
		limit = maxSharedBusyTime
	}
	return end.Sub(f.busySince) >= limit
}
