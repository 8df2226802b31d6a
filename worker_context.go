package delayq

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/delayq/delayq/internal/handlerctx"
)

// attempt is one run of a handler, and is that handler's context. It gets a state only when
// the handler needs a channel or a deadline, or runs for long enough to need supervision.
type attempt struct {
	runner *runner
	// route overrides the Worker's settings. A Mux sets it.
	route atomic.Pointer[Route]
	// state is nil, then finishedState or a state of its own, and does not change again.
	state atomic.Pointer[attemptState]
}

// Deadline reports none on a mock clock, because callers compare it with the real time.
func (a *attempt) Deadline() (deadline time.Time, ok bool) {
	if !a.runner.pool.hasRealClock {
		return time.Time{}, false
	}
	s := a.getState()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deadline, !s.deadline.IsZero()
}

func (a *attempt) Done() <-chan struct{} { return a.getState().ctx.Done() }

func (a *attempt) Err() error {
	pool, s := a.runner.pool, a.state.Load()
	if s == nil {
		if pool.handlerCtx.Err() == nil {
			return nil
		}
		s = a.getState()
	}
	if !pool.hasRealClock && s.ctx.Err() == nil { // a mock clock runs its timers asynchronously
		a.checkDeadline()
	}
	return s.ctx.Err()
}

func (a *attempt) Value(key any) any {
	if key == (handlerctx.AttemptKey{}) {
		return a
	}
	if s := a.state.Load(); s != nil && s != finishedState {
		return s.ctx.Value(key)
	}
	return a.runner.pool.valueCtx.Value(key)
}

// newCancellableContext is [context.WithCancelCause], except that cancel also sets the result
// of Err, here and in derived contexts. cancel must be called once.
func newCancellableContext(values context.Context) (_ context.Context, cancel func(err, cause error)) {
	causeCtx, setCause := context.WithCancelCause(values)
	parent := &errorSource{Context: causeCtx, done: make(chan struct{})}
	ctx, cancelChild := context.WithCancel(parent)
	return ctx, func(err, cause error) {
		setCause(cause)
		parent.err = err
		close(parent.done)
		parent.notifyChild()
		cancelChild()
	}
}

// errorSource is the parent of one context, which copies its error and its cause.
type errorSource struct {
	context.Context
	done        chan struct{}
	err         error // set before done is closed
	notifyChild func()
}

func (c *errorSource) Done() <-chan struct{} { return c.done }

func (c *errorSource) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}

// AfterFunc is how package context registers the child without a goroutine.
func (c *errorSource) AfterFunc(f func()) (stop func() bool) {
	c.notifyChild = f
	return func() bool { return false }
}
