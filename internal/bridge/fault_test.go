package bridge

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/simbroker"
)

// nackMarkedMessages accepts the copy of a marked message in the key stream.
func nackMarkedMessages(p simbroker.Publish) simbroker.PublishAction {
	if bytes.Contains(p.Body, []byte("nacked")) && p.Key != "keys" {
		return simbroker.Nack
	}
	return simbroker.Accept
}

// TestNackDoesNotDuplicateRestOfBatch has the queue refuse one message of a batch for an hour.
func TestNackDoesNotDuplicateRestOfBatch(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		b := f.openBridge()
		// drainQueue reads the whole queue, so these messages form one batch.
		for _, m := range []struct{ body, key string }{{"nacked, and replaced", "k"}, {"nacked", ""}, {"accepted", ""}, {"newer", "k"}} {
			p := amqp.Publishing{Body: []byte(m.body)}
			if m.key != "" {
				p.Headers = amqp.Table{keyHeader: m.key, delayHeader: (2 * time.Hour).Milliseconds()}
			}
			f.publish(b.names.sourceDeadLetter, "k", p)
		}
		f.sim.OnPublish(nackMarkedMessages)
		f.runBridge(b)
		f.requireBody("accepted")
		f.requireNoDelivery(time.Hour)
		require.Error(t, b.Health(f.ctx))
		f.sim.OnPublish(nil)
		f.requireBody("nacked")
		f.requireBody("newer")
		f.requireNoDelivery(time.Hour)
	})
}

func TestSubmitKeepsOnlyRefusedAndUnsentItems(t *testing.T) {
	items := []string{"confirmed", "refused", "confirmed too", "unsent"}
	err := submitChunks(t.Context(), &items, 3, func(context.Context, ...string) error {
		return &delayq.RefusedError{Indexes: []int{1}, Cause: assert.AnError}
	})
	require.ErrorIs(t, err, delayq.ErrRefused)
	assert.Equal(t, []string{"refused", "unsent"}, items)
}

// testFewChannels delivers a burst on a connection whose channel_max is below the concurrency.
func testFewChannels(t *testing.T, f *fixture) {
	const n = 300
	f.cfg.URL += "&channel_max=8"
	f.cfg.MaxAttempts, f.receiveTimeout = 1, 15*time.Second
	b := f.openBridge()
	for i := range n {
		f.publishToSource(strconv.Itoa(i), nil)
	}
	f.runBridge(b)
	actual := map[string]bool{}
	for range n {
		actual[string(f.requireDelivery().Body)] = true
	}
	assert.Len(t, actual, n)
	f.requireNoDelivery(200 * time.Millisecond)
}

// testDeadLettered dead-letters a message to the source exchange, which does not update its
// timestamp.
func testDeadLettered(t *testing.T, f *fixture) {
	const ttlMillis, delayMillis = 2000, 1500 // ms
	f.startBridge()
	_, err := f.ch.QueueDeclare("work", true, false, false, false, amqp.Table{
		"x-message-ttl": int32(ttlMillis), "x-dead-letter-exchange": f.cfg.From, "x-dead-letter-routing-key": "k",
	})
	require.NoError(t, err)
	start := time.Now()
	f.publish("", "work", amqp.Publishing{Body: []byte("again"), Headers: amqp.Table{delayHeader: int32(delayMillis)}})
	f.requireBody("again")
	assert.GreaterOrEqual(t, time.Since(start), millisToDuration(ttlMillis+delayMillis))
}

// TestNackDuplicatesKeyedMessagesOfBatchOnce: a Schedule that fails reports every keyed
// message as unconfirmed, even one that has since been delivered.
func TestNackDuplicatesKeyedMessagesOfBatchOnce(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		b := f.openBridge()
		for _, body := range []string{"ahead", "nacked", "behind"} {
			f.publish(b.names.sourceDeadLetter, "k", amqp.Publishing{Body: []byte(body), Headers: amqp.Table{keyHeader: body}})
		}
		f.sim.OnPublish(nackMarkedMessages)
		f.runBridge(b)
		actual := f.countDeliveries(time.Hour)
		f.sim.OnPublish(nil)
		for body, n := range f.countDeliveries(time.Hour) {
			actual[body] += n
		}
		assert.Equal(t, map[string]int{"ahead": 2, "nacked": 1, "behind": 2}, actual)
	})
}

// TestLongAlarmDoesNotDeadLetter blocks publishes for many multiples of ack_timeout.
func TestLongAlarmDoesNotDeadLetter(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		f.cfg.MaxAttempts = 1
		f.startBridge()
		f.publishToSource("first", amqp.Table{delayHeader: int32(500)})
		f.publishToSource("second", amqp.Table{delayHeader: int32(60_000)})
		synctest.Wait()
		f.sim.SetAlarm(true)
		time.Sleep(6 * time.Hour)
		f.sim.SetAlarm(false)
		actual := f.countDeliveries(time.Hour)
		assert.Len(t, actual, 2)
		stats, err := f.openQueue().Stats(f.ctx)
		require.NoError(t, err)
		assert.Equal(t, delayq.Stats{Consumers: 1}, stats, "only the bridge is left")
	})
}

// TestUnhealthyWhileSourceConsumerCannotStart fails each connection just after it is made.
func TestUnhealthyWhileSourceConsumerCannotStart(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		b := f.openBridge()
		f.sim.OnPublish(func(simbroker.Publish) simbroker.PublishAction { return simbroker.Nack })
		f.runBridge(b)
		for range 100 {
			time.Sleep(time.Second / 4)
			require.ErrorIs(t, b.Health(f.ctx), errNacked)
		}
		f.sim.OnPublish(nil)
		time.Sleep(2 * time.Second)
		assert.NoError(t, b.Health(f.ctx))
	})
}

// TestMissingTTLQueueReportsOneFix is declare=false on a queue that was never provisioned.
func TestMissingTTLQueueReportsOneFix(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.openBridge().Close())
		f.cfg.URL += "&declare=false"
		b := f.openBridge()
		f.runBridge(b)
		f.publishToSource("later", amqp.Table{delayHeader: int32(60_000)})
		time.Sleep(time.Second)
		err := b.Health(f.ctx)
		require.ErrorContains(t, err, `run "delayq provision"`)
		assert.Equal(t, 1, strings.Count(err.Error(), "fix:"), "%v", err)
	})
}
