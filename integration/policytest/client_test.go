package policytest

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

const (
	// operationTimeout bounds a call that must succeed, on an overloaded machine too.
	operationTimeout = 40 * time.Second
	// maxLateness is the maximum accepted interval between a due time and the delivery.
	maxLateness = 15 * time.Second
	// quietPeriod is how long a test receives to show that no further message arrives.
	quietPeriod = 3 * time.Second
	// failureTimeout is the deadline of a call that is expected to fail.
	failureTimeout = 8 * time.Second

	deadLetterBody   = "dead letter"
	deadLetterReason = "status 503"
)

func newContext(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func tryOpenQueue(t *testing.T, url string) (delayq.Delayer, error) {
	logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	queue, err := delayq.Open(newContext(t, operationTimeout), url+"&connection_timeout=30000", delayq.WithLogger(logger))
	if err == nil {
		t.Cleanup(func() { _ = queue.Close() })
	}
	return queue, err
}

func openQueue(t *testing.T, url string) delayq.Delayer {
	t.Helper()
	queue, err := tryOpenQueue(t, url)
	require.NoError(t, err)
	return queue
}

// newMessages returns count messages with distinct bodies. With keyed, each body is also the key.
func newMessages(count int, delay time.Duration, keyed bool) []delayq.Message {
	messages := make([]delayq.Message, count)
	for index := range messages {
		body := fmt.Sprintf("message-%d", index)
		messages[index] = delayq.Message{After: delay, Body: []byte(body)}
		if keyed {
			messages[index].Key = body
		}
	}
	return messages
}

func listBodies(messages []delayq.Message) (bodies []string) {
	for _, message := range messages {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

func scheduleMessages(t *testing.T, queue delayq.Delayer, messages ...delayq.Message) {
	t.Helper()
	require.NoError(t, queue.Schedule(newContext(t, operationTimeout), messages...))
}

// scheduleSeparately schedules each message in a concurrent call of its own. It
// returns the bodies of the confirmed messages, and the errors of the others by body.
func scheduleSeparately(ctx context.Context, queue delayq.Delayer, messages []delayq.Message) (confirmed []string, failed map[string]error) {
	results := make([]error, len(messages))
	var calls sync.WaitGroup
	for index, message := range messages {
		calls.Go(func() { results[index] = queue.Schedule(ctx, message) })
	}
	calls.Wait()
	failed = map[string]error{}
	for index, body := range listBodies(messages) {
		if results[index] == nil {
			confirmed = append(confirmed, body)
		} else {
			failed[body] = results[index]
		}
	}
	return confirmed, failed
}

func requireDelivery(t *testing.T, receiver delayq.Receiver) *delayq.Delivery {
	t.Helper()
	delivery, err := receiver.Receive(newContext(t, operationTimeout))
	require.NoError(t, err, "expected a delivery")
	return delivery
}

func requireNoDelivery(t *testing.T, receiver delayq.Receiver) {
	t.Helper()
	delivery, err := receiver.Receive(newContext(t, quietPeriod))
	if err == nil {
		require.Failf(t, "unexpected delivery", "body %q, due %v, reason %q", delivery.Body, delivery.Due, delivery.Reason)
	}
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

// createDeadLetter dead-letters one message with a handle that it then closes.
func createDeadLetter(t *testing.T, url, key string) delayq.ID {
	t.Helper()
	queue := openQueue(t, url)
	scheduleMessages(t, queue, delayq.Message{Key: key, Body: []byte(deadLetterBody)})
	delivery := requireDelivery(t, queue)
	require.NoError(t, delivery.DeadLetter(newContext(t, operationTimeout), deadLetterReason))
	require.NoError(t, queue.Close())
	return delivery.ID
}

// requireDeadLetter receives the message of createDeadLetter, and leaves it unsettled.
func requireDeadLetter(t *testing.T, queue delayq.Delayer, id delayq.ID) *delayq.Delivery {
	t.Helper()
	delivery, err := queue.Dead().Receive(newContext(t, operationTimeout))
	require.NoError(t, err, "expected dead letter %v", id)
	require.Equal(t, id, delivery.ID)
	require.Equal(t, deadLetterBody, string(delivery.Body))
	require.Equal(t, deadLetterReason, delivery.Reason)
	return delivery
}

// deliveryLog holds the lateness of each delivery, by body. Lateness counts from
// the due time, or from the receiver's start if that is later.
type deliveryLog map[string][]time.Duration

// receiveAll receives and acknowledges on all queues at once. It returns quietPeriod
// after every expected body has arrived, or after timeout. It asserts that each
// expected body arrived, and that no message arrived early or twice.
func receiveAll(t *testing.T, expected []string, timeout time.Duration, queues ...delayq.Delayer) deliveryLog {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	missing := map[string]bool{}
	for _, body := range expected {
		missing[body] = true
	}
	log, start := deliveryLog{}, time.Now()
	var mutex sync.Mutex
	var receivers sync.WaitGroup
	for _, queue := range queues {
		receivers.Go(func() {
			for {
				delivery, err := queue.Receive(ctx)
				if err != nil {
					assert.ErrorIs(t, err, ctx.Err())
					return
				}
				body := string(delivery.Body)
				mutex.Lock()
				log[body] = append(log[body], min(time.Since(delivery.Due), time.Since(start)))
				if delete(missing, body); len(missing) == 0 {
					time.AfterFunc(quietPeriod, cancel)
				}
				mutex.Unlock()
				assert.NoError(t, delivery.Ack(t.Context()))
			}
		})
	}
	receivers.Wait()
	assert.Zero(t, len(missing), "messages lost, of %d confirmed", len(expected)) //nolint:testifylint // The count is the useful output.
	for body, lateness := range log {
		assert.Len(t, lateness, 1, "deliveries of %q", body)
		assert.GreaterOrEqual(t, lateness[0], time.Duration(0), "lateness of %q", body)
	}
	return log
}

func (log deliveryLog) assertOnTime(t *testing.T) {
	t.Helper()
	for body, lateness := range log {
		assert.LessOrEqual(t, lateness[0], maxLateness, "lateness of %q", body)
	}
}

// assertStats waits until Stats reports the counts. A message that moves between
// two broker queues can be missing from one reading.
func assertStats(t *testing.T, queue delayq.Delayer, expectedReady, expectedDead int) {
	t.Helper()
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		stats, err := queue.Stats(t.Context())
		require.NoError(c, err)
		assert.Equal(c, expectedReady, stats.Ready, "Ready in %+v", stats)
		assert.Equal(c, expectedDead, stats.Dead, "Dead in %+v", stats)
	}, maxLateness, 250*time.Millisecond)
}
