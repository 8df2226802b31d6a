package delayq

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// Handler processes one attempt of a Job, and its result settles the message: nil acks it,
// [Permanent] dead-letters it, [RetryAfter] retries it after a given delay,
// [RequeueAfter] does so with the same Attempt, and any other error, or a panic, retries it
// with backoff.
//
// A Job can be delivered twice, so a Handler must be idempotent. ctx has the values of the
// Worker's context, and is cancelled at the Timeout, when the lease is lost, when another caller
// cancels or replaces the message, when ShutdownGrace has expired, and when the Handler
// returns. [context.Cause] tells which.
type Handler func(ctx context.Context, j Job) error

// The defaults of a Worker.
const (
	DefaultMaxAttempts = 10
	// DefaultShutdownGrace leaves time to settle and Close within the 30 s that
	// Kubernetes allows.
	DefaultShutdownGrace = 20 * time.Second
)

// maxConcurrency bounds Concurrency, because each slot's goroutine is started eagerly.
const maxConcurrency = 1 << 16

// Worker is the loop that receives, handles and settles. Only Handler is
// required. A Worker holds no state, so one may serve several queues at once.
type Worker struct {
	Handler Handler

	// Concurrency is the maximum number of concurrent handlers. A message is received only when
	// one is idle. The default is 1, which handles messages in order of due time.
	Concurrency int

	// Timeout limits each attempt, on the queue's clock, while the Worker renews its lease. It
	// cancels the handler's context, and the attempt then fails unless the handler returns nil.
	// If the handler is still running 5 s later, the attempt fails and another goroutine replaces
	// it. The default is the queue's ack_timeout; a negative value means no limit.
	Timeout time.Duration

	// Limiter, if set, limits the rate of attempts. Each message waits for it while leased, and
	// the wait does not count toward Timeout.
	Limiter Limiter

	// MaxAttempts is the attempt whose failure dead-letters the message, with the error as its
	// Reason. The default is 10.
	MaxAttempts int

	// Backoff is the delay after a failed attempt. The default is
	// ExponentialBackoff(5*time.Second, time.Hour).
	Backoff Backoff

	// ShutdownGrace is how long handlers may keep running, on the queue's clock, after the
	// Worker's context is done. The default is 20 s; a negative value means none.
	ShutdownGrace time.Duration

	// OnError is called for each failed attempt, after its settlement, and for each failed
	// settlement. It must be safe for concurrent use.
	OnError func(j Job, err error)

	// Logger receives a record for each failure. The default is [slog.Default].
	Logger *slog.Logger
}

// Run handles messages until ctx is done or Receive fails, as it does when q is closed. It
// then stops receiving, waits up to ShutdownGrace for running handlers, cancels the rest and
// releases their messages. It returns at most 5 s after the grace period, even if a handler or
// the broker is unresponsive.
//
// Run returns nil if ctx is done, every handler returned and no settlement timed out.
//
// On a dead-letter queue, results have the meaning given at [Worker.RunDue]. A
// message that stays there is handled once, and is leased until Run returns.
func (w Worker) Run(ctx context.Context, q Receiver) error {
	retained := retainedDeadLetters{deliveries: map[ID]*Delivery{}}
	return w.runPool(ctx, q, func(r *runner) error {
		settleLiveDelivery := r.newYieldingSettleFunc()
		for {
			d, err := r.receiveDelivery(q, true)
			if err != nil {
				if !errors.Is(err, errNoSlot) {
					retained.releaseAll(r.pool)
				}
				return err
			}
			// A settlement that never succeeds is reported, and the queue redelivers the message.
			if !isDeadLetter(d) {
				r.handleDelivery(d, settleLiveDelivery)
			} else if !retained.retainIfHandled(d) {
				r.handleDelivery(d, retained.settleDelivery)
			}
		}
	})
}

// withDefaults validates w and replaces its zero values with the defaults.
func (w Worker) withDefaults() (Worker, error) {
	switch {
	case w.Handler == nil:
		return w, newInvalidError("Worker.Handler is nil")
	case w.Concurrency < 0 || w.Concurrency > maxConcurrency:
		return w, newInvalidError("Worker.Concurrency is %d: it must be from 0 to %d", w.Concurrency, maxConcurrency)
	case w.MaxAttempts < 0:
		return w, newInvalidError("Worker.MaxAttempts is %d: use math.MaxInt for no limit", w.MaxAttempts)
	}
	w.Concurrency = max(w.Concurrency, 1)
	if w.MaxAttempts == 0 {
		w.MaxAttempts = DefaultMaxAttempts
	}
	if w.Backoff == nil {
		w.Backoff = ExponentialBackoff(5*time.Second, time.Hour)
	}
	if w.ShutdownGrace == 0 {
		w.ShutdownGrace = DefaultShutdownGrace
	}
	if w.OnError == nil {
		w.OnError = func(Job, error) {}
	}
	if w.Logger == nil {
		w.Logger = slog.Default()
	}
	return w, nil
}
