package simbroker_test

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// highDeliveryLimit also makes a 3.x quorum queue requeue at the head.
var highDeliveryLimit = amqp.Table{"x-delivery-limit": 1000}

var consumerCases = behaviours{
	"prefetch belongs to a consumer and is fixed at its start": func(f *fixture) {
		q := f.declareQueue("q", quorum)
		f.publishBodies(q, "a", "b", "c", "d", "e", "f", "g", "h")
		first := f.consume(f.ch, q, "first", 2, nil)
		unacked := f.requireDeliveries(first, "a", "b")
		second := f.consume(f.ch, q, "second", 3, nil)
		assert.Equal(f, "second", f.requireDeliveries(second, "c", "d", "e")[0].ConsumerTag)
		f.requireNoDelivery(first)
		f.requireNoError(f.ch.Ack(unacked[1].DeliveryTag, true))
		f.requireDeliveries(first, "f", "g")
		f.requireNoDelivery(second)
		state, err := f.ch.QueueDeclarePassive(q, true, false, false, false, nil)
		f.requireNoError(err)
		assert.Equal(f, amqp.Queue{Name: q, Messages: 1, Consumers: 2}, state)
	},
	"a cancelled consumer keeps its unacknowledged deliveries": func(f *fixture) {
		q, ch := f.declareQueue("q", quorum, highDeliveryLimit), f.openChannel()
		f.publishBodies(q, "a", "b", "c")
		deliveries := f.consume(ch, q, "c", 2, nil)
		f.requireDeliveries(deliveries, "a")
		f.sleep(shortDelay)
		f.requireNoError(ch.Cancel("c", false))
		f.requireDeliveries(deliveries, "b")
		requireClosed(f, deliveries)
		f.requireContents(q, "c")
		f.requireNoError(ch.Ack(1, false))
		f.sleep(shortDelay)
		f.requireNoError(ch.Close())
		f.requireContents(q, "b")
	},
	"requeues and closes are counted": func(f *fixture) {
		q := f.declareQueue("q", quorum, highDeliveryLimit)
		f.publishBodies(q, "a", "b")
		ch := f.openChannel()
		deliveries := f.consume(ch, q, "c", 1, nil)
		d := f.requireDeliveries(deliveries, "a")[0]
		assert.False(f, d.Redelivered)
		assert.NotContains(f, d.Headers, "x-delivery-count")
		f.requireNoError(d.Nack(false, true))
		d = f.requireDeliveries(deliveries, "a")[0]
		assert.True(f, d.Redelivered)
		assert.Equal(f, int64(1), d.Headers["x-delivery-count"])
		f.requireNoError(ch.Close())
		requireClosed(f, deliveries)
		f.waitForMessageCount(q, 2)
		assert.Equal(f, int64(2), f.requireMessage(q).Headers["x-delivery-count"])
	},
	"a classic queue requeues into the original order": func(f *fixture) {
		f.requireContents(requeueBackwards(f, f.declareQueue("q", classic)), "a", "b", "c", "d")
	},
	"a quorum queue requeues at the head in requeue order": func(f *fixture) {
		f.requireContents(requeueBackwards(f, f.declareQueue("q", quorum, highDeliveryLimit)), "c", "b", "a", "d")
	},
	"one nack or a close requeues several messages in order": func(f *fixture) {
		q := f.declareQueue("q", quorum, highDeliveryLimit)
		f.publishBodies(q, "a", "b", "c", "d")
		for _, requeueAll := range []func(transport.Channel) error{
			func(ch transport.Channel) error { return ch.Nack(3, true, true) },
			transport.Channel.Close,
		} {
			ch := f.openChannel()
			f.requireDeliveries(f.consume(ch, q, "c", 3, nil), "a", "b", "c")
			f.requireNoError(ch.Cancel("c", false))
			f.requireNoError(requeueAll(ch))
			f.waitForMessageCount(q, 4)
		}
		f.requireContents(q, "a", "b", "c", "d")
	},
	"the delivery limit dead-letters": func(f *fixture) {
		out := f.declareQueue("out", classic)
		limits := map[string]int{f.declareQueue("two", quorum, newDeadLetterArgs(out), amqp.Table{"x-delivery-limit": 2}): 2}
		if !f.isVersionBelow(4, 0) {
			limits[f.declareQueue("default", quorum, newDeadLetterArgs(out))] = 20
		}
		for q, limit := range limits {
			f.publishBodies(q, "m")
			for range limit + 1 {
				f.requireNoError(f.requireMessage(q).Nack(false, true))
			}
			assert.Equal(f, []string{"delivery_limit", q}, listDeaths(f, f.requireMessage(out)))
		}
	},
	"get reports the remaining message count": func(f *fixture) {
		q := f.declareQueue("q", quorum)
		f.publishBodies(q, "a", "b")
		assert.EqualValues(f, 1, f.requireMessage(q).MessageCount)
		assert.Zero(f, f.requireMessage(q).MessageCount)
		f.requireContents(q)
	},
	"an unknown tag closes the channel": func(f *fixture) {
		q := f.declareQueue("q", quorum)
		for _, multiple := range []bool{false, true} {
			f.publishBodies(q, "a", "b")
			ch := f.openChannel()
			closes := ch.NotifyClose(make(chan *amqp.Error, 1))
			deliveries := f.consume(ch, q, "c", 2, nil)
			f.requireDeliveries(deliveries, "a", "b")
			f.requireNoError(ch.Ack(1, false))
			f.requireNoError(ch.Ack(1, multiple))
			assert.Equal(f, amqp.PreconditionFailed, requireNext(f, closes).Code)
			requireClosed(f, deliveries)
			f.requireContents(q, "b")
		}
	},
	"deleting a queue cancels its consumers": func(f *fixture) {
		q, ch := f.declareQueue("q", quorum), f.openChannel()
		f.publishBodies(q, "m")
		deliveries := f.consume(ch, q, "c", 1, nil)
		d := requireNext(f, deliveries)
		_, err := f.ch.QueueDelete(q, false, false, false)
		f.requireNoError(err)
		requireClosed(f, deliveries)
		f.requireNoError(d.Ack(false))
		f.requireNoError(ch.Qos(1, 0, false))
	},
	"an abort has a cause and a close has none": func(f *fixture) {
		q := f.declareQueue("q", quorum)
		f.publishBodies(q, "m")
		deliveries := f.consume(f.ch, q, "c", 1, nil)
		d := requireNext(f, deliveries)
		closes := f.ch.NotifyClose(make(chan *amqp.Error, 1))
		f.conn.Abort()
		assert.Equal(f, amqp.FrameError, requireNext(f, closes).Code)
		requireClosed(f, deliveries)
		requireClosed(f, f.confirms)
		require.ErrorIs(f, d.Ack(false), amqp.ErrClosed)

		f.connect()
		f.requireContents(q, "m")
		closes = f.ch.NotifyClose(make(chan *amqp.Error, 1))
		f.requireNoError(f.conn.Close())
		requireClosed(f, closes)
		requireClosed(f, f.ch.NotifyClose(make(chan *amqp.Error)))
		_, err := f.conn.Channel()
		require.ErrorIs(f, err, amqp.ErrClosed)
		require.ErrorIs(f, f.conn.Close(), amqp.ErrClosed)
	},
}

// requeueBackwards publishes a to d to q, gets three messages, and requeues c, b and a.
func requeueBackwards(f *fixture, q string) string {
	f.publishBodies(q, "a", "b", "c", "d")
	unacked := []amqp.Delivery{f.requireMessage(q), f.requireMessage(q), f.requireMessage(q)}
	for i := range unacked {
		f.requireNoError(unacked[2-i].Nack(false, true))
		f.waitForMessageCount(q, 2+i)
	}
	return q
}

func (f *fixture) consumeStream(name string, prefetch int, from any) <-chan amqp.Delivery {
	f.Helper()
	return f.consume(f.openChannel(), name, "c", prefetch, amqp.Table{"x-stream-offset": from})
}

var streamCases = behaviours{
	"a stream is read from any offset": func(f *fixture) {
		s := f.declareQueue("s", stream, amqp.Table{"x-max-age": "14D"})
		f.publishBodies(s, "a", "b")
		f.sleep(1100 * time.Millisecond) // a timestamp has whole seconds
		between := f.clk.Now()
		f.publishBodies(s, "c")
		first, second, timed := f.consumeStream(s, 9, "first"), f.consumeStream(s, 9, int64(1)), f.consumeStream(s, 9, between)
		tail, beyond, future := f.consumeStream(s, 9, "next"), f.consumeStream(s, 9, int64(3)), f.consumeStream(s, 9, between.Add(time.Hour))
		f.publishBodies(s, "d")
		for offset, d := range f.requireDeliveries(first, "a", "b", "c", "d") {
			assert.Equal(f, int64(offset), d.Headers["x-stream-offset"])
			f.requireNoError(d.Ack(false))
		}
		f.requireDeliveries(second, "b", "c", "d")
		f.requireDeliveries(timed, "c", "d")
		f.requireDeliveries(tail, "d")
		f.requireDeliveries(beyond, "d")
		f.requireDeliveries(future, "d")
		f.requireDeliveries(f.consumeStream(s, 9, "first"), "a")
	},
	"ReadStream returns a stream's messages without waiting": func(f *fixture) {
		s := f.declareQueue("s", stream)
		for count := range 50 {
			page, err := transport.ReadStream(f.conn, s, 0, 40)
			f.requireNoError(err)
			assert.Len(f, page, min(count, 40))
			f.publishBodies(s, "a")
		}
	},
	"an offset past a stream's end skips all before it": func(f *fixture) {
		s := f.declareQueue("s", stream)
		f.publishBodies(s, "a")
		deliveries := f.consumeStream(s, 9, int64(3))
		f.publishBodies(s, "b", "c", "d")
		f.requireDeliveries(deliveries, "d")
	},
	"a stream needs a prefetch and acks": func(f *fixture) {
		s := f.declareQueue("s", stream)
		f.requireChannelException(amqp.PreconditionFailed, func(ch transport.Channel) error {
			_, err := ch.Consume(s, "", false, false, false, false, nil)
			return err
		})
		f.publishBodies(s, "a", "b", "c")
		deliveries := f.consumeStream(s, 2, "first")
		unacked := f.requireDeliveries(deliveries, "a", "b")
		f.requireNoDelivery(deliveries)
		f.requireNoError(unacked[1].Ack(true))
		f.requireDeliveries(deliveries, "c")
		_, _, err := f.ch.Get(s, false)
		assert.True(f, transport.HasCode(err, amqp.NotImplemented), "unexpected value: %v", err)
	},
}
