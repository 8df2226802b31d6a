package delayq_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
	"github.com/delayq/delayq/internal/handlerctx"
)

// slowSyncReceiver yields the Worker's slot in each settlement, and then blocks until synced is closed.
type slowSyncReceiver struct {
	delayq.Receiver
	synced chan struct{}
}

type slowSyncSettler struct {
	*delayq.Delivery
	synced <-chan struct{}
}

func (r slowSyncReceiver) Receive(ctx context.Context) (*delayq.Delivery, error) {
	d, err := r.Receiver.Receive(ctx)
	if err != nil {
		return nil, err
	}
	return &delayq.Delivery{Job: d.Job, Settler: slowSyncSettler{d, r.synced}}, nil
}

func (s slowSyncSettler) Settle(ctx context.Context, o delayq.Outcome) error {
	handlerctx.YieldSlot(ctx)
	handlerctx.YieldSlot(ctx) // a second call must not add a slot
	<-s.synced
	return s.Delivery.Settle(ctx, o)
}

func TestWorkerReceivesWhileAcksWaitForASync(t *testing.T) {
	for name, tc := range map[string]struct {
		result                      error
		messageCount, expectedCount int
	}{
		"acks yield the slot":      {nil, 10, 10},
		"pending acks are bounded": {nil, 5000, 4097},
		"failures keep the slot":   {delayq.RetryAfter(nil, time.Hour), 10, 1},
	} {
		runWithSynctest(t, name, func(t *testing.T) {
			q, _ := delayqtest.NewQueue(t)
			scheduleMessages(t, q, tc.messageCount)
			receiver := slowSyncReceiver{q, make(chan struct{})}
			var startedCount atomic.Int64
			proceed, result := make(chan struct{}), make(chan error, 1)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() {
				result <- delayq.Worker{Logger: discardLogger, Handler: func(context.Context, delayq.Job) error {
					startedCount.Add(1)
					<-proceed
					return tc.result
				}}.Run(ctx, receiver)
			}()
			for i := range tc.expectedCount {
				synctest.Wait()
				require.EqualValues(t, i+1, startedCount.Load(), "one handler runs at a time")
				proceed <- struct{}{}
			}
			synctest.Wait()
			require.EqualValues(t, tc.expectedCount, startedCount.Load())

			cancel()
			synctest.Wait()
			require.Empty(t, result, "Run returned before the settlements")
			close(receiver.synced)
			require.NoError(t, <-result)
			expected := delayq.Stats{Ready: tc.messageCount - tc.expectedCount}
			if tc.result != nil {
				expected.Waiting = tc.expectedCount
			}
			requireStats(t, q, expected)
		})
	}
}

func TestGoexitInOnErrorDoesNotDuplicateAYieldedSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, clk := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		receiver := slowSyncReceiver{q, make(chan struct{})}
		var startedCount, errorCount atomic.Int64
		proceed, result := make(chan struct{}), make(chan error, 1)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			result <- delayq.Worker{
				Logger: discardLogger,
				Handler: func(context.Context, delayq.Job) error {
					if startedCount.Add(1) > 1 {
						<-proceed
					}
					return nil
				},
				OnError: func(delayq.Job, error) {
					errorCount.Add(1)
					runtime.Goexit()
				},
			}.Run(ctx, receiver)
		}()
		synctest.Wait()
		clk.Add(delayq.DefaultAckTimeout) // the message is delivered again, and the first ack will fail
		synctest.Wait()
		scheduleMessages(t, q, 1)
		close(receiver.synced)
		synctest.Wait()
		require.EqualValues(t, 1, errorCount.Load())
		require.EqualValues(t, 2, startedCount.Load(), "the only slot is occupied")
		cancel()
		close(proceed)
		require.NoError(t, <-result)
	})
}
