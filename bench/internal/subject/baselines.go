package subject

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// topologyBuilder builds a well-known RabbitMQ delay topology. It returns the objects to declare in
// front of the quorum queue ready, and a router to publish with.
type topologyBuilder func(ready string) (transport.Topology, router)

// router returns the exchange and routing key for delay, and may set properties of p.
type router func(delay time.Duration, p *amqp.Publishing) (exchange, key string)

// buildPlainQuorum adds no delay. Its throughput is the upper bound for any design on quorum queues.
func buildPlainQuorum(ready string) (transport.Topology, router) {
	return transport.Topology{}, func(time.Duration, *amqp.Publishing) (string, string) { return "", ready }
}

// buildMessageTTL builds one delay queue with per-message TTLs.
func buildMessageTTL(ready string) (transport.Topology, router) {
	wait := newDeadLetteringQueue(ready+".wait", "")
	wait.Args["x-dead-letter-routing-key"] = ready
	return transport.Topology{Queues: []transport.Queue{wait}}, func(delay time.Duration, p *amqp.Publishing) (string, string) {
		p.Expiration = strconv.FormatInt(toBrokerMillis(delay), 10)
		return "", wait.Name
	}
}

// buildDirectPlugin builds the delayed-message exchange as the plugin's README describes.
func buildDirectPlugin(ready string) (transport.Topology, router) {
	topology := transport.Topology{
		Exchanges: []transport.Exchange{{Name: ready, Kind: "x-delayed-message", Args: amqp.Table{"x-delayed-type": "direct"}}},
		Bindings:  []transport.Binding{{From: ready, To: ready, Key: ready}},
	}
	return topology, func(delay time.Duration, p *amqp.Publishing) (string, string) {
		p.Headers = amqp.Table{"x-delay": toBrokerMillis(delay)}
		return ready, ready
	}
}

// toBrokerMillis allows for the broker counting from a time that it has rounded down.
func toBrokerMillis(delay time.Duration) int64 { return divideRoundingUp(delay, time.Millisecond) + 1 }

const ladderLevels = 28

// buildBinaryLadder builds the design of NServiceBus and Celery. The routing key encodes the delay in
// seconds in binary. Level n's topic exchange routes a 1 to a queue with a TTL of 2^n s, and a 0
// directly to level n-1, to which that queue also dead-letters.
func buildBinaryLadder(ready string) (transport.Topology, router) {
	// exchanges[n+1] is the exchange of level n, and exchanges[0] delivers to ready.
	exchanges := []string{ready + ".delivery"}
	topology := transport.Topology{
		Exchanges: []transport.Exchange{{Name: exchanges[0], Kind: amqp.ExchangeTopic}},
		Bindings:  []transport.Binding{{From: exchanges[0], To: ready, Key: "#." + ready}},
	}
	for level := range ladderLevels {
		name := fmt.Sprintf("%s.level-%02d", ready, level)
		queue := newDeadLetteringQueue(name, exchanges[level])
		queue.Args["x-message-ttl"] = int64(1000) << level
		higher := strings.Repeat("*.", ladderLevels-1-level)
		topology.Add(transport.Topology{
			Exchanges: []transport.Exchange{{Name: name, Kind: amqp.ExchangeTopic}},
			Queues:    []transport.Queue{queue},
			Bindings: []transport.Binding{
				{From: name, To: name, Key: higher + "1.#"},
				{From: name, To: exchanges[level], Key: higher + "0.#", ToExchange: true},
			},
		})
		exchanges = append(exchanges, name)
	}
	return topology, func(delay time.Duration, _ *amqp.Publishing) (string, string) {
		key, levels := encodeLadderKey(delay)
		return exchanges[levels], key + ready
	}
}

// encodeLadderKey returns the routing key for delay and its bit length, which is the level at which
// the message is published.
func encodeLadderKey(delay time.Duration) (key string, levels int) {
	seconds := uint64(divideRoundingUp(delay, time.Second))
	digits := make([]byte, 0, 2*ladderLevels)
	for level := ladderLevels - 1; level >= 0; level-- {
		digits = append(digits, '0'+byte(seconds>>level&1), '.')
	}
	return string(digits), bits.Len64(seconds)
}

// CountLadderHops counts the waiting queues that the binary ladder sends a delay through.
func CountLadderHops(delay time.Duration) int {
	key, _ := encodeLadderKey(delay)
	return strings.Count(key, "1")
}

// newDeadLetteringQueue returns a quorum queue that dead-letters to exchange at least once.
func newDeadLetteringQueue(name, exchange string) transport.Queue {
	return transport.Queue{Name: name, Args: amqp.Table{
		"x-queue-type":           "quorum",
		"x-dead-letter-exchange": exchange,
		"x-dead-letter-strategy": "at-least-once",
		"x-overflow":             "reject-publish",
	}}
}
