package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/lease"
	"github.com/delayq/delayq/internal/lifecycle"
)

// leaseState is the consumer's side of a lease.
type leaseState struct {
	message *bufferedMessage
	// settling means that a settlement is waiting for the broker, and owns the message.
	settling bool
}

// leasedDelivery is the caller's side of a lease. It alone refers to a dead
// letter's content, so that one that the caller skips and drops occupies no memory.
type leasedDelivery struct {
	delivery delayq.Delivery
	manager  *leaseManager
	lease    *lease.Lease[leaseState]
	message  *bufferedMessage
}

// fillDelivery copies the body, so that a handler cannot change a later attempt. It needs no mutex.
func (d *leasedDelivery) fillDelivery() *delayq.Delivery {
	m, out := d.message, &d.delivery
	out.Job = m.ToJob()
	if d.manager.state.DeadLettered {
		out.DeadLetteredAt = m.GetDeadLetterTime()
	}
	out.DeadLettered, out.Reason, out.Settler = d.manager.state.DeadLettered, m.Reason, d
	return out
}

// DiscardContent leaves a dead letter only its lease record.
func (d *leasedDelivery) DiscardContent() { d.message = d.lease.Value.message }

func (d *leasedDelivery) Settle(ctx context.Context, o delayq.Outcome) error {
	if d.message.contentDropped && o.Verb != delayq.VerbAck && o.Verb != delayq.VerbRelease {
		return fmt.Errorf("%w: only Ack and Release may follow DiscardContent", delayq.ErrInvalid)
	}
	return d.manager.settleLease(ctx, d.lease, d.message, o)
}

// leaseManager applies the decisions of package lifecycle to leases.
type leaseManager struct {
	state    *sessionState
	link     *reconnect.Session
	returner *returner
}

// acquireLease needs the mutex.
func (g *leaseManager) acquireLease(m *bufferedMessage, now int64) *leasedDelivery {
	s, l := g.state, &lease.Lease[leaseState]{Value: leaseState{message: m}}
	if s.DeadLettered {
		l.Value.message = &bufferedMessage{tag: m.tag, consumer: m.consumer, deliverAt: m.deliverAt, contentDropped: true}
	}
	s.leases.Add(l, now+int64(s.Spec.Config.AckTimeout))
	s.flow.RecordReceive(now)
	s.quarantine.RecordLease(m.tag, m.history, m.LeaseExpiryCount, now)
	return &leasedDelivery{manager: g, lease: l, message: m}
}

func (g *leaseManager) expireLeases() {
	s := g.state
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	for l := s.leases.PopExpired(now); l != nil; l = s.leases.PopExpired(now) {
		if !l.Value.settling {
			g.handleLeaseExpiry(l.Value.message)
		}
	}
}

func (g *leaseManager) handleLeaseExpiry(m *bufferedMessage) {
	before := m.history.AddCrashes(m.LeaseExpiryCount)
	d := lifecycle.DecideExpiry(lifecycle.State{ExpiryCount: before, DeadLettered: g.state.DeadLettered})
	if d.ExpiryCount != before {
		m.LeaseExpiryCount, m.modified = m.LeaseExpiryCount+d.ExpiryCount-before, true
	}
	if d.Action == lifecycle.ActionDeadLetter {
		g.returner.deadLetterMessage(m, d.Reason)
	} else {
		g.releaseMessage(m)
	}
}

// releaseMessage keeps m's position among the due messages in the buffer. If there
// are none, m returns to the broker, where another consumer may be waiting.
func (g *leaseManager) releaseMessage(m *bufferedMessage) {
	s := g.state
	if now := s.now(); s.buffer.getNextDue() > now || m.history.Quarantined || m.contentDropped {
		s.flow.RecordRelease(m.deliverAt)
		g.returner.returnToBroker(m)
	} else {
		m.arrived = now
		s.buffer.push(m)
	}
	s.notifyWaiters()
}

func (g *leaseManager) settleLease(ctx context.Context, l *lease.Lease[leaseState], m *bufferedMessage, o delayq.Outcome) error {
	s := g.state
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	state := lifecycle.State{
		Due: m.Due, Attempt: m.Attempt, ExpiryCount: m.history.AddCrashes(m.LeaseExpiryCount), DeadLettered: s.DeadLettered,
		LeaseEnded: !l.IsActive(now) || g.link.Ctx.Err() != nil, HandleClosed: s.closed,
	}
	d := lifecycle.DecideSettlement(state, o, now)
	if d.Action == lifecycle.ActionNone {
		return d.Err
	}
	defer func() { s.wakeControlLoop(now, false) }()

	if d.Action != lifecycle.ActionRemove {
		var err error
		l.Value.settling = true
		s.mu.Unlock()
		d, err = g.persistOutcome(ctx, m, state, o, now)
		s.mu.Lock()
		l.Value.settling, now = false, s.now()
		if err != nil {
			if !l.IsListed() && g.link.Ctx.Err() == nil { // it expired meanwhile
				g.handleLeaseExpiry(m)
			}
			return s.Connections.DescribeTimeout(err)
		}
	}
	if s.leases.Remove(l); d.Action != lifecycle.ActionRequeue {
		s.settledCount++
	}
	switch d.Action {
	case lifecycle.ActionRequeue:
		if g.link.Ctx.Err() == nil {
			g.releaseMessage(m)
		}
	case lifecycle.ActionRemove:
		s.settled.add(m)
		g.returner.removeMessage(m)
	default:
		s.settled.add(m)
		g.returner.ackMessage(m)
	}
	return d.Err
}

// persistOutcome does the part of a settlement that waits for the broker, and
// returns the decision that took effect. It runs without the mutex.
func (g *leaseManager) persistOutcome(ctx context.Context, m *bufferedMessage, state lifecycle.State, o delayq.Outcome, now int64) (d lifecycle.Decision, err error) {
	if lifecycle.DependsOnKey(state.DeadLettered, o.Verb) {
		err = g.state.Republisher.CheckKey(ctx, &m.Envelope)
	}
	if d = lifecycle.DecideSettlement(state, o, now); err == nil && d.Action != lifecycle.ActionRequeue {
		d, err = g.state.Republisher.Apply(ctx, m.Envelope, state.DeadLettered, d)
	}
	if state.Superseded = errors.Is(err, delayq.ErrSuperseded); state.Superseded {
		return lifecycle.DecideSettlement(state, o, now), nil
	}
	return d, err
}
