package sqlite_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

// prefetchFixture is a queue whose message "a" is prefetched, and due in one nanosecond.
type prefetchFixture struct {
	q    *sqlite.Queue
	path string
	due  time.Time
	// results has one channel for each blocked call of Receive, oldest first.
	results       []chan *delayq.Delivery
	cancelReceive context.CancelFunc
}

func runWithPrefetchedMessage(t *testing.T, test func(*testing.T, *prefetchFixture)) {
	t.Helper()
	runInBubble(t, func(t *testing.T, path string) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		f := &prefetchFixture{
			q: openQueue(t, sqlite.Config{Path: path, AckTimeout: time.Second}), path: path, due: time.Now().Add(time.Second), cancelReceive: cancel,
		}
		for range 4 {
			result := make(chan *delayq.Delivery, 1)
			f.results = append(f.results, result)
			go func() {
				if d, err := f.q.Receive(ctx); err == nil {
					result <- d
				}
			}()
			synctest.Wait()
		}
		require.NoError(t, f.q.Schedule(ctx, delayq.Message{Key: "a", At: f.due}))
		synctest.Sleep(time.Second - 1)
		require.Equal(t, "1", queryText(t, openDatabase(t, path), `SELECT sum(is_leased) FROM delayq_messages`))
		require.Empty(t, f.takeDeliveredKeys())
		test(t, f)
	})
}

// takeDeliveredKeys returns the keys of the deliveries since the last call, in the order of the calls of Receive.
func (f *prefetchFixture) takeDeliveredKeys() (keys []string) {
	synctest.Wait()
	for _, result := range f.results {
		if len(result) > 0 {
			keys = append(keys, (<-result).Key)
		}
	}
	return keys
}

func TestPrefetchedMessageIsOnTimeWhileTheFileIsLocked(t *testing.T) {
	runWithPrefetchedMessage(t, func(t *testing.T, f *prefetchFixture) {
		defer holdWriteLock(t, f.path)()
		synctest.Sleep(1)
		require.Equal(t, []string{"a"}, f.takeDeliveredKeys())
	})
}

func TestPrefetchedMessageIsReportedAsWaiting(t *testing.T) {
	runWithPrefetchedMessage(t, func(t *testing.T, f *prefetchFixture) {
		requireState := func(expectedState delayq.State, expectedStats delayq.Stats) {
			require.Equal(t, expectedStats, getStats(t, f.q))
			for _, state := range []delayq.State{delayq.StateWaiting, delayq.StateReady, delayq.StateInFlight} {
				isListed := false
				for _, err := range f.q.ListMessages(t.Context(), delayq.Filter{State: state, IncludeUnkeyed: true}) {
					require.NoError(t, err)
					isListed = true
				}
				require.Equal(t, state == expectedState, isListed, "state %v", state)
			}
			info, err := f.q.GetMessage(t.Context(), "a")
			require.NoError(t, err)
			require.Equal(t, expectedState, info.State)
		}
		requireState(delayq.StateWaiting, delayq.Stats{Waiting: 1, Consumers: 1})
		synctest.Sleep(1)
		requireState(delayq.StateInFlight, delayq.Stats{InFlight: 1, Consumers: 1})
	})
}

func TestAckTimeoutOfPrefetchedMessageCountsFromItsDueTime(t *testing.T) {
	runWithPrefetchedMessage(t, func(t *testing.T, f *prefetchFixture) {
		synctest.Sleep(time.Second)
		require.Equal(t, []string{"a"}, f.takeDeliveredKeys())
		synctest.Sleep(1)
		require.Equal(t, []string{"a"}, f.takeDeliveredKeys())
	})
}

// The changes come from another connection, which the receiver has not noticed by the due time.
func TestChangeJustBeforeTheDueTimeOfPrefetchedMessage(t *testing.T) {
	for name, c := range map[string]struct {
		scheduled delayq.Message
		cancelled []string
		expected  []string
	}{
		"cancellation":    {scheduled: delayq.Message{After: time.Hour}, cancelled: []string{"a"}},
		"replacement":     {scheduled: delayq.Message{Key: "a", After: time.Hour}},
		"earlier message": {scheduled: delayq.Message{Key: "b"}, expected: []string{"b", "a"}},
		"same due time":   {scheduled: delayq.Message{Key: "b", After: 1}, expected: []string{"a", "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			runWithPrefetchedMessage(t, func(t *testing.T, f *prefetchFixture) {
				tx := beginTx(t, openDatabase(t, f.path))
				require.NoError(t, f.q.ScheduleTx(t.Context(), tx, c.scheduled))
				require.NoError(t, f.q.CancelTx(t.Context(), tx, c.cancelled...))
				require.NoError(t, tx.Commit())
				synctest.Sleep(1)
				require.Equal(t, c.expected, f.takeDeliveredKeys())
			})
		})
	}
}

func TestPrefetchedMessageIsReleasedWhenItsReceiversLeave(t *testing.T) {
	for name, leave := range map[string]func(*testing.T, *prefetchFixture){
		"cancel": func(_ *testing.T, f *prefetchFixture) { f.cancelReceive() },
		"close":  func(t *testing.T, f *prefetchFixture) { require.NoError(t, f.q.Close()) },
		"cancel while the file is locked": func(t *testing.T, f *prefetchFixture) {
			release := holdWriteLock(t, f.path)
			f.cancelReceive()
			synctest.Sleep(6 * time.Second)
			release()
			synctest.Sleep(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithPrefetchedMessage(t, func(t *testing.T, f *prefetchFixture) {
				other := openQueue(t, sqlite.Config{Path: f.path})
				leave(t, f)
				synctest.Sleep(1)
				d := requireDelivery(t, other)
				require.Equal(t, 1, d.Attempt)
				require.WithinDuration(t, f.due, d.Due, 0)
			})
		})
	}
}

func TestOccurrenceAmongPrefetchedMessagesIsOnTime(t *testing.T) {
	runWithPrefetchedMessage(t, func(t *testing.T, f *prefetchFixture) {
		require.NoError(t, f.q.Schedule(t.Context(), delayq.Message{Key: "job", Cron: "@yearly"}, delayq.Message{Key: "b", After: 3}))
		require.NoError(t, f.q.RescheduleMessage(t.Context(), "job", f.due.Add(1)))
		for _, expected := range []string{"a", "job", "b"} {
			synctest.Sleep(1)
			keys := f.takeDeliveredKeys()
			require.Len(t, keys, 1)
			require.Regexp(t, "^"+expected, keys[0])
		}
	})
}

// Two handles receive while random changes hit messages that are about to be due.
func TestPrefetchingDeliversEachLiveMessageAtItsDueTime(t *testing.T) {
	for seed := range uint64(4) {
		runInBubble(t, func(t *testing.T, path string) {
			random, q := rand.New(rand.NewPCG(seed, 0)), openQueue(t, sqlite.Config{Path: path})
			jobs := []<-chan delayq.Job{startConcurrentWorker(t, q, 8), startConcurrentWorker(t, openQueue(t, sqlite.Config{Path: path}), 3)}
			dueByKey := map[string]time.Time{}
			for range 200 {
				key, due := fmt.Sprint(random.IntN(24)), time.Now().Add(time.Duration(random.IntN(12))*5*time.Millisecond)
				switch _, isLive := dueByKey[key]; {
				case isLive && random.IntN(3) == 0:
					require.NoError(t, q.Cancel(t.Context(), key))
					delete(dueByKey, key)
				case isLive && random.IntN(2) == 0:
					require.NoError(t, q.RescheduleMessage(t.Context(), key, due))
					dueByKey[key] = due
				default:
					require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: key, At: due}))
					dueByKey[key] = due
				}
				synctest.Sleep(time.Duration(random.IntN(2)) * 5 * time.Millisecond)
				var expected []string
				for key, due := range dueByKey {
					if !due.After(time.Now()) {
						expected = append(expected, key)
						delete(dueByKey, key)
					}
				}
				require.ElementsMatch(t, expected, append(takeKeys(jobs[0]), takeKeys(jobs[1])...), "seed %d", seed)
			}
		})
	}
}

func TestMessageWithExpiredLeasePrecedesPrefetchedMessage(t *testing.T) {
	runWithPrefetchedMessage(t, func(t *testing.T, f *prefetchFixture) {
		tx := beginTx(t, openDatabase(t, f.path))
		require.NoError(t, f.q.ScheduleTx(t.Context(), tx, delayq.Message{Key: "b"}))
		executeSQL(t, tx, fmt.Sprintf(`UPDATE delayq_messages SET is_leased = 1, lease_deadline = %d WHERE is_leased = 0`, f.due.UnixNano()))
		require.NoError(t, tx.Commit())
		synctest.Sleep(1)
		require.Equal(t, []string{"b", "a"}, f.takeDeliveredKeys())
	})
}

func TestMessageThatIsPrefetchedTwiceIsDeliveredOnce(t *testing.T) {
	runWithPrefetchedMessage(t, func(t *testing.T, f *prefetchFixture) {
		laterClock := clock.NewMock()
		laterClock.Set(f.due.Add(time.Hour))
		require.Equal(t, 1, getStats(t, openQueue(t, sqlite.Config{Path: f.path}, delayq.WithClock(laterClock))).Ready)
		synctest.Wait()
		synctest.Sleep(1)
		require.Equal(t, []string{"a"}, f.takeDeliveredKeys())
	})
}
