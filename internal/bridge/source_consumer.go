package bridge

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/telemetry"
)

const storeRetryInterval = 5 * time.Second

// sourceDelivery is an unacknowledged delivery from a source queue.
type sourceDelivery struct {
	amqp.Delivery
	receivedAt time.Time
	queue      string // the broker queue that delivered it
}

// sourceState is the state that persists across source connections.
type sourceState struct {
	// singleMessageMode sets the prefetch to 1, because a queued message cannot be parsed and closes the connection.
	singleMessageMode atomic.Bool
	// restoreUnsupported means that the broker closed a connection in enableRestore, and would do so again.
	restoreUnsupported atomic.Bool
	// stallError is the reason why no message is being consumed, or nil. A new
	// connection does not clear it until its consumers have started.
	stallError atomic.Pointer[error]
}

// sourceConsumer stores the messages that one source connection receives. Any error closes
// the connection, and the broker redelivers the unacknowledged messages in the same order.
type sourceConsumer struct {
	cfg       Config
	names     objectNames
	log       *slog.Logger
	queue     *telemetry.Queue
	publisher *targetPublisher
	state     *sourceState
	session   *reconnect.Session

	ch         transport.Channel
	timestamps timestampSupport
	prefetch   int
}

func (c *sourceConsumer) start() (err error) {
	c.prefetch = c.cfg.Prefetch
	if c.state.singleMessageMode.Load() {
		c.prefetch = 1
	}
	if c.ch, err = c.session.OpenChannel(); err != nil {
		return err
	}
	if err := c.ch.Qos(c.prefetch, 0, false); err != nil {
		return err
	}
	c.session.Go(func() error { return c.session.WaitForCloseError(c.run()) })
	return nil
}

func (c *sourceConsumer) run() (err error) {
	if c.timestamps, err = c.probeTimestamps(c.session.Ctx); err != nil {
		return err
	}
	queues := c.names.listConsumedQueues()
	received := make(chan sourceDelivery, len(queues)*c.prefetch)
	if err := c.enableRestore(received); err != nil {
		return err
	}
	for _, queue := range queues[:len(queues)-1] {
		if err := c.drainQueue(queue); err != nil {
			return err
		}
	}
	for _, queue := range queues {
		if err := c.startConsumer(queue, received); err != nil {
			return err
		}
	}
	c.state.stallError.Store(nil)
	// One batch is in flight at a time, which preserves the order. The next batch consists of the
	// deliveries received in the meantime.
	for n := 0; c.session.Ctx.Err() == nil; n++ {
		if n == c.cfg.Prefetch && c.state.singleMessageMode.Swap(false) {
			return errors.New("reconnecting to restore the configured prefetch")
		}
		select {
		case <-c.session.Ctx.Done():
		case first := <-received:
			batch := []sourceDelivery{first}
			for range len(received) {
				batch = append(batch, <-received)
			}
			if err := c.storeBatch(batch); err != nil {
				return err
			}
		}
	}
	return nil
}

// drainQueue empties a queue whose messages are older than those in the source queue.
func (c *sourceConsumer) drainQueue(queue string) error {
	for c.session.Ctx.Err() == nil {
		var batch []sourceDelivery
		for len(batch) < c.prefetch {
			d, ok, err := c.ch.Get(queue, false)
			if err != nil {
				return err
			} else if !ok {
				break
			}
			batch = append(batch, sourceDelivery{d, c.queue.Clock().Now(), queue})
		}
		if len(batch) == 0 {
			break
		}
		if err := c.storeBatch(batch); err != nil {
			return err
		}
	}
	return nil
}

// startConsumer records the receive time of each delivery immediately, so that the time spent on
// the previous batch is not added to its delay.
func (c *sourceConsumer) startConsumer(queue string, received chan<- sourceDelivery) error {
	deliveries, err := c.ch.Consume(queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	c.session.Go(func() error {
		for {
			select {
			case <-c.session.Ctx.Done():
				return nil
			case d, ok := <-deliveries:
				if !ok {
					return c.session.WaitForCloseError(errors.New("the broker cancelled the consumer of " + queue))
				}
				select {
				case received <- sourceDelivery{d, c.queue.Clock().Now(), queue}:
				case <-c.session.Ctx.Done():
				}
			}
		}
	})
	return nil
}

// storeBatch acknowledges batch once the queue has confirmed all of it. It uses ConnectionCtx, so
// that a shutdown completes the batch and causes no duplicates.
func (c *sourceConsumer) storeBatch(batch []sourceDelivery) error {
	operations := c.newBatchOperations(batch)
	// Retries use this connection, because a reconnect would count toward the delivery limit. They use
	// a chunkSize of 1: a failed Schedule reports all its keyed messages as unconfirmed, so those that
	// are due would be delivered again on every retry.
	for chunkSize := len(batch); ; chunkSize = 1 {
		err := c.applyOperations(c.session.ConnectionCtx, operations, chunkSize)
		if err == nil {
			break
		} else if c.session.Ctx.Err() != nil {
			return err
		}
		c.state.stallError.Store(&err)
		c.log.Error("delayq: cannot store messages in the queue, so they stay unacknowledged in the source queue", "error", err)
		select {
		case <-c.session.Ctx.Done():
			return err
		case <-time.After(storeRetryInterval):
		}
	}
	c.state.stallError.Store(nil)
	for _, tag := range operations.reject {
		if err := c.ch.Nack(tag, false, false); err != nil {
			return err
		}
	}
	// One tag at a time, because the consumers' tags interleave across batches.
	for _, tag := range operations.ack {
		if err := c.ch.Ack(tag, false); err != nil {
			return err
		}
	}
	return nil
}
