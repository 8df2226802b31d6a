package delayq_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

// addDeadLetters dead-letters count messages, with the reasons "0", "1" and so on.
func addDeadLetters(t *testing.T, q delayq.Delayer, count int) {
	t.Helper()
	scheduleMessages(t, q, count)
	for i := range count {
		require.NoError(t, requireDelivery(t, q).DeadLetter(t.Context(), strconv.Itoa(i)))
	}
}

func requireDeadReasons(t *testing.T, q delayq.Delayer, expected ...string) {
	t.Helper()
	var actual []string
	for m, err := range q.ListMessages(t.Context(), delayq.Filter{State: delayq.StateDead}) {
		require.NoError(t, err)
		actual = append(actual, m.Reason)
	}
	require.Equal(t, expected, actual)
}

// fixedDeadCountQueue reports deadCount as Stats.Dead.
type fixedDeadCountQueue struct {
	delayq.Delayer
	deadCount int
}

func (q fixedDeadCountQueue) Stats(context.Context) (delayq.Stats, error) {
	return delayq.Stats{Dead: q.deadCount}, nil
}

func TestPurgeDoesNotRelyOnTheDeadCount(t *testing.T) {
	for _, deadCount := range []int{-1, 0, 1, 100} {
		q, _ := delayqtest.NewQueue(t)
		addDeadLetters(t, q, 3)
		count, err := delayq.PurgeDeadLetters(t.Context(), fixedDeadCountQueue{q, deadCount}, nil)
		require.NoError(t, err)
		require.Equal(t, 3, count, "Stats.Dead=%d", deadCount)
	}
}

func TestPurgeIncludesDeadLettersFromAClockThatIsAhead(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	addDeadLetters(t, q, 3)
	count, err := delayq.PurgeDeadLetters(t.Context(), interceptedDeadQueue{q, func(d *delayq.Delivery) (*delayq.Delivery, error) {
		d.DeadLetteredAt = d.DeadLetteredAt.Add(time.Hour)
		return d, nil
	}}, nil)
	require.NoError(t, err)
	require.Equal(t, 3, count)
}

func TestRedriveExaminesAnIDOnceThoughTheCountIsTooHigh(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	addDeadLetters(t, q, 2)
	count, err := delayq.RedriveDeadLetters(t.Context(), fixedDeadCountQueue{q, 100}, func(m delayq.MessageInfo) bool {
		if m.Reason == "1" {
			require.NoError(t, requireDelivery(t, q).DeadLetter(t.Context(), "again"))
		}
		return true
	})
	require.NoError(t, err)
	require.Equal(t, 2, count)
	requireDeadReasons(t, q, "again")
}

func TestPurgeReleasesAfterAPanicInMatch(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	addDeadLetters(t, q, 3)
	require.PanicsWithValue(t, "match failed", func() {
		_, _ = delayq.PurgeDeadLetters(t.Context(), q, func(m delayq.MessageInfo) bool {
			if m.Reason == "1" {
				panic("match failed")
			}
			return false
		})
	})
	requireDeadReasons(t, q, "0", "1", "2")
}

// interceptedDeadQueue passes each result of Dead().TryReceive through intercept.
type interceptedDeadQueue struct {
	delayq.Delayer
	intercept func(*delayq.Delivery) (*delayq.Delivery, error)
}

func (q interceptedDeadQueue) Dead() delayq.Receiver {
	return interceptedReceiver{q.Delayer.Dead(), q.intercept}
}

type interceptedReceiver struct {
	delayq.Receiver
	intercept func(*delayq.Delivery) (*delayq.Delivery, error)
}

func (r interceptedReceiver) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	d, err := r.Receiver.TryReceive(ctx)
	if err != nil {
		return nil, err
	}
	return r.intercept(d)
}

func TestPurgeEndsWhenLeasesExpire(t *testing.T) {
	for name, match := range map[string]func(delayq.MessageInfo) bool{"selected": nil, "skipped": func(delayq.MessageInfo) bool { return false }} {
		runWithSynctest(t, name, func(t *testing.T) {
			q, err := delayq.Open(t.Context(), "memory://?ack_timeout=1m", delayq.WithClock(clock.New()))
			require.NoError(t, err)
			defer q.Close()
			addDeadLetters(t, q, 2)
			count, err := delayq.PurgeDeadLetters(t.Context(), interceptedDeadQueue{q, func(d *delayq.Delivery) (*delayq.Delivery, error) {
				time.Sleep(2 * time.Minute)
				return d, nil
			}}, match)
			require.ErrorIs(t, err, delayq.ErrStale)
			require.NotErrorIs(t, err, delayq.ErrKeyInUse)
			require.ErrorContains(t, err, "ack_timeout")
			require.Zero(t, count)
			requireDeadReasons(t, q, "0", "1")
		})
	}
}

// retryRefusingSettler fails every Retry with delayq.ErrRefused.
type retryRefusingSettler struct{ *delayq.Delivery }

func (s retryRefusingSettler) Settle(ctx context.Context, o delayq.Outcome) error {
	if o.Verb == delayq.VerbRetry {
		return delayq.ErrRefused
	}
	return s.Delivery.Settle(ctx, o)
}

func TestRedriveStopsAtAFailedSettlement(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	addDeadLetters(t, q, 3)
	count, err := delayq.RedriveDeadLetters(t.Context(), interceptedDeadQueue{q, func(d *delayq.Delivery) (*delayq.Delivery, error) {
		if d.Reason == "1" {
			return &delayq.Delivery{Job: d.Job, Settler: retryRefusingSettler{d}}, nil
		}
		return d, nil
	}}, nil)
	require.ErrorIs(t, err, delayq.ErrRefused)
	require.Equal(t, 1, count)
	requireDeadReasons(t, q, "1", "2")
}

func TestRedriveErrorNamesTheKeyInUse(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	for range 3 {
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "order\x1b42"}))
		require.NoError(t, requireDelivery(t, q).DeadLetter(t.Context(), "why"))
	}
	count, err := delayq.RedriveDeadLetters(t.Context(), q, nil)
	require.Equal(t, 1, count)
	require.ErrorIs(t, err, delayq.ErrKeyInUse)
	require.ErrorContains(t, err, `key "order\x1b42"); 2 of the selected messages stayed`)
}

func TestSkippedDeadLettersRetainNoBody(t *testing.T) {
	const letterCount, bodyBytes = 64, 256 << 10
	measureHeapBytes := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	q, _ := delayqtest.NewQueue(t)
	for i := range letterCount {
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Body: make([]byte, bodyBytes)}))
		require.NoError(t, requireDelivery(t, q).DeadLetter(t.Context(), strconv.Itoa(i)))
	}
	before, growth := measureHeapBytes(), int64(0)
	count, err := delayq.PurgeDeadLetters(t.Context(), q, func(m delayq.MessageInfo) bool {
		if m.Reason != strconv.Itoa(letterCount-1) {
			return false
		}
		growth = measureHeapBytes() - before
		return true
	})
	require.NoError(t, err)
	require.Equal(t, 1, count)
	require.Less(t, growth, int64(letterCount*bodyBytes/4))
}
