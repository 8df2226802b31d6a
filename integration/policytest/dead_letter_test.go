package policytest

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
)

// publishDirectly publishes body to a broker queue with a plain AMQP client.
func publishDirectly(t *testing.T, url string, selectQueue func(topology.Names) string, body []byte) {
	t.Helper()
	queueSpec, err := topology.ParseQueueSpec(url)
	require.NoError(t, err)
	connection, err := amqp.Dial(queueSpec.Targets[0].URL)
	require.NoError(t, err)
	defer connection.Close()
	channel, err := connection.Channel()
	require.NoError(t, err)
	require.NoError(t, channel.Confirm(false))
	confirmation, err := channel.PublishWithDeferredConfirm("", selectQueue(queueSpec.Names), false, false, amqp.Publishing{Body: body})
	require.NoError(t, err)
	require.True(t, confirmation.Wait(), "the broker rejected the publish")
}

func TestRedriveIsNotDeliveredBeforeTheDueTime(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b backend) {
		for name, delay := range map[string]time.Duration{"days": 30 * 24 * time.Hour, "seconds": 20 * time.Second} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				url := b.createVhost(t, vhostConfig{})
				queue := openQueue(t, url)
				// A receiver writes such a dead letter when a waiting keyed message has no key record.
				id, now := delayq.ID{1}, time.Now()
				envelope := wire.Envelope{
					ID: id, Due: now.Add(delay).UnixNano(), Attempt: 1,
					Key: "order-1", Token: wire.NewToken(), LastKeyRecordTime: now.UnixNano(),
					Reason: deadLetterReason, Body: []byte(deadLetterBody),
				}
				publishDirectly(t, url, func(names topology.Names) string { return names.Dead }, envelope.Encode())

				deadLetter := requireDeadLetter(t, queue, id)
				require.NoError(t, deadLetter.Retry(newContext(t, operationTimeout), 0))
				if delay > operationTimeout {
					requireNoDelivery(t, queue)
					requireNoDelivery(t, queue.Dead())
					return
				}
				delivery := requireDelivery(t, queue)
				assert.Equal(t, id, delivery.ID)
				assert.WithinRange(t, time.Now(), now.Add(delay), now.Add(delay+maxLateness))
			})
		}
	})
}

func TestIdenticalForeignMessagesHaveDistinctStableIDs(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b backend) {
		url := b.createVhost(t, vhostConfig{})
		queue := openQueue(t, url)
		for range 2 {
			publishDirectly(t, url, func(names topology.Names) string { return names.Ready }, []byte("foreign"))
		}
		requireNoDelivery(t, queue)
		assertStats(t, queue, 0, 2)
		require.NoError(t, queue.Close())

		listIDs := func() (ids []delayq.ID) {
			queue := openQueue(t, url)
			for range 2 {
				delivery := requireDelivery(t, queue.Dead())
				assert.Equal(t, "foreign", string(delivery.Body))
				ids = append(ids, delivery.ID)
			}
			require.NoError(t, queue.Close())
			return ids
		}
		ids := listIDs()
		require.NotEqual(t, ids[0], ids[1])
		for range 2 {
			assert.ElementsMatch(t, ids, listIDs())
		}
	})
}
