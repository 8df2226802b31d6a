package memory_test

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

const messageCount = 100_000

func formatKey(i int) string { return "key" + strconv.Itoa(i) }

// scheduleMessages schedules messageCount keyed messages of random sizes, due within a
// minute. Among them it schedules one message that is due in a year.
func scheduleMessages(t *testing.T, q delayq.Delayer) {
	r, body := rand.New(rand.NewPCG(7, 7)), make([]byte, 400)
	for i := range messageCount {
		m := delayq.Message{Key: formatKey(i), After: time.Duration(r.Int64N(int64(time.Minute))), Body: body[:r.IntN(len(body))]}
		require.NoError(t, q.Schedule(t.Context(), m))
		if i == messageCount-100 {
			require.NoError(t, q.Schedule(t.Context(), delayq.Message{After: 365 * 24 * time.Hour, Body: []byte("far")}))
		}
	}
}

func TestMemoryIsReleasedWhileOneFarFutureMessageWaits(t *testing.T) {
	for name, drainQueue := range map[string]func(*testing.T, delayq.Delayer, *manualClock){
		"acked": func(t *testing.T, q delayq.Delayer, clk *manualClock) {
			clk.advanceBy(time.Minute)
			for range messageCount {
				require.NoError(t, requireDelivery(t, q).Ack(t.Context()))
			}
		},
		"cancelled": func(t *testing.T, q delayq.Delayer, _ *manualClock) {
			for i := range messageCount {
				require.NoError(t, q.Cancel(t.Context(), formatKey(i)))
			}
		},
		"counted as ready, then cancelled": func(t *testing.T, q delayq.Delayer, clk *manualClock) {
			clk.advanceBy(time.Minute)
			require.Equal(t, messageCount, getStats(t, q).Ready)
			for i := range messageCount {
				require.NoError(t, q.Cancel(t.Context(), formatKey(i)))
			}
		},
		"listed in flight, then acked": func(t *testing.T, q delayq.Delayer, clk *manualClock) {
			clk.advanceBy(time.Minute)
			deliveries := make([]*delayq.Delivery, messageCount)
			for i := range deliveries {
				deliveries[i] = requireDelivery(t, q)
			}
			require.Len(t, listKeys(t, q, delayq.Filter{State: delayq.StateInFlight}), messageCount)
			for _, d := range deliveries {
				require.NoError(t, d.Ack(t.Context()))
			}
		},
		"dead-lettered, then acked": func(t *testing.T, q delayq.Delayer, clk *manualClock) {
			clk.advanceBy(time.Minute)
			for range messageCount {
				require.NoError(t, requireDelivery(t, q).DeadLetter(t.Context(), "why"))
			}
			for range messageCount {
				require.NoError(t, requireDelivery(t, q.Dead()).Ack(t.Context()))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			clk := newManualClock()
			q := openQueue(t, "memory://", clk)
			before := measureHeapBytes()
			scheduleMessages(t, q)
			require.Greater(t, measureHeapBytes()-before, int64(20<<20))
			drainQueue(t, q, clk)
			require.Less(t, measureHeapBytes()-before, int64(160<<10))

			require.Equal(t, delayq.Stats{Waiting: 1}, getStats(t, q))
			clk.advanceBy(365 * 24 * time.Hour)
			require.Equal(t, "far", string(requireDelivery(t, q).Body))
		})
	}
}

func TestCancellingMostMessagesReleasesMemoryAndKeepsTheRest(t *testing.T) {
	const keptInterval = 100
	ctx, clk := t.Context(), newManualClock()
	q, r := openQueue(t, "memory://", clk), rand.New(rand.NewPCG(3, 3))
	newMessage := func(i int) delayq.Message {
		m := delayq.Message{Key: formatKey(i), After: time.Duration(i*7919%messageCount) * time.Millisecond, Body: []byte(formatKey(i))}
		if i%(2*keptInterval) == 0 {
			m.Key = ""
		}
		if i%3 == 0 {
			m.Header = map[string]string{"index": strconv.Itoa(i)}
		}
		return m
	}
	before := measureHeapBytes()
	for i := range messageCount {
		require.NoError(t, q.Schedule(ctx, newMessage(i)))
	}
	fullBytes := measureHeapBytes() - before
	for _, i := range r.Perm(messageCount) {
		if i%keptInterval != 0 {
			require.NoError(t, q.Cancel(ctx, formatKey(i)))
		}
	}
	require.Less(t, measureHeapBytes()-before, fullBytes/15)

	require.Len(t, listKeys(t, q, delayq.Filter{}), messageCount/keptInterval/2)
	for i := keptInterval; i < messageCount; i += 2 * keptInterval {
		info, err := q.GetMessage(ctx, formatKey(i))
		require.NoError(t, err)
		require.Equal(t, formatKey(i), string(info.Body))
	}
	clk.advanceBy(time.Hour)
	for range messageCount / keptInterval {
		d := requireDelivery(t, q)
		i, err := strconv.Atoi(string(d.Body[len("key"):]))
		require.NoError(t, err)
		expected := newMessage(i)
		require.Equal(t, []any{expected.Key, expected.Header, startTime.Add(expected.After).UnixNano()}, []any{d.Key, d.Header, d.Due.UnixNano()})
		require.NoError(t, d.Ack(ctx))
	}
	require.Zero(t, getStats(t, q))
}

func TestCancellingLastMessageFreesDueIndex(t *testing.T) {
	q := openQueue(t, "memory://", newManualClock())
	before := measureHeapBytes()
	for i := range messageCount {
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "only", After: time.Duration(i)}))
		require.NoError(t, q.Cancel(t.Context(), "only"))
	}
	require.Less(t, measureHeapBytes()-before, int64(64<<10))
	require.Zero(t, getStats(t, q))
}

func TestReschedulingOneKeyDoesNotGrow(t *testing.T) {
	q := openQueue(t, "memory://", newManualClock())
	before := measureHeapBytes()
	for i := range messageCount {
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "debounce", After: time.Hour + time.Duration(i)}))
	}
	for i := range messageCount {
		require.NoError(t, q.RescheduleMessage(t.Context(), "debounce", startTime.Add(time.Hour+time.Duration(i))))
	}
	require.Less(t, measureHeapBytes()-before, int64(64<<10))
	require.Equal(t, delayq.Stats{Waiting: 1}, getStats(t, q))
}

func TestLargeBodyIsFreedImmediately(t *testing.T) {
	for name, removeMessage := range map[string]func(delayq.Delayer) error{
		"Cancel":   func(q delayq.Delayer) error { return q.Cancel(t.Context(), "big") },
		"Schedule": func(q delayq.Delayer) error { return q.Schedule(t.Context(), delayq.Message{Key: "big"}) },
		"Close":    delayq.Delayer.Close,
	} {
		q := openQueue(t, "memory://", newManualClock())
		before := measureHeapBytes()
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "big", After: time.Hour, Body: make([]byte, delayq.MaxBodyBytes)}))
		require.NoError(t, removeMessage(q))
		require.Less(t, measureHeapBytes()-before, int64(64<<10), name)
	}
}

func TestWaitingMessageOverheadIsAtMost72Bytes(t *testing.T) {
	for _, size := range []int{0, 1, 16, 100, 255, 1024} {
		q, body := openQueue(t, "memory://", newManualClock()), make([]byte, size)
		before := measureHeapBytes()
		for i := range messageCount {
			require.NoError(t, q.Schedule(t.Context(), delayq.Message{After: time.Duration(i*7919%messageCount) * time.Second, Body: body}))
		}
		require.LessOrEqual(t, (measureHeapBytes()-before)/messageCount-int64(size), int64(72), "body of %d bytes", size)
		require.NoError(t, q.Close())
	}
}

// newMessageOfSize returns a message that counts n bytes toward max_bytes.
func newMessageOfSize(n int, key string) delayq.Message {
	return delayq.Message{Key: key, Body: make([]byte, n-64-len(key))}
}

func TestFullQueueRejectsWholeBatch(t *testing.T) {
	ctx, q := t.Context(), openQueue(t, "memory://?max_bytes=1000", newManualClock())
	require.NoError(t, q.Schedule(ctx, newMessageOfSize(500, "a")))
	err := q.Schedule(ctx, newMessageOfSize(100, "a"), newMessageOfSize(901, ""))
	require.ErrorIs(t, err, delayq.ErrFull)
	require.ErrorContains(t, err, "max_bytes of 1000")
	require.Equal(t, delayq.Stats{Ready: 1, OldestOverdue: startTime}, getStats(t, q))
	require.Equal(t, newMessageOfSize(500, "a").Body, requireDelivery(t, q).Body)

	withHeader := newMessageOfSize(400, "")
	withHeader.Header = map[string]string{"name": string(make([]byte, 100))}
	require.ErrorIs(t, q.Schedule(ctx, withHeader), delayq.ErrFull)
	require.NoError(t, q.Schedule(ctx, newMessageOfSize(500, "")))
	require.ErrorIs(t, q.Schedule(ctx, delayq.Message{}), delayq.ErrFull)
}

func TestFullQueueStillReschedulesAndSettles(t *testing.T) {
	ctx, q := t.Context(), openQueue(t, "memory://?max_bytes=1000", newManualClock())
	require.NoError(t, q.Schedule(ctx, newMessageOfSize(1000, "a")))
	require.NoError(t, q.Schedule(ctx, newMessageOfSize(2000, "a"), newMessageOfSize(1000, "a")))
	require.ErrorIs(t, q.Schedule(ctx, newMessageOfSize(1001, "a")), delayq.ErrFull)

	require.NoError(t, requireDelivery(t, q).Retry(ctx, 0))
	require.NoError(t, requireDelivery(t, q).Release(ctx))
	require.NoError(t, requireDelivery(t, q).DeadLetter(ctx, "why"))
	require.ErrorIs(t, q.Schedule(ctx, newMessageOfSize(100, "a")), delayq.ErrFull, "dead letters count toward max_bytes")
	require.NoError(t, requireDelivery(t, q.Dead()).Retry(ctx, 0))

	require.NoError(t, requireDelivery(t, q).Ack(ctx))
	require.NoError(t, q.Schedule(ctx, newMessageOfSize(800, "a"), newMessageOfSize(200, "b")))
	require.NoError(t, q.Cancel(ctx, "a", "b"))
	require.NoError(t, q.Schedule(ctx, newMessageOfSize(1000, "")))
	require.ErrorIs(t, q.Schedule(ctx, delayq.Message{}), delayq.ErrFull)
}

func TestSkippedIfAbsentMessageNeedsNoCapacity(t *testing.T) {
	ctx, q := t.Context(), openQueue(t, "memory://?max_bytes=1000", newManualClock())
	newIfAbsent := func(size int, key string) delayq.Message {
		m := newMessageOfSize(size, key)
		m.IfAbsent = true
		return m
	}
	require.NoError(t, q.Schedule(ctx, newIfAbsent(900, "a"), newIfAbsent(2000, "a")))
	require.ErrorIs(t, q.Schedule(ctx, newIfAbsent(100, "a"), newMessageOfSize(101, "")), delayq.ErrFull, "a skipped message frees nothing")
	require.ErrorIs(t, q.Schedule(ctx, newIfAbsent(101, "b")), delayq.ErrFull)
	require.NoError(t, q.Schedule(ctx, newIfAbsent(2000, "a"), newIfAbsent(100, "b")))
	require.NoError(t, q.Schedule(ctx, newIfAbsent(2000, "b")))
	require.NoError(t, q.RescheduleMessage(ctx, "a", time.Time{}))
	require.Equal(t, []string{"b", "a"}, listKeys(t, q, delayq.Filter{}))
}

func TestDeferredCancelFreesCapacity(t *testing.T) {
	ctx, q := t.Context(), openQueue(t, "memory://?max_bytes=2MB", newManualClock())
	for i := range 20_000 {
		require.NoError(t, q.Schedule(ctx, newMessageOfSize(100, formatKey(i))))
	}
	require.ErrorIs(t, q.Schedule(ctx, newMessageOfSize(100, "")), delayq.ErrFull)
	require.NoError(t, q.Cancel(ctx, formatKey(0)))
	require.NoError(t, q.Schedule(ctx, newMessageOfSize(100, "")))
}

func TestReusedBufferChangesNoOtherMessage(t *testing.T) {
	ctx, clk := t.Context(), newManualClock()
	q := openQueue(t, "memory://", clk)
	newBody := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 1000-i) }
	require.NoError(t, q.Schedule(ctx, delayq.Message{Key: "schedule", Cron: "@every 1s", Body: newBody(0)}))
	var deliveries []*delayq.Delivery
	for i := 1; i <= 100; i++ {
		require.NoError(t, q.Schedule(ctx, delayq.Message{Body: newBody(i)}))
		clk.advanceBy(time.Second)
		for range 2 {
			d := requireDelivery(t, q)
			require.NoError(t, d.Ack(ctx))
			deliveries = append(deliveries, d)
		}
	}
	for i := range 100 {
		require.Equal(t, newBody(i+1), deliveries[2*i].Body)
		require.Equal(t, newBody(0), deliveries[2*i+1].Body)
	}
}
