package topology

import (
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// MaxEarly is how early a message may reach the ready queue and be buffered by a
// consumer. One that is earlier still is republished with a delay.
const MaxEarly = 5 * time.Second

// DelayStrategy is the one thing in which the broker backends differ: how the
// broker delays a message by approximately a given time.
type DelayStrategy interface {
	// Layout is the strategy's part of the topology.
	Layout() Layout
	// Connect is called for each publishing connection, after Core is declared.
	Connect(s *reconnect.Session, clk clock.Clock) (Router, error)
}

// NewDelayStrategy builds a DelayStrategy for one queue.
type NewDelayStrategy func(cfg Config, names Names) DelayStrategy

// Router returns a route that leads to the ready queue in less than delay. The zero
// Route goes there directly. It is called from one goroutine.
type Router func(delay time.Duration) Route

// NativeDelay is the ready queue's own ability to delay a message. Where the broker has it, a
// publisher prefers it to the Router. It is safe for concurrent use.
type NativeDelay interface {
	// Probe reports whether the broker has it. It publishes on conn, after Core is declared.
	Probe(conn transport.Conn, clk clock.Clock) (isAvailable bool, err error)
	// SelectRoute returns the route that releases a message before due, or nil if it needs no delay.
	SelectRoute(now, due time.Time) *Route
}

// DelayProbeKind is the kind of the queue on which NativeDelay probes. It holds no user's message.
const DelayProbeKind = "delay-probe"

// Route is where to publish.
type Route struct {
	Exchange, Key string
	Headers       map[string]any
	// BypassesQueues means that the exchange stores the message, so the broker would return a mandatory publish.
	BypassesQueues bool
	// Needs are declared on each connection before it first uses the route.
	Needs []*LazyTopology
}

// LazyTopology is declared on first use.
type LazyTopology struct {
	transport.Topology
}

// Layout is a queue's topology.
type Layout struct {
	// Core is declared at Open and on every reconnection.
	Core transport.Topology
	// Lazy is all that may be declared on first use.
	Lazy transport.Topology
	// DelayQueues are the queues that hold waiting messages, or nil if those cannot be counted.
	DelayQueues []string
	// TransientQueues are declared by clients even when the rest is provisioned.
	TransientQueues []string
	// CanLoseMessages means that a delayed message needs a copy in the key stream, even without a key.
	CanLoseMessages bool
	// NativeDelay is nil if the strategy never uses it.
	NativeDelay NativeDelay
}
