package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

// openApplication returns a queue in a file that an application has created.
func openApplication(t *testing.T, path string) (*sql.DB, *sqlite.Queue) {
	t.Helper()
	db := openDatabase(t, path)
	executeSQL(t, db, `CREATE TABLE orders (name TEXT); INSERT INTO orders VALUES ('first'); PRAGMA user_version = 7; PRAGMA application_id = 9`)
	return db, openQueue(t, sqlite.Config{Path: path})
}

const selectOrders = `SELECT group_concat(name) FROM orders`

func TestTxCommit(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		db, q := openApplication(t, path)
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "old", After: time.Second}))
		jobs := startWorker(t, q)

		tx := beginTx(t, db)
		executeSQL(t, tx, `INSERT INTO orders VALUES ('second')`)
		require.NoError(t, q.ScheduleTx(t.Context(), tx, delayq.Message{Key: "now"}, delayq.Message{Key: "later", After: time.Second}))
		require.NoError(t, q.CancelTx(t.Context(), tx, "old", "unknown"))
		time.Sleep(100 * time.Millisecond)
		require.Empty(t, takeKeys(jobs))
		require.Equal(t, []string{"old"}, listKeys(t, q))

		require.NoError(t, tx.Commit())
		time.Sleep(25 * time.Millisecond)
		require.Equal(t, []string{"now"}, takeKeys(jobs))
		time.Sleep(875*time.Millisecond - 1)
		require.Empty(t, takeKeys(jobs))
		time.Sleep(time.Nanosecond)
		require.Equal(t, []string{"later"}, takeKeys(jobs))
		require.Empty(t, listKeys(t, q))

		require.Equal(t, "first,second", queryText(t, db, selectOrders))
		require.Equal(t, "7", queryText(t, db, `PRAGMA user_version`))
		require.Equal(t, "9", queryText(t, db, `PRAGMA application_id`))
		require.Equal(t, "0", queryText(t, db, `PRAGMA auto_vacuum`))
		require.Equal(t, "orders", queryText(t, db, `SELECT group_concat(name) FROM sqlite_schema WHERE name NOT GLOB 'delayq_*' AND name NOT GLOB 'sqlite_*'`))
	})
}

func TestTxRollback(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		db, q := openApplication(t, path)
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "kept", After: time.Second}))
		jobs := startWorker(t, q)

		tx := beginTx(t, db)
		require.NoError(t, q.ScheduleTx(t.Context(), tx, delayq.Message{Key: "undone"}))
		require.NoError(t, q.CancelTx(t.Context(), tx, "kept"))
		require.NoError(t, tx.Rollback())
		time.Sleep(2 * time.Second)
		require.Equal(t, []string{"kept"}, takeKeys(jobs))
		require.Empty(t, listKeys(t, q))
		require.ErrorIs(t, q.ScheduleTx(t.Context(), tx, delayq.Message{}), sql.ErrTxDone)
	})
}

func TestDeferredTxThatHasRead(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		db, q := openApplication(t, path)
		tx := beginTx(t, db)
		queryText(t, tx, selectOrders)
		require.NoError(t, q.ScheduleTx(t.Context(), tx, delayq.Message{Key: "a"}))
		require.NoError(t, tx.Commit())

		tx = beginTx(t, db)
		queryText(t, tx, selectOrders)
		scheduleKeys(t, q, "b")
		err := q.ScheduleTx(t.Context(), tx, delayq.Message{Key: "c"})
		require.ErrorIs(t, err, sqlite.ErrLocked)
		require.ErrorContains(t, err, "_txlock=immediate")
		require.NoError(t, tx.Commit())
		require.Equal(t, []string{"a", "b"}, listKeys(t, q))
	})
}

func TestTxOnAnotherFile(t *testing.T) {
	for name, hasQueue := range map[string]bool{"with a queue of the same name": true, "without queues": false} {
		t.Run(name, func(t *testing.T) {
			q, otherPath := openQueue(t, sqlite.Config{Path: newPath(t)}), newPath(t)
			if hasQueue {
				other := openQueue(t, sqlite.Config{Path: otherPath})
				scheduleKeys(t, other, "kept")
				defer func() { require.Equal(t, []string{"kept"}, listKeys(t, other)) }()
			}
			tx := beginTx(t, openDatabase(t, otherPath+"?_pragma=busy_timeout(60000)"))
			for _, err := range []error{q.ScheduleTx(t.Context(), tx, delayq.Message{}), q.CancelTx(t.Context(), tx, "kept")} {
				require.ErrorIs(t, err, delayq.ErrInvalid)
				require.ErrorContains(t, err, "not a transaction on this file")
			}
			require.NoError(t, tx.Commit())
			require.Empty(t, listKeys(t, q))
		})
	}
}

func TestFailedTxCallLeavesNoPartOfItsBatch(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		db, q := openApplication(t, path)
		executeSQL(t, db, `CREATE TRIGGER refuse BEFORE INSERT ON delayq_messages WHEN length(new.body) > 0 BEGIN SELECT raise(ABORT, 'refused'); END`)
		tx := beginTx(t, db)
		executeSQL(t, tx, `INSERT INTO orders VALUES ('second')`)
		require.NoError(t, q.ScheduleTx(t.Context(), tx, delayq.Message{Key: "before"}))
		require.ErrorContains(t, q.ScheduleTx(t.Context(), tx, delayq.Message{Key: "undone"}, delayq.Message{Body: []byte("x")}), "refused")
		require.NoError(t, q.ScheduleTx(t.Context(), tx, delayq.Message{Key: "after"}))
		require.NoError(t, tx.Commit())
		require.Equal(t, []string{"before", "after"}, listKeys(t, q))
		require.Equal(t, "first,second", queryText(t, db, selectOrders))
	})
}

func TestTxInputErrors(t *testing.T) {
	db, q := openApplication(t, newPath(t))
	tx := beginTx(t, db)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, q.ScheduleTx(t.Context(), nil, delayq.Message{}), delayq.ErrInvalid)
	require.ErrorIs(t, q.ScheduleTx(t.Context(), tx, delayq.Message{IfAbsent: true}), delayq.ErrInvalid)
	require.ErrorIs(t, q.CancelTx(t.Context(), tx, ""), delayq.ErrInvalid)
	require.ErrorIs(t, q.ScheduleTx(cancelled, tx, delayq.Message{}), context.Canceled)
	require.NoError(t, q.Close())
	require.ErrorIs(t, q.CancelTx(cancelled, tx, ""), delayq.ErrClosed)
}

func TestHandlerThatChangesItsOwnKeyInTxIsNotInterrupted(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		db, q := openApplication(t, path)
		for _, changeKey := range []func(context.Context, *sql.Tx) error{
			func(ctx context.Context, tx *sql.Tx) error { return q.CancelTx(ctx, tx, "own") },
			func(ctx context.Context, tx *sql.Tx) error {
				return q.ScheduleTx(ctx, tx, delayq.Message{Key: "own", After: time.Hour})
			},
		} {
			require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "own"}))
			var handlerErr error
			attemptCount, err := delayq.Worker{Handler: func(ctx context.Context, _ delayq.Job) error {
				tx := beginTx(t, db)
				handlerErr = errors.Join(changeKey(ctx, tx), tx.Commit())
				time.Sleep(time.Second)
				handlerErr = errors.Join(handlerErr, ctx.Err())
				return nil
			}}.RunDue(t.Context(), q)
			require.NoError(t, errors.Join(err, handlerErr))
			require.Equal(t, 1, attemptCount)
		}
	})
}
