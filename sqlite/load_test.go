package sqlite_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

var long = flag.Bool("long", false, "run the tests that take long")

// This runs in real time, because a bubble's clock stands still during a transaction. The result of each
// short call is arbitrary, but it must tell whether the call took effect.
func TestShortDeadlinesFailNoOtherCall(t *testing.T) {
	const callerCount = 4
	callCount := 1000
	if testing.Short() {
		callCount = 100
	}
	path := newPath(t)
	q, db := openQueue(t, sqlite.Config{Path: path, LockTimeout: time.Minute}), openDatabase(t, path+"?_txlock=immediate&_pragma=busy_timeout(60000)")
	var confirmedKeys sync.Map
	var callers sync.WaitGroup
	for caller := range callerCount {
		callers.Go(func() {
			rng := rand.New(rand.NewPCG(uint64(caller), 0))
			for i := caller; i < callCount; i += callerCount {
				key := "short " + strconv.Itoa(i)
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(rng.Int64N(int64(time.Millisecond))))
				var err error
				if i%3 == 0 {
					_, err = q.Stats(ctx)
				} else if err = q.Schedule(ctx, delayq.Message{Key: key}); err == nil {
					confirmedKeys.Store(key, true)
				}
				if cancel(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("call %d failed with an unexpected error: %v", i, err)
				}

				key = "ordinary " + strconv.Itoa(i)
				confirmedKeys.Store(key, true)
				if i%50 != 0 {
					_, err = q.Stats(t.Context())
					assert.NoError(t, err)
					assert.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: key}))
				} else if tx, err := db.Begin(); assert.NoError(t, err) { // it competes for the lock as another process does
					assert.NoError(t, q.ScheduleTx(t.Context(), tx, delayq.Message{Key: key}))
					assert.NoError(t, tx.Commit())
				}
			}
		})
	}
	callers.Wait()
	var expected []string
	for key := range confirmedKeys.Range {
		expected = append(expected, key.(string))
	}
	require.Equal(t, slices.Sorted(slices.Values(expected)), slices.Sorted(slices.Values(listKeys(t, q))))
}

func TestCancelledLargeBatchIsRolledBack(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes thousands of messages")
	}
	q := openQueue(t, sqlite.Config{Path: newPath(t)})
	require.ErrorIs(t, q.Schedule(&lateCancelContext{Context: t.Context()}, make([]delayq.Message, 20_000)...), context.Canceled)
	scheduleKeys(t, q, "a")
	require.Equal(t, []string{"a"}, listKeys(t, q))
}

// lateCancelContext is cancelled after the first call of Err.
type lateCancelContext struct {
	context.Context
	wasChecked atomic.Bool
}

func (c *lateCancelContext) Err() error {
	if c.wasChecked.Swap(true) {
		return context.Canceled
	}
	return nil
}

// ackMessages receives and acknowledges count messages, many in each transaction.
func ackMessages(t *testing.T, q delayq.Delayer, count int) {
	const receiverCount = 500
	var receivers sync.WaitGroup
	for range receiverCount {
		receivers.Go(func() {
			for range count / receiverCount {
				if d, err := q.Receive(t.Context()); !assert.NoError(t, err) || !assert.NoError(t, d.Ack(t.Context())) {
					return
				}
			}
		})
	}
	receivers.Wait()
}

func newBatch(count, bodyBytes int) []delayq.Message {
	return slices.Repeat([]delayq.Message{{Body: make([]byte, bodyBytes)}}, count)
}

func TestLogIsBoundedDuringListings(t *testing.T) {
	if !*long {
		t.Skip("it takes most of a minute: run it with -long")
	}
	const messageCount, batchSize, maxLogBytes = 100_000, 1000, 80 << 20
	path := newPath(t)
	q := openQueue(t, sqlite.Config{Path: path})
	require.NoError(t, q.Schedule(t.Context(), slices.Repeat([]delayq.Message{{After: time.Hour}}, batchSize)...))

	ctx, stopListing := context.WithCancel(t.Context())
	var listers sync.WaitGroup
	defer listers.Wait()
	defer stopListing()
	for lister := range 4 {
		listers.Go(func() {
			for ctx.Err() == nil {
				for _, err := range q.ListMessages(ctx, delayq.Filter{IncludeUnkeyed: true}) {
					if err != nil {
						assert.ErrorIs(t, err, context.Canceled)
					} else if lister == 0 { // the slowest possible caller
						<-ctx.Done()
					}
				}
			}
		})
	}
	var peakBytes int64
	for range messageCount / batchSize {
		require.NoError(t, q.Schedule(t.Context(), newBatch(batchSize, 1<<10)...))
		peakBytes = max(peakBytes, getFileSize(path+"-wal"))
		ackMessages(t, q, batchSize)
		peakBytes = max(peakBytes, getFileSize(path+"-wal"))
	}
	t.Logf("the log peaked at %d MiB", peakBytes>>20)
	require.Positive(t, peakBytes)
	require.Less(t, peakBytes, int64(maxLogBytes))
}

func TestLogIsResetAfterLongReadTransaction(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes 150 MB")
	}
	runInBubble(t, func(t *testing.T, path string) {
		const maxLogBytes = 64 << 20
		q := openQueue(t, sqlite.Config{Path: path})
		reader := beginTx(t, openDatabase(t, path))
		queryText(t, reader, `SELECT count(*) FROM delayq_messages`)
		require.NoError(t, q.Schedule(t.Context(), newBatch(9, delayq.MaxBodyBytes)...))
		time.Sleep(10 * time.Second)
		require.Greater(t, getFileSize(path+"-wal"), int64(maxLogBytes))
		require.NoError(t, reader.Rollback())
		scheduleKeys(t, q, "a")
		time.Sleep(time.Second)
		require.Less(t, getFileSize(path+"-wal"), int64(1<<20))
	})
}

func TestFileShrinks(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes 200 MB")
	}
	runInBubble(t, func(t *testing.T, path string) {
		const messageCount, batchSize = 50_000, 1000
		q := openQueue(t, sqlite.Config{Path: path})
		for range messageCount / batchSize {
			require.NoError(t, q.Schedule(t.Context(), newBatch(batchSize, 4<<10)...))
		}
		peakBytes := getFileSize(path)
		ackMessages(t, q, messageCount)
		time.Sleep(time.Second)
		require.Less(t, getFileSize(path)+getFileSize(path+"-wal"), peakBytes/10)
	})
}
