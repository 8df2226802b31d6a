package memory_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/memory"
)

func TestInvalidURLErrorNamesCause(t *testing.T) {
	for url, expected := range map[string]string{
		"memory://orders":                             "memory://?queue=NAME",
		"memory:///orders":                            "memory://?queue=NAME",
		"memory://user:s3cret@":                       "no user",
		"memory://?fixed=10s":                         `"fixed"; known: ack_timeout, max_bytes, queue`,
		"memory://?queue=":                            `"queue"`,
		"memory://?queue=a%0Ab":                       "control characters",
		"memory://?queue=" + strings.Repeat("q", 201): "200 bytes",
		"memory://?ack_timeout=15":                    `"ack_timeout"`,
		"memory://?max_bytes=lots":                    `"max_bytes"`,
	} {
		_, err := delayq.Open(t.Context(), url)
		require.ErrorIs(t, err, delayq.ErrInvalid, url)
		require.ErrorContains(t, err, expected)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func TestInvalidConfigErrorNamesField(t *testing.T) {
	for cfg, expected := range map[memory.Config]string{
		{AckTimeout: -1}:                  "AckTimeout",
		{AckTimeout: delayq.MaxDelay + 1}: "AckTimeout",
		{MaxBytes: -1}:                    "MaxBytes",
	} {
		_, err := memory.New(cfg)
		require.ErrorIs(t, err, delayq.ErrInvalid)
		require.ErrorContains(t, err, expected)
	}
	_, err := memory.New(memory.Config{}, delayq.WithClock(&manualClock{}))
	require.ErrorContains(t, err, "year 1,")
}

func TestNamedQueueExistsWhileAnyHandleIsOpen(t *testing.T) {
	const url = "memory://?queue=shared"
	clk := newManualClock()
	first, second := openQueue(t, url, clk), openQueue(t, url, clk)
	require.NoError(t, first.Schedule(t.Context(), delayq.Message{Body: []byte("a")}, delayq.Message{Body: []byte("b")}))
	requireDelivery(t, first)
	requireDelivery(t, second)
	require.Equal(t, delayq.Stats{InFlight: 2}, getStats(t, second))
	require.Zero(t, getStats(t, openQueue(t, "memory://?queue=other", clk)))

	require.NoError(t, first.Close())
	require.ErrorIs(t, first.Health(t.Context()), delayq.ErrClosed)
	require.NoError(t, second.Health(t.Context()))
	require.Equal(t, delayq.Stats{Ready: 1, InFlight: 1, OldestOverdue: startTime}, getStats(t, second))
	require.Equal(t, "a", string(requireDelivery(t, second).Body))

	require.NoError(t, second.Close())
	third := openQueue(t, url, clk)
	require.Zero(t, getStats(t, third))

	require.NoError(t, third.Schedule(t.Context(), delayq.Message{}))
	require.NoError(t, second.Close(), "a second Close must not affect the new queue")
	require.Equal(t, delayq.Stats{Ready: 1, OldestOverdue: startTime}, getStats(t, openQueue(t, url, clk)))
}

func TestConsumersCountsOpenHandlesThatCalledReceive(t *testing.T) {
	const url = "memory://?queue=consumers"
	ctx, clk := t.Context(), newManualClock()
	first, second := openQueue(t, url, clk), openQueue(t, url, clk)
	require.NoError(t, first.Schedule(ctx, make([]delayq.Message, 4)...))
	require.NoError(t, requireDelivery(t, first).DeadLetter(ctx, "why"))
	_, err := first.Dead().Receive(ctx)
	require.NoError(t, err)
	require.Zero(t, getStats(t, first).Consumers)

	for i, q := range []delayq.Delayer{second, second, first} {
		_, err = q.Receive(ctx)
		require.NoError(t, err)
		require.Equal(t, max(i, 1), getStats(t, first).Consumers)
	}
	require.NoError(t, second.Close())
	require.Equal(t, 1, getStats(t, first).Consumers)
}

func TestUnnamedQueuesShareNothing(t *testing.T) {
	a, b := openQueue(t, "memory://", newManualClock()), openQueue(t, "memory://", newManualClock())
	require.NoError(t, a.Schedule(t.Context(), delayq.Message{}))
	require.Zero(t, getStats(t, b))
	require.NoError(t, b.Schedule(t.Context(), delayq.Message{}))
	require.NotEqual(t, requireDelivery(t, a).ID, requireDelivery(t, b).ID)
}

func TestNamedQueueHasOneClock(t *testing.T) {
	const url = "memory://?queue=clock"
	mock := clock.NewMock()
	openQueue(t, url, mock)
	require.Same(t, mock, openQueue(t, url, nil).Clock())
	_, err := delayq.Open(t.Context(), url, delayq.WithClock(clock.NewMock()))
	require.ErrorIs(t, err, delayq.ErrInvalid)
	require.ErrorContains(t, err, "another clock")
}

func TestClockSetBackCausesNoEarlyDelivery(t *testing.T) {
	clk := newManualClock()
	q := openQueue(t, "memory://", clk)
	require.NoError(t, q.Schedule(t.Context(), delayq.Message{After: time.Second}, delayq.Message{After: 3 * time.Second}))
	clk.advanceBy(3 * time.Second)
	require.Equal(t, delayq.Stats{Ready: 2, OldestOverdue: startTime.Add(time.Second)}, getStats(t, q))

	clk.advanceBy(-time.Second)
	requireDelivery(t, q)
	_, err := q.TryReceive(t.Context())
	require.ErrorIs(t, err, delayq.ErrEmpty)
	require.Equal(t, delayq.Stats{Waiting: 1, InFlight: 1}, getStats(t, q))
}

func TestHeadersAtSizeLimitRoundTrip(t *testing.T) {
	manyHeaders := map[string]string{}
	for i := range 8000 {
		manyHeaders[strconv.Itoa(i)] = ""
	}
	q := openQueue(t, "memory://", newManualClock())
	for _, header := range []map[string]string{manyHeaders, {"": strings.Repeat("\xff", delayq.MaxHeaderBytes)}} {
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Header: header}))
		d := requireDelivery(t, q)
		require.Equal(t, header, d.Header)
		require.Nil(t, d.Body)
	}
}

func TestRedriveIsNotDueBeforeTheOriginalDueTime(t *testing.T) {
	const delay = 30 * 24 * time.Hour
	clk := newManualClock()
	q := openQueue(t, "memory://", clk)
	require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k", After: delay}))
	clk.advanceBy(delay)
	require.NoError(t, requireDelivery(t, q).DeadLetter(t.Context(), "why"))
	clk.advanceBy(-delay)
	require.NoError(t, requireDelivery(t, q.Dead()).Retry(t.Context(), 0))

	clk.advanceBy(delay - 1)
	_, err := q.TryReceive(t.Context())
	require.ErrorIs(t, err, delayq.ErrEmpty)
	clk.advanceBy(1)
	require.Equal(t, clk.Now(), requireDelivery(t, q).Due)
}
