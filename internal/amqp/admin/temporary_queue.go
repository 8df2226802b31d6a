package admin

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// TemporaryQueue is a single-use queue with the broker and settings of a parent queue, whose messages
// it does not affect.
type TemporaryQueue struct {
	// Name is the parent's name, a label and a random suffix.
	Name string
	// URL opens the queue, and contains the password.
	URL string

	parent   *Queue
	mu       sync.Mutex
	declared Objects
}

// NewTemporaryQueue generates a name and declares nothing. Open the queue with the WithTracking
// option, and call Remove after closing it.
func (q *Queue) NewTemporaryQueue(label string) *TemporaryQueue {
	suffix := "." + label + "-" + strings.ToLower(rand.Text()[:12])
	base := q.Config.Queue
	name := strings.ToValidUTF8(base[:min(len(base), delayq.MaxNameBytes-len(suffix))], "") + suffix
	return &TemporaryQueue{Name: name, URL: q.formatURL("queue", name), parent: q}
}

// WithTracking returns an option that records every declared object for Remove. Some names are random,
// so they cannot be derived from the topology.
func (queue *TemporaryQueue) WithTracking() delayq.Option {
	return topology.WithDialer(func(ctx context.Context, target transport.Target) (transport.Conn, error) {
		conn, err := queue.parent.Dial(ctx, target)
		if err != nil {
			return nil, err
		}
		return trackedConn{conn, queue}, nil
	})
}

// Remove deletes the recorded objects and their messages.
func (queue *TemporaryQueue) Remove(ctx context.Context) error {
	queue.mu.Lock()
	declared := Objects{slices.Clone(queue.declared.Exchanges), slices.Clone(queue.declared.Queues)}
	queue.mu.Unlock()
	if len(declared.Exchanges)+len(declared.Queues) == 0 {
		return nil
	}
	err := queue.parent.withConnection(ctx, func(conn transport.Conn) error { return transport.WithChannel(conn, declared.remove) })
	if err != nil {
		return fmt.Errorf("the temporary queue %q remains on the broker; remove it with \"delayq destroy --force\": %w", queue.Name, err)
	}
	return nil
}

// recordDeclare adds name to list and returns err. The object may exist after any error except
// ACCESS_REFUSED.
func (queue *TemporaryQueue) recordDeclare(list *[]string, name string, err error) error {
	if !transport.HasCode(err, amqp.AccessRefused) {
		queue.mu.Lock()
		defer queue.mu.Unlock()
		*list = appendUnique(*list, name)
	}
	return err
}

type trackedConn struct {
	transport.Conn
	queue *TemporaryQueue
}

func (c trackedConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	if err != nil {
		return nil, err
	}
	return trackedChannel{ch, c.queue}, nil
}

type trackedChannel struct {
	transport.Channel
	queue *TemporaryQueue
}

func (c trackedChannel) ExchangeDeclare(name, kind string, durable, autoDelete, internal, noWait bool, args amqp.Table) error {
	return c.queue.recordDeclare(&c.queue.declared.Exchanges, name, c.Channel.ExchangeDeclare(name, kind, durable, autoDelete, internal, noWait, args))
}

func (c trackedChannel) QueueDeclare(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error) {
	state, err := c.Channel.QueueDeclare(name, durable, autoDelete, exclusive, noWait, args)
	return state, c.queue.recordDeclare(&c.queue.declared.Queues, name, err)
}
