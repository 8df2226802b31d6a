package memory_test

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// listedCount is large enough for several buckets, pages and batches of leases.
const listedCount = 15_000

// scheduleListedMessages schedules listedCount keyed messages that are due within a second,
// at distinctTimeCount times. It returns their keys in delivery order.
func scheduleListedMessages(t *testing.T, q delayq.Delayer, distinctTimeCount int) []string {
	r, msgs := rand.New(rand.NewPCG(3, 3)), make([]delayq.Message, listedCount)
	for i := range msgs {
		msgs[i] = delayq.Message{Key: formatKey(i), After: time.Second * time.Duration(1+r.IntN(distinctTimeCount)) / time.Duration(distinctTimeCount)}
	}
	require.NoError(t, q.Schedule(t.Context(), msgs...))
	slices.SortStableFunc(msgs, func(a, b delayq.Message) int { return cmp.Compare(a.After, b.After) })
	keys := make([]string, len(msgs))
	for i := range msgs {
		keys[i] = msgs[i].Key
	}
	return keys
}

func TestListingYieldsEachMessageOnceWhileStatesChange(t *testing.T) {
	for _, distinctTimeCount := range []int{1, 10, 1_000_000} {
		ctx, clk, r := t.Context(), newManualClock(), rand.New(rand.NewPCG(5, 5))
		q := openQueue(t, "memory://", clk)
		expected := scheduleListedMessages(t, q, distinctTimeCount)
		var deliveries []*delayq.Delivery
		changeStates := func() {
			clk.advanceBy(100 * time.Millisecond)
			getStats(t, q) // moves the due entries to another index
			for range r.IntN(5000) {
				if d, err := q.TryReceive(ctx); err == nil {
					deliveries = append(deliveries, d)
				}
			}
			deliveries = slices.DeleteFunc(deliveries, func(d *delayq.Delivery) bool {
				return r.IntN(5) == 0 && assert.NoError(t, d.Release(ctx))
			})
		}

		var actual []string
		var filter delayq.Filter
		for isDone := false; !isDone; {
			isDone = true
			for info, err := range q.ListMessages(ctx, filter) {
				require.NoError(t, err)
				if actual = append(actual, info.Key); len(actual)%700 == 0 {
					changeStates()
				}
				if len(actual)%6100 == 0 {
					filter.Cursor, isDone = info.Cursor, false
					break
				}
			}
		}
		require.Equal(t, expected, actual)

		stats := getStats(t, q)
		require.Greater(t, stats.InFlight, 2048)
		require.Len(t, listKeys(t, q, delayq.Filter{State: delayq.StateInFlight}), stats.InFlight)
		require.Len(t, listKeys(t, q, delayq.Filter{State: delayq.StateReady}), stats.Ready)
		clk.advanceBy(delayq.DefaultAckTimeout)
		require.Equal(t, expected, listKeys(t, q, delayq.Filter{State: delayq.StateReady}), "listed leases must still expire")
	}
}

func TestListingYieldsEachMessageOnceDuringConcurrentReleases(t *testing.T) {
	clk := newManualClock()
	q := openQueue(t, "memory://", clk)
	expected := scheduleListedMessages(t, q, 1000)
	clk.advanceBy(time.Second)
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() {
		for deliveries := make([]*delayq.Delivery, 5000); ctx.Err() == nil; {
			for i := range deliveries {
				deliveries[i], _ = q.TryReceive(t.Context())
			}
			for _, d := range deliveries {
				assert.NoError(t, d.Release(t.Context()))
			}
		}
	})
	for range 3 {
		require.Equal(t, expected, listKeys(t, q, delayq.Filter{}))
	}
}

func TestListingSkipsCancelledAndUnselectedMessages(t *testing.T) {
	clk := newManualClock()
	q := openQueue(t, "memory://", clk)
	keys := scheduleListedMessages(t, q, 1)
	require.NoError(t, q.Cancel(t.Context(), keys[:listedCount/2]...))
	require.Equal(t, keys[listedCount/2:], listKeys(t, q, delayq.Filter{State: delayq.StateWaiting}))
	require.Equal(t, keys[listedCount-1:], listKeys(t, q, delayq.Filter{KeyPrefix: keys[listedCount-1]}))
	require.Empty(t, listKeys(t, q, delayq.Filter{KeyPrefix: "absent"}))
	require.Empty(t, listKeys(t, q, delayq.Filter{DueBefore: startTime.Add(time.Second)}))

	clk.advanceBy(time.Second)
	require.Empty(t, listKeys(t, q, delayq.Filter{State: delayq.StateWaiting}))
	require.Equal(t, keys[listedCount/2:], listKeys(t, q, delayq.Filter{State: delayq.StateReady, DueFrom: clk.now}))
}

func TestDeadLettersAreListedOldestFirstExceptLeasedOnes(t *testing.T) {
	clk := newManualClock()
	q := openQueue(t, "memory://", clk)
	expected := scheduleListedMessages(t, q, 1000)
	clk.advanceBy(time.Second)
	deliveries := make([]*delayq.Delivery, listedCount)
	for i := range deliveries {
		deliveries[i] = requireDelivery(t, q)
	}
	slices.Reverse(expected)
	for _, d := range slices.Backward(deliveries) {
		require.NoError(t, d.DeadLetter(t.Context(), "why"))
	}
	oldest := requireDelivery(t, q.Dead())
	require.Empty(t, listKeys(t, q, delayq.Filter{}))
	require.Equal(t, expected[1:], listKeys(t, q, delayq.Filter{State: delayq.StateDead}))
	require.NoError(t, oldest.Release(t.Context()))
	require.Equal(t, expected, listKeys(t, q, delayq.Filter{State: delayq.StateDead}))
}

func TestListingOfLargeBodiesUsesBoundedMemory(t *testing.T) {
	const count, bodyBytes = 32, 1 << 20
	q, body := openQueue(t, "memory://", newManualClock()), make([]byte, bodyBytes)
	for i := range count {
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: formatKey(i), Body: body}))
	}
	before, index := measureHeapBytes(), 0
	for info, err := range q.ListMessages(t.Context(), delayq.Filter{}) {
		require.NoError(t, err)
		require.Equal(t, formatKey(index), info.Key)
		if index++; index%10 == 1 {
			require.Less(t, measureHeapBytes()-before, int64(6*bodyBytes))
		}
	}
	require.Equal(t, count, index)
}
