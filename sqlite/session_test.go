package sqlite_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

// openProcess returns a handle that the test ends with SimulateCrash.
func openProcess(t *testing.T, path string) *sqlite.Queue {
	t.Helper()
	q, err := sqlite.Open(t.Context(), sqlite.Config{Path: path, AckTimeout: 24 * time.Hour}, discardLogs)
	require.NoError(t, err)
	return q
}

func TestDeliveriesOfKilledProcessReturn(t *testing.T) {
	for name, check := range map[string]func(*testing.T, string, func()){
		"to a running Worker": func(t *testing.T, path string, kill func()) {
			jobs := startWorker(t, openQueue(t, sqlite.Config{Path: path}))
			kill()
			time.Sleep(15 * time.Second)
			require.Equal(t, []string{"a"}, takeKeys(jobs))
		},
		"to the first TryReceive of a later process": func(t *testing.T, path string, kill func()) {
			kill()
			time.Sleep(14 * time.Second)
			require.Equal(t, 1, requireDelivery(t, openQueue(t, sqlite.Config{Path: path})).Attempt)
		},
		"in Stats": func(t *testing.T, path string, kill func()) {
			kill()
			time.Sleep(14 * time.Second)
			stats := getStats(t, openQueue(t, sqlite.Config{Path: path}))
			require.Equal(t, delayq.Stats{Ready: 1, OldestOverdue: stats.OldestOverdue}, stats)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, path string) {
				killed := openProcess(t, path)
				scheduleKeys(t, killed, "a")
				_, err := killed.Receive(t.Context())
				require.NoError(t, err)
				check(t, path, killed.SimulateCrash)
			})
		})
	}
}

func TestDeliveriesOfRunningProcessStayLeased(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path})
		scheduleKeys(t, q, "a")
		d := requireDelivery(t, q)
		jobs := startWorker(t, openQueue(t, sqlite.Config{Path: path}))
		time.Sleep(time.Minute)
		require.Empty(t, takeKeys(jobs))
		require.NoError(t, d.Ack(t.Context()))
	})
}

// The other calls are first in the queue for the lock, and find a heartbeat that is too old.
func TestLongLockRevokesNoLease(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes thousands of attempts to lock the file")
	}
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path})
		scheduleKeys(t, q, "a")
		d := requireDelivery(t, q)
		other := openQueue(t, sqlite.Config{Path: path, LockTimeout: time.Minute})
		release := holdWriteLock(t, path)

		jobs := startWorker(t, other)
		time.Sleep(11 * time.Second)
		time.AfterFunc(time.Second, release)
		require.Equal(t, 1, getStats(t, other).InFlight)
		time.Sleep(15 * time.Second)
		require.Empty(t, takeKeys(jobs))
		require.NoError(t, d.Ack(t.Context()))
	})
}

// Every other message is still being handled when the poison message kills the process.
func TestOnlyPoisonMessageIsDeadLettered(t *testing.T) {
	if testing.Short() {
		t.Skip("it simulates 20 crashes")
	}
	const messageCount, poisonKey = 5, "2"
	for _, c := range []struct{ handlerTime, restartDelay time.Duration }{
		{time.Second, 0}, {time.Second, time.Minute}, {5 * time.Second, 0}, {5 * time.Second, time.Minute},
	} {
		t.Run(fmt.Sprintf("handlers take %v, restarts take %v", c.handlerTime, c.restartDelay), func(t *testing.T) {
			runInBubble(t, func(t *testing.T, path string) {
				q := openProcess(t, path)
				for i := range messageCount {
					scheduleKeys(t, q, strconv.Itoa(i))
				}
				crashCount := 0
				for ; runUntilCrash(t, q, messageCount, poisonKey, c.handlerTime); crashCount++ {
					require.Less(t, crashCount, delayq.MaxAbandons)
					time.Sleep(c.restartDelay)
					q = openProcess(t, path)
				}
				require.Equal(t, delayq.MaxAbandons, crashCount)

				q = openQueue(t, sqlite.Config{Path: path})
				require.Equal(t, delayq.Stats{Dead: 1}, getStats(t, q))
				d := requireDelivery(t, q.Dead())
				require.Equal(t, poisonKey, d.Key)
				require.Equal(t, delayq.ReasonAbandoned, d.Reason)
			})
		})
	}
}

// runUntilCrash runs a Worker for a minute, unless it receives poisonKey. It ends q in either case.
func runUntilCrash(t *testing.T, q *sqlite.Queue, concurrency int, poisonKey string, handlerTime time.Duration) (hasCrashed bool) {
	poisoned := make(chan struct{})
	var worker sync.WaitGroup
	defer worker.Wait()
	worker.Go(func() {
		_ = delayq.Worker{Concurrency: concurrency, Logger: slog.New(slog.DiscardHandler), Handler: func(_ context.Context, j delayq.Job) error {
			if j.Key == poisonKey {
				close(poisoned)
			}
			time.Sleep(handlerTime)
			return nil
		}}.Run(t.Context(), q) // it ends with ErrClosed
	})
	select {
	case <-poisoned:
		synctest.Wait()
		q.SimulateCrash()
		return true
	case <-time.After(time.Minute):
		require.NoError(t, q.Close())
		return false
	}
}
