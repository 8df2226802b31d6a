package simbroker_test

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/transport"
)

var routingCases = behaviours{
	"direct and fanout": func(f *fixture) {
		direct, fanout := f.declareExchange("direct", amqp.ExchangeDirect, nil), f.declareExchange("fanout", amqp.ExchangeFanout, nil)
		exact, all := f.declareBoundQueue("exact", direct, "*"), f.declareBoundQueue("all", fanout, "x")
		assert.False(f, f.publish(direct, "a", newMessage("a")))
		assert.True(f, f.publish(direct, "*", newMessage("star")))
		assert.True(f, f.publish(fanout, "y", newMessage("y")))
		assert.False(f, f.publish("", f.qualifyName("missing"), newMessage("lost")))
		f.requireContents(exact, "star")
		f.requireContents(all, "y")
	},
	"topic": func(f *fixture) {
		x := f.declareExchange("x", amqp.ExchangeTopic, nil)
		third, last := f.declareBoundQueue("third", x, "*.*.7.#"), f.declareBoundQueue("last", x, "#.7")
		for _, key := range []string{"7", "0.7", "0.0.7", "0.0.7.1.2", "0.0.70.1", "0.0.0.7"} {
			f.publish(x, key, newMessage(key))
		}
		f.requireContents(third, "0.0.7", "0.0.7.1.2")
		f.requireContents(last, "7", "0.7", "0.0.7", "0.0.0.7")
	},
	"two paths and a loop of exchanges produce one copy": func(f *fixture) {
		a, b := f.declareExchange("a", amqp.ExchangeDirect, nil), f.declareExchange("b", amqp.ExchangeFanout, nil)
		f.requireNoError(f.ch.ExchangeBind(b, "k", a, false, nil))
		f.requireNoError(f.ch.ExchangeBind(a, "", b, false, nil))
		both, behind := f.declareBoundQueue("both", a, "k"), f.declareBoundQueue("behind", b, "")
		f.requireNoError(f.ch.QueueBind(both, "", b, false, nil))
		f.publish(a, "k", newMessage("m"))
		f.requireContents(both, "m")
		d := f.requireMessage(behind)
		assert.Equal(f, []string{a, "k"}, []string{d.Exchange, d.RoutingKey})
	},
	"alternate exchanges chain and belong to one exchange": func(f *fixture) {
		last := f.declareExchange("last", amqp.ExchangeFanout, nil)
		middle := f.declareExchange("middle", amqp.ExchangeDirect, amqp.Table{"alternate-exchange": last})
		first := f.declareExchange("first", amqp.ExchangeDirect, amqp.Table{"alternate-exchange": middle})
		f.requireNoError(f.ch.ExchangeBind(f.declareExchange("dead end", amqp.ExchangeFanout, nil), "dead end", first, false, nil))
		f.requireNoError(f.ch.ExchangeBind(middle, "both", first, false, nil))
		near, far := f.declareBoundQueue("near", first, "both"), f.declareBoundQueue("far", last, "")
		assert.True(f, f.publish(first, "other", newMessage("other")))
		assert.False(f, f.publish(first, "dead end", newMessage("lost")), "a matching binding counts even if it reaches no queue")
		assert.True(f, f.publish(first, "both", newMessage("both")))
		f.requireContents(near, "both")
		f.requireContents(far, "other", "both")
	},
	"confirms come in order": func(f *fixture) {
		q := f.declareQueue("q", quorum)
		for range 10 {
			f.requireNoError(f.ch.Publish("", q, true, false, newMessage("kept")))
			f.requireNoError(f.ch.Publish("", f.qualifyName("missing"), true, false, newMessage("returned")))
			f.requireNoError(f.ch.Publish("", f.qualifyName("missing"), false, false, newMessage("dropped")))
		}
		for tag := range uint64(30) {
			assert.Equal(f, amqp.Confirmation{DeliveryTag: tag + 1, Ack: true}, requireNext(f, f.confirms))
		}
		assert.Len(f, f.returns, 10)
	},
	"a message is copied, with the precision of the AMQP encoding": func(f *fixture) {
		q, msg := f.declareQueue("q", classic), newMessage("body")
		wide := int64(math.MaxUint32) + 8
		msg.MessageId = "id"
		msg.Headers = amqp.Table{"int": 7, "int64": wide, "time": time.Unix(5, 999), "nested": amqp.Table{"list": []any{"a", []byte("b")}}}
		f.publish("", q, msg)
		clear(msg.Body)
		clear(msg.Headers)
		for range 2 {
			d := f.requireMessage(q)
			require.Equal(f, "body", string(d.Body))
			require.Equal(f, "id", d.MessageId)
			require.Equal(f, amqp.Table{"int": int32(7), "int64": wide, "time": time.Unix(5, 0), "nested": amqp.Table{"list": []any{"a", []byte("b")}}}, d.Headers)
			clear(d.Body)
			clear(d.Headers)
			f.requireNoError(d.Nack(false, true))
		}
	},
	"a publish to a missing exchange closes the channel later": func(f *fixture) {
		closes := f.ch.NotifyClose(make(chan *amqp.Error, 1))
		f.requireNoError(f.ch.Publish(f.qualifyName("missing"), "", false, false, newMessage("m")))
		assert.Equal(f, amqp.NotFound, requireNext(f, closes).Code)
		requireClosed(f, f.confirms)
		requireClosed(f, f.returns)
	},
}

func newQueueDeclaration(name string, durable bool, args amqp.Table) func(transport.Channel) error {
	return (&transport.Topology{Queues: []transport.Queue{{Name: name, Transient: !durable, Args: args}}}).Declare
}

func newExchangeDeclaration(name, kind string, args amqp.Table) func(transport.Channel) error {
	return (&transport.Topology{Exchanges: []transport.Exchange{{Name: name, Kind: kind, Args: args}}}).Declare
}

var declarationCases = behaviours{
	"a second declare must match": func(f *fixture) {
		q := f.declareQueue("q", quorum, newTTLArgs(5))
		f.declareQueue("q", quorum, amqp.Table{"x-message-ttl": int32(5)})
		f.requireChannelException(amqp.PreconditionFailed, newQueueDeclaration(q, true, amqp.Table{"x-queue-type": quorum, "x-message-ttl": 6}))
		f.requireChannelException(amqp.PreconditionFailed, newQueueDeclaration(q, true, amqp.Table{"x-queue-type": quorum}))
		f.requireChannelException(amqp.PreconditionFailed, newQueueDeclaration(q, true, amqp.Table{"x-queue-type": classic, "x-message-ttl": 5}))
		f.requireChannelException(amqp.PreconditionFailed, newQueueDeclaration(f.declareQueue("c", classic), false, amqp.Table{"x-queue-type": classic}))
		x := f.declareExchange("x", amqp.ExchangeTopic, nil)
		f.declareExchange("x", amqp.ExchangeTopic, nil)
		f.requireChannelException(amqp.PreconditionFailed, newExchangeDeclaration(x, amqp.ExchangeDirect, nil))
		f.requireChannelException(amqp.PreconditionFailed, newExchangeDeclaration(x, amqp.ExchangeTopic, amqp.Table{"alternate-exchange": "a"}))
	},
	"invalid declarations fail": func(f *fixture) {
		const tenYears = 3650 * 24 * hourMS
		f.declareQueue("longest", quorum, newTTLArgs(tenYears))
		f.requireChannelException(amqp.PreconditionFailed, newQueueDeclaration(f.qualifyName("q"), true, newTTLArgs(tenYears+1)))
		f.requireChannelException(amqp.PreconditionFailed, newQueueDeclaration(f.qualifyName("q"), true, newTTLArgs(-1)))
		f.requireChannelException(amqp.PreconditionFailed, newQueueDeclaration(f.qualifyName("q"), false, amqp.Table{"x-queue-type": quorum}))
		f.requireChannelException(amqp.PreconditionFailed, newQueueDeclaration(f.qualifyName("q"), true, amqp.Table{"x-queue-type": stream, "x-max-age": "14d"}))
		f.requireChannelException(amqp.AccessRefused, newQueueDeclaration("amq.mine", true, nil))
	},
	"a missing object closes the channel": func(f *fixture) {
		missing, q, x := f.qualifyName("missing"), f.declareQueue("q", classic), f.declareExchange("x", amqp.ExchangeFanout, nil)
		for _, operation := range []func(transport.Channel) error{
			(&transport.Topology{Queues: []transport.Queue{{Name: missing}}}).Check,
			(&transport.Topology{Exchanges: []transport.Exchange{{Name: missing}}}).Check,
			func(ch transport.Channel) error { return ch.QueueBind(missing, "", x, false, nil) },
			func(ch transport.Channel) error { return ch.QueueBind(q, "", missing, false, nil) },
			func(ch transport.Channel) error { return ch.ExchangeBind(missing, "", x, false, nil) },
			func(ch transport.Channel) error { _, _, err := ch.Get(missing, false); return err },
			func(ch transport.Channel) error {
				_, err := ch.Consume(missing, "", false, false, false, false, nil)
				return err
			},
		} {
			f.requireChannelException(amqp.NotFound, operation)
		}
	},
	"deletion removes bindings and is idempotent": func(f *fixture) {
		a, b := f.declareExchange("a", amqp.ExchangeFanout, nil), f.declareExchange("b", amqp.ExchangeFanout, nil)
		f.requireNoError(f.ch.ExchangeBind(b, "", a, false, nil))
		q := f.declareBoundQueue("q", b, "")
		assert.True(f, f.publish(a, "", newMessage("m")))
		f.waitForMessageCount(q, 1)
		for range 2 {
			_, err := f.ch.QueueDelete(q, false, false, false) // a node that has just started may report 0 messages
			f.requireNoError(err)
		}
		f.requireContents(f.declareQueue("q", classic))
		assert.False(f, f.publish(a, "", newMessage("m")))
		f.requireNoError(f.ch.ExchangeDelete(b, false, false))
		f.requireNoError(f.ch.ExchangeDelete(b, false, false))
		f.declareBoundQueue("q", f.declareExchange("b", amqp.ExchangeFanout, nil), "")
		assert.False(f, f.publish(a, "", newMessage("m")))
	},
	"a quorum queue has no conditional delete": func(f *fixture) {
		_, err := f.ch.QueueDelete(f.declareQueue("q", quorum), false, true, false)
		assert.True(f, transport.HasCode(err, amqp.NotImplemented), "unexpected value: %v", err)
	},
	"no delayed exchange without the plugin": func(f *fixture) {
		operation := newExchangeDeclaration(f.qualifyName("x"), "x-delayed-message", amqp.Table{"x-delayed-type": amqp.ExchangeDirect})
		if !f.isVersionBelow(4, 0) {
			f.requireChannelException(amqp.PreconditionFailed, operation)
		}
		err := operation(f.ch)
		assert.True(f, transport.HasCode(err, amqp.PreconditionFailed, amqp.CommandInvalid), "unexpected value: %v", err)
		assert.ErrorContains(f, err, "exchange type 'x-delayed-message'")
	},
}

var restartCases = behaviours{
	"a restart keeps only durable objects and persistent messages": func(f *fixture) {
		alternate := f.declareExchange("spare", amqp.ExchangeFanout, nil)
		x := f.declareExchange("x", amqp.ExchangeFanout, amqp.Table{"alternate-exchange": alternate})
		caught, unacked, sink := f.declareBoundQueue("caught", alternate, ""), f.declareQueue("held", quorum), f.qualifyName("sink")
		f.requireNoError(newQueueDeclaration(sink, false, nil)(f.ch))
		f.requireNoError(f.ch.QueueBind(sink, "", x, false, nil))
		f.publish(x, "", newMessage("discarded"))
		f.publish("", caught, amqp.Publishing{Body: []byte("transient")})
		f.publishBodies(caught, "persistent")
		f.publishBodies(unacked, "unacknowledged")
		f.requireMessage(unacked)
		closes := f.ch.NotifyClose(make(chan *amqp.Error, 1))

		f.restart()
		assert.Equal(f, amqp.ConnectionForced, requireNext(f, closes).Code)
		f.connect()
		assert.False(f, f.hasQueue(sink))
		f.publish(x, "", newMessage("caught"))
		f.requireContents(caught, "persistent", "caught")
		assert.True(f, f.requireMessage(unacked).Redelivered)
	},
}
