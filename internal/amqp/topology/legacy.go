package topology

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// legacyKeysRoutingKey leads from the direct exchange of topology 2 to the key stream of topology 1.
const legacyKeysRoutingKey = "legacy-keys"

func (n Names) buildLegacyKeyStream() transport.Topology {
	t := n.ToLegacy().buildKeyStream()
	t.Bindings, t.AlwaysBind = []transport.Binding{{From: n.FormatName("direct"), Key: legacyKeysRoutingKey, To: n.LegacyKeys}}, true
	return t
}

// NewLegacyKeyRoute returns the route to the key stream of topology 1.
func (s *QueueSpec) NewLegacyKeyRoute() *Route {
	return &Route{Exchange: s.Names.FormatName("direct"), Key: legacyKeysRoutingKey, Needs: []*LazyTopology{s.LegacyKeyStream}}
}

// BridgeKeyStreams routes the key records of the first release into the current
// key stream too. It returns a 404 error if topology 1 does not exist.
func (s *QueueSpec) BridgeKeyStreams(conn transport.Conn) error {
	binding := s.Legacy.Names.NewBinding(s.Names.LegacyKeys)
	source := transport.Topology{Exchanges: []transport.Exchange{{Name: binding.From, Kind: amqp.ExchangeDirect}}}
	if err := transport.WithChannel(conn, source.Check); err != nil {
		return err
	}
	binding.To = s.Names.Keys
	return s.Ensure(conn, &transport.Topology{Queues: s.KeyStream.Queues, Bindings: []transport.Binding{binding}, AlwaysBind: true})
}
