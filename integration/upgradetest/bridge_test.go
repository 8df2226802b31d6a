package upgradetest

import (
	"maps"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestBridgeMessages(t *testing.T) {
	t.Parallel()
	for name, hasQueueParameter := range map[string]bool{"default_queue": false, "named_queue": true} {
		t.Run(name, func(t *testing.T) {
			sourceExchange := setUpTest(t, rabbitScheme)
			queueName, bridgeURL := "bridge."+sourceExchange, formatURL(rabbitScheme, "")
			var currentFlags []string
			if hasQueueParameter {
				queueName = sourceExchange + "-delays"
				bridgeURL = formatURL(rabbitScheme, queueName)
				// The upgrade step: the current bridge takes its queue from a flag, not from the URL.
				currentFlags = []string{"--queue", queueName}
			}
			testBridgeUpgrade(t, sourceExchange, bridgeURL, formatURL(rabbitScheme, queueName), currentFlags)
		})
	}
}

func testBridgeUpgrade(t *testing.T, sourceExchange, bridgeURL, queueURL string, currentFlags []string) {
	const sourceDelay = 3 * time.Second
	sourceQueue, targetQueue := "delayq1.bridge-intake."+sourceExchange, sourceExchange+"-target"
	channel, err := dialBroker(t).Channel()
	require.NoError(t, err)
	require.NoError(t, channel.Confirm(false))
	_, err = channel.QueueDeclare(targetQueue, true, false, false, false, nil)
	require.NoError(t, err)

	// publishMessage returns the earliest time at which the message can be due.
	publishMessage := func(body string, delay time.Duration, extraHeaders amqp.Table) time.Time {
		headers := amqp.Table{"x-delay": delay.Milliseconds(), "count": int32(7)}
		maps.Copy(headers, extraHeaders)
		due := time.Now().Add(delay)
		confirmation, err := channel.PublishWithDeferredConfirm(sourceExchange, targetQueue, false, false, amqp.Publishing{
			Headers: headers, DeliveryMode: amqp.Persistent, ContentType: "text/plain", MessageId: body, Body: []byte(body),
		})
		require.NoError(t, err)
		require.True(t, confirmation.Wait())
		return due
	}
	publishKeyed := func(key string, delay time.Duration) time.Time {
		return publishMessage(key, delay, amqp.Table{"x-delayq-key": key})
	}
	publishCancel := func(key string) { publishMessage("cancel", 0, amqp.Table{"x-delayq-cancel": key}) }

	stopReleasedBridge := releasedCLI.startBridge(t, bridgeURL, sourceExchange)
	defer stopReleasedBridge()
	waitForQueue(t, sourceQueue, func(state amqp.Queue) bool { return state.Consumers > 0 })
	earliestDue := map[string]time.Time{
		"waiting": publishMessage("waiting", setupDelay, nil),
		"keyed":   publishKeyed("keyed", setupDelay),
	}
	cancelledKeys := []string{"cancelled by the released bridge", "cancelled in the source queue", "cancelled by the current bridge"}
	for _, key := range cancelledKeys {
		publishKeyed(key, setupDelay)
	}
	publishKeyed("days", longDelay)
	waitingCount := len(earliestDue) + len(cancelledKeys) + 1
	releasedCLI.waitForStats(t, queueURL, delayq.Stats{Waiting: waitingCount})
	publishCancel(cancelledKeys[0])
	// The bridge consumes in order, so this dead letter shows that the cancel is stored.
	publishMessage("invalid", 0, amqp.Table{"x-delay": "tomorrow"})
	releasedCLI.waitForStats(t, queueURL, delayq.Stats{Waiting: waitingCount, Dead: 1})
	stopReleasedBridge()

	earliestDue["in the source queue"] = publishMessage("in the source queue", sourceDelay, nil)
	earliestDue["in the source queue, keyed"] = publishKeyed("in the source queue, keyed", sourceDelay)
	publishCancel(cancelledKeys[1])
	waitForMessageCount(t, sourceQueue, 3)

	// The delay of a message in the source queue starts when a bridge consumes it.
	sourceDue := time.Now().Add(sourceDelay)
	defer currentCLI.startBridge(t, bridgeURL, sourceExchange, currentFlags...)()
	publishCancel(cancelledKeys[2])

	deliveries, err := channel.Consume(targetQueue, "", true, false, false, false, nil)
	require.NoError(t, err)
	for timeout := time.After(setupDelay + 2*maxLateness); len(earliestDue) > 0; {
		select {
		case delivery := <-deliveries:
			body := string(delivery.Body)
			due, isPending := earliestDue[body]
			require.True(t, isPending, "%q is a duplicate, cancelled or not due", body)
			delete(earliestDue, body)
			assert.WithinRange(t, time.Now(), due, getLaterTime(due, sourceDue).Add(maxLateness), "delivery time of %q", body)
			assert.Equal(t, body, delivery.MessageId)
			assert.Equal(t, "text/plain", delivery.ContentType)
			assert.Equal(t, int32(7), delivery.Headers["count"])
		case <-timeout:
			require.Failf(t, "not delivered", "%q", slices.Sorted(maps.Keys(earliestDue)))
		}
	}
	select {
	case delivery := <-deliveries:
		require.Failf(t, "unexpected delivery", "body %q", delivery.Body)
	case <-time.After(quietPeriod):
	}

	queue := openQueue(t, queueURL)
	assertStats(t, queue, delayq.Stats{Waiting: 1, Dead: 1})
	deadLetter, err := queue.Dead().Receive(newContext(t, maxLateness))
	require.NoError(t, err)
	assert.Contains(t, deadLetter.Reason, "x-delay")
}
