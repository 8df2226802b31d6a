package sqlite_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

func TestWorkerStaysOnTimeWhileItsAcksAreBlocked(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		const interval = 5 * time.Millisecond
		q, msgs := openQueue(t, sqlite.Config{Path: path}), make([]delayq.Message, 140)
		for i := range msgs {
			msgs[i] = delayq.Message{Key: fmt.Sprint(i), After: time.Duration(i+1) * interval}
		}
		jobs := startConcurrentWorker(t, q, 2)
		require.NoError(t, q.Schedule(t.Context(), msgs...))
		requireEachOnTime := func(msgs []delayq.Message) {
			for _, m := range msgs {
				synctest.Sleep(interval)
				require.Equal(t, []string{m.Key}, takeKeys(jobs))
			}
		}
		requireEachOnTime(msgs[:100])
		release := holdWriteLock(t, path)
		requireEachOnTime(msgs[100:])
		release()
		synctest.Sleep(time.Second)
		require.Empty(t, listKeys(t, q))
	})
}

// prefetchBurst schedules msgs for 100 ms from now, after enough deliveries that two blocked
// callers may prefetch all of them. Each caller takes one message.
func prefetchBurst(t *testing.T, q *sqlite.Queue, msgs []delayq.Message) {
	t.Helper()
	for i := range msgs {
		scheduleKeys(t, q, "earlier")
		require.NoError(t, requireDelivery(t, q).Ack(t.Context()))
		msgs[i].Key, msgs[i].After = fmt.Sprint(i), 100*time.Millisecond
	}
	for range 2 {
		go func() { _, _ = q.Receive(t.Context()) }() // the tests check what is left
	}
	synctest.Wait()
	require.NoError(t, q.Schedule(t.Context(), msgs...))
	synctest.Wait()
}

func countLeasedRows(t *testing.T, path string) string {
	t.Helper()
	synctest.Wait()
	return queryText(t, openDatabase(t, path), `SELECT sum(is_leased) FROM delayq_messages`)
}

func TestPrefetchedMessagesAreReleasedWhileTheCallersAreBusy(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path})
		prefetchBurst(t, q, make([]delayq.Message, 10))
		require.Equal(t, "10", countLeasedRows(t, path))
		synctest.Sleep(110 * time.Millisecond)
		require.Equal(t, "2", countLeasedRows(t, path))
		require.Equal(t, "2", requireDelivery(t, openQueue(t, sqlite.Config{Path: path})).Key)
	})
}

func TestLateDeliveryOfPrefetchedMessageHasMostOfItsAckTimeout(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path, AckTimeout: time.Second})
		prefetchBurst(t, q, make([]delayq.Message, 40))
		synctest.Sleep(100 * time.Millisecond)
		var d *delayq.Delivery
		for i := 2; i < 30; i++ {
			synctest.Sleep(5 * time.Millisecond)
			var err error
			d, err = q.Receive(t.Context())
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(i), d.Key)
		}
		synctest.Sleep(950*time.Millisecond - 1)
		require.NoError(t, d.Ack(t.Context()))
	})
}

func TestLargeMessageIsNotPrefetched(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path})
		prefetchBurst(t, q, []delayq.Message{{Body: make([]byte, 32<<10)}, {Body: make([]byte, 32<<10+1)}})
		require.Equal(t, "1", countLeasedRows(t, path))
		synctest.Sleep(100 * time.Millisecond)
		require.Equal(t, delayq.Stats{InFlight: 2, Consumers: 1}, getStats(t, q))
	})
}
