package consumer

import (
	"errors"
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/flowcontrol"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// amqpConsumer is one basic.consume. The mutex guards window and cancelled.
type amqpConsumer struct {
	tag       string
	window    flowcontrol.Window
	cancelled bool
	// filled is signalled when the window has filled. done is closed after the last delivery.
	filled, done chan struct{}
}

// getWindow returns nil for a nil consumer.
func (c *amqpConsumer) getWindow() *flowcontrol.Window {
	if c == nil {
		return nil
	}
	return &c.window
}

// source is a broker queue and the field of sessionState that holds its current consumer.
type source struct {
	queue       string
	quarantined bool
	current     **amqpConsumer
}

// subscriptions makes the channel's calls that fetch messages. Only the control loop uses it.
type subscriptions struct {
	state      *sessionState
	link       *reconnect.Session
	ch         transport.Channel
	dispatcher *dispatcher

	main, quarantine        source
	prefetch, consumerCount int
}

// replaceConsumer starts a consumer in place of the source's current one. While
// messages arrive early the new one starts first, so that there is no gap. Two at
// once interleave, which would reorder messages that are due on arrival.
func (u *subscriptions) replaceConsumer(src source, prefetch int) (*amqpConsumer, error) {
	u.state.mu.Lock()
	cancelFirst := *src.current != nil && (*src.current).window.ReceivesDueMessages()
	u.state.mu.Unlock()
	if cancelFirst {
		if err := u.cancelConsumer(u.swapConsumer(src, nil)); err != nil {
			return nil, err
		}
	}
	if prefetch != u.prefetch {
		if err := u.ch.Qos(prefetch, 0, false); err != nil {
			return nil, err
		}
		u.prefetch = prefetch
	}
	u.consumerCount++
	c := &amqpConsumer{
		// The tag is not a bare number, because a quorum queue names each basic.get after its delivery tag.
		tag: "c" + strconv.Itoa(u.consumerCount), window: flowcontrol.NewWindow(prefetch, u.state.now()),
		filled: make(chan struct{}, 1), done: make(chan struct{}),
	}
	deliveries, err := u.ch.Consume(src.queue, c.tag, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	previous := u.swapConsumer(src, c)
	if !u.link.Go(func() error { return u.readDeliveries(src, c, deliveries) }) {
		close(c.done) // closing the channel requeues its deliveries
	}
	return c, u.cancelConsumer(previous)
}

// cancelConsumers returns when all that both consumers were sent is in the buffer.
func (u *subscriptions) cancelConsumers() error {
	return errors.Join(u.cancelConsumer(u.swapConsumer(u.main, nil)), u.cancelConsumer(u.swapConsumer(u.quarantine, nil)))
}

func (u *subscriptions) swapConsumer(src source, c *amqpConsumer) (previous *amqpConsumer) {
	u.state.mu.Lock()
	defer u.state.mu.Unlock()
	if previous, *src.current = *src.current, c; previous != nil {
		previous.cancelled = true
	}
	return previous
}

func (u *subscriptions) cancelConsumer(c *amqpConsumer) error {
	if c == nil {
		return nil
	}
	if err := u.ch.Cancel(c.tag, false); err != nil {
		return err
	}
	<-c.done
	return nil
}

func (u *subscriptions) readDeliveries(src source, c *amqpConsumer, deliveries <-chan amqp.Delivery) error {
	for d := range deliveries {
		u.dispatcher.handleDelivery(&d, c, src.quarantined)
	}
	close(c.done)
	u.state.mu.Lock()
	cancelled := c.cancelled
	u.state.mu.Unlock()
	if cancelled {
		return nil
	}
	return u.link.WaitForCloseError(fmt.Errorf("the broker cancelled the consumer of %q", src.queue))
}

// getMessage fetches one message, if there is one, and returns how many more are queued.
func (u *subscriptions) getMessage(src source) (queuedCount int, err error) {
	d, ok, err := u.ch.Get(src.queue, false)
	if ok {
		u.dispatcher.handleDelivery(&d, nil, src.quarantined)
	}
	return int(d.MessageCount), err
}
