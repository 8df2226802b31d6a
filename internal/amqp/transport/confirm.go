package transport

import (
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxPendingConfirms is how many unconfirmed publishes make Publish block.
const maxPendingConfirms = 4096

// channel corrects the publisher confirms of amqp091-go. Its NotifyPublish reports a
// nack as an ack if the nack overtakes a multiple ack of a higher tag, whereas its
// deferred confirmations keep each tag's own result.
type channel struct {
	*amqp.Channel
	listener atomic.Pointer[confirmListener]
}

type confirmListener struct {
	pending chan *amqp.DeferredConfirmation
	done    chan struct{}
}

// NotifyPublish sends the confirms to c in publishing order, and closes c with the
// channel. It may be called once, and publishes must then not be concurrent.
func (ch *channel) NotifyPublish(c chan amqp.Confirmation) chan amqp.Confirmation {
	l := &confirmListener{pending: make(chan *amqp.DeferredConfirmation, maxPendingConfirms), done: make(chan struct{})}
	ch.listener.Store(l)
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		defer close(c)
		defer close(l.done)
		for {
			select {
			case <-closed: //nolint:errcheck // the caller's own NotifyClose reports the cause
				return
			case d := <-l.pending:
				acked := d.Wait()
				if !acked && ch.IsClosed() { // not a nack: the outcome is unknown
					return
				}
				select {
				case c <- amqp.Confirmation{DeliveryTag: d.DeliveryTag, Ack: acked}:
				case <-closed: //nolint:errcheck // the caller's own NotifyClose reports the cause
					return
				}
			}
		}
	}()
	return c
}

func (ch *channel) Publish(exchange, key string, mandatory, immediate bool, msg amqp.Publishing) error {
	d, err := ch.PublishWithDeferredConfirm(exchange, key, mandatory, immediate, msg)
	if l := ch.listener.Load(); l != nil && d != nil {
		select {
		case l.pending <- d:
		case <-l.done:
		}
	}
	return err
}
