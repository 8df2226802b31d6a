// Package topology describes a queue on RabbitMQ: its settings, the names and
// arguments of its broker objects, how they are declared, and what the broker's errors mean.
package topology

import (
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// maxPrefetch bounds the prefetch of one AMQP consumer.
const maxPrefetch = 2048

// QueueSpec is all that is known of a broker queue without connecting.
type QueueSpec struct {
	Declarer
	Config   Config
	Vhost    string
	Targets  []transport.Target
	Names    Names
	Strategy DelayStrategy
	Layout
	// KeyStream is the part of Lazy that the first key needs.
	KeyStream *LazyTopology
	// LegacyKeyStream is the key stream of topology 1, and its binding in this topology.
	LegacyKeyStream *LazyTopology
	// Streams holds the overflow and control streams. A broker without streams works without them.
	Streams transport.Topology
	// Legacy describes the same queue in topology 1. Its own Legacy is nil.
	Legacy *QueueSpec
}

var strategies = map[string]NewDelayStrategy{}

// RegisterScheme makes a URL scheme known to ParseQueueSpec. Call it from init.
func RegisterScheme(scheme string, newStrategy NewDelayStrategy) { strategies[scheme] = newStrategy }

// ParseQueueSpec reads a broker URL.
func ParseQueueSpec(rawURL string) (*QueueSpec, error) {
	u, err := delayq.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	newStrategy := strategies[u.Scheme]
	if newStrategy == nil {
		return nil, fmt.Errorf("%w: URL scheme %q is not a broker's", delayq.ErrInvalid, u.Scheme)
	}
	return NewQueueSpec(Config{URL: rawURL}, newStrategy)
}

// NewQueueSpec validates cfg, and merges the URL's parameters and the defaults into it.
func NewQueueSpec(cfg Config, newStrategy NewDelayStrategy) (*QueueSpec, error) {
	targets, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	uri, err := amqp.ParseURI(targets[0].URL)
	if err != nil || len(uri.Vhost) > 255 {
		return nil, fmt.Errorf("%w: the URL is not a valid AMQP URL with a vhost of at most 255 bytes", delayq.ErrInvalid)
	}
	buildSpec := func(names Names) *QueueSpec {
		s := &QueueSpec{
			Declarer: NewDeclarer(cfg), Config: cfg, Vhost: uri.Vhost, Targets: targets, Names: names, Strategy: newStrategy(cfg, names),
			KeyStream: &LazyTopology{Topology: names.buildKeyStream()}, Streams: names.buildStreams(),
		}
		own := s.Strategy.Layout()
		s.Layout = own
		s.Core, s.Lazy = names.buildCore(), transport.Topology{}
		s.Core.Add(own.Core)
		s.Lazy.Add(s.KeyStream.Topology)
		s.Lazy.Add(own.Lazy)
		return s
	}
	s := buildSpec(newNames(cfg.Queue, false))
	s.LegacyKeyStream = &LazyTopology{Topology: s.Names.buildLegacyKeyStream()}
	s.Legacy = buildSpec(s.Names.ToLegacy())
	return s, nil
}

// GetMaxPrefetch keeps one consumer's prefetch within a quarter of Config.MaxUnacked.
func (s *QueueSpec) GetMaxPrefetch() int {
	if s.Config.MaxUnacked == 0 {
		return maxPrefetch
	}
	return min(s.Config.MaxUnacked/4, maxPrefetch)
}

// WithDialer makes a queue use dial for all its connections. It is how tests put
// the simulated broker behind a URL.
func WithDialer(dial transport.Dialer) delayq.Option { return delayq.WithExtension(dial) }

// GetDialer returns what WithDialer set last, or else transport.Dial.
func GetDialer(options delayq.Options) transport.Dialer {
	for _, extension := range slices.Backward(options.Extensions) {
		if dial, ok := extension.(transport.Dialer); ok {
			return dial
		}
	}
	return transport.Dial
}
