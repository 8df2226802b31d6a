package database

import (
	"fmt"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/delayq/delayq/internal/sqlite/store"
)

const (
	// pollInterval is how often a blocked receiver's process looks for other processes' commits.
	pollInterval = 15 * time.Millisecond
	// resumeDelay is the time from another connection's first write to the log until a poll. Most commits take less.
	resumeDelay = 2 * time.Millisecond
	// lockRetryInterval replaces SQLite's own wait, which backs off to 100 ms and so starves behind a busy process.
	lockRetryInterval = 500 * time.Microsecond
	// maxGroupRowCount keeps a small operation from waiting for the commit of a later, large one.
	maxGroupRowCount = 4096
	cacheKiB         = 16 << 10
)

// writer owns the one connection that writes. Only its goroutine uses it.
type writer struct {
	path     string
	identity *identity
	inbox    *inbox
	watchers *watchers

	// conn is nil before the first operation and after a failure.
	conn *connection
	// syncs is the connection's current setting.
	syncs       bool
	dataVersion int64
	pending     []*Operation
	// blockedSince is when the writer began to wait for the lock, or the zero time.
	blockedSince time.Time
	maintenance  maintenance
	fairness     lockFairness
	monitor      fileMonitor
	// isActive means that there was an operation since the last poll.
	isActive bool
}

func (w *writer) run(closing <-chan struct{}) {
	polls, maintenanceTicks := time.NewTimer(pollInterval), time.NewTicker(maintenanceInterval)
	defer w.monitor.close()
	defer polls.Stop()
	defer maintenanceTicks.Stop()
	closedChannel := make(chan time.Time)
	close(closedChannel)
	for {
		var nextPoll, nextGroup <-chan time.Time
		if !w.watchers.isEmpty() {
			nextPoll = polls.C
		}
		if len(w.pending) > 0 {
			nextGroup = closedChannel
		}
		select {
		case <-w.inbox.submitted:
			w.commitGroup()
		case <-nextGroup:
			w.commitGroup()
		case <-nextPoll:
			if !w.trySuspendPolls() {
				polls.Reset(pollInterval)
			}
			w.detectExternalCommit()
		case <-w.monitor.modified:
			polls.Reset(resumeDelay)
		case <-maintenanceTicks.C:
			if nextPoll != nil { // some file systems report no writes
				w.detectExternalCommit()
			}
			w.maintenance.releaseFreePages(w.conn)
		case <-closing:
			w.maintenance.releaseFreePages(w.conn)
			w.conn.close()
			return
		}
	}
}

// trySuspendPolls reports whether the monitor will signal every commit that is not visible yet.
func (w *writer) trySuspendPolls() bool {
	if w.isActive || w.conn == nil || !w.monitor.arm(w.path+"-wal") {
		w.isActive = false
		return false
	}
	// A transaction that is still open may already have made its last write to the log.
	w.conn.Exec(`BEGIN IMMEDIATE`)
	w.conn.Exec(`ROLLBACK`)
	return w.conn.TakeError() == nil
}

func (w *writer) detectExternalCommit() {
	if w.conn == nil {
		w.watchers.notify(anyQueue, math.MinInt64)
		return
	}
	if version := w.conn.NewQuery(`PRAGMA data_version`).GetInteger(); w.conn.TakeError() != nil || version != w.dataVersion {
		if w.dataVersion >= 0 {
			w.fairness.lastExternalCommit = time.Now()
		}
		w.dataVersion = version
		w.watchers.notify(anyQueue, math.MinInt64)
	}
}

// commitGroup runs the first pending operations in one transaction, or waits once for the lock.
func (w *writer) commitGroup() {
	if w.pending = w.inbox.collect(w.pending); len(w.pending) == 0 {
		w.setBlocked(false)
		return
	}
	w.isActive = true
	err := w.beginTransaction()
	if w.setBlocked(isBusy(err)); isBusy(err) {
		w.failTimedOutOperations()
		time.Sleep(lockRetryInterval)
		return
	}
	start := time.Now()
	var group []*Operation
	if err != nil {
		group, w.pending = w.pending, nil
	} else if group, err = w.runOperations(); err != nil && len(group) > 1 {
		for _, op := range group { // so that each gets its own result
			op.runsAlone = true
		}
		group, w.pending = nil, slices.Concat(group, w.pending)
	}
	if err != nil {
		w.conn.close()
		w.conn, err = nil, DescribeError(w.path, err)
	}
	for _, op := range group {
		op.finish(err)
	}
	w.maintenance.limitLogSize(w.conn, w.path)
	if w.fairness.recordTransaction(start, time.Now()) {
		w.detectExternalCommit()
		time.Sleep(pauseDuration)
	}
}

// runOperations also takes the operations that arrive meanwhile, and commits.
func (w *writer) runOperations() (group []*Operation, err error) {
	t := store.NewTransaction(w.conn.Statements)
	for rowCount := 0; len(w.pending) > 0 && !t.HasFailed(); {
		op := w.pending[0]
		rowCount += max(op.RowCount, 1)
		if (!w.syncs && !op.SkipsSync) || (len(group) > 0 && (op.runsAlone || group[0].runsAlone || rowCount > maxGroupRowCount)) {
			break
		}
		if w.pending[0], w.pending = nil, w.pending[1:]; op.start() {
			group = append(group, op)
			op.Run(t)
		}
		if len(w.pending) == 0 {
			w.pending = w.inbox.collect(nil)
		}
	}
	t.Flush()
	t.Exec(`COMMIT`)
	if err = t.TakeError(); err == nil {
		for queue, wakeTime := range t.ListWakeTimes() {
			w.watchers.notify(queue, wakeTime)
		}
	}
	return group, err
}

func (w *writer) setBlocked(isBlocked bool) {
	if !isBlocked {
		w.blockedSince = time.Time{}
	} else if w.blockedSince.IsZero() {
		w.blockedSince = time.Now()
	}
	w.inbox.isBlocked.Store(isBlocked)
}

func (w *writer) failTimedOutOperations() {
	w.pending = slices.DeleteFunc(w.pending, func(op *Operation) bool {
		hasTimedOut := min(time.Since(op.submitTime), time.Since(w.blockedSince)) >= op.LockTimeout
		if hasTimedOut {
			op.finish(DescribeError(w.path, fmt.Errorf("%w, and has done so for %v", ErrLocked, op.LockTimeout)))
		}
		return hasTimedOut
	})
}

func (w *writer) beginTransaction() error {
	if err := w.identity.verify(); err != nil {
		return err
	}
	if w.conn == nil {
		if err := w.openConnection(); err != nil {
			return err
		}
	}
	if syncs := slices.ContainsFunc(w.pending, func(op *Operation) bool { return !op.SkipsSync }); syncs != w.syncs {
		w.conn.setPragma("synchronous", map[bool]string{true: "FULL", false: "NORMAL"}[syncs])
		w.syncs = syncs && !w.conn.HasFailed()
	}
	w.conn.Exec(`BEGIN IMMEDIATE`)
	return w.conn.TakeError()
}

// openConnection changes nothing in a file whose schema is too new.
func (w *writer) openConnection() error {
	c, err := connect(w.path, url.Values{"mode": {"rwc"}})
	if err != nil {
		return err
	}
	c.ReadSchemaVersion()
	if c.NewQuery(`PRAGMA page_count`).GetInteger() == 0 { // only a new file can take this setting
		c.setPragma("auto_vacuum", "INCREMENTAL")
	}
	var mode string
	if c.NewQuery(`PRAGMA journal_mode = WAL`).ScanRow(&mode) && mode != "wal" {
		c.Fail(fmt.Errorf("its journal mode stays %q, and WAL is needed, which works only on a local file system", mode))
	}
	c.setPragma("synchronous", "FULL")
	c.setPragma("fullfsync", "ON") // only macOS needs it
	c.setPragma("cache_size", -cacheKiB)
	c.setPragma("temp_store", "MEMORY")
	c.setPragma("journal_size_limit", maxLogBytes/2)
	if err = c.TakeError(); err == nil {
		err = w.identity.record()
	}
	if err != nil {
		c.close()
		return err
	}
	w.conn, w.syncs, w.dataVersion = c, true, -1
	return nil
}
