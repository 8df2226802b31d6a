// Package plugin is the backend for RabbitMQ's delayed-message plugin,
// rabbitmq_delayed_message_exchange. Import it for amqp+plugin:// and
// amqps+plugin:// URLs.
//
// The plugin keeps one copy of a message on one node, and does not run on
// RabbitMQ 4.3. Package rabbit reads the same queues, so a team can switch to it
// with messages in flight.
package plugin

import (
	"context"
	"math"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/backend"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// Config is a queue's settings; docs/reference/configuration.md lists the fields. A zero field defaults to
// the URL's parameter, and then to the built-in default.
type Config = topology.Config

func init() { backend.Register(newPluginRouter, "amqp+plugin", "amqps+plugin") }

// Open connects and declares the queue. ctx applies only to this call.
func Open(ctx context.Context, cfg Config, opts ...delayq.Option) (delayq.Delayer, error) {
	return backend.Open(ctx, cfg, newPluginRouter, opts...)
}

const (
	// earlyMargin is the minimum interval between a message's release and its due time. The plugin
	// stores and releases in one process, so it lags during bursts.
	earlyMargin = time.Second
	// tickInterval is the granularity of release times. The plugin sets one timer for each millisecond
	// that has a message, and lags when nearly all do.
	tickInterval = 500 * time.Millisecond
	// maxDelay is the plugin's limit, 49.7 days. It delivers a message with a longer delay
	// immediately.
	maxDelay = math.MaxUint32 * time.Millisecond
)

// pluginRouter is the topology.DelayStrategy that publishes to an x-delayed-message exchange.
type pluginRouter struct {
	layout   topology.Layout
	exchange string
	// legacyBackups are those of topology 1, whose exchange may still release messages.
	legacyBackups *backupQueues
}

func newPluginRouter(_ Config, names topology.Names) topology.DelayStrategy {
	exchange := names.NewExchange("delayed", "x-delayed-message")
	p := &pluginRouter{exchange: exchange.Name, legacyBackups: newBackupQueues(names.ToLegacy())}
	if names.Legacy {
		p.layout, exchange.Args = p.legacyBackups.layout, topology.NewAlternateArgs(p.legacyBackups.publishExchange)
	}
	// The plugin confirms a message before it is on disk, and releases it with one unconfirmed publish.
	p.layout.CanLoseMessages = true
	exchange.Args["x-delayed-type"] = "fanout"
	p.layout.Core.Add(transport.Topology{Exchanges: []transport.Exchange{exchange}, Bindings: []transport.Binding{{From: exchange.Name, To: names.Ready}}})
	return p
}

func (p *pluginRouter) Layout() topology.Layout { return p.layout }

func (p *pluginRouter) Connect(s *reconnect.Session, clk clock.Clock) (topology.Router, error) {
	return func(wait time.Duration) topology.Route {
		delay := computePluginDelay(clk.Now(), wait).Milliseconds()
		if delay < 1 {
			return topology.Route{}
		}
		return topology.Route{Exchange: p.exchange, Headers: map[string]any{"x-delay": delay}, BypassesQueues: true}
	}, p.legacyBackups.maintainDiscardQueue(s, clk)
}

// computePluginDelay returns the x-delay for a message that is due after wait.
func computePluginDelay(now time.Time, wait time.Duration) time.Duration {
	return min(now.Add(wait-earlyMargin).Truncate(tickInterval).Sub(now), maxDelay)
}
