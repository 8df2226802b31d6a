// Package restore moves messages back into a consumer's queue from the two sources
// that no consumer reads: the queues of topology 1, and the overflow stream.
package restore

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/wait"
)

const (
	// restoreInterval is how often a source that may hold messages is polled.
	restoreInterval = 200 * time.Millisecond
	// idleInterval is the longest wait before a missing source's backoff is checked.
	idleInterval = 5 * time.Second
)

// Consumer is the consumer whose queue a Restorer refills.
type Consumer interface {
	// HasWaiters reports whether a caller is blocked in Receive. The overflow stream
	// is restored only on demand, or the policy would remove the messages again.
	HasWaiters() bool
	// LastRequeueTime returns when a message that has not come back was requeued, or the zero time.
	LastRequeueTime() time.Time
}

// Config holds a Restorer's settings and collaborators.
type Config struct {
	Spec *topology.QueueSpec
	// DeadLettered selects the dead-letter queue.
	DeadLettered bool
	Control      *control.Log
	Publisher    *publisher.Publisher
	Log          *slog.Logger
	Consumer     Consumer
}

// Restorer refills the queues of one consumer. It is safe for concurrent use.
type Restorer struct {
	cfg  Config
	task string

	enableOnce sync.Once
	enabled    chan struct{}
	requests   chan chan restoreResult
	wakeups    chan struct{}
	// idle means that both sources are known to be empty. restoredCount counts the messages moved.
	idle          atomic.Bool
	restoredCount atomic.Uint64
	// watching means that a consumer waits at the end of the overflow stream.
	watching atomic.Bool

	// The rest belongs to the goroutine of Run.
	legacyProbe, overflowProbe wait.ProbeBackoff
	size                       BatchSize
}

type restoreResult struct {
	// pending means that messages may remain, which another handle is restoring.
	pending bool
	moved   int
	err     error
}

// New returns a Restorer that does nothing until Enable.
func New(cfg Config) *Restorer {
	r := &Restorer{
		cfg: cfg, task: taskRestoreLive, size: NewBatchSize(cfg.Spec),
		enabled: make(chan struct{}), requests: make(chan chan restoreResult), wakeups: make(chan struct{}, 1),
	}
	if cfg.DeadLettered {
		r.task = taskRestoreDead
	}
	return r
}

// Enable records that the consumer is in use.
func (r *Restorer) Enable() { r.enableOnce.Do(func() { close(r.enabled) }) }

// RestoredCount returns how many messages have been restored.
func (r *Restorer) RestoredCount() uint64 { return r.restoredCount.Load() }

// awaitRequeuedMessage waits while a requeued message may be on its way to the overflow stream.
func (r *Restorer) awaitRequeuedMessage(ctx context.Context) {
	const timeout, pollInterval = 250 * time.Millisecond, 5 * time.Millisecond
	for requeued := r.cfg.Consumer.LastRequeueTime(); r.watching.Load() && time.Since(requeued) < timeout && ctx.Err() == nil; {
		wait.Sleep(ctx, pollInterval)
	}
}

// RestoreSince reports whether any message has been restored since RestoredCount
// returned count. If none has, it restores a batch or proves that both sources are empty.
func (r *Restorer) RestoreSince(ctx context.Context, connection *reconnect.Connection, count uint64) (bool, error) {
	r.awaitRequeuedMessage(ctx)
	for !r.idle.Load() && r.restoredCount.Load() == count {
		if _, err := connection.GetSession(ctx, false); topology.ClassifyError(err) == topology.CauseConnectionLimit {
			return false, r.cfg.Spec.AddRemediation(err)
		}
		reply := make(chan restoreResult, 1)
		var result restoreResult
		for requests := r.requests; reply != nil; {
			select {
			case requests <- reply:
				requests = nil
			case result = <-reply:
				reply = nil
			case <-connection.Done():
				return false, delayq.ErrClosed
			case <-ctx.Done():
				return false, ctx.Err()
			}
		}
		if result.moved > 0 || result.pending {
			return true, nil
		}
		if result.err == nil || r.cfg.Spec.IsPermanentError(result.err) || errors.Is(result.err, publisher.ErrNacked) {
			return r.restoredCount.Load() != count, r.cfg.Spec.AddRemediation(result.err)
		}
	}
	return r.restoredCount.Load() != count, nil
}

// Run works on one connection, once the Restorer is enabled.
func (r *Restorer) Run(s *reconnect.Session) {
	defer r.idle.Store(false)
	select {
	case <-r.enabled:
	case <-s.Ctx.Done():
	}
	for reply := (chan restoreResult)(nil); s.Ctx.Err() == nil; {
		result := r.restoreBatch(s, reply != nil || r.cfg.Consumer.HasWaiters())
		delay := restoreInterval
		switch {
		case result.err != nil && s.Ctx.Err() == nil:
			r.cfg.Log.Warn("delayq: cannot restore messages, retrying", "error", r.cfg.Spec.AddRemediation(result.err))
			delay = time.Second
		case result.moved > 0:
			delay = 0
		case r.idle.Load():
			delay = min(time.Until(r.legacyProbe.Next), max(time.Until(r.overflowProbe.Next), idleInterval))
		}
		if reply != nil {
			if result.moved == 0 && (result.pending || result.err != nil) {
				wait.Sleep(s.Ctx, restoreInterval) // the caller asks again at once
			}
			reply <- result
		}
		reply = nil
		select {
		case reply = <-r.requests:
		case <-r.wakeups:
		case <-time.After(delay):
		case <-s.Ctx.Done():
		}
		if reply != nil && s.Ctx.Err() != nil {
			reply <- restoreResult{err: amqp.ErrClosed}
		}
	}
}

// restoreBatch publishes under s.ConnectionCtx, so that Close lets a batch finish and leaves no duplicate.
func (r *Restorer) restoreBatch(s *reconnect.Session, demand bool) (result restoreResult) {
	if r.legacyProbe.IsDue() {
		result.moved, result.err = r.drainLegacy(s)
	}
	if result.err == nil && demand && !r.watching.Load() && r.overflowProbe.IsDue() {
		var moved int
		moved, result.pending, result.err = r.restoreOverflow(s)
		result.moved += moved
	}
	r.restoredCount.Add(uint64(result.moved))
	// The second store covers a watcher that ends between the first one's check and its write.
	for range 2 {
		r.idle.Store(!r.legacyProbe.IsDue() && (r.watching.Load() || !r.overflowProbe.IsDue()))
	}
	return result
}
