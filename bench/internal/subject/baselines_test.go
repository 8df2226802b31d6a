package subject

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// TestBinaryLadderRouting walks each message through the bindings as declared.
func TestBinaryLadderRouting(t *testing.T) {
	topology, route := buildBinaryLadder("ready")
	require.Len(t, topology.Queues, 28)
	queues := map[string]amqp.Table{}
	for _, q := range topology.Queues {
		assert.Equal(t, "quorum", q.Args["x-queue-type"])
		assert.Equal(t, "at-least-once", q.Args["x-dead-letter-strategy"])
		queues[q.Name] = q.Args
	}
	patterns := map[transport.Binding]*regexp.Regexp{}
	for _, b := range topology.Bindings {
		patterns[b] = regexp.MustCompile("^" + strings.NewReplacer(".", `\.`, "*", `[^.]+`, "#", ".*").Replace(b.Key) + "$")
	}

	delays := []time.Duration{0, 1, time.Second, time.Second + 1, 15 * time.Second, (1<<28 - 1) * time.Second}
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		delays = append(delays, time.Duration(random.Int64N(int64(24*time.Hour))))
	}
	for _, delay := range delays {
		var waited time.Duration
		hops := 0
		for exchange, key := route(delay, nil); exchange != "ready"; {
			var matches []transport.Binding
			for b, pattern := range patterns {
				if b.From == exchange && pattern.MatchString(key) {
					matches = append(matches, b)
				}
			}
			require.Len(t, matches, 1, "%v at %s", delay, exchange)
			exchange = matches[0].To
			if args := queues[exchange]; args != nil && !matches[0].ToExchange {
				waited += time.Duration(args["x-message-ttl"].(int64)) * time.Millisecond
				exchange = args["x-dead-letter-exchange"].(string)
				hops++
			}
		}
		assert.GreaterOrEqual(t, waited, delay)
		assert.Less(t, waited, delay+time.Second)
		assert.Equal(t, hops, CountLadderHops(delay), delay)
	}
}
