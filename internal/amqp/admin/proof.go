package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/keystream"
	"github.com/delayq/delayq/internal/amqp/restore"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/management"
)

// InUseError means that Destroy deleted nothing, because messages may remain.
type InUseError struct {
	Reason string
	// NeedsManagement is set if a management URL could complete the proof.
	NeedsManagement bool
}

// Error returns the reason.
func (e *InUseError) Error() string { return "messages may remain: " + e.Reason }

func newInUseError(format string, args ...any) *InUseError {
	return &InUseError{Reason: fmt.Sprintf(format, args...)}
}

const (
	// probeCount is how many consumers mark a statistics sample as fresh. It is
	// more than a receiver leaves in an earlier sample.
	probeCount             = 3
	statisticsPollInterval = 500 * time.Millisecond
)

// emptinessProof shows that a queue's objects hold no message. A passive declare
// alone cannot. It reports 0 messages and 0 consumers if a quorum queue has no
// leader or takes over 250 ms, and it omits natively delayed messages and what the
// dead-letter worker holds.
//
// So the proof attaches probe consumers to each quorum queue. They receive any
// message that is ready or that moves between queues meanwhile. A passive declare
// that counts exactly them is a real answer, and shows that no other channel holds
// a message. A management sample that counts them was taken after they attached,
// so its counts of those two are current.
type emptinessProof struct {
	*Queue
	inventory *inventory
	found     *objectStates
	conn      transport.Conn
	clock     clock.Clock
}

// probedQueue is a quorum queue and its probe consumers, by consumer tag.
type probedQueue struct {
	transport.Queue
	consumers map[string]<-chan amqp.Delivery
}

func (p *emptinessProof) verifyEmpty(ctx context.Context) error {
	if err := p.checkCounts(); err != nil {
		return err
	}
	var queues []*probedQueue
	for _, name := range p.found.Queues {
		if queue := p.findQueue(name); queue.Args["x-queue-type"] == "quorum" {
			queues = append(queues, &probedQueue{queue, map[string]<-chan amqp.Delivery{}})
		}
	}
	samples, err := p.readInitialSamples(ctx, queues)
	if err != nil {
		return err
	}
	// Closing the channel requeues whatever a probe received.
	return transport.WithChannel(p.conn, func(ch transport.Channel) error {
		for _, queue := range queues {
			if err := queue.attachProbes(ch, samples[queue.Name]); err != nil {
				return err
			}
		}
		if err := p.checkPlugin(ctx); err != nil {
			return err
		}
		if err := p.checkDeadLetterWorkers(ctx, queues); err != nil {
			return err
		}
		if err := p.checkOverflow(); err != nil {
			return err
		}
		if err := p.checkKeyStream(); err != nil {
			return err
		}
		for _, queue := range queues {
			if err := queue.verifyProbes(ch); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *emptinessProof) findQueue(name string) transport.Queue {
	return p.inventory.Queues[slices.IndexFunc(p.inventory.Queues, func(queue transport.Queue) bool { return queue.Name == name })]
}

// checkCounts returns an *InUseError based on passive declares, before a probe can affect a queue in
// use.
func (p *emptinessProof) checkCounts() error {
	var waiting, ready, dead, consumers int
	for _, name := range p.found.Queues {
		state := p.found.state[name]
		consumers += state.Consumers
		switch queue := p.findQueue(name); {
		case queue.Transient, queue.Args["x-queue-type"] == "stream": // their counts are not of pending messages
		case slices.Contains(p.inventory.ready, name):
			ready += state.Messages
		case slices.Contains(p.inventory.dead, name):
			dead += state.Messages
		default:
			waiting += state.Messages
		}
	}
	var reasons []string
	if waiting+ready+dead > 0 {
		reasons = append(reasons, fmt.Sprintf("%d waiting, %d ready and %d dead, counting any that were cancelled, replaced or rescheduled", waiting, ready, dead))
	}
	if consumers > 0 {
		reasons = append(reasons, "a receiver is connected, and may hold unacknowledged messages")
	}
	if p.management == nil && len(p.listDelayedExchanges()) > 0 {
		reasons = append(reasons, "the plugin does not report its message count over AMQP")
	}
	if len(reasons) > 0 {
		return &InUseError{Reason: strings.Join(reasons, "; "), NeedsManagement: waiting+ready+dead+consumers == 0}
	}
	return p.checkOverflow()
}

func (p *emptinessProof) checkOverflow() error {
	if !slices.Contains(p.found.Queues, p.Names.Overflow) {
		return nil
	}
	live, dead, err := restore.CountOverflow(p.conn, p.QueueSpec)
	if err == nil && live+dead > 0 {
		return newInUseError("the overflow stream holds %d ready and %d dead", live, dead)
	}
	return err
}

// checkKeyStream finds the messages that the broker has lost, and that a receiver would recover.
func (p *emptinessProof) checkKeyStream() error {
	if !slices.Contains(p.found.Queues, p.Names.Keys) {
		return nil
	}
	count, err := keystream.CountLiveTokens(p.conn, p.Names)
	if err == nil && count > 0 {
		return newInUseError("the key stream holds %d that a receiver would recover", count)
	}
	return err
}

func (p *emptinessProof) readInitialSamples(ctx context.Context, queues []*probedQueue) (map[string]management.Queue, error) {
	if p.management != nil {
		return p.management.ListQueues(ctx)
	}
	for _, queue := range queues {
		if hasDeadLetterWorker(queue.Args) {
			err := newInUseError("AMQP does not count natively delayed messages, or what the broker's dead-letter worker holds for queues such as %q, "+
				"where messages can stay for minutes after a restart", queue.Name)
			err.NeedsManagement = true
			return nil, err
		}
	}
	return map[string]management.Queue{}, nil
}

func (p *emptinessProof) listDelayedExchanges() (names []string) {
	for _, exchange := range p.inventory.Exchanges {
		if exchange.Kind == delayedKind && slices.Contains(p.found.Exchanges, exchange.Name) {
			names = append(names, exchange.Name)
		}
	}
	return names
}

func (p *emptinessProof) checkPlugin(ctx context.Context) error {
	for _, name := range p.listDelayedExchanges() {
		switch delayed, err := p.management.CountDelayed(ctx, name); {
		case err != nil:
			return err
		case delayed == nil:
			return newInUseError("the plugin reports its message count only on a single node with statistics enabled")
		case *delayed > 0:
			return newInUseError("the plugin holds %d", *delayed)
		}
	}
	return nil
}

// checkDeadLetterWorkers waits for a fresh sample of each queue that has such a worker, which includes the ready queue.
func (p *emptinessProof) checkDeadLetterWorkers(ctx context.Context, queues []*probedQueue) error {
	pending := slices.DeleteFunc(slices.Clone(queues), func(queue *probedQueue) bool { return !hasDeadLetterWorker(queue.Args) })
	for len(pending) > 0 {
		select {
		case <-p.clock.After(statisticsPollInterval):
		case <-ctx.Done():
		}
		samples, err := p.management.ListQueues(ctx)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return newInUseError("the management API had no current statistics for %q before the timeout", pending[0].Name)
		} else if err != nil {
			return err
		}
		var stale []*probedQueue
		for _, queue := range pending {
			switch sample := samples[queue.Name]; {
			case sample.DeadLettering == nil || !hasConsumerCount(sample, len(queue.consumers)):
				stale = append(stale, queue)
			case sample.Delayed != nil && *sample.Delayed > 0:
				return newInUseError("%q holds %d waiting, counting any that were cancelled, replaced or rescheduled", queue.Name, *sample.Delayed)
			case *sample.DeadLettering > 0:
				return newInUseError("the broker's dead-letter worker holds %d for %q, and retries every 3 minutes", *sample.DeadLettering, queue.Name)
			}
		}
		pending = stale
	}
	return nil
}

func hasConsumerCount(sample management.Queue, expected int) bool {
	return sample.Consumers != nil && *sample.Consumers == expected
}

// attachProbes starts a number of consumers that differs from the number in the previous sample.
func (q *probedQueue) attachProbes(ch transport.Channel, previous management.Queue) error {
	consumerCount := probeCount
	if hasConsumerCount(previous, consumerCount) {
		consumerCount++
	}
	if err := ch.Qos(1, 0, false); err != nil {
		return err
	}
	for i := range consumerCount {
		tag := strconv.Itoa(i) + q.Name
		deliveries, err := ch.Consume(q.Name, tag, false, false, false, false, nil)
		if err != nil {
			return fmt.Errorf("consume from %q: %w", q.Name, err)
		}
		q.consumers[tag] = deliveries
	}
	return nil
}

// verifyProbes cancels the probes, and returns nil if the queue is empty and has no other consumer.
func (q *probedQueue) verifyProbes(ch transport.Channel) error {
	state, err := ch.QueueDeclarePassive(q.Name, true, false, false, false, nil)
	if err != nil {
		return fmt.Errorf("count %q: %w", q.Name, err)
	}
	for tag, deliveries := range q.consumers {
		if err := ch.Cancel(tag, false); err != nil {
			return fmt.Errorf("cancel a consumer of %q: %w", q.Name, err)
		}
		for range deliveries {
			state.Messages++
		}
	}
	switch {
	case state.Messages > 0:
		return newInUseError("%q holds at least %d", q.Name, state.Messages)
	case state.Consumers == 0:
		return newInUseError("%q has no leader or did not answer in time; try again", q.Name)
	case state.Consumers > len(q.consumers):
		return newInUseError("a receiver is connected to %q, and may hold unacknowledged messages", q.Name)
	}
	return nil
}
