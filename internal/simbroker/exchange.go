package simbroker

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const delayedKind = "x-delayed-message"

type exchange struct {
	kind     string
	routing  string // the kind, or the one that a delayed exchange wraps
	durable  bool
	args     amqp.Table
	bindings []binding
}

// binding routes to queue or, if queue is nil, to exchange.
type binding struct {
	key      string
	queue    *queue
	exchange string
}

// route returns the queues that m reaches from its exchange.
func (b *Broker) route(m *message) []*queue {
	var queues []*queue
	addQueue := func(q *queue) {
		if q != nil && !slices.Contains(queues, q) {
			queues = append(queues, q)
		}
	}
	if m.Exchange == "" {
		addQueue(b.findQueue(m.Key))
		return queues
	}
	visits := []string{m.Exchange}
	for i := 0; i < len(visits); i++ {
		x := b.exchanges[visits[i]]
		if x == nil {
			continue
		}
		var matches []binding
		if x.kind != delayedKind || !b.storeDelayed(visits[i], m) {
			matches = x.match(m.Key)
			cc, _ := m.Headers["CC"].([]any)
			for _, key := range cc {
				matches = append(matches, x.match(fmt.Sprint(key))...)
			}
		}
		if alternate, ok := x.args["alternate-exchange"].(string); ok && len(matches) == 0 {
			matches = []binding{{exchange: alternate}}
		}
		for _, to := range matches {
			addQueue(to.queue)
			if to.queue == nil && !slices.Contains(visits, to.exchange) {
				visits = append(visits, to.exchange)
			}
		}
	}
	return queues
}

func (x *exchange) match(key string) []binding {
	var matches []binding
	words := strings.Split(key, ".")
	for _, to := range x.bindings {
		if x.routing == amqp.ExchangeFanout || to.key == key ||
			x.routing == amqp.ExchangeTopic && matchTopic(strings.Split(to.key, "."), words) {
			matches = append(matches, to)
		}
	}
	return matches
}

func matchTopic(pattern, words []string) bool {
	switch {
	case len(pattern) == 0:
		return len(words) == 0
	case pattern[0] == "#":
		return matchTopic(pattern[1:], words) || len(words) > 0 && matchTopic(pattern, words[1:])
	default:
		return len(words) > 0 && (pattern[0] == "*" || pattern[0] == words[0]) && matchTopic(pattern[1:], words[1:])
	}
}

// delayedMessage is a message stored by the plugin until due.
type delayedMessage struct {
	due time.Time
	*message
}

// storeDelayed stores m if its x-delay is in the plugin's range. It negates the header, so that m is
// routed on release.
func (b *Broker) storeDelayed(exchange string, m *message) bool {
	ms, _ := toInteger(m.Headers["x-delay"])
	if ms < 1 || ms > math.MaxUint32 {
		return false
	}
	d := delayedMessage{b.now.Add(toDuration(ms)), m.withHeader("x-delay", -ms)}
	d.Exchange = exchange
	i := sort.Search(len(b.delayed), func(i int) bool { return b.delayed[i].due.After(d.due) })
	b.delayed = slices.Insert(b.delayed, i, d)
	return true
}

func (b *Broker) releaseDelayed() {
	m := popFront(&b.delayed).message
	enqueue(b.route(m), m)
}

// popFront removes and returns the first item, and clears its slot for the garbage collector.
func popFront[T any](s *[]T) T {
	first := (*s)[0]
	clear((*s)[:1])
	*s = (*s)[1:]
	return first
}
