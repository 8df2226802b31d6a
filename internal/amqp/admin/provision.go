package admin

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// Provision declares every object that would otherwise be declared on first use. It is idempotent.
func (q *Queue) Provision(ctx context.Context) (declared Objects, err error) {
	err = q.withConnection(ctx, func(conn transport.Conn) error {
		t, err := q.getRequiredTopology(conn)
		if err != nil {
			return err
		}
		declared.add(t)
		return topology.DeclareObjects(conn, &t)
	})
	return declared, err
}

// getRequiredTopology is getFullTopology, plus the key stream of format 1 while topology 1 exists. Handles
// write to that stream then, and the first release declares it only on the first use of a key.
func (q *Queue) getRequiredTopology(conn transport.Conn) (transport.Topology, error) {
	t := q.getFullTopology()
	legacy, err := (&Objects{Exchanges: []string{q.Legacy.Names.FormatName("direct")}}).inspectObjects(conn)
	if err == nil && len(legacy.missing) == 0 {
		t.Add(q.LegacyKeyStream.Topology)
	}
	return t, err
}

// Definitions is the input of `rabbitmqctl import_definitions`. It omits the vhost, because importing
// a vhost resets its settings.
type Definitions struct {
	Exchanges []objectDefinition  `json:"exchanges"`
	Queues    []objectDefinition  `json:"queues"`
	Bindings  []bindingDefinition `json:"bindings"`
}

type objectDefinition struct {
	Name       string     `json:"name"`
	Vhost      string     `json:"vhost"`
	Type       string     `json:"type,omitzero"`
	Durable    bool       `json:"durable"`
	AutoDelete bool       `json:"auto_delete"`
	Arguments  amqp.Table `json:"arguments"`
}

type bindingDefinition struct {
	Source          string   `json:"source"`
	Vhost           string   `json:"vhost"`
	Destination     string   `json:"destination"`
	DestinationType string   `json:"destination_type"`
	RoutingKey      string   `json:"routing_key"`
	Arguments       struct{} `json:"arguments"`
}

// Definitions describes what Provision would declare.
func (q *Queue) Definitions() Definitions {
	var d Definitions
	object := func(name, kind string, args amqp.Table) objectDefinition {
		if args == nil {
			args = amqp.Table{}
		}
		return objectDefinition{Name: name, Vhost: q.Vhost, Type: kind, Durable: true, Arguments: args}
	}
	t := q.getFullTopology()
	for _, e := range t.Exchanges {
		d.Exchanges = append(d.Exchanges, object(e.Name, e.Kind, e.Args))
	}
	for _, queue := range t.Queues {
		d.Queues = append(d.Queues, object(queue.Name, "", queue.Args))
	}
	for _, b := range t.Bindings {
		def := bindingDefinition{Source: b.From, Vhost: q.Vhost, Destination: b.To, DestinationType: "queue", RoutingKey: b.Key}
		if b.ToExchange {
			def.DestinationType = "exchange"
		}
		d.Bindings = append(d.Bindings, def)
	}
	return d
}
