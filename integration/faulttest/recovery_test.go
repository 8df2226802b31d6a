package faulttest

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/testnode"
)

// dedicatedConnections makes a handle name its connections after its queue, by which deleteBrokerQueue counts them.
const dedicatedConnections = "share=false"

// deleteBrokerQueue deletes one of t's broker queues, and checks that another delay queue still
// delivers, and that t's clients do not reconnect in a loop. It returns the other queue's
// lateness.
func deleteBrokerQueue(t testing.TB, b *backend, node *testnode.Node, kind string) time.Duration {
	t.Helper()
	url := b.formatURL(t, node.Addr())
	otherQueue := openQueue(t, url+".other")
	require.NoError(t, discardValue(openChannel(t, node).QueueDelete(getObjectName(t, kind), false, false, false)))
	scheduleMessages(t, otherQueue, newMessages(2*time.Second, 0))
	t.Cleanup(func() {
		connectionCount := strings.Count(node.Log(), "client-provided name: delayq "+t.Name()+" ")
		assert.Positive(t, connectionCount)
		assert.Less(t, connectionCount, 20, "connection count")
	})
	return requireDeliveries(t, otherQueue, 0)
}

func TestDeletedReadyQueue(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) { testDeletedReadyQueue(t, b) })
}

func testDeletedReadyQueue(t testing.TB, b *backend) (lateness time.Duration) {
	node := b.getSharedNode(t)
	q := openQueue(t, b.formatURL(t, node.Addr(), dedicatedConnections))
	requireNoDelivery(t, q, time.Second)
	// 32 unroutable messages would block a TTL queue's dead-lettering.
	waiting := makeRange(0, 100)
	scheduleMessages(t, q, newMessages(15*time.Second, waiting...))
	lateness = deleteBrokerQueue(t, b, node, "ready")
	scheduleMessages(t, q, newMessages(time.Second, 100))
	return max(lateness, requireDeliveries(t, q, append(waiting, 100)...))
}

func TestProducerRedeclaresDeletedReadyQueue(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		node := b.getSharedNode(t)
		q := openQueue(t, b.formatURL(t, node.Addr(), dedicatedConnections))
		deleteBrokerQueue(t, b, node, "ready")
		scheduleMessages(t, q, newMessages(0, 1))
		requireDeliveries(t, q, 1)
	})
}

// The messages in the deleted TTL queue are lost. Later messages bypass it and reach a receiver,
// which redeclares it.
func TestDeletedTTLQueue(t *testing.T) {
	t.Parallel()
	testDeletedTTLQueue(t)
}

// declareFixedQueue schedules and cancels messages until one reaches the TTL queue of a fixed delay. A message
// that waits for a probe or a declaration can have too little of its delay left for that queue.
func declareFixedQueue(t testing.TB, producer delayq.Delayer, node *testnode.Node, delay time.Duration, kind string) {
	require.NoError(t, waitUntil(operationTimeout, func() error {
		scheduleMessages(t, producer, newKeyedMessages(delay, 1))
		require.NoError(t, producer.Cancel(newDefaultContext(t), formatKey(1)))
		state, err := openChannel(t, node).QueueDeclarePassive(getObjectName(t, kind), true, false, false, false, nil)
		return errors.Join(err, checkCondition(state.Messages > 0, "the TTL queue is empty"))
	}))
}

func testDeletedTTLQueue(t testing.TB) (lateness time.Duration) {
	const delay, ttlQueueKind = 9250 * time.Millisecond, "fixed-8500ms"
	node := rabbit.getSharedNode(t)
	url := rabbit.formatURL(t, node.Addr(), "fixed="+delay.String(), "native_delay=false", dedicatedConnections)
	producer, receiver := openQueue(t, url), openQueue(t, url)
	declareFixedQueue(t, producer, node, delay, ttlQueueKind)
	scheduleMessages(t, producer, newMessages(delay, 2))
	lateness = deleteBrokerQueue(t, rabbit, node, ttlQueueKind)

	later := makeRange(100, 100)
	scheduleMessages(t, producer, newMessages(delay, later[:50]...), newKeyedMessages(delay, later[50:]...))
	return max(lateness, requireDeliveries(t, receiver, later...))
}

func TestUnreadableMessages(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		node := b.getSharedNode(t)
		q, ch, ready := openQueue(t, b.formatURL(t, node.Addr())), openChannel(t, node), getObjectName(t, "ready")
		scheduleMessages(t, q, newMessages(0, 0))
		validMessage, ok, err := ch.Get(ready, true)
		require.NoError(t, err)
		require.True(t, ok)
		unknownVersionBody := slices.Clone(validMessage.Body)
		unknownVersionBody[3] = 0xff
		bodies := []string{"", `{"from":"another program"}`, string(validMessage.Body[:20]), string(unknownVersionBody)}

		for i, body := range bodies {
			require.NoError(t, ch.Publish("", ready, false, false, amqp.Publishing{
				Body: []byte(body), Headers: amqp.Table{"origin": int32(7), "CC": []any{"elsewhere"}},
			}))
			scheduleMessages(t, q, newMessages(0, uint64(i)))
		}
		requireDeliveries(t, q, makeRange(0, len(bodies))...)
		requireNoDelivery(t, q, time.Second)

		var dead []string
		for range bodies {
			d := requireDelivery(t, q.Dead())
			assert.Contains(t, d.Reason, "unreadable")
			assert.Equal(t, "7", d.Header["origin"])
			dead = append(dead, string(d.Body))
		}
		assert.ElementsMatch(t, bodies, dead)
		require.ErrorIs(t, discardValue(q.Dead().TryReceive(newDefaultContext(t))), delayq.ErrEmpty)
	})
}

func TestSwitchFromPluginToRabbit(t *testing.T) {
	t.Parallel()
	testSwitchFromPluginToRabbit(t)
}

func testSwitchFromPluginToRabbit(t testing.TB) (lateness time.Duration) {
	const delay = 8 * time.Second
	addr := plugin.getSharedNode(t).Addr()
	pluginQueue := openQueue(t, plugin.formatURL(t, addr))
	scheduleMessages(t, pluginQueue, newMessages(delay, 1), newKeyedMessages(delay, 2, 3, 4))
	require.NoError(t, pluginQueue.Close())

	rabbitQueue := openQueue(t, rabbit.formatURL(t, addr))
	require.NoError(t, rabbitQueue.Cancel(newDefaultContext(t), formatKey(3)))
	scheduleMessages(t, rabbitQueue, []delayq.Message{{Key: formatKey(4), After: delay, Body: encodeBody(5)}})
	lateness = requireDeliveries(t, rabbitQueue, 1, 2, 5)
	requireNoDelivery(t, rabbitQueue, time.Second)
	return lateness
}
