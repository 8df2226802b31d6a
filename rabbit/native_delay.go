package rabbit

import (
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

const (
	// deliveryTimeHeader holds the Unix millisecond before which a quorum queue does not deliver a
	// message. A broker without native delay ignores it.
	deliveryTimeHeader = "x-opt-delivery-time"
	// nativeMargin is the interval between a message's release and its due time, for a delay of at least twice that.
	nativeMargin = time.Second
	// nativeTickInterval is the granularity of release times. Each one costs the broker a Raft command.
	nativeTickInterval = 100 * time.Millisecond

	// maxClockLag is how far the broker's clock may be behind this one, because the broker compares
	// deliveryTimeHeader with its own clock.
	maxClockLag = nativeMargin / 2
	// probeDelay exceeds probeTTL, so that a delayed probe message expires and is never delivered.
	probeDelay, probeTTL = time.Minute, 30 * time.Second
)

// nativeDelay is the topology.NativeDelay that delays a message in the ready queue itself.
type nativeDelay struct {
	names topology.Names
	// provisioned selects the provisioned probe queue instead of a temporary one.
	provisioned bool

	mu sync.Mutex
	// resultsByVersion lets a reconnect skip the probe, unless the broker has been upgraded.
	resultsByVersion map[string]bool
}

// SelectRoute returns nil only for a delay that is too short for any TTL queue.
func (n *nativeDelay) SelectRoute(now, due time.Time) *topology.Route {
	if due.Sub(now) < tickInterval+earlyMargin/2 {
		return nil
	}
	// The release time must still be in the future on arrival, or every released message would overtake this one.
	releaseTime := due.Add(-min(nativeMargin, due.Sub(now)/2)).Truncate(nativeTickInterval)
	route := n.names.NewRoute(n.names.Ready)
	route.Headers = map[string]any{deliveryTimeHeader: releaseTime.UnixMilli()}
	return route
}

func (n *nativeDelay) Probe(conn transport.Conn, clk clock.Clock) (isAvailable bool, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if isAvailable, isCached := n.resultsByVersion[conn.Version()]; isCached {
		return isAvailable, nil
	}
	err = transport.WithChannel(conn, func(ch transport.Channel) error {
		if n.provisioned {
			isAvailable, err = probeQueue(ch, clk, newProbeTopology(n.names, topology.DelayProbeKind).Bindings[0])
			return err
		}
		temporary := newProbeTopology(n.names, topology.DelayProbeKind+"-"+rand.Text()[:8])
		temporary.Queues[0].Args["x-expires"] = time.Minute.Milliseconds() // in case this process exits first
		if err := temporary.Declare(ch); err != nil {
			return err
		}
		isAvailable, err = probeQueue(ch, clk, temporary.Bindings[0])
		_, _ = ch.QueueDelete(temporary.Queues[0].Name, false, false, false) // x-expires covers a failure
		return err
	})
	if err != nil {
		return false, err
	}
	n.resultsByVersion[conn.Version()] = isAvailable
	return isAvailable, nil
}

func newProbeTopology(names topology.Names, kind string) transport.Topology {
	name := names.FormatName(kind)
	return transport.Topology{
		Queues:   []transport.Queue{{Name: name, Args: amqp.Table{"x-queue-type": "quorum", "x-message-ttl": probeTTL.Milliseconds()}}},
		Bindings: []transport.Binding{names.NewBinding(name)},
	}
}

// probeQueue publishes a future message and a past one, and tries to get two messages. It gets two
// from a broker without native delay, none from one whose clock lags, and otherwise one.
//
// Handles can share the queue. Each takes no more than it has published, so without native delay
// each still gets two.
func probeQueue(ch transport.Channel, clk clock.Clock, to transport.Binding) (isAvailable bool, err error) {
	offsets := []time.Duration{probeDelay, -maxClockLag}
	if err := ch.Confirm(false); err != nil {
		return false, err
	}
	confirms := ch.NotifyPublish(make(chan amqp.Confirmation, len(offsets)))
	for _, offset := range offsets {
		headers := amqp.Table{deliveryTimeHeader: clk.Now().Add(offset).UnixMilli()}
		if err := ch.Publish(to.From, to.Key, false, false, amqp.Publishing{Headers: headers}); err != nil {
			return false, err
		}
	}
	for range offsets {
		if !(<-confirms).Ack {
			return false, errors.New("the broker did not confirm a probe message")
		}
	}
	receivedCount := 0
	for range offsets {
		_, ok, err := ch.Get(to.To, true)
		if err != nil {
			return false, err
		} else if ok {
			receivedCount++
		}
	}
	return receivedCount == 1, nil
}
