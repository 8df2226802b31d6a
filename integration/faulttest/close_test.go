package faulttest

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/delayq/delayq"
)

// This test counts the goroutines and connections of the process, so it does not run in parallel.
func TestCloseLeaksNoGoroutineOrConnection(t *testing.T) {
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			node := b.getSharedNode(t)
			countConnections := func() int {
				return strings.Count(runCtl(t, node, "list_connections", "client_properties"), "delayq ")
			}
			initialGoroutines := goleak.IgnoreCurrent()
			q := openQueue(t, b.formatURL(t, node.Addr()))
			scheduleMessages(t, q, newKeyedMessages(0, 0))
			requireDelivery(t, q)
			requireNoDelivery(t, q.Dead(), 0)
			require.NoError(t, discardValue(q.Stats(newDefaultContext(t))))
			require.Positive(t, countConnections())

			var started, callers sync.WaitGroup
			for _, n := range makeRange(1, 64) {
				msgs := [][]delayq.Message{newMessages(3*time.Second, n), newKeyedMessages(3*time.Second, n)}[n%2]
				started.Add(1)
				callers.Go(func() {
					err := q.Schedule(t.Context(), msgs...)
					for started.Done(); err == nil; {
						err = q.Schedule(t.Context(), msgs...)
					}
					assert.ErrorIs(t, err, delayq.ErrClosed)
				})
			}
			started.Wait()
			requireClose(t, q)
			require.NoError(t, discardValue(measureCall(t, func() error { callers.Wait(); return nil })))

			require.NoError(t, waitUntil(operationTimeout/3, func() error { return goleak.Find(initialGoroutines) }))
			require.NoError(t, waitUntil(operationTimeout/3, func() error { return checkCondition(countConnections() == 0, "a connection is still open") }))
		})
	}
}

func TestCloseFlushesAcks(t *testing.T) {
	t.Parallel()
	testCloseFlushesAcks(t)
}

func testCloseFlushesAcks(t testing.TB) (closeTime time.Duration) {
	url := rabbit.formatURL(t, rabbit.getSharedNode(t).Addr())
	q, numbers := openQueue(t, url), makeRange(0, 50_000)
	scheduleMessages(t, q, newMessages(0, numbers...))
	deliveries := make([]*delayq.Delivery, len(numbers))
	for i := range deliveries {
		deliveries[i] = requireDelivery(t, q)
	}
	for _, d := range deliveries {
		require.NoError(t, d.Ack(t.Context()))
	}
	closeTime = requireClose(t, q)
	requireNoDelivery(t, openQueue(t, url), 2*time.Second)
	return closeTime
}
