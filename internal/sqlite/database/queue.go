package database

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/delayq/delayq/internal/sqlite/store"
	"github.com/delayq/delayq/internal/wait"
)

// revocationDelay is longer than a heartbeat waits for the free lock, and than store.HeartbeatRetryInterval.
const revocationDelay = 100 * time.Millisecond

// FindQueue returns the ID of an existing queue, and migrates the schema if it is old. It returns
// store.ErrNoQueue, and changes nothing, if the file or the queue does not exist.
func (f *File) FindQueue(ctx context.Context, name string, lockTimeout time.Duration) (id store.QueueID, err error) {
	found, version := false, 0
	if _, err := os.Stat(f.Path); !errors.Is(err, fs.ErrNotExist) {
		if err := f.Read(ctx, func(s *store.Statements) {
			id, found = s.FindQueue(name)
			version = s.ReadSchemaVersion()
		}); err != nil {
			return id, err
		}
	}
	if !found {
		return id, DescribeError(f.Path, fmt.Errorf("%w: %q", store.ErrNoQueue, name))
	}
	if version < store.SchemaVersion {
		err = f.Write(ctx, &Operation{LockTimeout: lockTimeout, Run: (*store.Transaction).MigrateSchema})
	}
	return id, err
}

// RefreshQueue ends the expired leases, and those of the sessions that have timed out. It first releases the
// write lock for revocationDelay, because their heartbeats may have waited for it. write runs one transaction.
func RefreshQueue(ctx context.Context, write func(context.Context, func(q *store.Queue, now int64)) error) error {
	hasTimedOut := false
	if err := write(ctx, func(q *store.Queue, _ int64) { hasTimedOut = q.HasTimedOutSession() }); err != nil || !hasTimedOut {
		return err
	}
	wait.Sleep(ctx, revocationDelay)
	return write(ctx, (*store.Queue).RevokeSessions)
}
