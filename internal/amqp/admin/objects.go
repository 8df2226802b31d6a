package admin

import (
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// Objects holds names of exchanges and queues.
type Objects struct {
	Exchanges, Queues []string
}

func (o *Objects) add(t transport.Topology) {
	for _, e := range t.Exchanges {
		o.Exchanges = appendUnique(o.Exchanges, e.Name)
	}
	for _, q := range t.Queues {
		o.Queues = appendUnique(o.Queues, q.Name)
	}
}

func appendUnique(list []string, names ...string) []string {
	for _, name := range names {
		if !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	return list
}

// objectStates holds the objects that exist, the missing names and each queue's counts.
type objectStates struct {
	Objects
	missing []string
	state   map[string]amqp.Queue
}

// inspectObjects declares each object passively.
func (o *Objects) inspectObjects(conn transport.Conn) (*objectStates, error) {
	s := &objectStates{state: map[string]amqp.Queue{}}
	inspect := func(name string, found *[]string, declarePassive func(transport.Channel) error) error {
		switch err := transport.WithChannel(conn, declarePassive); {
		case transport.HasCode(err, amqp.NotFound):
			s.missing = append(s.missing, name)
		case err != nil:
			return fmt.Errorf("find %q: %w", name, err)
		default:
			*found = append(*found, name)
		}
		return nil
	}
	for _, name := range o.Exchanges {
		if err := inspect(name, &s.Exchanges, func(ch transport.Channel) error {
			return ch.ExchangeDeclarePassive(name, amqp.ExchangeDirect, true, false, false, false, nil) // the broker checks only the name
		}); err != nil {
			return nil, err
		}
	}
	for _, name := range o.Queues {
		if err := inspect(name, &s.Queues, func(ch transport.Channel) (err error) {
			s.state[name], err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
			return err
		}); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// remove deletes the exchanges first, so that no further message is routed to the queues.
func (o *Objects) remove(ch transport.Channel) error {
	for _, name := range o.Exchanges {
		if err := ch.ExchangeDelete(name, false, false); err != nil {
			return fmt.Errorf("delete exchange %q: %w", name, err)
		}
	}
	for _, name := range o.Queues {
		if _, err := ch.QueueDelete(name, false, false, false); err != nil {
			return fmt.Errorf("delete queue %q: %w", name, err)
		}
	}
	return nil
}
