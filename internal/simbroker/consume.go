package simbroker

import (
	"cmp"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

type consumer struct {
	ch                     *channel
	q                      *queue
	tag                    string
	autoAck                bool
	prefetch, unackedCount int
	offset                 int64 // next stream offset to deliver
	out                    chan amqp.Delivery
	outbox                 outbox
}

func (c *consumer) hasCredit() bool { return c.prefetch == 0 || c.unackedCount < c.prefetch }

func (c *consumer) deliver(m *message) {
	d := c.recordDelivery(m)
	c.outbox.enqueueSend(func() { sendUnlessDone(c.out, d, c.ch.done) })
}

func (c *consumer) recordDelivery(m *message) amqp.Delivery {
	c.ch.delivered++
	if !c.autoAck {
		c.ch.unacked = append(c.ch.unacked, unacked{c.ch.delivered, c, m})
		c.unackedCount++
		if c.q.kind != amqp.QueueTypeStream {
			c.q.unacked++
		}
	}
	if c.q.kind == amqp.QueueTypeQuorum && m.requeueCount > 0 {
		m = m.withHeader("x-delivery-count", m.requeueCount)
	}
	d := m.toDelivery()
	d.Acknowledger, d.ConsumerTag, d.DeliveryTag = c.ch, c.tag, c.ch.delivered
	return d
}

// cancel leaves the consumer's unacknowledged messages with its channel.
func (c *consumer) cancel() {
	c.ch.consumers = removeItem(c.ch.consumers, c)
	c.q.consumers = removeItem(c.q.consumers, c)
	c.q.renewExpiry()
	c.outbox.enqueueSend(func() { close(c.out) })
}

func (ch *channel) findConsumer(tag string) *consumer {
	if i := slices.IndexFunc(ch.consumers, func(c *consumer) bool { return c.tag == tag }); i >= 0 {
		return ch.consumers[i]
	}
	return nil
}

func (ch *channel) Qos(count, size int, global bool) error {
	return ch.runSync(func(*Broker) *amqp.Error {
		if size != 0 || global {
			return newUnsupportedError("prefetch by size or by channel")
		}
		ch.prefetch = int(uint16(count))
		return nil
	})
}

func (ch *channel) Consume(name, tag string, autoAck, exclusive, _, _ bool, args amqp.Table) (<-chan amqp.Delivery, error) {
	c := &consumer{ch: ch, autoAck: autoAck, out: make(chan amqp.Delivery), outbox: outbox{b: ch.b}}
	if err := ch.runOnQueue(name, func(q *queue) (err *amqp.Error) {
		c.q, c.prefetch, c.tag = q, ch.prefetch, cmp.Or(tag, fmt.Sprint("ctag-", q.b.nextSerial()))
		switch {
		case exclusive:
			return newUnsupportedError("exclusive consumers")
		case ch.findConsumer(c.tag) != nil:
			return newException(amqp.NotAllowed, "attempt to reuse consumer tag '%s'", tag)
		case q.kind != amqp.QueueTypeStream:
		case autoAck:
			return newException(amqp.NotImplemented, "automatic acknowledgement not supported by stream queues")
		case c.prefetch == 0:
			return newException(amqp.PreconditionFailed, "consumer prefetch count is not set for stream queue '%s' in vhost '/'", name)
		default:
			if c.offset, err = q.resolveOffset(copyField(args["x-stream-offset"])); err != nil {
				return err
			}
		}
		ch.consumers, q.consumers = append(ch.consumers, c), append(q.consumers, c)
		q.renewExpiry()
		q.markChanged()
		return nil
	}); err != nil {
		return nil, err
	}
	return c.out, nil
}

func (ch *channel) Cancel(tag string, _ bool) error {
	return ch.runSync(func(*Broker) *amqp.Error {
		if c := ch.findConsumer(tag); c != nil {
			c.cancel()
		}
		return nil
	})
}

func (ch *channel) Get(name string, autoAck bool) (d amqp.Delivery, ok bool, err error) {
	err = ch.runOnQueue(name, func(q *queue) *amqp.Error {
		if q.kind == amqp.QueueTypeStream {
			return newException(amqp.NotImplemented, "basic.get not supported by stream queues")
		}
		q.renewExpiry()
		if ok = len(q.ready) > 0; ok {
			d = (&consumer{ch: ch, q: q, autoAck: autoAck}).recordDelivery(q.pop())
			d.MessageCount = uint32(len(q.ready))
		}
		return nil
	})
	return d, ok, err
}

type outcome int

const (
	acked outcome = iota
	requeued
	rejected
)

func (ch *channel) Ack(tag uint64, multiple bool) error { return ch.settle(tag, multiple, acked) }

func (ch *channel) Nack(tag uint64, multiple, requeue bool) error {
	if requeue {
		return ch.settle(tag, multiple, requeued)
	}
	return ch.settle(tag, multiple, rejected)
}

// Reject completes amqp.Acknowledger.
func (ch *channel) Reject(tag uint64, requeue bool) error { return ch.Nack(tag, false, requeue) }

func (ch *channel) settle(tag uint64, multiple bool, result outcome) error {
	return ch.runAsync(func(*Broker) *amqp.Error {
		from, to := 0, len(ch.unacked) // tag 0 with multiple means all
		if tag != 0 || !multiple {
			i, found := slices.BinarySearchFunc(ch.unacked, tag, func(u unacked, tag uint64) int { return cmp.Compare(u.tag, tag) })
			if !found {
				return newException(amqp.PreconditionFailed, "unknown delivery tag %d", tag)
			}
			if to = i + 1; !multiple {
				from = i
			}
		}
		for _, u := range ch.unacked[from:to] {
			u.settle(result)
		}
		ch.unacked = slices.Delete(ch.unacked, from, to)
		return nil
	})
}

type unacked struct {
	tag uint64
	c   *consumer
	m   *message
}

func (u unacked) settle(result outcome) {
	q := u.c.q
	u.c.unackedCount--
	q.markChanged()
	if q.kind == amqp.QueueTypeStream || q.deleted {
		return
	}
	q.unacked--
	switch result {
	case requeued:
		q.requeue(u.m)
	case rejected:
		q.deadLetter(u.m, "rejected")
	}
}
