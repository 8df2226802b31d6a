package upgradetest

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

const (
	// operationTimeout bounds a call that must succeed, on an overloaded machine too.
	operationTimeout = 40 * time.Second
	// maxLateness is the maximum accepted interval from the due time, or from the
	// receiver's start if that is later, to the delivery.
	maxLateness = 10 * time.Second
	// setupDelay is a delay that outlasts a test's upgrade steps.
	setupDelay = 30 * time.Second
	// quietPeriod is how long a test receives to show that no further message
	// arrives. It exceeds the 5 s for which the first release keeps the plugin's backup copies.
	quietPeriod  = 7 * time.Second
	pollInterval = 100 * time.Millisecond
	longDelay    = 3 * 24 * time.Hour
)

func newContext(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func openQueue(t *testing.T, url string, options ...delayq.Option) delayq.Delayer {
	t.Helper()
	logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	queue, err := delayq.Open(newContext(t, operationTimeout), url, append(options, delayq.WithLogger(logger))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = queue.Close() })
	return queue
}

func scheduleMessage(t *testing.T, queue delayq.Delayer, m message) {
	t.Helper()
	require.NoError(t, queue.Schedule(newContext(t, operationTimeout), delayq.Message{At: m.At, Key: m.Key, Header: m.Header, Body: []byte(m.Body)}))
}

// requireDeliveries receives and acknowledges exactly the expected messages: each
// once, complete, not early and within maxLateness on the receiver's clock.
func requireDeliveries(t *testing.T, receiver delayq.Receiver, expected ...message) {
	t.Helper()
	start := receiver.Clock().Now()
	pending := map[string]message{}
	lastDue := start
	for _, m := range expected {
		pending[m.Body], lastDue = m, getLaterTime(lastDue, m.At)
	}
	ctx := newContext(t, lastDue.Sub(start)+2*maxLateness)
	for len(pending) > 0 {
		delivery, err := receiver.Receive(ctx)
		require.NoError(t, err, "not delivered: %q", slices.Sorted(maps.Keys(pending)))
		now := receiver.Clock().Now()
		m, isPending := pending[string(delivery.Body)]
		require.True(t, isPending, "%q is a duplicate, cancelled or not due", delivery.Body)
		delete(pending, m.Body)
		assert.WithinRange(t, now, m.At, getLaterTime(start, m.At).Add(maxLateness), "delivery time of %q", m.Body)
		assertJob(t, m, delivery.Job)
		require.NoError(t, delivery.Ack(t.Context()))
	}
	requireNoDelivery(t, receiver)
}

func getLaterTime(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// assertJob compares the ID and the due time only if expected has them.
func assertJob(t *testing.T, expected message, actual delayq.Job) {
	t.Helper()
	assert.Equal(t, expected.Body, string(actual.Body))
	assert.Equal(t, expected.Key, actual.Key, "key of %q", expected.Body)
	assert.Equal(t, expected.Header, actual.Header, "header of %q", expected.Body)
	assert.Equal(t, 1, actual.Attempt, "attempt of %q", expected.Body)
	if expected.ID != (delayq.ID{}) {
		assert.Equal(t, expected.ID, actual.ID, "ID of %q", expected.Body)
	}
	if !expected.At.IsZero() {
		assert.WithinDuration(t, expected.At, actual.Due, 0, "due time of %q", expected.Body)
	}
}

func requireNoDelivery(t *testing.T, receiver delayq.Receiver) {
	t.Helper()
	delivery, err := receiver.Receive(newContext(t, quietPeriod))
	if err == nil {
		require.Failf(t, "unexpected delivery", "body %q, due %v, reason %q", delivery.Body, delivery.Due, delivery.Reason)
	}
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

// assertStats waits until Stats equals expected. An expected Waiting of -1 is not compared, nor are
// Consumers and OldestOverdue.
func assertStats(t *testing.T, queue delayq.Delayer, expected delayq.Stats) {
	t.Helper()
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		actual, err := queue.Stats(t.Context())
		require.NoError(c, err)
		if expected.Waiting < 0 {
			actual.Waiting = expected.Waiting
		}
		actual.Consumers, actual.OldestOverdue = expected.Consumers, expected.OldestOverdue
		assert.Equal(c, expected, actual)
	}, maxLateness, pollInterval)
}

// dialBroker returns a plain AMQP connection.
func dialBroker(t *testing.T) *amqp.Connection {
	t.Helper()
	connection, err := amqp.Dial(sharedNode.URL())
	require.NoError(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

// waitForQueue waits until a broker queue exists and its state satisfies condition.
func waitForQueue(t *testing.T, brokerQueue string, condition func(amqp.Queue) bool) {
	t.Helper()
	connection := dialBroker(t)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		channel, err := connection.Channel()
		require.NoError(c, err)
		defer channel.Close()
		state, err := channel.QueueDeclarePassive(brokerQueue, true, false, false, false, nil)
		require.NoError(c, err)
		assert.True(c, condition(state), "unexpected state %+v", state)
	}, operationTimeout, pollInterval)
}

func waitForMessageCount(t *testing.T, brokerQueue string, expected int) {
	t.Helper()
	waitForQueue(t, brokerQueue, func(state amqp.Queue) bool { return state.Messages == expected })
}
