package rabbit

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// RabbitMQ expires only the message at the head of a queue, so all messages in a queue must have
// the same TTL. A delay is written as a mixed-radix number of ticks, and each nonzero digit is one
// hop through the queue with that TTL.
const (
	tickInterval = 500 * time.Millisecond
	// earlyMargin is the minimum interval between a message's planned arrival in the ready queue and
	// its due time. It absorbs the latency of the hops.
	earlyMargin = 500 * time.Millisecond
	levelCount  = 6
	// maxTTL is the broker's limit.
	maxTTL = 3650 * 24 * time.Hour
)

// radix yields 98 TTL queues with a range of 72 days. The low levels have the most digits because
// short delays are the most common: up to 16 s is one hop, and up to 6 min is two.
var radix = [levelCount]int{32, 24, 16, 16, 8, 8}

// digits is a delay in ticks, lowest level first.
type digits [levelCount]int

// convertToDigits rounds down. A delay beyond the range uses only the longest TTL queue, and the
// consumer republishes the message with the remaining delay.
func convertToDigits(wait time.Duration) (d digits) {
	ticks := int64(max(wait-earlyMargin, 0) / tickInterval)
	for level, r := range radix {
		d[level], ticks = int(ticks%int64(r)), ticks/int64(r)
	}
	if ticks > 0 {
		return digits{levelCount - 1: radix[levelCount-1] - 1}
	}
	return d
}

func computeTTL(level, digit int) time.Duration {
	ttl := tickInterval * time.Duration(digit)
	for _, r := range radix[:level] {
		ttl *= time.Duration(r)
	}
	return ttl
}

// Hops returns the number of TTL queues that a message with this delay passes through, for delays
// of up to 72 days. The broker's load is proportional to it.
func Hops(delay time.Duration) (hopCount int) {
	for _, digit := range convertToDigits(delay) {
		if digit > 0 {
			hopCount++
		}
	}
	return hopCount
}

// ttlRouter is the topology.DelayStrategy that routes a message through TTL queues.
type ttlRouter struct {
	layout      topology.Layout
	levelQueues [levelCount][]ttlQueue // indexed by level and digit
	fixedQueues []ttlQueue
}

// ttlQueue is a queue with a fixed TTL. Its stored kind is "rung-Nms" or "fixed-Nms".
type ttlQueue struct {
	ttl time.Duration
	// route passes through this queue only.
	route topology.Route
}

// newTTLRouter defines a direct exchange for each level. A message has one routing key for each of
// its TTL queues. An exchange routes it to its TTL queue on that level, which dead-letters to the
// next level, or else directly to the next level. A missing TTL queue therefore makes a message
// arrive early, and never blocks it.
func newTTLRouter(cfg topology.Config, names topology.Names) topology.DelayStrategy {
	router := &ttlRouter{}
	exit := names.Ready
	if names.Control != "" { // topology 1 has no control stream
		exit = router.addExitExchange(names)
	}
	next := exit
	for level := range levelCount {
		exchange := names.FormatName("level" + strconv.Itoa(level))
		router.layout.Core.Exchanges = append(router.layout.Core.Exchanges, transport.Exchange{Name: exchange, Kind: "direct", Args: topology.NewAlternateArgs(next)})
		router.levelQueues[level] = make([]ttlQueue, radix[level])
		for digit := 1; digit < radix[level]; digit++ {
			router.levelQueues[level][digit] = router.addTTLQueue(names, "rung", computeTTL(level, digit), exchange, next)
		}
		next = exchange
	}
	for _, delay := range slices.Compact(slices.Sorted(slices.Values(cfg.Fixed))) {
		if ttl := (delay - earlyMargin - tickInterval/2).Truncate(time.Millisecond); ttl >= tickInterval && ttl <= maxTTL {
			router.fixedQueues = append(router.fixedQueues, router.addTTLQueue(names, "fixed", ttl, names.FormatName("level0"), exit))
		}
	}
	if !names.Legacy {
		router.layout.Lazy.Add(newProbeTopology(names, topology.DelayProbeKind))
		if !cfg.DisableNativeDelay {
			router.layout.NativeDelay = &nativeDelay{names: names, provisioned: cfg.Provisioned, resultsByVersion: map[string]bool{}}
		}
	}
	return router
}

// addExitExchange defines the exchange after the last TTL queue, and returns its name. It routes
// stall probes to the control stream, and every other message to the ready queue.
func (router *ttlRouter) addExitExchange(names topology.Names) string {
	exit, toControl := names.FormatName("exit"), names.NewRoute(names.Control)
	router.layout.Core.Add(transport.Topology{
		Exchanges: []transport.Exchange{{Name: exit, Kind: "direct", Args: topology.NewAlternateArgs(names.Ready)}},
		Bindings:  []transport.Binding{{From: exit, Key: toControl.Key, To: toControl.Exchange, ToExchange: true}},
	})
	return exit
}

func (router *ttlRouter) addTTLQueue(names topology.Names, kind string, ttl time.Duration, from, to string) ttlQueue {
	key := fmt.Sprintf("%s-%dms", kind, ttl.Milliseconds())
	lazyTopology := &topology.LazyTopology{Topology: transport.Topology{
		Queues:   []transport.Queue{names.NewTTLQueue(key, ttl, to)},
		Bindings: []transport.Binding{{From: from, Key: key, To: names.FormatName(key)}},
	}}
	router.layout.Lazy.Add(lazyTopology.Topology)
	router.layout.DelayQueues = append(router.layout.DelayQueues, names.FormatName(key))
	return ttlQueue{ttl, topology.Route{Exchange: from, Key: key, Needs: []*topology.LazyTopology{lazyTopology}}}
}

func (router *ttlRouter) Layout() topology.Layout { return router.layout }

func (router *ttlRouter) Connect(*reconnect.Session, clock.Clock) (topology.Router, error) {
	return router.selectRoute, nil
}

// selectRoute starts at the highest nonzero digit. The keys of the lower digits go in the CC
// header, which the broker treats as additional routing keys. A topic key would also work, but
// matching it adds 50% to the broker's cost of storing the message.
func (router *ttlRouter) selectRoute(wait time.Duration) (r topology.Route) {
	for _, f := range router.fixedQueues {
		if early := wait - f.ttl; early >= earlyMargin/2 && early <= earlyMargin+tickInterval {
			return f.route
		}
	}
	var lowerKeys []any
	d := convertToDigits(wait)
	for level, digit := range slices.Backward(d[:]) {
		switch next := &router.levelQueues[level][digit].route; {
		case digit == 0:
		case r.Exchange == "":
			r = *next
		default:
			lowerKeys, r.Needs = append(lowerKeys, next.Key), append(r.Needs, next.Needs...)
		}
	}
	if lowerKeys != nil {
		r.Headers = map[string]any{"CC": lowerKeys}
	}
	return r
}
