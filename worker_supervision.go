package delayq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"
)

// unresponsiveTimeout is how long a handler may keep running, on the queue's clock, after a
// timeout or a lost lease has cancelled its context.
const unresponsiveTimeout = 5 * time.Second

// attemptState is the context, the deadline and the timers of an attempt.
type attemptState struct {
	ctx    context.Context
	cancel func(err, cause error)
	// isFinished is set under mu, by the goroutine that then settles the delivery.
	isFinished atomic.Bool
	// owesWorkerLimiter means that the wait for Worker.Limiter follows that for the route's limiter.
	owesWorkerLimiter atomic.Bool

	mu sync.Mutex
	// createdAt is at most scanInterval after the start of the lease. start is when the timeout began.
	createdAt, start time.Time
	timeout          time.Duration
	deadline         time.Time // zero if there is none
	waitCount        int       // the calls in waitWithoutTimeout
	hasChangedOwnKey bool
	isSupervised     bool
	// timer waits for the deadline, and after the cancellation for unresponsiveTimeout.
	timer   *clock.Timer
	renewer *leaseRenewer
}

// finishedState is shared by the attempts that finished with no state.
var finishedState = func() *attemptState {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	s := &attemptState{ctx: ctx}
	s.isFinished.Store(true)
	return s
}()

// getState returns the attempt's state, and creates it if there is none.
func (a *attempt) getState() *attemptState {
	if s := a.state.Load(); s != nil {
		return s
	}
	pool, s := a.runner.pool, new(attemptState)
	s.ctx, s.cancel = newCancellableContext(pool.valueCtx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !a.state.CompareAndSwap(nil, s) {
		return a.state.Load()
	}
	s.createdAt = pool.clock.Now()
	s.start = s.createdAt
	if a.updateDeadline(s); pool.handlerCtx.Err() != nil {
		s.cancel(context.Canceled, context.Canceled)
	}
	return s
}

// updateState calls update with the mutex held, and returns true, unless the attempt has finished.
func (a *attempt) updateState(update func(*attemptState)) bool {
	s := a.getState()
	if s == finishedState {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isFinished.Load() {
		return false
	}
	update(s)
	return true
}

func (a *attempt) isFinished() bool {
	s := a.state.Load()
	return s != nil && s.isFinished.Load()
}

// finishAttempt cancels the context and ends the supervision. It returns true to only one
// caller, which must settle the delivery.
func (a *attempt) finishAttempt() bool {
	return a.state.CompareAndSwap(nil, finishedState) || a.finishWithState()
}

func (a *attempt) finishWithState() bool {
	return a.updateState(func(s *attemptState) {
		a.enforceDeadline(s)
		s.isFinished.Store(true)
		if s.ctx.Err() == nil {
			s.cancel(context.Canceled, context.Canceled)
		}
		s.setTimer(nil)
		if s.renewer != nil {
			s.renewer.stopRenewal()
			s.renewer = nil
		}
	})
}

// startSupervision starts the timer of the deadline and the renewal of the lease, once.
func (a *attempt) startSupervision() {
	a.updateState(func(s *attemptState) {
		if s.isSupervised {
			return
		}
		s.isSupervised = true
		s.renewer = startLeaseRenewer(a.runner.pool, a.runner.delivery, s.createdAt, a.handleLeaseLoss)
		a.updateDeadline(s)
	})
}

// applyRoute makes the settings of route override those that the attempt has.
func (a *attempt) applyRoute(route *Route) {
	if outer := a.route.Load(); outer != nil {
		route = route.withDefaultsFrom(outer)
	}
	if a.route.Store(route); a.state.Load() != nil {
		a.updateState(a.updateDeadline)
	}
}

// updateDeadline needs the mutex. A cancelled attempt keeps its deadline.
func (a *attempt) updateDeadline(s *attemptState) {
	if s.ctx.Err() != nil {
		return
	}
	pool := a.runner.pool
	s.timeout = cmp.Or(pool.Timeout, a.runner.delivery.AckTimeout(), DefaultAckTimeout)
	if route := a.route.Load(); route != nil {
		s.timeout = cmp.Or(route.Timeout, s.timeout)
	}
	s.setTimer(nil)
	if s.timeout < 0 || s.waitCount > 0 {
		s.deadline = time.Time{}
		return
	}
	if s.deadline = s.start.Add(s.timeout); s.isSupervised && !a.enforceDeadline(s) {
		s.setTimer(pool.clock.AfterFunc(max(pool.clock.Until(s.deadline), 0), func() { a.updateState(a.updateDeadline) }))
	}
}

func (a *attempt) checkDeadline() { a.updateState(func(s *attemptState) { a.enforceDeadline(s) }) }

// enforceDeadline interrupts the handler and returns true, if the deadline has passed. It needs the mutex.
func (a *attempt) enforceDeadline(s *attemptState) bool {
	hasPassed := !s.deadline.IsZero() && !a.runner.pool.clock.Now().Before(s.deadline)
	if hasPassed {
		a.interruptHandler(s, context.DeadlineExceeded, newTimeoutError(s.timeout))
	}
	return hasPassed
}

func newTimeoutError(timeout time.Duration) error {
	return fmt.Errorf("%w (Timeout=%v)", ErrHandlerTimeout, timeout)
}

func (a *attempt) handleLeaseLoss(err error) {
	a.updateState(func(s *attemptState) {
		if !s.hasChangedOwnKey || !errors.Is(err, ErrSuperseded) {
			a.interruptHandler(s, context.Canceled, fmt.Errorf("%w: %w", context.Canceled, err))
		}
	})
}

// RecordKeyChange keeps a handler that supersedes its own message from being interrupted for that.
func (a *attempt) RecordKeyChange(key string) {
	a.updateState(func(s *attemptState) { s.hasChangedOwnKey = s.hasChangedOwnKey || key == a.runner.delivery.Key })
}

// interruptHandler cancels the context, and gives the handler unresponsiveTimeout to return. It needs the mutex.
func (a *attempt) interruptHandler(s *attemptState, err, cause error) {
	if s.ctx.Err() == nil {
		s.setTimer(a.runner.pool.clock.AfterFunc(unresponsiveTimeout, func() { a.runner.replaceRunner(a) }))
		s.cancel(err, cause)
	}
}

// cancelForShutdown cancels the context. The pool decides how long to wait for the handler.
func (a *attempt) cancelForShutdown() {
	a.updateState(func(s *attemptState) {
		if s.ctx.Err() == nil {
			s.cancel(context.Canceled, context.Canceled)
		}
	})
}

func (s *attemptState) setTimer(timer *clock.Timer) {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer = timer
}
