package faulttest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestConnectionLossDoesNotDeadLetter(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		p := newProxy(t, b.getSharedNode(t))
		q := openQueue(t, b.formatURL(t, p.Listen))
		scheduleMessages(t, q, newMessages(0, makeRange(0, 10)...), newKeyedMessages(0, makeRange(10, 10)...))
		for range 25 {
			requireDelivery(t, q)
			p.closeConnections(t)
			// Buffered messages are still delivered until the client detects the connection loss.
			time.Sleep(100 * time.Millisecond)
		}
		requireDeliveries(t, q, makeRange(0, 20)...)
		requireNoDelivery(t, q.Dead(), 0)
	})
}

func TestConnectionLossBeforeConfirm(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		node := b.getSharedNode(t)
		p := newProxy(t, node)
		q, directReceiver := openQueue(t, b.formatURL(t, p.Listen)), openQueue(t, b.formatURL(t, node.Addr()))
		p.dropTraffic(t, toClient)

		err := q.Schedule(newTimeoutContext(t, time.Second), newMessages(0, 1, 2)...)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		var unconfirmed *delayq.UnconfirmedError
		require.ErrorAs(t, err, &unconfirmed)
		require.Equal(t, []int{0, 1}, unconfirmed.Indexes)
		requireDeliveries(t, directReceiver, 1, 2)

		result := make(chan error, 1)
		go func() { result <- q.Schedule(newDefaultContext(t), newMessages(0, 3)...) }()
		first := requireDelivery(t, directReceiver)
		p.clearFaults(t)
		require.NoError(t, <-result, "the message is republished on a new connection")
		require.Equal(t, first.ID, requireDelivery(t, directReceiver).ID)
	})
}

// No socket closes, so the client detects the failure only by missing heartbeats.
func TestFailoverFromUnresponsiveAddress(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) { testUnresponsiveAddress(t, b) })
}

const heartbeatInterval = 4 * time.Second

// testUnresponsiveAddress returns the time until the second address confirms a Schedule.
func testUnresponsiveAddress(t testing.TB, b *backend) (failoverTime time.Duration) {
	node := b.getSharedNode(t)
	p := newProxy(t, node)
	q := openQueue(t, b.formatURL(t, p.Listen, "addr="+node.Addr(), fmt.Sprint("heartbeat=", heartbeatInterval.Seconds()), "connection_timeout=2000"))
	scheduleMessages(t, q, newKeyedMessages(0, 1))
	unsettled := requireDelivery(t, q)
	p.dropTraffic(t, toBroker, toClient)
	startTime := time.Now()
	scheduleMessages(t, q, newMessages(0, 2), newKeyedMessages(0, 3))
	failoverTime = time.Since(startTime)
	requireDeliveries(t, q, 1, 2, 3)
	require.ErrorIs(t, unsettled.Ack(newDefaultContext(t)), delayq.ErrStale)
	return failoverTime
}
