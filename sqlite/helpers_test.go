package sqlite_test

import (
	"context"
	"database/sql"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

var discardLogs = delayq.WithLogger(slog.New(slog.DiscardHandler))

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "queue.db") }

func formatURL(path string) string { return "sqlite://" + (&url.URL{Path: path}).EscapedPath() }

// runInBubble runs test on synctest's clock, with the path of a file that does not exist yet.
func runInBubble(t *testing.T, test func(t *testing.T, path string)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newPath(t)) })
}

// openQueue returns a handle that is closed at the end of t.
func openQueue(t testing.TB, cfg sqlite.Config, opts ...delayq.Option) *sqlite.Queue {
	t.Helper()
	q, err := sqlite.Open(t.Context(), cfg, append([]delayq.Option{discardLogs}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, q.Close()) })
	return q
}

// openDatabase returns an application's connections to the file. They do not wait for a lock.
func openDatabase(t testing.TB, path string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

// executor is a *sql.DB or a *sql.Tx.
type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func executeSQL(t testing.TB, e executor, statement string) {
	t.Helper()
	_, err := e.ExecContext(t.Context(), statement)
	require.NoError(t, err)
}

func queryText(t testing.TB, e executor, query string) (text string) {
	t.Helper()
	require.NoError(t, e.QueryRowContext(t.Context(), query).Scan(&text))
	return text
}

// beginTx begins a deferred transaction.
func beginTx(t testing.TB, db *sql.DB) *sql.Tx {
	t.Helper()
	tx, err := db.Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() }) // most tests have ended it
	return tx
}

// holdWriteLock locks the file from another connection until release is called.
func holdWriteLock(t testing.TB, path string) (release func()) {
	t.Helper()
	synctest.Wait()
	tx := beginTx(t, openDatabase(t, path))
	executeSQL(t, tx, `PRAGMA user_version = 0`)
	return func() { require.NoError(t, tx.Rollback()) }
}

// scheduleKeys schedules a message for now under each key.
func scheduleKeys(t testing.TB, q delayq.Delayer, keys ...string) {
	t.Helper()
	for _, key := range keys {
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: key}))
	}
}

// listKeys returns the keys of the live messages, and checks their number against Stats.
func listKeys(t testing.TB, q delayq.Delayer) (keys []string) {
	t.Helper()
	for m, err := range q.ListMessages(t.Context(), delayq.Filter{IncludeUnkeyed: true}) {
		require.NoError(t, err)
		keys = append(keys, m.Key)
	}
	stats := getStats(t, q)
	require.Len(t, keys, stats.Waiting+stats.Ready+stats.InFlight)
	return keys
}

func getStats(t testing.TB, q delayq.Delayer) delayq.Stats {
	t.Helper()
	stats, err := q.Stats(t.Context())
	require.NoError(t, err)
	return stats
}

func requireDelivery(t testing.TB, r delayq.Receiver) *delayq.Delivery {
	t.Helper()
	d, err := r.TryReceive(t.Context())
	require.NoError(t, err)
	return d
}

// startWorker runs a Worker until the end of t. It sends each job to the returned channel.
func startWorker(t testing.TB, q delayq.Receiver) <-chan delayq.Job {
	return startConcurrentWorker(t, q, 1)
}

func startConcurrentWorker(t testing.TB, q delayq.Receiver, concurrency int) <-chan delayq.Job {
	jobs, result := make(chan delayq.Job, 1024), make(chan error)
	go func() {
		result <- delayq.Worker{Concurrency: concurrency, Logger: slog.New(slog.DiscardHandler), Handler: func(_ context.Context, j delayq.Job) error {
			jobs <- j
			return nil
		}}.Run(t.Context(), q)
	}()
	t.Cleanup(func() { assert.NoError(t, <-result) })
	synctest.Wait()
	return jobs
}

// takeKeys returns the keys of the jobs that were handled since the last call.
func takeKeys(jobs <-chan delayq.Job) (keys []string) {
	for synctest.Wait(); len(jobs) > 0; {
		keys = append(keys, (<-jobs).Key)
	}
	return keys
}

// getFileSize returns 0 for a file that does not exist.
func getFileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
