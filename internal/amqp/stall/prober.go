package stall

import (
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

const (
	// probePriority puts a probe ahead of the waiting messages, from RabbitMQ 4.0.
	probePriority = 9
	// arrivalDelay is long enough for most probes to arrive, which spares their queues a basic.get.
	arrivalDelay = 50 * time.Millisecond
	// maxHeldCount bounds the messages that expireProbe takes from one queue.
	maxHeldCount = 256
)

// prober sends the probes. A probe has an expiration of 0, so that it enters the
// dead-letter worker as soon as it is the first message of its queue.
type prober struct {
	cfg Config
	// routes holds the route of each TTL queue, by name. Its second routing key leads from
	// the exit exchange to the control stream, so a probe never reaches the ready queue.
	routes map[string]*topology.Route
}

func newProber(cfg Config) prober {
	spec, routes := cfg.Spec, map[string]*topology.Route{}
	headers := map[string]any{"CC": []any{spec.Names.NewRoute(spec.Names.Control).Key}}
	hasTTL := map[string]bool{}
	for _, q := range spec.Lazy.Queues {
		hasTTL[q.Name] = q.Args[amqp.QueueMessageTTLArg] != nil
	}
	for _, b := range spec.Lazy.Bindings {
		if hasTTL[b.To] && slices.Contains(spec.DelayQueues, b.To) {
			routes[b.To] = &topology.Route{Exchange: b.From, Key: b.Key, Headers: headers}
		}
	}
	return prober{cfg, routes}
}

// listTTLQueues returns the announced TTL queues. With native delay there are usually none.
func (p prober) listTTLQueues() []string {
	return slices.DeleteFunc(p.cfg.Control.TakeSnapshot().Queues, func(name string) bool { return p.routes[name] == nil })
}

// sendRound probes each announced TTL queue, and records which probes have entered a worker.
func (p prober) sendRound(s *reconnect.Session, round int64) error {
	log := p.cfg.Control
	names := p.listTTLQueues()
	if !hasPriorities(s.Conn.Version()) {
		// A probe would wait behind the queue's messages, and be counted with them.
		names = slices.DeleteFunc(names, func(name string) bool { return !isQueueEmpty(s.Conn, name) })
	}
	requests := make([]publisher.Request, len(names))
	for i, name := range names {
		record, route := wire.ControlRecord{Probes: map[string]wire.Probe{name: {Arrived: round}}}, p.routes[name]
		requests[i] = publisher.Request{To: route, Optional: true, Undecodable: &amqp.Publishing{
			Headers: route.Headers, Priority: probePriority, Expiration: "0", Body: record.Encode(),
		}}
	}
	if err := p.publish(s, requests...); err != nil { // a full queue rejects its probe
		p.cfg.Log.Debug("delayq: cannot probe every TTL queue", "error", err)
	}
	wait.Sleep(s.Ctx, arrivalDelay)
	if err := refreshLog(s, log); err != nil {
		return err
	}
	record := wire.ControlRecord{Probes: map[string]wire.Probe{}}
	for i, name := range names {
		if requests[i].IsConfirmed() && log.GetProbe(name).Arrived < round && expireProbe(s.Conn, name) {
			record.Probes[name] = wire.Probe{Expired: round}
		}
	}
	if len(record.Probes) == 0 {
		return nil
	}
	log.Apply(record)
	return p.publish(s, control.NewRequest(p.cfg.Spec.Names, record))
}

func (p prober) publish(s *reconnect.Session, requests ...publisher.Request) error {
	ctx, cancel := context.WithTimeout(s.Ctx, publishTimeout)
	defer cancel()
	return p.cfg.Publisher.Send(ctx, requests...)
}

// expireProbe reports whether a confirmed probe has certainly left the queue for its worker.
//
// Despite its priority, a probe is behind the requeued messages, and one time in three also
// behind one other message. So expireProbe takes those, and requeues them in order.
func expireProbe(conn transport.Conn, queue string) (hasExpired bool) {
	err := transport.WithChannel(conn, func(ch transport.Channel) error {
		var heldTags []uint64
		for !hasExpired && len(heldTags) < maxHeldCount {
			d, ok, err := ch.Get(queue, false)
			switch {
			case err != nil:
				return err
			case !ok:
				hasExpired = true
			case d.Priority == probePriority:
				if err := ch.Nack(d.DeliveryTag, false, false); err != nil {
					return err
				}
			default:
				heldTags = append(heldTags, d.DeliveryTag)
				hasExpired = !d.Redelivered && hasPriorities(conn.Version())
			}
		}
		if len(heldTags) == 0 {
			return nil
		}
		return ch.Nack(heldTags[len(heldTags)-1], true, true)
	})
	return hasExpired && err == nil
}

func isQueueEmpty(conn transport.Conn, queue string) bool {
	var count int
	err := transport.WithChannel(conn, func(ch transport.Channel) (err error) {
		count, err = transport.CountMessages(ch, queue)
		return err
	})
	return err == nil && count == 0
}

// hasPriorities reports whether the quorum queues of a broker version have priorities.
func hasPriorities(version string) bool {
	var major int
	_, err := fmt.Sscanf(version, "%d.", &major)
	return err == nil && major >= 4
}
