// Package simbroker is a RabbitMQ 4.2 node in memory, on any clock, so that the
// broker backends can be tested through years of fake time.
//
// It copies only the behaviour that the backends depend on, and its tests run
// the same cases on a real node. It blocks only on channels and sync.Cond and
// keeps at most one timer, which suits a testing/synctest bubble.
package simbroker

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// Broker is one simulated node with one virtual host. It is safe for concurrent use.
type Broker struct {
	clk     clock.Clock
	plugin  bool
	done    chan struct{}
	senders sync.WaitGroup

	mu                  sync.Mutex
	unblocked           sync.Cond // signalled when an alarm ends or a connection closes
	down, alarm, closed bool
	nativeDelay         bool
	hook                func(Publish) PublishAction
	conns               []*conn
	exchanges           map[string]*exchange
	queues              []*queue // in order of creation, which keeps runs repeatable
	changed             []*queue // queues that may have messages to deliver or drop
	delayed             []delayedMessage
	serial              uint64
	maxStreamBytes      int64

	now           time.Time // trails the clock while past events are replayed
	timer         *clock.Timer
	timerDeadline time.Time
}

// Option configures a Broker.
type Option func(*Broker)

// WithPlugin enables the x-delayed-message exchange type.
func WithPlugin() Option {
	return func(b *Broker) { b.plugin = true }
}

// New returns an empty broker. The caller must Close it.
func New(clk clock.Clock, opts ...Option) *Broker {
	b := &Broker{clk: clk, now: clk.Now(), done: make(chan struct{}), exchanges: map[string]*exchange{"": {durable: true}}}
	b.unblocked.L = &b.mu
	for _, opt := range opts {
		opt(b)
	}
	return b
}

// Dial is a transport.Dialer. It ignores the target.
func (b *Broker) Dial(ctx context.Context, _ transport.Target) (transport.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.lock()
	defer b.unlock()
	if b.down || b.closed {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	c := &conn{b: b}
	b.conns = append(b.conns, c)
	return c, nil
}

// Close drops every connection and waits for the broker's goroutines.
func (b *Broker) Close() {
	b.lock()
	if !b.closed {
		b.closed = true
		b.closeConnections(errShutdown)
		close(b.done)
	}
	b.unlock()
	b.senders.Wait()
}

// Queues returns the names of all queues and streams, sorted.
func (b *Broker) Queues() []string {
	b.lock()
	defer b.unlock()
	var names []string
	for _, q := range b.queues {
		names = append(names, q.name)
	}
	slices.Sort(names)
	return names
}

// Depth returns the number of ready, delayed, unacknowledged and pending dead-letter messages in the
// named queue. It is 0 for a missing queue.
func (b *Broker) Depth(name string) int {
	b.lock()
	defer b.unlock()
	q := b.findQueue(name)
	if q == nil {
		return 0
	}
	return len(q.ready) + len(q.delayed) + q.unacked + len(q.pendingDeadLetters)
}

// Connections counts the open connections.
func (b *Broker) Connections() int {
	b.lock()
	defer b.unlock()
	return len(b.conns)
}

// DropConnections closes every connection, as a network fault would.
func (b *Broker) DropConnections() {
	b.lock()
	defer b.unlock()
	b.closeConnections(errConnectionLost)
}

// Restart closes every connection and deletes transient exchanges, queues and messages. It
// does not advance the clock.
func (b *Broker) Restart() {
	b.lock()
	defer b.unlock()
	b.closeConnections(errShutdown)
	for name, x := range b.exchanges {
		if !x.durable {
			b.deleteExchange(name)
		}
	}
	for _, q := range slices.Clone(b.queues) {
		switch {
		case !q.durable:
			b.deleteQueue(q)
		case q.kind == amqp.QueueTypeClassic:
			q.ready = slices.DeleteFunc(q.ready, func(m *message) bool { return m.DeliveryMode != amqp.Persistent })
		}
	}
}

// SetDown makes Dial fail while down is true. Open connections and expiry are unaffected.
func (b *Broker) SetDown(down bool) {
	b.lock()
	defer b.unlock()
	b.down = down
}

// SetAlarm raises or clears a resource alarm. In an alarm, a Publish blocks as
// on a full socket, and so does every later call on its connection but Abort.
func (b *Broker) SetAlarm(alarm bool) {
	b.lock()
	defer b.unlock()
	b.alarm = alarm
	if !alarm {
		for _, c := range b.conns {
			c.blocked = false
		}
		b.unblocked.Broadcast()
	}
}

// DeleteQueue deletes a queue and its messages, as an operator would.
func (b *Broker) DeleteQueue(name string) {
	b.lock()
	defer b.unlock()
	if q := b.findQueue(name); q != nil {
		b.deleteQueue(q)
	}
}

// Publish is one basic.publish from a client.
type Publish struct {
	Exchange, Key string
	amqp.Publishing
}

// PublishAction selects how the broker handles a Publish.
type PublishAction int

const (
	// Accept handles the publish as usual.
	Accept PublishAction = iota
	// Nack discards the message and sends basic.nack.
	Nack
	// DropBefore closes the connection without storing the message.
	DropBefore
	// DropAfter stores the message, then closes the connection before the confirm.
	DropAfter
)

// OnPublish sets the hook that selects the action for each later publish; nil accepts all. The
// hook runs in the publisher's goroutine, and may block or call the Broker.
func (b *Broker) OnPublish(hook func(Publish) PublishAction) {
	b.lock()
	defer b.unlock()
	b.hook = hook
}

func (b *Broker) closeConnections(cause *amqp.Error) {
	for len(b.conns) > 0 {
		b.conns[0].closeWithCause(cause)
	}
}

func (b *Broker) nextSerial() uint64 {
	b.serial++
	return b.serial
}

var (
	errConnectionLost = &amqp.Error{Code: amqp.FrameError, Reason: "EOF"}
	errShutdown       = newException(amqp.ConnectionForced, "broker forced connection closure with reason 'shutdown'")
)

// newException returns an AMQP exception. Recover is set if it closes only the channel.
func newException(code int, format string, args ...any) *amqp.Error {
	name := map[int]string{
		amqp.ConnectionForced:   "CONNECTION_FORCED",
		amqp.AccessRefused:      "ACCESS_REFUSED",
		amqp.NotFound:           "NOT_FOUND",
		amqp.PreconditionFailed: "PRECONDITION_FAILED",
		amqp.NotAllowed:         "NOT_ALLOWED",
		amqp.NotImplemented:     "NOT_IMPLEMENTED",
	}[code]
	return &amqp.Error{Code: code, Reason: name + " - " + fmt.Sprintf(format, args...), Server: true, Recover: code/100 == 4}
}

func newNotFoundError(kind, name string) *amqp.Error {
	return newException(amqp.NotFound, "no %s '%s' in vhost '/'", kind, name)
}

// newUnsupportedError returns NOT_IMPLEMENTED for a RabbitMQ feature that is not simulated.
func newUnsupportedError(what string) *amqp.Error {
	return newException(amqp.NotImplemented, "the simulated broker has no %s", what)
}
