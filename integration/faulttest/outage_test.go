package faulttest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/testnode"
)

// These faults affect the whole broker, so the subtests run sequentially on a dedicated node.
func TestOutage(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		node := b.startCluster(t, 1, listNodeOptions()...)[0]
		t.Run("suspended", func(t *testing.T) { testSuspendedBroker(t, b, node) })
		for _, a := range []alarm{memoryAlarm, diskAlarm} {
			t.Run(a.name+"-alarm", func(t *testing.T) { testAlarm(t, b, node, a) })
		}
		t.Run("down-across-due-time", func(t *testing.T) { testDownAcrossDue(t, b, node) })
		t.Run("stale-delivery", func(t *testing.T) { testStaleDelivery(t, b, node, node.Stop, node.Kill) })
	})
}

// callTimeout is the deadline of a call that the broker cannot answer.
const callTimeout = time.Second

// requireTimeouts requires that each call fails with all of expectedErrors, and returns the longest duration.
func requireTimeouts(t testing.TB, calls map[string]func(context.Context) error, expectedErrors ...error) (longest time.Duration) {
	t.Helper()
	for name, call := range calls {
		elapsed, err := measureCall(t, func() error { return call(newTimeoutContext(t, callTimeout)) })
		require.Error(t, err, name)
		for _, expected := range expectedErrors {
			require.ErrorIs(t, err, expected, name)
		}
		longest = max(longest, elapsed)
	}
	return longest
}

func requirePublishTimeouts(t testing.TB, q delayq.Delayer) time.Duration {
	t.Helper()
	// The batch exceeds the socket buffer, so the write blocks.
	large := newMessages(time.Hour, makeRange(0, 16)...)
	for i := range large {
		large[i].Body = make([]byte, 1<<20)
	}
	longest := requireTimeouts(t, map[string]func(context.Context) error{
		"Schedule":       func(ctx context.Context) error { return q.Schedule(ctx, large...) },
		"keyed Schedule": func(ctx context.Context) error { return q.Schedule(ctx, newKeyedMessages(time.Hour, 0)...) },
		"Cancel":         func(ctx context.Context) error { return q.Cancel(ctx, "unknown") },
	}, delayq.ErrUnconfirmed, context.DeadlineExceeded)
	return max(longest, requireTimeouts(t, map[string]func(context.Context) error{"Health": q.Health}))
}

// requireClose requires that Close neither hangs nor fails, and returns its duration.
func requireClose(t testing.TB, q delayq.Delayer) time.Duration {
	t.Helper()
	elapsed, err := measureCall(t, q.Close)
	require.NoError(t, err)
	return elapsed
}

func testSuspendedBroker(t testing.TB, b *backend, node *testnode.Node) (longestCall, closeTime time.Duration) {
	url := b.formatURL(t, node.Addr())
	q := openQueue(t, url)
	scheduleMessages(t, q, newKeyedMessages(0, 1))
	d := requireDelivery(t, q)

	require.NoError(t, node.SuspendProcess())
	defer func() { _ = node.ResumeProcess() }()
	longestCall = max(requirePublishTimeouts(t, q), requireTimeouts(t, map[string]func(context.Context) error{
		"Retry":      func(ctx context.Context) error { return d.Retry(ctx, time.Hour) },
		"Receive":    func(ctx context.Context) error { return discardValue(q.Receive(ctx)) },
		"TryReceive": func(ctx context.Context) error { return discardValue(q.TryReceive(ctx)) },
		"Stats":      func(ctx context.Context) error { return discardValue(q.Stats(ctx)) },
		"Open":       func(ctx context.Context) error { return discardValue(delayq.Open(ctx, url, discardLogs)) },
	}, context.DeadlineExceeded))
	closeTime = requireClose(t, q)

	require.NoError(t, node.ResumeProcess())
	requireDeliveries(t, openQueue(t, url), 1)
	return longestCall, closeTime
}

func discardValue[T any](_ T, err error) error { return err }

func testAlarm(t testing.TB, b *backend, node *testnode.Node, a alarm) (longestCall, closeTime, drainTime time.Duration) {
	url := b.formatURL(t, node.Addr())
	q, otherProducer := openQueue(t, url), openQueue(t, url)
	ready, waiting, withKeys := makeRange(1, 500), makeRange(1001, 500), makeRange(2001, 10)
	scheduleMessages(t, q, newKeyedMessages(0, withKeys...), newMessages(0, ready...), newMessages(4*time.Second, waiting...))

	a.raise(t, node)
	defer a.clear(t, node)
	longestCall = requirePublishTimeouts(t, q)
	closeTime = requireClose(t, q)

	// Keyed messages wait for the end of the alarm, because a key check requires a publish. They must
	// not block unkeyed messages, even in a receiver that starts during the alarm.
	newReceiver := openQueue(t, url)
	startTime := time.Now()
	requireDeliveries(t, newReceiver, slices.Concat(ready, waiting)...)
	drainTime = time.Since(startTime)

	scheduleResult := make(chan error, 1)
	go func() { scheduleResult <- otherProducer.Schedule(newDefaultContext(t), newMessages(0, 3000)...) }()
	a.clear(t, node)
	require.NoError(t, <-scheduleResult)
	requireDeliveries(t, newReceiver, append(withKeys, 3000)...)
	return longestCall, closeTime, drainTime
}

// testDownAcrossDue publishes nothing after the restart, so the broker's boot alone must resume
// delivery. It returns the times from the broker accepting connections to the first and last
// deliveries.
func testDownAcrossDue(t testing.TB, b *backend, node *testnode.Node) (firstDelivery, lastDelivery time.Duration) {
	const delay = 3 * time.Second
	q := openQueue(t, b.formatURL(t, node.Addr()))
	// This starts the receiver and lets the broker persist the stream: see TestLostStreamIsRecreated.
	scheduleMessages(t, q, newKeyedMessages(delay, 1000))
	requireDeliveries(t, q, 1000)
	scheduleMessages(t, q, newMessages(delay, makeRange(0, 50)...), newKeyedMessages(delay, makeRange(50, 50)...))
	require.NoError(t, node.Kill())
	time.Sleep(delay)
	require.NoError(t, node.Restart())
	restartTime := time.Now()
	require.NoError(t, requireDelivery(t, q).Release(newDefaultContext(t)))
	firstDelivery = time.Since(restartTime)
	requireDeliveries(t, q, makeRange(0, 100)...)
	return firstDelivery, time.Since(restartTime)
}

// Delivery tags restart on each connection, so a stale tag would identify another message.
// testStaleDelivery restarts the node after each of shutdowns, and returns the longest time until
// every handle had a delivery.
func testStaleDelivery(t testing.TB, b *backend, node *testnode.Node, shutdowns ...func() error) (resumeTime time.Duration) {
	url := b.formatURL(t, node.Addr())
	var handles []delayq.Delayer
	for range 4 {
		handles = append(handles, openQueue(t, url))
	}
	numbers := makeRange(0, len(handles))
	scheduleMessages(t, handles[0], newMessages(0, numbers...))
	receiveOnEachHandle := func() (deliveries []*delayq.Delivery) {
		for _, q := range handles {
			deliveries = append(deliveries, requireDelivery(t, q))
		}
		return deliveries
	}
	staleDeliveries := receiveOnEachHandle()
	for _, shutDown := range shutdowns {
		require.NoError(t, errors.Join(shutDown(), node.Restart()))
		restartTime := time.Now()
		receiveOnEachHandle()
		resumeTime = max(resumeTime, time.Since(restartTime))
	}
	for i, d := range staleDeliveries {
		require.ErrorIs(t, d.Ack(newDefaultContext(t)), delayq.ErrStale, "handle %d", i)
	}
	for _, q := range handles {
		require.NoError(t, q.Close())
	}
	requireDeliveries(t, openQueue(t, url), numbers...)
	return resumeTime
}
