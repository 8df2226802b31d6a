package sqlite

import (
	"context"
	"log/slog"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/sqlite/database"
	"github.com/delayq/delayq/internal/sqlite/store"
)

// queueAccess runs one handle's reads and writes. It is safe for concurrent use.
type queueAccess struct {
	cfg   Config
	file  *database.File
	id    store.QueueID
	clock clock.Clock
	log   *slog.Logger
	// lifetime ends when the handle closes.
	lifetime context.Context
}

// resolveQueue sets a.id.
func (a *queueAccess) resolveQueue(ctx context.Context) (err error) {
	if a.cfg.MustExist {
		a.id, err = a.file.FindQueue(ctx, a.cfg.Queue, a.cfg.LockTimeout)
		return err
	}
	return a.file.Write(ctx, &database.Operation{
		LockTimeout: a.cfg.LockTimeout, Run: func(t *store.Transaction) { a.id = t.CreateQueue(a.cfg.Queue) },
	})
}

// writeOptions are the fields of database.Operation that a caller sets.
type writeOptions struct {
	rowCount  int
	skipsSync bool
}

// write calls change in a transaction, unless the handle has closed. change may be called twice.
func (a *queueAccess) write(ctx context.Context, options writeOptions, change func(q *store.Queue, now int64)) error {
	var closedErr error
	err := a.file.Write(ctx, &database.Operation{
		RowCount: options.rowCount, SkipsSync: options.skipsSync, LockTimeout: a.cfg.LockTimeout, Cancel: a.lifetime.Done(),
		Run: func(t *store.Transaction) {
			if a.lifetime.Err() != nil {
				closedErr = delayq.ErrClosed
				return
			}
			now := a.clock.Now().UnixNano()
			change(t.GetQueue(a.id, now), now)
		},
	})
	if err != nil {
		return err
	}
	return closedErr
}

// read calls inspect on a view in which no lease has expired, unless the file cannot be written.
func (a *queueAccess) read(ctx context.Context, inspect func(store.View)) error {
	now := a.clock.Now().UnixNano()
	for isRefreshed := false; ; isRefreshed = true {
		needsRefresh := false
		if err := a.file.Read(ctx, func(s *store.Statements) {
			view := store.View{Statements: s, ID: a.id, Now: now}
			if needsRefresh = !isRefreshed && view.NeedsRefresh(); !needsRefresh {
				inspect(view)
			}
		}); err != nil || !needsRefresh {
			return err
		}
		if err := a.refresh(ctx); err != nil && (ctx.Err() != nil || a.lifetime.Err() != nil) {
			return err
		}
	}
}

// refresh ends the expired leases, and those of the sessions that have timed out.
func (a *queueAccess) refresh(ctx context.Context) error {
	return database.RefreshQueue(ctx, func(ctx context.Context, change func(*store.Queue, int64)) error {
		return a.write(ctx, writeOptions{skipsSync: true}, change)
	})
}
