// Package rabbit is the backend for a stock RabbitMQ, with no plugin and no
// management API. Import it for amqp:// and amqps:// URLs.
//
// A message waits in a chain of quorum queues with fixed TTLs (ttl_router.go), or in the
// ready queue itself if the broker has native delay (native_delay.go). For the
// last second it waits on a timer in the consumer, which has millisecond precision.
package rabbit

import (
	"context"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/backend"
	"github.com/delayq/delayq/internal/amqp/topology"
)

// Config is a queue's settings; docs/reference/configuration.md lists the fields. A zero field defaults to
// the URL's parameter, and then to the built-in default.
type Config = topology.Config

func init() { backend.Register(newTTLRouter, "amqp", "amqps") }

// Open connects and declares the queue. ctx applies only to this call.
func Open(ctx context.Context, cfg Config, opts ...delayq.Option) (delayq.Delayer, error) {
	return backend.Open(ctx, cfg, newTTLRouter, opts...)
}
