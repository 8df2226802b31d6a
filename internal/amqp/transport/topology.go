package transport

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Topology is a set of broker objects as data, so that one description can be
// declared, checked, printed and deleted.
type Topology struct {
	Exchanges []Exchange
	Queues    []Queue
	Bindings  []Binding
	// AlwaysBind means that the bindings are not provisioned. Making them needs no configure permission.
	AlwaysBind bool
}

// Exchange is a durable exchange.
type Exchange struct {
	Name, Kind string
	Args       amqp.Table
}

// Queue is durable unless it is Transient.
type Queue struct {
	Name      string
	Transient bool
	Args      amqp.Table
}

// IsQuorum reports whether q is a quorum queue.
func (q Queue) IsQuorum() bool { return q.Args[amqp.QueueTypeArg] == amqp.QueueTypeQuorum }

// IsStream reports whether q is a stream.
func (q Queue) IsStream() bool { return q.Args[amqp.QueueTypeArg] == amqp.QueueTypeStream }

// Binding routes from an exchange to a queue, or to another exchange.
type Binding struct {
	From, To, Key string
	ToExchange    bool
}

// Add appends other's objects.
func (t *Topology) Add(other Topology) {
	t.Exchanges = append(t.Exchanges, other.Exchanges...)
	t.Queues = append(t.Queues, other.Queues...)
	t.Bindings = append(t.Bindings, other.Bindings...)
}

// Declare creates the missing objects. Bindings come last, so that no message can reach an
// object before its destination exists. An error closes the channel.
func (t *Topology) Declare(ch Channel) error {
	for _, e := range t.Exchanges {
		if err := ch.ExchangeDeclare(e.Name, e.Kind, true, false, false, false, e.Args); err != nil {
			return fmt.Errorf("declare exchange %q: %w", e.Name, err)
		}
	}
	for _, q := range t.Queues {
		if _, err := ch.QueueDeclare(q.Name, !q.Transient, false, false, false, q.Args); err != nil {
			if q.IsStream() {
				return &StreamError{Name: q.Name, Cause: err}
			}
			return fmt.Errorf("declare queue %q: %w", q.Name, err)
		}
	}
	for _, b := range t.Bindings {
		bind := ch.QueueBind
		if b.ToExchange {
			bind = ch.ExchangeBind
		}
		if err := bind(b.To, b.Key, b.From, false, nil); err != nil {
			return fmt.Errorf("bind %q to %q: %w", b.To, b.From, err)
		}
	}
	return nil
}

// Check returns an error for the first missing exchange or queue, and changes nothing. AMQP
// cannot query bindings. An error closes the channel.
func (t *Topology) Check(ch Channel) error {
	for _, e := range t.Exchanges {
		if err := ch.ExchangeDeclarePassive(e.Name, e.Kind, true, false, false, false, nil); err != nil {
			return fmt.Errorf("find exchange %q: %w", e.Name, err)
		}
	}
	for _, q := range t.Queues {
		if _, err := CountMessages(ch, q.Name); err != nil {
			return err
		}
	}
	return nil
}

// CountMessages returns the number of ready messages in queue. A missing queue is a 404 error,
// which closes the channel.
func CountMessages(ch Channel, queue string) (int, error) {
	q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	if err != nil {
		return 0, fmt.Errorf("find queue %q: %w", queue, err)
	}
	return q.Messages, nil
}

// WithChannel runs f on a temporary channel, so that a channel exception affects no other
// operation.
func WithChannel(conn Conn, f func(Channel) error) error {
	ch, err := conn.Channel()
	if err != nil {
		return fmt.Errorf("open a channel: %w", err)
	}
	defer func() { _ = ch.Close() }()
	return f(ch)
}
