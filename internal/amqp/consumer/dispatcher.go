package consumer

import (
	"cmp"
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/flowcontrol"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/quarantine"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/duequeue"
	"github.com/delayq/delayq/internal/lifecycle"
	"github.com/delayq/delayq/internal/wait"
)

const (
	// keySyncTimeout is how long unkeyed messages wait for a key sync.
	keySyncTimeout = int64(500 * time.Millisecond)
	// overdueSyncTimeout replaces it for a message that may have been recovered, while the key stream has no fault.
	overdueSyncTimeout = int64(10 * time.Second)
	// maxUncheckedLateness is how late an unkeyed message is delivered without a key sync.
	// One that is later may have been recovered.
	maxUncheckedLateness = int64(time.Second)
)

// dispatcher moves messages into and out of the prefetch buffer.
type dispatcher struct {
	state    *sessionState
	returner *returner
	// hasAdvanced means that the last messages dequeued were schedules, due from firstAdvancedDue.
	// Flow control is told only after the last of them, so that they advance concurrently.
	hasAdvanced      bool
	firstAdvancedDue int64
}

// handleDelivery buffers or reroutes a message from the broker. It takes the mutex.
func (p *dispatcher) handleDelivery(d *amqp.Delivery, from *amqpConsumer, quarantined bool) {
	s := p.state
	now := s.now()
	m := &bufferedMessage{
		Message: wire.DecodeDelivery(d, now), arrived: now, size: int64(len(d.Body)) + messageOverhead,
		tag: d.DeliveryTag, consumer: from, requeueIsCounted: transport.IsRequeueCounted(d),
		history: quarantine.History{Quarantined: quarantined, RedeliveryCount: transport.GetRedeliveryCount(d)},
	}
	if m.deliverAt = m.Due; s.DeadLettered {
		m.deliverAt = duequeue.MinTime
	} else if m.IsRecorded() {
		m.syncCount = s.Keys.SyncCount(&m.Envelope)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.unackedCount++
	s.lastRequeue = time.Time{}
	if s.flow.RecordArrival(from.getWindow(), quarantined, m.size, m.deliverAt, now) {
		wait.Signal(from.filled)
	}
	m.history.SuspectedCrashCount = s.cleanRequeues.TakeCrashCount(m.ID, m.history.RedeliveryCount)
	if s.DeadLettered || !p.routeUndeliverable(m, now) {
		p.bufferMessage(m)
	}
	s.wakeControlLoop(now, false)
}

// routeUndeliverable disposes of m and returns true, if m must not be delivered from this buffer.
func (p *dispatcher) routeUndeliverable(m *bufferedMessage, now int64) bool {
	s, names := p.state, &p.state.Spec.Names
	redelivery := lifecycle.DecideRedelivery(lifecycle.State{ExpiryCount: m.history.AddCrashes(m.LeaseExpiryCount)})
	switch {
	case m.Undecodable != nil:
		p.returner.republishThenAck(m, false, func(ctx context.Context) error { return s.Republisher.PublishTo(ctx, names.Dead, m.Message) })
	case s.settled.contains(m): // its key record may not be confirmed yet
		p.returner.removeMessage(m)
	case m.Due > now+int64(topology.MaxEarly):
		p.returner.republishThenAck(m, false, func(ctx context.Context) error { return s.Republisher.RepublishEarly(ctx, m.Envelope) })
	case m.Cron != "": // a schedule is never leased, so it has caused no crash
		return false
	case redelivery.Action == lifecycle.ActionDeadLetter:
		p.returner.deadLetterMessage(m, redelivery.Reason)
	case !m.history.NeedsQuarantine() || !s.Republisher.IsAvailable():
		return false
	case m.Due > now: // it has never been leased, so it has caused no crash
		p.returner.copyToQueue(m, names.Ready)
	default:
		p.returner.copyToQueue(m, names.Quarantine)
	}
	return true
}

func (p *dispatcher) bufferMessage(m *bufferedMessage) {
	s := p.state
	if s.flow.ExceedsMaxBytes(s.countBytes()) {
		p.returner.returnToBroker(m)
		return
	}
	if m.history.Quarantined {
		s.quarantine.RecordArrival(m.tag)
	}
	queue := s.buffer.selectQueue(m)
	if m.deliverAt < queue.getHead().Due {
		s.notifyWaiters()
	}
	queue.push(m)
}

// waitCondition is why no message can be leased.
type waitCondition struct {
	// until is when to check again.
	until int64
	// syncPending means that a due keyed message waits for a key sync, and
	// syncTimedOut that it has waited for longer than keySyncTimeout.
	syncPending, syncTimedOut bool
	// exclusive means that a quarantined message suspends all other deliveries.
	exclusive bool
	// err is a refusal of the key stream, which blocks a due keyed message.
	err error
}

// dequeueDueMessage removes the next message that may be leased now. It needs the mutex.
func (p *dispatcher) dequeueDueMessage(now int64) (*bufferedMessage, waitCondition) {
	s := p.state
	if now < s.quarantine.ExclusiveUntil {
		return nil, waitCondition{until: s.quarantine.ExclusiveUntil, exclusive: true}
	}
	for {
		if p.hasAdvanced {
			if next := s.buffer.peek(); next == nil || next.Cron == "" {
				s.flow.RecordRelease(p.firstAdvancedDue) // the occurrences may precede next
				p.hasAdvanced = false
			}
		}
		snapshot := s.takeSnapshot()
		if s.flow.MustAwaitFetch(snapshot, now) {
			return nil, waitCondition{until: duequeue.Never}
		}
		condition := waitCondition{until: snapshot.NextDue()}
		unkeyedIsDue, keyed := snapshot.Unkeyed.Due <= now, s.buffer.keyed.peek()
		if snapshot.Keyed.Due <= now && (!unkeyedIsDue || keyed.isBefore(s.buffer.unkeyed.peek())) {
			key := s.Keys.ResolveKeyState(&keyed.Envelope, keyed.syncCount, keyed.Due)
			if !key.Pending {
				if m := p.dequeueResolvedMessage(&s.buffer.keyed, key.State); m != nil {
					return m, condition
				}
				continue
			}
			if syncWait, mustWait := getSyncWait(key, now, keySyncTimeout); mustWait {
				return nil, syncWait
			}
			s.flow.RecordKeySyncTimeout(now)
			condition = waitCondition{until: min(snapshot.Unkeyed.Due, now+flowcontrol.StallTimeout/2), syncPending: true, syncTimedOut: true, err: key.Err}
		}
		if !unkeyedIsDue {
			return nil, condition
		}
		var key keyindex.Resolution
		if m := s.buffer.unkeyed.peek(); !s.DeadLettered && m.IsRecorded() && now-m.Due > maxUncheckedLateness {
			key = s.Keys.ResolveKeyState(&m.Envelope, m.syncCount, m.Due)
		}
		timeout := keySyncTimeout
		if key.Pending && !s.Keys.HasFault() {
			timeout = overdueSyncTimeout
		}
		if syncWait, mustWait := getSyncWait(key, now, timeout); mustWait {
			return nil, syncWait
		}
		if m := p.dequeueResolvedMessage(&s.buffer.unkeyed, cmp.Or(key.State, keyindex.Live)); m != nil {
			return m, condition
		}
	}
}

// getSyncWait reports whether unkeyed messages must still wait for key. The caller checks again
// within keySyncTimeout, because a fault can shorten timeout.
func getSyncWait(key keyindex.Resolution, now, timeout int64) (_ waitCondition, mustWait bool) {
	deadline := key.SyncStart + timeout
	return waitCondition{until: min(deadline, now+keySyncTimeout), syncPending: true}, key.Pending && key.Err == nil && now < deadline
}

// dequeueResolvedMessage returns the first message of q if it is live, and otherwise disposes of it.
func (p *dispatcher) dequeueResolvedMessage(q *dueQueue, state keyindex.State) *bufferedMessage {
	m := p.popUnique(q)
	switch {
	case m != nil && m.Cron != "" && state == keyindex.Live && !p.state.DeadLettered:
		p.advanceSchedule(m)
	case m == nil || state == keyindex.Live:
		return m
	case state == keyindex.Unknown:
		p.returner.deadLetterMessage(m, keyindex.ReasonNoRecord)
	case state == keyindex.Superseded:
		p.returner.removeMessage(m)
	default:
		p.returner.ackMessage(m)
	}
	return nil
}

// advanceSchedule starts the advance of m, whose occurrence then arrives through the ready queue.
func (p *dispatcher) advanceSchedule(m *bufferedMessage) {
	if !p.hasAdvanced {
		p.hasAdvanced, p.firstAdvancedDue = true, m.Due
	}
	p.state.flow.RecordReturn()
	p.returner.republishThenAck(m, true, func(ctx context.Context) error { return p.state.Republisher.AdvanceSchedule(ctx, m.Envelope) })
}

// popUnique pops the first message and acknowledges its duplicates, which sort
// next to it. It returns nil if that message is itself a duplicate.
func (p *dispatcher) popUnique(q *dueQueue) *bufferedMessage {
	m := q.pop()
	for next := q.peek(); next != nil && next.isDuplicateOf(m); next = q.peek() {
		p.returner.ackMessage(q.pop())
	}
	if p.state.settled.contains(m) {
		p.returner.removeMessage(m)
		return nil
	}
	return m
}
