// Package consumer receives from the ready queue or the dead-letter queue. It
// buffers each message, unacknowledged, until it is due, and leases it to a caller.
//
// Its types form layers, and each calls only those listed after it:
//
//	Consumer         blocks callers, and replaces the session on each connection
//	session          runs the control loop that package flowcontrol plans
//	backlogFetcher   fetches and sorts what is already queued
//	subscriptions    starts and cancels AMQP consumers
//	dispatcher       buffers arriving messages, and dequeues due ones
//	leaseManager     starts, expires and settles leases
//	returner         acknowledges, requeues and republishes
//	sessionState     the data of one connection, under the one mutex
package consumer

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/duequeue"
	"github.com/delayq/delayq/internal/lifecycle"
)

// KeyResolver reports whether a keyed message is still live. Only AwaitKeyState blocks.
type KeyResolver interface {
	// SyncCount returns a count that only a later sync exceeds.
	SyncCount(e *wire.Envelope) uint64
	// ResolveKeyState returns e's state as of a sync after syncCount that started at or after notBefore.
	ResolveKeyState(e *wire.Envelope, syncCount uint64, notBefore int64) keyindex.Resolution
	// AwaitKeyState returns e's state, counting every record confirmed before the call.
	AwaitKeyState(ctx context.Context, e *wire.Envelope) (keyindex.State, error)
	// HasFault reports whether records cannot be appended or read now.
	HasFault() bool
}

// Republisher stores copies of messages. Its methods return delayq.ErrSuperseded,
// and store nothing, if they find that the message was cancelled or replaced.
type Republisher interface {
	// IsAvailable reports whether a publish can be confirmed now.
	IsAvailable() bool
	// CheckKey only looks for that error.
	CheckKey(ctx context.Context, e *wire.Envelope) error
	// RecordDone records, without blocking, that e has left the queue.
	// It reports whether it will call onConfirmed, on another goroutine, once that is stored.
	RecordDone(e *wire.Envelope, onConfirmed func()) bool
	// Apply stores the result of a retry, redrive or dead-lettering, and returns the decision that took effect.
	Apply(ctx context.Context, e wire.Envelope, deadLettered bool, d lifecycle.Decision) (lifecycle.Decision, error)
	// AdvanceSchedule replaces a due message that has a Cron with its occurrence and its successor.
	AdvanceSchedule(ctx context.Context, e wire.Envelope) error
	// RepublishEarly delays a message again that has arrived long before its due time.
	RepublishEarly(ctx context.Context, e wire.Envelope) error
	// PublishTo stores a message in one of the ready, quarantine and dead-letter queues.
	PublishTo(ctx context.Context, queue string, m wire.Message) error
}

// Config holds a Consumer's settings and collaborators.
type Config struct {
	Spec *topology.QueueSpec
	// DeadLettered selects the dead-letter queue.
	DeadLettered bool
	Clock        clock.Clock
	Log          *slog.Logger
	Keys         KeyResolver
	Republisher  Republisher
	Connections  *reconnect.Group
}

// Consumer is the callers' side of one queue. It connects on the first receive.
type Consumer struct {
	shared     *sharedState
	connection *reconnect.Connection

	// These are guarded by shared.mu. session is nil while there is no connection,
	// and permanentErr is a failure that reconnecting cannot fix.
	session      *session
	permanentErr error
}

// New returns a Consumer that has not connected.
func New(cfg Config) *Consumer {
	c, role := &Consumer{shared: &sharedState{Config: cfg}}, "receive"
	if cfg.DeadLettered {
		role = "receive dead"
	}
	c.connection = cfg.Connections.NewConnection(role, c.startSession, c.endSession)
	return c
}

// Receive blocks until a message is due.
func (c *Consumer) Receive(ctx context.Context) (*delayq.Delivery, error) {
	return c.receive(ctx, &c.shared.receiveWaiters, func(s *sessionState, _ waitCondition) error {
		s.flow.EnableConsumers()
		return nil
	})
}

// TryReceive returns delayq.ErrEmpty once a backlog fetch has shown that nothing is due.
func (c *Consumer) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	var asked *sessionState
	var fetchCount uint64
	return c.receive(ctx, &c.shared.tryReceiveWaiters, func(s *sessionState, w waitCondition) error {
		if asked != s {
			asked, fetchCount = s, s.flow.StartedFetchCount()
		}
		switch {
		case !w.exclusive && !s.flow.IsConfirmedEmpty(s.takeSnapshot(), fetchCount, w.syncPending, w.syncTimedOut):
			return nil
		case s.flow.ReachedMaxUnacked(s.unackedCount) && s.leases.Len() == s.unackedCount:
			return fmt.Errorf("delayq: cannot fetch more while %d deliveries are unsettled (max_unacked=%d)", s.unackedCount, s.Spec.Config.MaxUnacked)
		}
		return delayq.ErrEmpty
	})
}

// receive waits on waiters for a message. While there is none, onEmpty asks for
// more, or ends the wait with an error.
func (c *Consumer) receive(ctx context.Context, waiters *duequeue.DeadlineCond, onEmpty func(*sessionState, waitCondition) error) (*delayq.Delivery, error) {
	c.connection.Start()
	d, err := c.awaitLease(ctx, waiters, onEmpty)
	if err != nil {
		return nil, err
	}
	return d.fillDelivery(), nil
}

func (c *Consumer) awaitLease(ctx context.Context, waiters *duequeue.DeadlineCond, onEmpty func(*sessionState, waitCondition) error) (*leasedDelivery, error) {
	shared := c.shared
	shared.mu.Lock()
	defer shared.mu.Unlock()
	for {
		if shared.closed {
			return nil, delayq.ErrClosed
		}
		if c.permanentErr != nil {
			return nil, c.permanentErr
		}
		until := int64(duequeue.Never)
		if s := c.session; s != nil {
			now := shared.now()
			m, condition := s.dispatcher.dequeueDueMessage(now)
			if m != nil {
				d := s.leaseManager.acquireLease(m, now)
				shared.notifyWaiters()
				s.state.wakeControlLoop(now, false)
				return d, nil
			}
			if condition.err != nil {
				return nil, condition.err
			}
			if err := onEmpty(s.state, condition); err != nil {
				return nil, err
			}
			s.state.wakeControlLoop(now, waiters == &shared.receiveWaiters)
			until = condition.until
		}
		if err := waiters.Wait(ctx, &shared.mu, shared.Clock, until); err != nil {
			return nil, err
		}
	}
}

// WakeWaiters makes blocked callers check again, as after a key sync.
func (c *Consumer) WakeWaiters() {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	c.shared.notifyWaiters()
}

// HasWaiters reports whether a caller is blocked in Receive.
func (c *Consumer) HasWaiters() bool {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	return c.shared.receiveWaiters.WaiterCount() > 0
}

// LastRequeueTime returns the real time of the last requeue, or the zero time if a message has arrived since.
func (c *Consumer) LastRequeueTime() time.Time {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	return c.shared.lastRequeue
}

// GetLocalStats counts the buffered and leased messages, which the broker's counts leave out.
func (c *Consumer) GetLocalStats() (stats delayq.Stats) {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	if s := c.session; s != nil {
		stats.Waiting, stats.Ready = s.state.buffer.countMessages(c.shared.now())
		stats.InFlight = s.state.leases.Len()
		if m := s.state.buffer.unkeyed.peek(); m != nil && m.deliverAt <= c.shared.now() {
			stats.OldestOverdue = time.Unix(0, m.Due)
		}
	}
	return stats
}

// GetLeasedKeys returns the recorded messages that are leased, by token. The caller must only read their record key and Due.
func (c *Consumer) GetLeasedKeys() map[wire.Token]*wire.Envelope {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	leased := map[wire.Token]*wire.Envelope{}
	if s := c.session; s != nil {
		now := c.shared.now()
		for l := range s.state.leases.All {
			if m := l.Value.message; m.IsRecorded() && l.IsActive(now) {
				leased[m.Token] = &m.Envelope
			}
		}
	}
	return leased
}

// GetHeldTokens returns the tokens of the recorded messages that are buffered or leased.
func (c *Consumer) GetHeldTokens() map[wire.Token]bool {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	held := map[wire.Token]bool{}
	if s := c.session; s != nil {
		s.state.buffer.visitMessages(func(m *bufferedMessage) { held[m.Token] = true })
		for l := range s.state.leases.All {
			held[l.Value.message.Token] = true
		}
	}
	return held
}

// SettledCount returns how many deliveries have been settled, other than by a release.
func (c *Consumer) SettledCount() uint64 {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	return c.shared.settledCount
}

// FlushSettlements sends the acks and requeues that are pending.
func (c *Consumer) FlushSettlements() {
	c.shared.mu.Lock()
	s := c.session
	c.shared.mu.Unlock()
	if s != nil {
		_ = s.returner.acks.Flush() // a lost connection requeues them too
	}
}

// ListBuffered returns the messages that are prefetched and not leased.
func (c *Consumer) ListBuffered() (messages []wire.Message) {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	if s := c.session; s != nil {
		s.state.buffer.visitMessages(func(m *bufferedMessage) { messages = append(messages, m.Message) })
	}
	return messages
}

// Close ends blocked calls, and returns all messages to the broker.
func (c *Consumer) Close() {
	c.shared.mu.Lock()
	c.shared.closed = true
	c.shared.wakeAllWaiters()
	c.shared.mu.Unlock()
	c.connection.Stop()
}

func (c *Consumer) startSession(link *reconnect.Session) error {
	ch, err := link.OpenChannel()
	if err != nil {
		return err
	}
	s := newSession(c.shared, link, ch)
	c.shared.mu.Lock()
	c.session, c.permanentErr = s, nil
	c.shared.notifyWaiters()
	c.shared.mu.Unlock()
	s.start()
	return nil
}

// endSession drops the connection's messages, which the broker has requeued.
func (c *Consumer) endSession(err error) {
	shared := c.shared
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if s := c.session; s != nil {
		// The connection closed while the process kept running, so these redeliveries are no crashes.
		for _, m := range s.state.collectUnacked() {
			shared.cleanRequeues.RecordCleanRequeue(m.ID, m.history, true)
		}
	}
	c.session, c.permanentErr = nil, nil
	if shared.Spec.IsPermanentError(err) {
		c.permanentErr = shared.Spec.AddRemediation(err)
		shared.wakeAllWaiters()
	}
}
