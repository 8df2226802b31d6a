package pool

import (
	"context"
	"errors"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// virtualChannel is a channel whose calls and Go channels end with its virtualConn, even if the
// broker does not answer.
type virtualChannel struct {
	raw  transport.Channel
	conn *virtualConn
	// ctx ends when raw has closed or conn has ended.
	ctx   context.Context
	calls sync.WaitGroup
}

func runCall[T any](ch *virtualChannel, call func() (T, error)) (T, error) {
	result := make(chan callResult[T], 1)
	ch.conn.startGoroutine(&ch.calls, func() {
		value, err := call()
		result <- callResult[T]{value, err}
	})
	return awaitResult(ch.conn, result)
}

func (ch *virtualChannel) runVoidCall(call func() error) error {
	_, err := runCall(ch, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// forwardValues copies in to out until in is closed or ctx ends, and then closes out.
func forwardValues[T any](ctx context.Context, in <-chan T, out chan<- T) {
	defer close(out)
	for {
		select {
		case value, ok := <-in:
			if !ok {
				return
			}
			select {
			case out <- value:
			case <-ctx.Done():
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

func (ch *virtualChannel) Consume(queue, consumer string, autoAck, exclusive, noLocal, noWait bool, args amqp.Table) (<-chan amqp.Delivery, error) {
	in, err := runCall(ch, func() (<-chan amqp.Delivery, error) {
		return ch.raw.Consume(queue, consumer, autoAck, exclusive, noLocal, noWait, args)
	})
	if err != nil {
		return nil, err
	}
	out := make(chan amqp.Delivery)
	go forwardValues(ch.ctx, in, out)
	return out, nil
}

func (ch *virtualChannel) NotifyPublish(c chan amqp.Confirmation) chan amqp.Confirmation {
	go forwardValues(ch.conn.ctx, ch.raw.NotifyPublish(make(chan amqp.Confirmation, cap(c))), c)
	return c
}

// NotifyReturn does not forward, because a return must arrive before its confirm. So c is closed
// only when the broker has closed the channel.
func (ch *virtualChannel) NotifyReturn(c chan amqp.Return) chan amqp.Return {
	return ch.raw.NotifyReturn(c)
}

// NotifyClose needs a buffered c.
func (ch *virtualChannel) NotifyClose(c chan *amqp.Error) chan *amqp.Error {
	closed := ch.raw.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		defer close(c)
		var cause *amqp.Error
		select {
		case cause = <-closed:
		case <-ch.conn.ctx.Done():
		}
		if cause == nil {
			cause, _ = errors.AsType[*amqp.Error](context.Cause(ch.conn.ctx))
		}
		if cause != nil {
			c <- cause
		}
	}()
	return c
}

func (ch *virtualChannel) Publish(exchange, key string, mandatory, immediate bool, msg amqp.Publishing) error {
	ch.conn.hasPublished.Store(true)
	return ch.runVoidCall(func() error { return ch.raw.Publish(exchange, key, mandatory, immediate, msg) })
}

func (ch *virtualChannel) Get(queue string, autoAck bool) (amqp.Delivery, bool, error) {
	type reply struct {
		delivery amqp.Delivery
		ok       bool
	}
	r, err := runCall(ch, func() (r reply, err error) {
		r.delivery, r.ok, err = ch.raw.Get(queue, autoAck)
		return r, err
	})
	return r.delivery, r.ok, err
}

func (ch *virtualChannel) ExchangeDeclare(name, kind string, durable, autoDelete, internal, noWait bool, args amqp.Table) error {
	return ch.runVoidCall(func() error { return ch.raw.ExchangeDeclare(name, kind, durable, autoDelete, internal, noWait, args) })
}

func (ch *virtualChannel) ExchangeDeclarePassive(name, kind string, durable, autoDelete, internal, noWait bool, args amqp.Table) error {
	return ch.runVoidCall(func() error {
		return ch.raw.ExchangeDeclarePassive(name, kind, durable, autoDelete, internal, noWait, args)
	})
}

func (ch *virtualChannel) ExchangeBind(destination, key, source string, noWait bool, args amqp.Table) error {
	return ch.runVoidCall(func() error { return ch.raw.ExchangeBind(destination, key, source, noWait, args) })
}

func (ch *virtualChannel) ExchangeDelete(name string, ifUnused, noWait bool) error {
	return ch.runVoidCall(func() error { return ch.raw.ExchangeDelete(name, ifUnused, noWait) })
}

func (ch *virtualChannel) QueueDeclare(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error) {
	return runCall(ch, func() (amqp.Queue, error) {
		return ch.raw.QueueDeclare(name, durable, autoDelete, exclusive, noWait, args)
	})
}

func (ch *virtualChannel) QueueDeclarePassive(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error) {
	return runCall(ch, func() (amqp.Queue, error) {
		return ch.raw.QueueDeclarePassive(name, durable, autoDelete, exclusive, noWait, args)
	})
}

func (ch *virtualChannel) QueueBind(name, key, exchange string, noWait bool, args amqp.Table) error {
	return ch.runVoidCall(func() error { return ch.raw.QueueBind(name, key, exchange, noWait, args) })
}

func (ch *virtualChannel) QueueDelete(name string, ifUnused, ifEmpty, noWait bool) (int, error) {
	return runCall(ch, func() (int, error) { return ch.raw.QueueDelete(name, ifUnused, ifEmpty, noWait) })
}

func (ch *virtualChannel) Confirm(noWait bool) error {
	return ch.runVoidCall(func() error { return ch.raw.Confirm(noWait) })
}

func (ch *virtualChannel) Qos(prefetchCount, prefetchSize int, global bool) error {
	return ch.runVoidCall(func() error { return ch.raw.Qos(prefetchCount, prefetchSize, global) })
}

func (ch *virtualChannel) Cancel(consumer string, noWait bool) error {
	return ch.runVoidCall(func() error { return ch.raw.Cancel(consumer, noWait) })
}

func (ch *virtualChannel) Ack(tag uint64, multiple bool) error {
	return ch.runVoidCall(func() error { return ch.raw.Ack(tag, multiple) })
}

func (ch *virtualChannel) Nack(tag uint64, multiple, requeue bool) error {
	return ch.runVoidCall(func() error { return ch.raw.Nack(tag, multiple, requeue) })
}

func (ch *virtualChannel) Close() error {
	return ch.runVoidCall(func() error { return ch.raw.Close() })
}
