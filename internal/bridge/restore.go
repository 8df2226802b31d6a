package bridge

import (
	"crypto/rand"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// A quorum queue keeps a dead-lettered message that has no route, beyond the
// reach of every policy except expires, and retries it periodically. The overflow
// queue's dead-letter exchange has a route only while a bridge is connected:
//
//	overflow queue -> overflow exchange -> active exchange -(alternate)-> restore exchange -> restore queue
//
// The active exchange is auto-delete, and its only bindings lead to the bridges'
// exclusive queues, so the broker deletes it when the last bridge disconnects.
//
// A stream, which ends the chain of a delayq queue, cannot store producers'
// messages: the broker drops table and array headers on the way in, and on
// RabbitMQ 4.2 one decimal header stops all at-least-once dead-lettering on the node.

// enableRestore routes the overflow queue's dead letters to the restore queue for
// the lifetime of this connection. If the broker refuses, they stay in the overflow queue.
func (c *sourceConsumer) enableRestore(received chan<- sourceDelivery) error {
	if c.state.restoreUnsupported.Load() {
		return nil
	}
	queue := formatObjectName("active-"+rand.Text(), c.cfg.From)
	err := transport.WithChannel(c.session.Conn, func(ch transport.Channel) error { return c.names.declareRestoreRoute(ch, queue) })
	refused, unsupported := transport.HasCode(err, amqp.AccessRefused, amqp.PreconditionFailed), transport.HasCode(err, amqp.NotImplemented)
	if refused || unsupported {
		c.log.Warn("delayq: cannot restore messages that a broker policy removed while no bridge was running",
			"kept_in", c.names.overflow, "error", err)
	}
	if refused { // only the channel is closed
		return nil
	} else if err != nil {
		c.state.restoreUnsupported.Store(unsupported)
		return fmt.Errorf("declare the route to queue %q: %w", c.names.restore, err)
	}
	// This queue receives no messages. The consumer prevents an expires policy from deleting it.
	return c.startConsumer(queue, received)
}

func (n objectNames) declareRestoreRoute(ch transport.Channel, exclusiveQueue string) error {
	if _, err := ch.QueueDeclare(exclusiveQueue, false, false, true, false, amqp.Table{"x-queue-type": "classic"}); err != nil {
		return err
	}
	if err := ch.ExchangeDeclare(n.active, amqp.ExchangeDirect, false, true, false, false, topology.NewAlternateArgs(n.restore)); err != nil {
		return err
	}
	// No message has this random routing key, so all go to the alternate exchange.
	if err := ch.QueueBind(exclusiveQueue, exclusiveQueue, n.active, false, nil); err != nil {
		return err
	}
	return ch.ExchangeBind(n.active, "", n.overflow, false, nil)
}
