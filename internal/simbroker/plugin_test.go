package simbroker_test

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

func newDelayedMessage(body string, ms int64) amqp.Publishing {
	msg := newMessage(body)
	msg.Headers = amqp.Table{"x-delay": ms}
	return msg
}

func (f *fixture) declareDelayedExchange(args amqp.Table) (exchange, out string) {
	args["x-delayed-type"] = amqp.ExchangeDirect
	exchange = f.declareExchange("x", "x-delayed-message", args)
	return exchange, f.declareBoundQueue("out", exchange, "k")
}

var pluginBehaviours = behaviours{
	"the plugin stores and returns a delayed message, then negates x-delay": func(f *fixture) {
		x, out := f.declareDelayedExchange(amqp.Table{})
		start := f.clk.Now()
		assert.False(f, f.publish(x, "k", newDelayedMessage("long", hourMS)))
		assert.False(f, f.publish(x, "other", newDelayedMessage("no route", 1)))
		assert.False(f, f.publish(x, "k", newDelayedMessage("short", shortDelayMS)))
		d := f.requireMessage(out)
		assert.GreaterOrEqual(f, f.clk.Since(start), shortDelay-time.Millisecond)
		assert.Equal(f, "short", string(d.Body))
		assert.Equal(f, -shortDelayMS, d.Headers["x-delay"])
		f.requireContents(out)
	},
	"a delay out of range is no delay": func(f *fixture) {
		x, out := f.declareDelayedExchange(amqp.Table{})
		assert.False(f, f.publish(x, "k", newDelayedMessage("longest", math.MaxUint32)))
		for _, ms := range []int64{math.MaxUint32 + 1, 0, -hourMS} {
			assert.True(f, f.publish(x, "k", newDelayedMessage("at once", ms)))
			assert.Equal(f, ms, f.requireMessage(out).Headers["x-delay"])
		}
		assert.True(f, f.publish(x, "k", newMessage("no header")))
		f.requireContents(out, "no header")
	},
	"a delayed publish goes to the alternate exchange at once": func(f *fixture) {
		alternate := f.declareExchange("spare", amqp.ExchangeFanout, nil)
		guard := f.declareBoundQueue("guard", alternate, "")
		x, out := f.declareDelayedExchange(amqp.Table{"alternate-exchange": alternate})
		assert.True(f, f.publish(x, "k", newDelayedMessage("long", hourMS)))
		assert.Equal(f, hourMS, f.requireMessage(guard).Headers["x-delay"])
		f.publish(x, "k", newDelayedMessage("routed", 1))
		f.requireContents(out, "routed")
		f.requireContents(guard, "routed")
		f.publish(x, "other", newDelayedMessage("no route", 1))
		f.requireContents(guard, "no route", "no route")
	},
	"the plugin needs x-delayed-type": func(f *fixture) {
		f.requireChannelException(amqp.PreconditionFailed, newExchangeDeclaration(f.qualifyName("x"), "x-delayed-message", nil))
	},
}
