package simbroker_test

import (
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// listDeaths lists a delivery's x-death history, newest first, as reason and queue.
func listDeaths(f *fixture, d amqp.Delivery) (list []string) {
	require.IsType(f, []any{}, d.Headers["x-death"])
	for _, entry := range d.Headers["x-death"].([]any) {
		death := entry.(amqp.Table)
		list = append(list, death["reason"].(string), death["queue"].(string))
	}
	return list
}

// waitForDeadLetterRetry advances the simulator to the next dead-letter retry. The real node retries every
// second.
func (f *fixture) waitForDeadLetterRetry() {
	if f.url == "" {
		f.sleep(3 * time.Minute)
	}
}

var expiryCases = behaviours{
	"hops add up and keep the order and the routing key": func(f *fixture) {
		x := f.declareExchange("x", amqp.ExchangeFanout, nil)
		out := f.declareBoundQueue("out", x, "")
		second := f.declareQueue("second", quorum, atLeastOnce, newTTLArgs(shortDelayMS), amqp.Table{"x-dead-letter-exchange": x})
		first := f.declareQueue("first", quorum, atLeastOnce, newTTLArgs(shortDelayMS), newDeadLetterArgs(second))
		start := f.clk.Now()
		f.publishBodies(first, "a", "b", "c")
		d := f.requireMessage(out)
		assert.GreaterOrEqual(f, f.clk.Since(start), 2*(shortDelay-time.Millisecond), "the broker counts whole milliseconds")
		assert.Equal(f, []string{"a", x, second}, []string{string(d.Body), d.Exchange, d.RoutingKey})
		assert.Equal(f, []string{"expired", second, "expired", first}, listDeaths(f, d))
		assert.Equal(f, first, d.Headers["x-first-death-queue"])
		f.requireContents(out, "b", "c")
	},
	"dead-lettering honours an alternate exchange": func(f *fixture) {
		alternate := f.declareExchange("spare", amqp.ExchangeFanout, nil)
		x := f.declareExchange("x", amqp.ExchangeTopic, amqp.Table{"alternate-exchange": alternate})
		out := f.declareBoundQueue("out", alternate, "")
		f.publishBodies(f.declareQueue("q", quorum, atLeastOnce, newTTLArgs(1), amqp.Table{"x-dead-letter-exchange": x}), "m")
		f.requireContents(out, "m")
	},
	"CC keys route every hop": func(f *fixture) {
		low := f.declareExchange("low", amqp.ExchangeDirect, nil)
		middle := f.declareExchange("middle", amqp.ExchangeDirect, amqp.Table{"alternate-exchange": low})
		top := f.declareExchange("top", amqp.ExchangeDirect, amqp.Table{"alternate-exchange": middle})
		out := f.declareBoundQueue("out", low, "c")
		second := f.declareQueue("second", quorum, atLeastOnce, newTTLArgs(1), amqp.Table{"x-dead-letter-exchange": low})
		f.requireNoError(f.ch.QueueBind(second, "b", middle, false, nil))
		f.requireNoError(f.ch.QueueBind(f.declareQueue("first", quorum, atLeastOnce, newTTLArgs(1), amqp.Table{"x-dead-letter-exchange": top}), "a", f.declareExchange("in", amqp.ExchangeDirect, nil), false, nil))
		f.publish(f.qualifyName("in"), "a", amqp.Publishing{Body: []byte("m"), Headers: amqp.Table{"CC": []any{"b", "c"}}})
		f.waitForMessageCount(out, 1)
		assert.Len(f, f.requireMessage(out).Headers["x-death"], 2)
	},
	"only at-least-once dead-lettering keeps unroutable messages": func(f *fixture) {
		for _, q := range []string{
			f.declareQueue("classic", classic, newTTLArgs(1), newDeadLetterArgs(f.qualifyName("out"))),
			f.declareQueue("quorum", quorum, newTTLArgs(1), newDeadLetterArgs(f.qualifyName("out"))),
			f.declareQueue("drop-head", quorum, newTTLArgs(1), newDeadLetterArgs(f.qualifyName("out")), amqp.Table{"x-dead-letter-strategy": "at-least-once"}),
			f.declareQueue("safe", quorum, newTTLArgs(1), newDeadLetterArgs(f.qualifyName("out")), atLeastOnce),
		} {
			f.publishBodies(q, q)
			f.waitForMessageCount(q, 0)
		}
		f.sleep(shortDelay)
		out := f.declareQueue("out", classic)
		f.waitForDeadLetterRetry()
		f.requireContents(out, f.qualifyName("safe"))
	},
	"32 messages with no route stall a queue": func(f *fixture) {
		in, x := f.declareExchange("in", amqp.ExchangeFanout, nil), f.declareExchange("x", amqp.ExchangeDirect, nil)
		q := f.declareQueue("q", quorum, atLeastOnce, newTTLArgs(1), amqp.Table{"x-dead-letter-exchange": x})
		f.requireNoError(f.ch.QueueBind(q, "", in, false, nil))
		out := f.declareBoundQueue("out", x, "good")
		for range 31 {
			f.publish(in, "bad", newMessage("stuck"))
		}
		f.publish(in, "good", newMessage("passes"))
		f.requireContents(out, "passes")
		f.publish(in, "bad", newMessage("stuck"))
		f.publish(in, "good", newMessage("stalled"))
		f.sleep(shortDelay)
		f.requireContents(out)
		f.declareBoundQueue("rest", x, "bad")
		f.waitForDeadLetterRetry()
		f.requireContents(out, "stalled")
	},
	"a cycle of expiries is dropped": func(f *fixture) {
		x := f.declareExchange("x", amqp.ExchangeFanout, nil)
		q := f.declareQueue("q", classic, newTTLArgs(1), amqp.Table{"x-dead-letter-exchange": x})
		f.requireNoError(f.ch.QueueBind(q, "", x, false, nil))
		observer := f.declareBoundQueue("observer", x, "")
		f.publishBodies(q, "m")
		f.sleep(shortDelay)
		f.requireContents(observer, "m")
		f.requireContents(q)
	},
	"a cycle with a rejection continues": func(f *fixture) {
		work := f.declareQueue("work", quorum, newDeadLetterArgs(f.qualifyName("wait")))
		wait := f.declareQueue("wait", quorum, newTTLArgs(1), newDeadLetterArgs(work))
		f.publishBodies(work, "m")
		f.requireNoError(f.requireMessage(work).Nack(false, false))
		f.requireNoError(f.requireMessage(work).Nack(false, false))
		assert.Equal(f, []string{"expired", wait, "rejected", work}, listDeaths(f, f.requireMessage(work)))
	},
	"a delivered message expires only after a requeue": func(f *fixture) {
		out := f.declareQueue("out", classic)
		q := f.declareQueue("q", quorum, newTTLArgs(shortDelayMS), newDeadLetterArgs(out))
		deliveries := f.consume(f.ch, q, "c", 1, nil)
		f.publishBodies(q, "m")
		d := requireNext(f, deliveries)
		f.requireNoError(f.ch.Cancel("c", false))
		f.sleep(2 * shortDelay)
		f.requireContents(out)
		f.requireNoError(d.Nack(false, true))
		f.requireContents(out, "m")
	},
	"a length limit drops the head": func(f *fixture) {
		out := f.declareQueue("out", classic)
		none, one := f.declareQueue("none", classic, amqp.Table{"x-max-length": 0}), f.declareQueue("one", classic, amqp.Table{"x-max-length": 1}, newDeadLetterArgs(out))
		f.publishBodies(none, "a")
		f.publishBodies(one, "a", "b")
		f.requireContents(none)
		f.requireContents(one, "b")
		assert.Equal(f, []string{"maxlen", one}, listDeaths(f, f.requireMessage(out)))
		deliveries := f.consume(f.ch, none, "c", 1, nil)
		f.publishBodies(none, "taken at once")
		f.requireDeliveries(deliveries, "taken at once")
	},
	"x-expires deletes an unused queue with its messages": func(f *fixture) {
		const lease = 2 * time.Second
		expires := amqp.Table{"x-expires": lease.Milliseconds()}
		out := f.declareQueue("out", classic)
		idle, consumed := f.declareQueue("idle", classic, expires, newDeadLetterArgs(out)), f.declareQueue("consumed", classic, expires)
		f.consume(f.ch, consumed, "c", 1, nil)
		f.publishBodies(idle, "lost")
		redeclared, counted := f.declareQueue("redeclared", classic, expires), f.declareQueue("counted", classic, expires)
		f.publishBodies(redeclared, "kept")
		for start := f.clk.Now(); f.clk.Since(start) < 2*lease; f.sleep(lease / 20) {
			f.declareQueue("redeclared", classic, expires)
			require.True(f, f.hasQueue(counted))
		}
		f.requireContents(redeclared, "kept")
		assert.True(f, f.hasQueue(consumed))
		assert.False(f, f.hasQueue(idle))
		f.requireContents(out)
	},
	"a declare does not renew a quorum queue's x-expires": func(f *fixture) {
		expires := amqp.Table{"x-queue-type": quorum, "x-expires": 2000}
		q := f.declareQueue("q", quorum, expires)
		f.publishBodies(q, "lost")
		f.waitForMessageCount(q, 1)
		f.waitUntil("the queue to expire", func() bool {
			f.sleep(shortDelay)
			state, err := f.openChannel().QueueDeclare(q, true, false, false, false, expires)
			return err == nil && state.Messages == 0
		})
	},
}

func newExpiringMessage(body string, ms int64) amqp.Publishing {
	msg := newMessage(body)
	msg.Expiration = strconv.FormatInt(ms, 10)
	return msg
}

// naiveDelayCases show why common ways to delay on a stock broker fail, and so why the TTL
// queue chain exists.
var naiveDelayCases = behaviours{
	"per-message TTLs in one queue block each other": func(f *fixture) {
		for _, kind := range []string{classic, quorum} {
			out := f.declareQueue(kind+" out", classic)
			q := f.declareQueue(kind, kind, newDeadLetterArgs(out))
			f.publish("", q, newExpiringMessage("long", hourMS))
			f.publish("", q, newExpiringMessage("short", 1))
			f.sleep(shortDelay)
			f.requireContents(out)
			f.requireNoError(f.requireMessage(q).Ack(false))
			d := f.requireMessage(out)
			assert.Equal(f, "short", string(d.Body))
			assert.Empty(f, d.Expiration)
		}
	},
	"requeueing until due starves later messages": func(f *fixture) {
		for _, q := range []string{f.declareQueue("classic", classic), f.declareQueue("quorum", quorum, highDeliveryLimit)} {
			f.publishBodies(q, "not due", "due")
			deliveries := f.consume(f.ch, q, q, 1, nil)
			for range 25 {
				f.requireNoError(f.requireDeliveries(deliveries, "not due")[0].Nack(false, true))
			}
		}
	},
	"priorities as due times neither delay nor order precisely": func(f *fixture) {
		q := f.declareQueue("q", classic, amqp.Table{"x-max-priority": 5})
		for _, m := range []struct {
			body     string
			priority uint8 // higher for sooner
		}{{"in a day", 1}, {"in an hour", 5}, {"in a minute", 9}} {
			f.publish("", q, amqp.Publishing{Body: []byte(m.body), Priority: m.priority})
		}
		f.requireContents(q, "in an hour", "in a minute", "in a day")
	},
}
