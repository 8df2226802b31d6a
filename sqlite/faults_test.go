package sqlite_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/sqlite/database"
	"github.com/delayq/delayq/internal/sqlite/store"
	"github.com/delayq/delayq/sqlite"
)

const shortLockTimeout = 50 * time.Millisecond

// checkOutage calls startFault beside a running Worker. Each call must then fail with expectedText within
// the lock timeout and change nothing, and everything must work after endFault. It needs a bubble.
func checkOutage(t *testing.T, path, expectedText string, startFault func() (endFault func())) {
	t.Helper()
	var log strings.Builder
	q := openQueue(t, sqlite.Config{Path: path, LockTimeout: shortLockTimeout}, delayq.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	scheduleKeys(t, q, "leased")
	d := requireDelivery(t, q)
	require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "confirmed", After: 100 * time.Millisecond}))
	jobs := startWorker(t, q)

	endFault := sync.OnceFunc(startFault())
	defer endFault()
	time.Sleep(100 * time.Millisecond)
	for name, call := range map[string]func(context.Context) error{
		"Schedule":          func(ctx context.Context) error { return q.Schedule(ctx, delayq.Message{Key: "refused"}) },
		"Cancel":            func(ctx context.Context) error { return q.Cancel(ctx, "confirmed") },
		"RescheduleMessage": func(ctx context.Context) error { return q.RescheduleMessage(ctx, "leased", time.Time{}) },
		"Health":            q.Health,
		"Ack":               d.Ack,
	} {
		startTime := time.Now()
		require.ErrorContains(t, call(t.Context()), expectedText, name)
		require.LessOrEqual(t, time.Since(startTime), shortLockTimeout+10*time.Millisecond, name)
	}
	_, err := q.TryReceive(t.Context())
	require.ErrorContains(t, err, expectedText)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = q.Receive(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, expectedText)
	require.Empty(t, takeKeys(jobs))
	require.Contains(t, log.String(), expectedText)

	endFault()
	require.NoError(t, q.Health(t.Context()))
	require.NoError(t, d.Ack(t.Context()))
	scheduleKeys(t, q, "new")
	time.Sleep(500 * time.Millisecond)
	require.Equal(t, []string{"confirmed", "new"}, takeKeys(jobs))
	require.Empty(t, listKeys(t, q))
}

func TestLockHeldTooLong(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		checkOutage(t, path, sqlite.ErrLocked.Error(), func() func() { return holdWriteLock(t, path) })
	})
}

func TestCallsWaitForLock(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path})
		scheduleKeys(t, q, "a")
		release := holdWriteLock(t, path)
		require.Equal(t, []string{"a"}, listKeys(t, q), "a read needs no lock")
		_, err := sqlite.Open(t.Context(), sqlite.Config{Path: path, LockTimeout: shortLockTimeout})
		require.ErrorIs(t, err, sqlite.ErrLocked)

		ctx, cancel := context.WithTimeout(t.Context(), shortLockTimeout)
		defer cancel()
		err = q.Schedule(ctx, delayq.Message{Key: "timed out"})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, sqlite.ErrLocked)

		time.AfterFunc(shortLockTimeout, release)
		scheduleKeys(t, q, "b")
		require.Equal(t, []string{"a", "b"}, listKeys(t, q))
	})
}

// runOperation runs change in a transaction of the process's writer.
func runOperation(t *testing.T, path string, change func(*store.Transaction)) error {
	file, err := database.Acquire(path)
	if err != nil {
		return err
	}
	defer file.Release()
	return file.Write(t.Context(), &database.Operation{LockTimeout: time.Minute, Run: change})
}

// SQLite reports its limit on pages as it reports a full disk.
func TestFullDatabaseIsErrFull(t *testing.T) {
	path := newPath(t)
	q := openQueue(t, sqlite.Config{Path: path})
	scheduleKeys(t, q, "confirmed")
	require.NoError(t, runOperation(t, path, func(tx *store.Transaction) { tx.Exec(`PRAGMA max_page_count = 1`) }))
	err := q.Schedule(t.Context(), delayq.Message{Key: "small"}, delayq.Message{Body: make([]byte, 64<<10)})
	require.ErrorIs(t, err, delayq.ErrFull)
	require.ErrorContains(t, err, "the disk is full")
	require.Equal(t, []string{"confirmed"}, listKeys(t, q))
}

// The lock collects the calls into one group, whose last operation fails it.
func TestCallsInFailedGroupTakeEffectOnce(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path})
		scheduleKeys(t, q, "acked", "retried", "dead", "received", "cancelled", "rescheduled")
		acked, retried, dead := requireDelivery(t, q), requireDelivery(t, q), requireDelivery(t, q)
		release := holdWriteLock(t, path)

		ctx, errInjected := t.Context(), errors.New("injected failure")
		var received *delayq.Delivery
		var calls sync.WaitGroup
		runCount := 0
		for i, call := range []func() error{
			func() error { return runOperation(t, path, func(*store.Transaction) { runCount++ }) },
			func() error { return acked.Ack(ctx) },
			func() error { return retried.Retry(ctx, time.Hour) },
			func() error { return dead.DeadLetter(ctx, "") },
			func() (err error) { received, err = q.Receive(ctx); return err },
			func() error { return q.Cancel(ctx, "cancelled") },
			func() error { return q.RescheduleMessage(ctx, "rescheduled", time.Now().Add(time.Minute)) },
			func() error { return q.Schedule(ctx, delayq.Message{After: time.Second}) },
		} {
			calls.Go(func() { assert.NoError(t, call(), "call %d", i) })
			synctest.Wait()
		}
		calls.Go(func() {
			assert.ErrorIs(t, runOperation(t, path, func(tx *store.Transaction) { tx.Fail(errInjected) }), errInjected)
		})
		synctest.Wait()
		release()
		calls.Wait()

		require.Equal(t, 2, runCount)
		require.Equal(t, "received", received.Key)
		require.Equal(t, delayq.Stats{Waiting: 3, InFlight: 1, Dead: 1, Consumers: 1}, getStats(t, q))
		require.NoError(t, received.Ack(ctx))
		require.Equal(t, []string{"", "rescheduled", "retried"}, listKeys(t, q))
	})
}

func TestMovedFile(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		checkOutage(t, path, "deleted, moved or replaced", func() func() {
			require.NoError(t, os.Rename(path, path+".moved"))
			return func() { require.NoError(t, os.Rename(path+".moved", path)) }
		})
	})
}

func TestDeletedFile(t *testing.T) {
	for name, mustExist := range map[string]bool{"after a write": false, "after only a read": true} {
		t.Run(name, func(t *testing.T) {
			cfg := sqlite.Config{Path: newPath(t)}
			require.NoError(t, openQueue(t, cfg).Close())
			q := openQueue(t, sqlite.Config{Path: cfg.Path, MustExist: mustExist})
			require.Empty(t, listKeys(t, q))
			require.NoError(t, os.Remove(cfg.Path))

			_, statsErr := q.Stats(t.Context())
			_, openErr := sqlite.Open(t.Context(), cfg)
			for _, err := range []error{statsErr, openErr, q.Schedule(t.Context(), delayq.Message{})} {
				require.ErrorContains(t, err, "deleted, moved or replaced")
			}
			require.NoFileExists(t, cfg.Path)
			require.NoError(t, q.Close())
			scheduleKeys(t, openQueue(t, cfg), "a")
		})
	}
}

// steppedClock is a system clock that can be set. As in the operating system, that moves no timer.
type steppedClock struct {
	clock.Clock
	stepTime time.Time
}

func (c steppedClock) Now() time.Time {
	if now := time.Now(); now.Before(c.stepTime) {
		return now
	}
	return time.Now().Add(time.Hour)
}

func TestClockStepsForward(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path}, delayq.WithClock(steppedClock{clock.New(), time.Now().Add(100 * time.Millisecond)}))
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "due", After: time.Hour}, delayq.Message{Key: "not due", After: 2 * time.Hour}))
		jobs := startWorker(t, q)
		time.Sleep(1100 * time.Millisecond)
		require.Equal(t, []string{"due"}, takeKeys(jobs))
	})
}

func TestWorkerRetriesSettlementAfterLongLock(t *testing.T) {
	for name, c := range map[string]struct {
		isDeadLetter  bool
		handlerResult error
		expected      delayq.Stats
	}{
		"ack":     {expected: delayq.Stats{Consumers: 1}},
		"discard": {isDeadLetter: true},
		"redrive": {isDeadLetter: true, handlerResult: delayq.RequeueAfter(time.Hour), expected: delayq.Stats{Waiting: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, path string) {
				q := openQueue(t, sqlite.Config{Path: path, LockTimeout: shortLockTimeout})
				scheduleKeys(t, q, "a")
				receiver := delayq.Receiver(q)
				if c.isDeadLetter {
					require.NoError(t, requireDelivery(t, q).DeadLetter(t.Context(), "failed"))
					receiver = q.Dead()
				}
				handlerResults, reportedErrors, runResult := make(chan error), make(chan error, 8), make(chan error)
				go func() {
					runResult <- delayq.Worker{
						Logger: slog.New(slog.DiscardHandler), OnError: func(_ delayq.Job, err error) { reportedErrors <- err },
						Handler: func(context.Context, delayq.Job) error { return <-handlerResults },
					}.Run(t.Context(), receiver)
				}()
				t.Cleanup(func() { assert.NoError(t, <-runResult) })
				release := holdWriteLock(t, path)
				handlerResults <- c.handlerResult
				time.Sleep(time.Second)
				release()
				time.Sleep(time.Second)
				require.Equal(t, c.expected, getStats(t, q))
				require.Len(t, reportedErrors, 1)
				require.ErrorIs(t, <-reportedErrors, sqlite.ErrLocked)
			})
		})
	}
}

func TestLeaseOutlivesFaultLongerThanSessionTimeout(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path})
		scheduleKeys(t, q, "leased")
		d := requireDelivery(t, q)
		require.NoError(t, os.Rename(path, path+".moved"))
		time.Sleep(15 * time.Second)
		require.NoError(t, os.Rename(path+".moved", path))
		require.Equal(t, 1, getStats(t, q).InFlight)
		require.NoError(t, d.Ack(t.Context()))
	})
}

func TestReadsSucceedDuringLongLock(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path, LockTimeout: shortLockTimeout, AckTimeout: time.Second})
		scheduleKeys(t, q, "leased")
		requireDelivery(t, q)
		release := holdWriteLock(t, path)
		time.Sleep(time.Second)
		require.Equal(t, delayq.Stats{InFlight: 1}, getStats(t, q))
		release()
		require.Equal(t, 1, getStats(t, q).Ready)
	})
}
