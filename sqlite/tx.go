package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/handlerctx"
	"github.com/delayq/delayq/internal/sqlite/database"
	"github.com/delayq/delayq/internal/sqlite/store"
)

// ScheduleTx is Schedule within tx, which must be a transaction on the same file. The messages
// exist only if tx commits, and are as durable as its connection's synchronous setting makes them.
// Their delays count from this call. After an error, none of them is in tx.
func (q *Queue) ScheduleTx(ctx context.Context, tx *sql.Tx, msgs ...delayq.Message) error {
	now, found := q.handle.clock.Now(), false
	err := q.handle.writeInTx(ctx, tx, delayq.Validate(now, msgs...), func(queue *store.Queue) {
		driver.RecordReplacements(ctx, msgs)
		found = scheduleMessages(ctx, queue, now, msgs)
	})
	return requireFound(found, err)
}

// CancelTx is Cancel within tx, as ScheduleTx is Schedule. It takes effect when tx commits,
// so a message that becomes due before then may be delivered.
func (q *Queue) CancelTx(ctx context.Context, tx *sql.Tx, keys ...string) error {
	return q.handle.writeInTx(ctx, tx, delayq.ValidateKeys(keys...), func(queue *store.Queue) {
		handlerctx.RecordKeyChanges(ctx, keys...)
		applyInChunks(ctx, queue, keys, func(chunk []string) { queue.CancelKeys(chunk...) })
	})
}

// writeInTx reports errors in the order of every other call. inputErr is the result of validation.
func (a *queueAccess) writeInTx(ctx context.Context, tx *sql.Tx, inputErr error, change func(*store.Queue)) error {
	if a.lifetime.Err() != nil {
		return delayq.ErrClosed
	}
	if tx == nil {
		inputErr = fmt.Errorf("%w: tx is nil", delayq.ErrInvalid)
	}
	if err := cmp.Or(ctx.Err(), inputErr); err != nil {
		return err
	}
	s := store.NewStatements(tx)
	defer s.Close()
	s.Exec(`SAVEPOINT delayq`)
	t := store.NewTransaction(s)
	t.AcquireWriteLock(a.id)
	change(t.GetQueue(a.id, a.clock.Now().UnixNano()))
	t.Flush()
	err := s.TakeError()
	if err != nil {
		if _, found := s.FindQueue(a.cfg.Queue); errors.Is(err, ErrNoQueue) || (!found && !s.HasFailed()) {
			err = fmt.Errorf("%w: tx is not a transaction on this file, or the queue was destroyed", delayq.ErrInvalid)
		}
		_ = s.TakeError()
		s.Exec(`ROLLBACK TO delayq`)
	}
	s.Exec(`RELEASE delayq`)
	return database.DescribeError(a.file.Path, cmp.Or(err, s.TakeError()))
}
