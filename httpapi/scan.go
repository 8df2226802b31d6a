package httpapi

import (
	"context"
	"errors"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
)

// The limits of one scan. A driver bounds the rows and the bytes of each of its pages.
const (
	maxScanPages    = 6
	maxScanMessages = 10_000
	// maxSparseScanTime is the time after which no further page starts, for a filter with which
	// the backend may examine many rows for each message that it yields.
	maxSparseScanTime = 50 * time.Millisecond
	// expensiveScanMessages is the number of messages above which a summary is cached.
	expensiveScanMessages = 1000
)

// scanResult tells how far a scan got.
type scanResult struct {
	visitedCount int
	// nextCursor continues the scan. It is empty if the listing has ended.
	nextCursor string
}

func (r scanResult) isComplete() bool { return r.nextCursor == "" }

func (r scanResult) isExpensive() bool {
	return !r.isComplete() || r.visitedCount > expensiveScanMessages
}

// scanMessages passes the selected messages to visit, within the limits of one scan. If visit
// returns false, the scan ends, and its cursor continues with that same message.
func scanMessages(ctx context.Context, q delayq.Delayer, filter delayq.Filter, visit func(delayq.MessageInfo) bool) (scanResult, error) {
	mayBeSparse := filter.KeyPrefix != "" || filter.Recurring || filter.State != delayq.StateDead && !filter.IncludeUnkeyed
	return scanPages(ctx, q, filter, mayBeSparse, visit)
}

// scanPages implements scanMessages. It applies maxSparseScanTime only if mayBeSparse is set.
func scanPages(ctx context.Context, q delayq.Delayer, filter delayq.Filter, mayBeSparse bool, visit func(delayq.MessageInfo) bool) (result scanResult, err error) {
	pageCount, lastCursor := 1, filter.Cursor
	start := time.Now()
	ctx = driver.WithPageHook(ctx, func(cursor string) bool {
		if pageCount++; pageCount > maxScanPages || mayBeSparse && time.Since(start) > maxSparseScanTime {
			result.nextCursor = cursor
		}
		return result.isComplete()
	})
	for m, err := range q.ListMessages(ctx, filter) {
		if err != nil {
			return result, err
		}
		if result.visitedCount == maxScanMessages || !visit(m) {
			result.nextCursor = lastCursor
			break
		}
		result.visitedCount, lastCursor = result.visitedCount+1, m.Cursor
	}
	return result, nil
}

// newKeyScan returns a function like scanMessages that visits only the key's live message. Of the
// filter, it applies State and Recurring.
func newKeyScan(key string) func(context.Context, delayq.Delayer, delayq.Filter, func(delayq.MessageInfo) bool) (scanResult, error) {
	return func(ctx context.Context, q delayq.Delayer, filter delayq.Filter, visit func(delayq.MessageInfo) bool) (scanResult, error) {
		m, err := q.GetMessage(ctx, key)
		if errors.Is(err, delayq.ErrNotFound) {
			return scanResult{}, nil
		}
		if err == nil && (filter.State == 0 || filter.State == m.State) && (!filter.Recurring || m.Cron != "") {
			visit(m)
		}
		return scanResult{}, err
	}
}
