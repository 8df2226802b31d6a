package faulttest

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// These helpers wrap the public API. The number in a message's body identifies it.

// newDefaultContext returns a context that expires after operationTimeout.
func newDefaultContext(t testing.TB) context.Context { return newTimeoutContext(t, operationTimeout) }

func newTimeoutContext(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

var discardLogs = delayq.WithLogger(slog.New(slog.DiscardHandler))

// openQueue returns a handle that is closed at the end of t.
func openQueue(t testing.TB, url string) delayq.Delayer {
	t.Helper()
	q, err := delayq.Open(newDefaultContext(t), url, discardLogs)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, q.Close()) })
	return q
}

// makeRange returns count consecutive numbers, starting at first.
func makeRange(first uint64, count int) []uint64 {
	numbers := make([]uint64, count)
	for i := range numbers {
		numbers[i] = first + uint64(i)
	}
	return numbers
}

func newMessages(after time.Duration, numbers ...uint64) []delayq.Message {
	msgs := make([]delayq.Message, len(numbers))
	for i, n := range numbers {
		msgs[i] = delayq.Message{After: after, Body: encodeBody(n)}
	}
	return msgs
}

func newKeyedMessages(after time.Duration, numbers ...uint64) []delayq.Message {
	msgs := newMessages(after, numbers...)
	for i, n := range numbers {
		msgs[i].Key = formatKey(n)
	}
	return msgs
}

func scheduleMessages(t testing.TB, q delayq.Delayer, batches ...[]delayq.Message) {
	t.Helper()
	require.NoError(t, q.Schedule(newDefaultContext(t), slices.Concat(batches...)...))
}

func requireDelivery(t testing.TB, q delayq.Receiver) *delayq.Delivery {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), operationTimeout)
	defer cancel()
	d, err := q.Receive(ctx)
	require.NoError(t, err)
	require.False(t, time.Now().Before(d.Due), "delivered before the due time")
	return d
}

// requireDeliveries receives and acknowledges until each of numbers is delivered, and returns the
// maximum lateness. It allows duplicates of them, and no other message.
func requireDeliveries(t testing.TB, q delayq.Receiver, numbers ...uint64) (maxObservedLateness time.Duration) {
	t.Helper()
	pending := map[uint64]bool{}
	for _, n := range numbers {
		pending[n] = true
	}
	for pendingCount := len(numbers); pendingCount > 0; {
		d := requireDelivery(t, q)
		n := decodeNumber(d.Job)
		isFirst, isExpected := pending[n]
		require.True(t, isExpected, "message %d was not expected", n)
		if isFirst {
			pending[n], pendingCount, maxObservedLateness = false, pendingCount-1, max(maxObservedLateness, time.Since(d.Due))
		}
		require.NoError(t, ignoreFaultError(d.Ack(t.Context())))
	}
	return maxObservedLateness
}

func requireNoDelivery(t testing.TB, q delayq.Receiver, duration time.Duration) {
	t.Helper()
	d, err := q.Receive(newTimeoutContext(t, duration))
	require.ErrorIs(t, err, context.DeadlineExceeded, "unexpected delivery %+v", d)
	d, err = q.TryReceive(newDefaultContext(t))
	require.ErrorIs(t, err, delayq.ErrEmpty, "unexpected delivery %+v", d)
}

// measureCall returns the duration and error of call, and fails t after operationTimeout/3.
func measureCall(t testing.TB, call func() error) (time.Duration, error) {
	t.Helper()
	startTime, result := time.Now(), make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return time.Since(startTime), err
	case <-time.After(operationTimeout / 3):
		require.FailNow(t, "the call did not return within operationTimeout/3")
		return 0, nil
	}
}
