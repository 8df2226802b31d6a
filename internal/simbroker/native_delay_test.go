package simbroker_test

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (f *fixture) publishWithDeliveryTime(queue, body string, delay time.Duration) {
	f.Helper()
	msg := newMessage(body)
	msg.Headers = amqp.Table{"x-opt-delivery-time": f.clk.Now().Add(delay).UnixMilli()}
	require.True(f, f.publish("", queue, msg))
}

// nativeDelayBehaviours need RabbitMQ 4.4.
var nativeDelayBehaviours = behaviours{
	"a delayed message is not counted or delivered before its delivery time": func(f *fixture) {
		q, start := f.declareQueue("q", quorum), f.clk.Now()
		f.publishWithDeliveryTime(q, "ten years", 3650*24*time.Hour)
		f.publishWithDeliveryTime(q, "short", shortDelay)
		assert.Equal(f, "short", string(f.requireMessage(q).Body))
		assert.GreaterOrEqual(f, f.clk.Since(start), shortDelay-time.Millisecond)
		f.waitForMessageCount(q, 0)
		f.requireContents(q)
	},
	"a released message overtakes ordinary ones": func(f *fixture) {
		q := f.declareQueue("q", quorum)
		f.publishBodies(q, "ordinary")
		f.publishWithDeliveryTime(q, "past", -time.Hour)
		f.publishWithDeliveryTime(q, "first", 3*time.Second)
		f.publishWithDeliveryTime(q, "second", 3*time.Second)
		f.waitForMessageCount(q, 4)
		f.requireContents(q, "first", "second", "ordinary", "past")
	},
	"a message that outlives the queue's TTL is dead-lettered at its delivery time": func(f *fixture) {
		dead := f.declareQueue("dead", classic)
		q, start := f.declareQueue("q", quorum, newTTLArgs(1), newDeadLetterArgs(dead), atLeastOnce), f.clk.Now()
		f.publishWithDeliveryTime(q, "a", shortDelay)
		f.requireContents(dead, "a")
		assert.GreaterOrEqual(f, f.clk.Since(start), shortDelay-time.Millisecond)
	},
}

// noNativeDelayBehaviours need an earlier release.
var noNativeDelayBehaviours = behaviours{
	"a delivery time is ignored": func(f *fixture) {
		q := f.declareQueue("q", quorum)
		f.publishWithDeliveryTime(q, "a", time.Hour)
		f.requireContents(q, "a")
	},
}
