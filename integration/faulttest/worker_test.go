package faulttest

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// startBlockingWorker starts a Worker whose handler returns returnDelay after its context is
// cancelled, and fails the test if two calls overlap. It reports each call's context.
func startBlockingWorker(t *testing.T, q delayq.Delayer, returnDelay time.Duration) (awaitRun func() context.Context) {
	started := make(chan context.Context, 16)
	var isRunning atomic.Bool
	w := delayq.Worker{
		Concurrency: 4, Timeout: time.Hour, ShutdownGrace: -1, Logger: slog.New(slog.DiscardHandler),
		Handler: func(ctx context.Context, j delayq.Job) error {
			assert.False(t, isRunning.Swap(true), "two runs overlap")
			defer isRunning.Store(false)
			assert.Equal(t, 1, j.Attempt)
			started <- ctx
			<-ctx.Done()
			select {
			case <-time.After(returnDelay):
			case <-t.Context().Done():
			}
			return ctx.Err()
		},
	}
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, w.Run(t.Context(), q)) })
	t.Cleanup(running.Wait)
	return func() context.Context {
		select {
		case ctx := <-started:
			return ctx
		case <-time.After(operationTimeout):
			require.FailNow(t, "the handler did not start")
			return nil
		}
	}
}

func TestHandlerDoesNotOverlapItsRedeliveryAfterConnectionLoss(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		p := newProxy(t, b.getSharedNode(t))
		q := openQueue(t, b.formatURL(t, p.Listen))
		scheduleMessages(t, q, newKeyedMessages(0, 1))
		awaitRun := startBlockingWorker(t, q, 2*time.Second) // longer than a reconnect
		ctx := awaitRun()
		for range 2 {
			p.closeConnections(t)
			next := awaitRun()
			require.ErrorIs(t, context.Cause(ctx), delayq.ErrStale)
			ctx = next
		}
	})
}

// No socket closes. The client misses the broker's heartbeats before the broker misses the client's.
func TestHandlerIsCancelledBeforeAnotherProcessGetsItsMessage(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		node := b.getSharedNode(t)
		p := newProxy(t, node)
		q, other := openQueue(t, b.formatURL(t, p.Listen, "heartbeat=4")), openQueue(t, b.formatURL(t, node.Addr()))
		scheduleMessages(t, q, newMessages(0, 1))
		ctx := startBlockingWorker(t, q, 0)()
		p.dropTraffic(t, toBroker, toClient)
		defer p.clearFaults(t)
		requireDelivery(t, other)
		require.ErrorIs(t, context.Cause(ctx), delayq.ErrStale)
	})
}

// testRenewalPastConsumerTimeout needs a node with consumerTimeout, which the queue's own argument overrides.
func testRenewalPastConsumerTimeout(t *testing.T, url string) {
	q := openQueue(t, url)
	scheduleMessages(t, q, newKeyedMessages(0, 1))
	ctx := startBlockingWorker(t, q, 0)()
	time.Sleep(2 * consumerTimeout)
	require.NoError(t, context.Cause(ctx))
}
