package database

import (
	"os"
	"time"
)

const (
	maintenanceInterval = 250 * time.Millisecond
	// maxLogBytes is the size at which the write-ahead log is reset, even if readers overlap continuously.
	maxLogBytes = 64 << 20
	// logCheckInterval is the shortest time between two reads of its size. After each, Linux gives the
	// next write a new modification time, which the next sync must then store too.
	logCheckInterval = 10 * time.Millisecond
	// readerTimeout is how long that reset blocks writes to wait for readers, and resetRetryInterval
	// how often it does so while an application keeps a read transaction open.
	readerTimeout      = 250 * time.Millisecond
	resetRetryInterval = 5 * time.Second

	// The file shrinks once over a quarter of its pages, and over minFreePageCount, are free.
	minFreePageCount = 1024
	// vacuumBudget bounds the time for which each interval's shrinking blocks writes.
	vacuumBudget, idleVacuumBudget = time.Millisecond, 100 * time.Millisecond
)

// maintenance bounds the size of the file and of its log. A step that fails is repeated later.
type maintenance struct {
	nextLogCheckTime time.Time
	resetRetryDelay  time.Duration
	// hasCommitted means that there was a transaction since the last interval.
	hasCommitted bool
	// mayHaveFreePages and isShrinking tell whether releaseFreePages has work.
	mayHaveFreePages, isShrinking bool
}

// limitLogSize follows each transaction. c may be nil.
func (m *maintenance) limitLogSize(c *connection, path string) {
	m.hasCommitted, m.mayHaveFreePages = true, true
	now := time.Now()
	if c == nil || now.Before(m.nextLogCheckTime) {
		return
	}
	m.nextLogCheckTime = now.Add(logCheckInterval)
	if info, err := os.Stat(path + "-wal"); err != nil || info.Size() <= maxLogBytes {
		return
	}
	c.setPragma("busy_timeout", readerTimeout.Milliseconds())
	if truncateLog(c) {
		m.resetRetryDelay = 0
	} else { // the first retries are early, because the reader may only have been descheduled
		m.resetRetryDelay = min(max(4*m.resetRetryDelay, logCheckInterval), resetRetryInterval)
		m.nextLogCheckTime = time.Now().Add(m.resetRetryDelay)
	}
	c.setPragma("busy_timeout", 0)
}

func truncateLog(c *connection) (succeeded bool) {
	var isBlocked bool
	var frameCount, copiedCount int64
	c.NewQuery(`PRAGMA wal_checkpoint(TRUNCATE)`).ScanRow(&isBlocked, &frameCount, &copiedCount)
	return c.TakeError() == nil && !isBlocked
}

// releaseFreePages shrinks a file that has incremental auto_vacuum, as those that delayq creates do. c may be nil.
func (m *maintenance) releaseFreePages(c *connection) {
	const incrementalMode = 2
	if c == nil || !m.mayHaveFreePages {
		return
	}
	budget := idleVacuumBudget
	if m.hasCommitted {
		budget = vacuumBudget
	}
	m.hasCommitted = false
	getPragma := func(name string) int64 { return c.NewQuery(`PRAGMA ` + name).GetInteger() }
	m.isShrinking = m.isShrinking || (getPragma("freelist_count") > max(minFreePageCount, getPragma("page_count")/4) && getPragma("auto_vacuum") == incrementalMode)
	if m.isShrinking {
		c.Exec(`BEGIN IMMEDIATE`)
		hasLock := !c.HasFailed()
		for start := time.Now(); m.isShrinking && !c.HasFailed() && time.Since(start) < budget; {
			c.Exec(`PRAGMA incremental_vacuum(32)`)
			m.isShrinking = getPragma("freelist_count") > 0 || c.HasFailed()
		}
		if c.Exec(`COMMIT`); c.TakeError() != nil && hasLock {
			c.Exec(`ROLLBACK`)
		} else if !m.isShrinking {
			truncateLog(c)
		}
	}
	m.mayHaveFreePages = m.isShrinking
	_ = c.TakeError()
}
