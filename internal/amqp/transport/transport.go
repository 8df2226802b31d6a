// Package transport is the narrow AMQP interface that the broker backends are
// written against, and its implementation on amqp091-go.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net/url"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Target is one broker node to dial.
type Target struct {
	// URL is an amqp:// or amqps:// URL as amqp091-go reads it. It holds the password.
	URL string
	// TLS replaces the URL's certificate parameters if it is set.
	TLS *tls.Config
	// Name labels the connection for operators.
	Name string
}

// Addr returns the host and port of URL, without credentials.
func (t Target) Addr() string {
	u, err := url.Parse(t.URL)
	if err != nil {
		return "the broker"
	}
	return u.Host
}

// Dialer opens a connection. The context bounds only the opening.
type Dialer func(ctx context.Context, t Target) (Conn, error)

// Conn is one AMQP connection.
type Conn interface {
	Channel() (Channel, error)
	// Version returns the broker's version, such as "4.2.5".
	Version() string
	// ChannelLimit returns the negotiated channel_max.
	ChannelLimit() int
	// Blocked reports whether an alarm has stopped the broker reading from the connection.
	Blocked() bool
	// Close performs the close handshake, so it blocks while the broker is not reading.
	Close() error
	// Abort drops the connection at once, and fails every call blocked on it.
	Abort()
}

// Channel is the part of *amqp.Channel in use; see there for each method.
type Channel interface {
	ExchangeDeclare(name, kind string, durable, autoDelete, internal, noWait bool, args amqp.Table) error
	ExchangeDeclarePassive(name, kind string, durable, autoDelete, internal, noWait bool, args amqp.Table) error
	ExchangeBind(destination, key, source string, noWait bool, args amqp.Table) error
	ExchangeDelete(name string, ifUnused, noWait bool) error
	QueueDeclare(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error)
	QueueDeclarePassive(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error)
	QueueBind(name, key, exchange string, noWait bool, args amqp.Table) error
	QueueDelete(name string, ifUnused, ifEmpty, noWait bool) (int, error)

	Confirm(noWait bool) error
	NotifyPublish(c chan amqp.Confirmation) chan amqp.Confirmation
	NotifyReturn(c chan amqp.Return) chan amqp.Return
	Publish(exchange, key string, mandatory, immediate bool, msg amqp.Publishing) error

	Qos(prefetchCount, prefetchSize int, global bool) error
	Consume(queue, consumer string, autoAck, exclusive, noLocal, noWait bool, args amqp.Table) (<-chan amqp.Delivery, error)
	Cancel(consumer string, noWait bool) error
	Get(queue string, autoAck bool) (amqp.Delivery, bool, error)
	Ack(tag uint64, multiple bool) error
	Nack(tag uint64, multiple, requeue bool) error

	NotifyClose(c chan *amqp.Error) chan *amqp.Error
	Close() error
}

// HasCode reports whether err is an AMQP exception with one of the reply codes.
func HasCode(err error, codes ...int) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e != nil && slices.Contains(codes, e.Code)
}

// FetchIdleTimeout is how long to wait for queued messages that another consumer may have taken.
const FetchIdleTimeout = 50 * time.Millisecond

// GetRedeliveryCount returns how often a quorum queue has counted a failed delivery of d.
func GetRedeliveryCount(d *amqp.Delivery) int {
	count, _ := d.Headers["x-delivery-count"].(int64)
	return int(count)
}

// IsRequeueCounted reports, for a redelivered d, whether a basic.nack would add to
// that count. From RabbitMQ 4.3 it adds only to x-acquired-count.
func IsRequeueCounted(d *amqp.Delivery) bool { return d.Headers["x-acquired-count"] == nil }
