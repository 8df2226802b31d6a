package consumer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/lifecycle"
	"github.com/delayq/delayq/internal/wait"
)

// republishFailureDelay keeps a message that the broker refuses from being retried in a tight loop.
const republishFailureDelay = time.Second

// returner ends the consumer's ownership of messages, with no caller waiting for
// the result. Its methods need the mutex.
type returner struct {
	state *sessionState
	link  *reconnect.Session
	acks  *transport.Acker

	// pendingReturnCount counts the unconfirmed copies that are due at once.
	// returnsConfirmed is signalled when it is 0.
	pendingReturnCount int
	returnsConfirmed   chan struct{}
	// deferredAckCount counts the acks that wait for a key record. deferredAcksSent is signalled when it is 0.
	deferredAckCount int
	deferredAcksSent chan struct{}
	// closing is set during a clean close, which waits for the copies.
	closing *sync.WaitGroup
}

// settleDeliveryTag acknowledges or requeues m, and frees its prefetch.
func (r *returner) settleDeliveryTag(m *bufferedMessage, requeue bool) {
	r.state.unackedCount--
	if m.consumer != nil {
		m.consumer.window.UnackedCount--
	}
	if r.state.quarantine.RecordSettlement(m.tag) {
		r.state.notifyWaiters()
	}
	r.acks.Add(m.tag, requeue)
}

func (r *returner) ackMessage(m *bufferedMessage) { r.settleDeliveryTag(m, false) }

// removeMessage acknowledges a message that leaves the queue permanently. For a key,
// the ack follows the record, or a crash could make a recovery deliver it again.
func (r *returner) removeMessage(m *bufferedMessage) {
	s := r.state
	if s.DeadLettered || !m.IsRecorded() {
		r.ackMessage(m)
		return
	}
	r.deferredAckCount++
	ack := func() {
		r.ackMessage(m)
		if r.deferredAckCount--; r.deferredAckCount == 0 {
			wait.Signal(r.deferredAcksSent)
		}
	}
	if !s.Republisher.RecordDone(&m.Envelope, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		ack()
		s.wakeControlLoop(s.now(), false)
	}) {
		ack()
	}
}

// awaitDeferredAcks takes the mutex. It returns when no ack waits for a key record, or after a timeout.
func (r *returner) awaitDeferredAcks() {
	for timeout := time.After(reconnect.CloseTimeout / 2); ; {
		r.state.mu.Lock()
		count := r.deferredAckCount
		r.state.mu.Unlock()
		if count == 0 {
			return
		}
		select {
		case <-r.deferredAcksSent:
		case <-timeout:
			return
		}
	}
}

func (r *returner) requeueMessage(m *bufferedMessage) {
	if !r.state.DeadLettered {
		r.state.cleanRequeues.RecordCleanRequeue(m.ID, m.history, m.requeueIsCounted)
	}
	r.state.lastRequeue = time.Now()
	r.state.flow.RecordReturn()
	r.settleDeliveryTag(m, true)
}

// returnToBroker requeues m with basic.nack. If m is modified, or a requeue would
// distort its crash count, it publishes a copy instead. It always requeues on the
// dead-letter queue and while the publisher is unavailable.
func (r *returner) returnToBroker(m *bufferedMessage) {
	switch names := r.state.Spec.Names; {
	case r.state.DeadLettered || (!m.modified && !m.history.NeedsCopy()) || !r.state.Republisher.IsAvailable():
		r.requeueMessage(m)
	case m.history.Quarantined:
		r.copyToQueue(m, names.Quarantine)
	default:
		r.copyToQueue(m, names.Ready)
	}
}

// copyToQueue moves m to the ready or quarantine queue, where its redelivery count is 0.
func (r *returner) copyToQueue(m *bufferedMessage, queue string) {
	message := m.Message
	message.LeaseExpiryCount = m.history.AddCrashes(m.LeaseExpiryCount)
	r.state.flow.RecordReturn()
	r.republishThenAck(m, true, func(ctx context.Context) error { return r.state.Republisher.PublishTo(ctx, queue, message) })
}

func (r *returner) deadLetterMessage(m *bufferedMessage, reason string) {
	r.republishThenAck(m, false, func(ctx context.Context) error {
		if err := r.state.Republisher.CheckKey(ctx, &m.Envelope); err != nil {
			return err
		}
		_, err := r.state.Republisher.Apply(ctx, m.Envelope, false, lifecycle.Decision{Action: lifecycle.ActionDeadLetter, Reason: reason})
		return err
	})
}

// republishThenAck acknowledges m once publish has stored its copy, or has
// returned delayq.ErrSuperseded. isReturn means that the copy is due at once.
func (r *returner) republishThenAck(m *bufferedMessage, isReturn bool, publish func(context.Context) error) {
	s, ctx := r.state, r.link.Ctx
	addPending := func(count int) {
		s.republishCount += count
		s.republishBytes += int64(count) * m.size
		if isReturn {
			r.pendingReturnCount += count
		}
	}
	run := func() {
		err := publish(ctx)
		failed := err != nil && !errors.Is(err, delayq.ErrSuperseded)
		if failed && ctx.Err() == nil {
			s.Log.Warn("delayq: cannot move a message, so it stays where it is", "id", m.ID, "error", err)
			wait.Sleep(ctx, republishFailureDelay)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		addPending(-1)
		if failed {
			r.requeueMessage(m)
		} else {
			r.ackMessage(m)
		}
		if r.pendingReturnCount == 0 {
			wait.Signal(r.returnsConfirmed)
		}
		s.wakeControlLoop(s.now(), false)
	}
	addPending(1)
	if r.closing != nil {
		ctx = r.link.ConnectionCtx
		r.closing.Go(run)
	} else if !r.link.Go(func() error { run(); return nil }) {
		addPending(-1) // the broker requeues it when the connection closes
	}
}

// hasPendingReturns reports whether copies that are due at once can still reach the broker.
func (r *returner) hasPendingReturns() bool {
	return r.pendingReturnCount > 0 && r.state.Republisher.IsAvailable()
}
