package topology

import (
	"fmt"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/legacyindex"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// DeliveryLimit is too high to be reached, because the broker counts requeues as failures. It
// is positive because 3.x has no value for "unlimited".
const DeliveryLimit = int64(2_000_000_000)

const (
	// consumerTimeout replaces the broker's 30 minutes, so that ack_timeout decides.
	consumerTimeout = 7 * 24 * time.Hour
	// disconnectedTimeout replaces the 60 s for which RabbitMQ 4.3 and later keep
	// the unacknowledged messages of a consumer whose node is unreachable.
	disconnectedTimeout = 5 * time.Second
)

// newDeadLetterArgs returns the arguments of a quorum queue that drops nothing: it
// rejects publishes when full, and removes a message only when exchange has routed it.
func newDeadLetterArgs(exchange string) amqp.Table {
	return amqp.Table{
		"x-queue-type":           "quorum",
		"x-dead-letter-exchange": exchange,
		"x-dead-letter-strategy": "at-least-once",
		"x-overflow":             "reject-publish",
	}
}

// NewTTLQueue describes a quorum queue that keeps each message for ttl and then
// dead-letters it to exchange.
func (n Names) NewTTLQueue(kind string, ttl time.Duration, exchange string) transport.Queue {
	args := newDeadLetterArgs(exchange)
	args["x-message-ttl"] = ttl.Milliseconds()
	if !n.Legacy {
		// Renewal requeues the first message. With no limit, 3.x would move it to the tail.
		args["x-delivery-limit"] = DeliveryLimit
	}
	return transport.Queue{Name: n.FormatName(kind), Args: args}
}

// NewAlternateArgs returns the arguments of an exchange that forwards unroutable messages to
// exchange.
func NewAlternateArgs(exchange string) amqp.Table { return amqp.Table{"alternate-exchange": exchange} }

// NewExchange describes an exchange that returns unroutable messages. It is its own
// alternate exchange, so that a policy cannot divert those messages to another.
func (n Names) NewExchange(kind, exchangeType string) transport.Exchange {
	e := transport.Exchange{Name: n.FormatName(kind), Kind: exchangeType}
	if !n.Legacy {
		e.Args = NewAlternateArgs(e.Name)
	}
	return e
}

// buildCore describes the queues that receivers consume. Publishing goes through an
// exchange of the queue's own, so that no permission on the default exchange is needed.
func (n Names) buildCore() transport.Topology {
	t := transport.Topology{
		Exchanges: []transport.Exchange{n.NewExchange("ready", "fanout"), n.NewExchange("direct", "direct")},
		Bindings:  []transport.Binding{{From: n.Ready, To: n.Ready}},
	}
	for _, name := range []string{n.Ready, n.Quarantine, n.Dead} {
		args := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": DeliveryLimit, "x-consumer-timeout": consumerTimeout.Milliseconds()}
		if !n.Legacy {
			maps.Copy(args, newDeadLetterArgs(n.FormatName("direct")))
			args["x-dead-letter-routing-key"] = FormatOverflowKey(name)
			args["x-consumer-disconnected-timeout"] = disconnectedTimeout.Milliseconds()
		}
		t.Queues = append(t.Queues, transport.Queue{Name: name, Args: args})
		t.Bindings = append(t.Bindings, n.NewBinding(name))
	}
	return t
}

// KeyRetentionBytes is how much of the key stream the broker keeps. Retention is by
// size, so that data is dropped only while some handle is writing and can compact.
const KeyRetentionBytes = int64(4 << 30)

// keySegmentBytes balances two costs. A booting broker reads every message of a stream's last segment
// before it accepts or delivers one, and each new consumer lists all the segments.
const (
	segmentSizeArg                         = "x-stream-max-segment-size-bytes"
	keySegmentBytes, legacyKeySegmentBytes = int64(8_000_000), int64(20_000_000)
)

// earlierKeySegmentBytes are the other sizes that an existing key stream can have, and keeps.
var earlierKeySegmentBytes = []int64{2_000_000, legacyKeySegmentBytes}

func (n Names) buildKeyStream() transport.Topology {
	args := amqp.Table{"x-queue-type": "stream", segmentSizeArg: keySegmentBytes}
	if n.Legacy {
		args[segmentSizeArg] = legacyKeySegmentBytes
		args["x-max-age"] = fmt.Sprintf("%dD", legacyindex.Retention/(24*time.Hour))
	} else {
		args["x-max-length-bytes"] = KeyRetentionBytes
	}
	return transport.Topology{Queues: []transport.Queue{{Name: n.Keys, Args: args}}, Bindings: []transport.Binding{n.NewBinding(n.Keys)}}
}

// buildStreams describes the overflow and control streams. The overflow stream
// has no retention, which could drop messages that no receiver has restored.
func (n Names) buildStreams() (t transport.Topology) {
	if n.Legacy {
		return t
	}
	t.Queues = []transport.Queue{
		{Name: n.Overflow, Args: amqp.Table{"x-queue-type": "stream"}},
		{Name: n.Control, Args: amqp.Table{
			"x-queue-type": "stream", "x-max-length-bytes": int64(750_000), segmentSizeArg: int64(250_000),
		}},
	}
	t.Bindings = []transport.Binding{n.NewBinding(n.Control), n.NewBinding(n.Overflow)}
	for _, name := range []string{n.Ready, n.Quarantine, n.Dead} {
		t.Bindings = append(t.Bindings, transport.Binding{From: n.FormatName("direct"), Key: FormatOverflowKey(name), To: n.Overflow})
	}
	return t
}
