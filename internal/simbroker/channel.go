package simbroker

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxShortStringBytes is the longest short string that AMQP can carry.
const maxShortStringBytes = 255

type channel struct {
	b      *Broker
	conn   *conn
	closed bool
	done   chan struct{}

	notices    outbox
	closes     listeners[*amqp.Error]
	confirms   listeners[amqp.Confirmation]
	returns    listeners[amqp.Return]
	confirming bool
	published  uint64

	prefetch  int
	consumers []*consumer
	unacked   []unacked // by tag
	delivered uint64
}

// runSync runs a synchronous AMQP method. An exception closes the channel or the connection.
func (ch *channel) runSync(method func(*Broker) *amqp.Error) error {
	var failure *amqp.Error
	if err := ch.runAsync(func(b *Broker) *amqp.Error {
		failure = method(b)
		return failure
	}); err != nil {
		return err
	}
	if failure != nil {
		return failure
	}
	return nil
}

// runAsync runs an asynchronous AMQP method, whose exception only NotifyClose reports.
func (ch *channel) runAsync(method func(*Broker) *amqp.Error) error {
	ch.b.lock()
	defer ch.b.unlock()
	if ch.closed || !ch.conn.waitUntilUnblocked() || ch.closed {
		return amqp.ErrClosed
	}
	if err := method(ch.b); err != nil && err.Recover {
		ch.closeWithCause(err)
	} else if err != nil {
		ch.conn.closeWithCause(err)
	}
	return nil
}

func (ch *channel) runOnQueue(name string, method func(*queue) *amqp.Error) error {
	return ch.runSync(func(b *Broker) *amqp.Error {
		q := b.findQueue(name)
		if q == nil {
			return newNotFoundError("queue", name)
		}
		return method(q)
	})
}

func (ch *channel) Confirm(bool) error {
	return ch.runSync(func(*Broker) *amqp.Error {
		ch.confirming = true
		return nil
	})
}

func (ch *channel) Publish(exchange, key string, mandatory, _ bool, msg amqp.Publishing) error {
	if err := msg.Headers.Validate(); err != nil {
		return err
	}
	if err := checkNames(exchange, key, msg); err != nil {
		ch.conn.Abort()
		return err
	}
	m := &message{Publish: Publish{Exchange: exchange, Key: key, Publishing: copyPublishing(msg)}}
	action := Accept
	if hook := ch.startPublish(); hook != nil {
		action = hook(Publish{Exchange: exchange, Key: key, Publishing: copyPublishing(msg)})
	}
	return ch.runAsync(func(b *Broker) *amqp.Error {
		if action == DropBefore {
			return errConnectionLost
		}
		if err := b.requireExchange(exchange); err != nil {
			return err
		}
		if action != Nack {
			queues := b.route(m)
			enqueue(queues, m)
			if action == DropAfter {
				return errConnectionLost
			}
			if mandatory && len(queues) == 0 {
				ch.returns.notify(ch, m.toReturn())
			}
		}
		if ch.confirming {
			ch.published++
			ch.confirms.notify(ch, amqp.Confirmation{DeliveryTag: ch.published, Ack: action != Nack})
		}
		return nil
	})
}

// startPublish marks the connection as blocked during an alarm, and returns the publish hook.
func (ch *channel) startPublish() func(Publish) PublishAction {
	ch.b.lock()
	defer ch.b.unlock()
	if ch.closed {
		return nil
	}
	ch.conn.blocked = ch.b.alarm
	return ch.b.hook
}

func checkNames(exchange, key string, msg amqp.Publishing) error {
	longest := max(len(exchange), len(key), len(msg.MessageId), len(msg.CorrelationId), len(msg.Type))
	for name := range msg.Headers {
		longest = max(longest, len(name))
	}
	if longest > maxShortStringBytes {
		return fmt.Errorf("a short string of %d bytes exceeds %d", longest, maxShortStringBytes)
	}
	return nil
}

func (ch *channel) NotifyPublish(c chan amqp.Confirmation) chan amqp.Confirmation {
	return ch.confirms.add(ch, c)
}

func (ch *channel) NotifyReturn(c chan amqp.Return) chan amqp.Return { return ch.returns.add(ch, c) }

func (ch *channel) NotifyClose(c chan *amqp.Error) chan *amqp.Error { return ch.closes.add(ch, c) }

// Close is nil on a closed channel, as in amqp091-go.
func (ch *channel) Close() error {
	ch.b.lock()
	defer ch.b.unlock()
	if ch.closed {
		return nil
	}
	if !ch.conn.waitUntilUnblocked() {
		return amqp.ErrClosed
	}
	ch.closeWithCause(nil)
	return nil
}

func (ch *channel) closeWithCause(cause *amqp.Error) {
	if ch.closed {
		return
	}
	ch.closed = true
	ch.conn.channels = removeItem(ch.conn.channels, ch)
	if cause != nil {
		// As in amqp091-go, the cause is sent before any Go channel is closed, and a listener with a
		// full buffer misses it.
		for _, c := range ch.closes {
			select {
			case c <- cause:
			default:
			}
		}
	}
	close(ch.done)
	for len(ch.consumers) > 0 {
		ch.consumers[0].cancel()
	}
	for _, u := range ch.unacked {
		u.settle(requeued)
	}
	ch.unacked = nil
	ch.notices.enqueueSend(func() {
		ch.closes.close()
		ch.returns.close()
		ch.confirms.close()
	})
}

// listeners are the Go channels given to one Notify method.
type listeners[T any] []chan T

func (l *listeners[T]) add(ch *channel, c chan T) chan T {
	ch.b.lock()
	defer ch.b.unlock()
	if ch.closed {
		close(c)
	} else {
		*l = append(*l, c)
	}
	return c
}

func (l *listeners[T]) notify(ch *channel, v T) {
	for _, c := range *l {
		ch.notices.enqueueSend(func() { sendUnlessDone(c, v, ch.b.done) })
	}
}

func (l *listeners[T]) close() {
	for _, c := range *l {
		close(c)
	}
}
