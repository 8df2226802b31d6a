package simbroker

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// conn is both ends of a connection. The broker's mutex guards it and all that it owns.
type conn struct {
	b               *Broker
	channels        []*channel
	blocked, closed bool
}

func (c *conn) Version() string {
	c.b.lock()
	defer c.b.unlock()
	if c.b.nativeDelay {
		return "4.4.2"
	}
	return "4.2.5"
}

func (c *conn) Blocked() bool {
	c.b.lock()
	defer c.b.unlock()
	return c.blocked
}

func (c *conn) Channel() (transport.Channel, error) {
	c.b.lock()
	defer c.b.unlock()
	if !c.waitUntilUnblocked() {
		return nil, amqp.ErrClosed
	}
	ch := &channel{b: c.b, conn: c, done: make(chan struct{}), notices: outbox{b: c.b}}
	c.channels = append(c.channels, ch)
	return ch, nil
}

func (c *conn) Close() error {
	c.b.lock()
	defer c.b.unlock()
	if !c.waitUntilUnblocked() {
		return amqp.ErrClosed
	}
	c.closeWithCause(nil)
	return nil
}

func (c *conn) Abort() {
	c.b.lock()
	defer c.b.unlock()
	c.closeWithCause(errConnectionLost)
}

// waitUntilUnblocked blocks while an alarm blocks the connection, and reports whether it is still open.
func (c *conn) waitUntilUnblocked() bool {
	for c.blocked {
		c.b.unblocked.Wait()
		c.b.processDueEvents()
	}
	return !c.closed
}

func (c *conn) closeWithCause(cause *amqp.Error) {
	c.closed, c.blocked = true, false
	c.b.conns = removeItem(c.b.conns, c)
	for len(c.channels) > 0 {
		c.channels[0].closeWithCause(cause)
	}
	c.b.unblocked.Broadcast()
}

func (c *conn) ChannelLimit() int { return 2047 }
