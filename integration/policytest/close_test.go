package policytest

import (
	"flag"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

var closeCycleCount = flag.Int("close-cycles", 160, "total number of receive, acknowledge and close cycles; the full size is 1500")

func TestCloseDoesNotDuplicateAcknowledgedMessages(t *testing.T) {
	const (
		goroutineCount = 32
		batchSize      = 10
	)
	// A handle that holds a backlog while its callers are busy cancels its consumer.
	// The broker is most likely to drop acknowledgements that follow such a cancel.
	tests := map[string]struct {
		backlogCount int
		handlingTime time.Duration
	}{
		"fast_handlers":               {0, 0},
		"fast_handlers_large_backlog": {1000, 0},
		"slow_handlers":               {100, 700 * time.Millisecond},
		"slow_handlers_large_backlog": {1000, 700 * time.Millisecond},
	}
	t.Parallel()
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := rabbitBackend.createVhost(t, vhostConfig{})
			var receivedIDs sync.Map
			var duplicateCount atomic.Int64
			// handleBatch receives count new messages, waits for handlingTime, and acknowledges them.
			handleBatch := func(queue delayq.Delayer, count int) error {
				ctx := newContext(t, operationTimeout)
				var deliveries []*delayq.Delivery
				for count > 0 {
					delivery, err := queue.Receive(ctx)
					if err != nil {
						return err
					}
					deliveries = append(deliveries, delivery)
					if _, isDuplicate := receivedIDs.LoadOrStore(delivery.ID, true); isDuplicate {
						duplicateCount.Add(1)
					} else {
						count--
					}
				}
				time.Sleep(test.handlingTime)
				for _, delivery := range deliveries {
					if err := delivery.Ack(ctx); err != nil {
						return err
					}
					runtime.Gosched() // interleaves the delivery tags, so that few acknowledgements share a frame
				}
				return nil
			}

			producer := openQueue(t, url)
			scheduleMessages(t, producer, make([]delayq.Message, test.backlogCount)...)
			for range *closeCycleCount / len(tests) {
				scheduleMessages(t, producer, make([]delayq.Message, goroutineCount*batchSize)...)
				queue := openQueue(t, url)
				var receivers errgroup.Group
				for range goroutineCount {
					receivers.Go(func() error { return handleBatch(queue, batchSize) })
				}
				require.NoError(t, receivers.Wait())
				require.NoError(t, queue.Close())
				require.Zero(t, duplicateCount.Load(), "deliveries of acknowledged messages")
			}
			require.NoError(t, handleBatch(producer, test.backlogCount))
			require.Zero(t, duplicateCount.Load(), "deliveries of acknowledged messages")
			requireNoDelivery(t, producer)
		})
	}
}
