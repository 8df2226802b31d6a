package delayq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/delayq/delayq/internal/handlerctx"
)

// The errors of attempts. Match them with [errors.Is].
var (
	// ErrHandlerTimeout is an attempt that exceeded its Timeout, and is the [context.Cause] of its
	// context. It also matches [context.DeadlineExceeded].
	ErrHandlerTimeout = fmt.Errorf("delayq: handler timed out: %w", context.DeadlineExceeded)
	// ErrHandlerUnresponsive is a handler that was still running 5 s after its context was cancelled.
	ErrHandlerUnresponsive = errors.New("delayq: handler ignored its context")
	// ErrUnknownType is a Job for whose Type a [Mux] has no route.
	ErrUnknownType = errors.New("delayq: no route for type")
	// ErrRequeued lets middleware tell [RequeueAfter] from a failure.
	ErrRequeued = errors.New("delayq: message requeued")
)

// Permanent marks err as non-retryable: the message is dead-lettered immediately, even if err
// is nil.
func Permanent(err error) error {
	return &outcomeError{err, Outcome{Verb: VerbDeadLetter}}
}

// RetryAfter wraps err so that the message is retried after d instead of the backoff, even if
// err is nil. The attempt counts toward MaxAttempts. On a dead-letter queue it redrives the
// message, regardless of its Attempt.
func RetryAfter(err error, d time.Duration) error {
	return &outcomeError{err, Outcome{Verb: VerbRetry, After: d}}
}

// RequeueAfter makes the Worker deliver the message again after d, with the same Attempt. It is
// not a failure, so it is neither logged nor passed to OnError. The result matches [ErrRequeued].
// On a dead-letter queue it redrives the message.
func RequeueAfter(d time.Duration) error {
	return &outcomeError{ErrRequeued, Outcome{Verb: VerbRetry, After: d, KeepsAttempt: true}}
}

// outcomeError is a handler error that specifies its Outcome. The outermost one in a chain
// applies.
type outcomeError struct {
	cause   error
	outcome Outcome
}

func (v *outcomeError) Error() string {
	if v.cause == nil {
		return "the handler returned no reason"
	}
	return v.cause.Error()
}

func (v *outcomeError) Unwrap() error { return v.cause }

// PanicError is the failure of a handler that panicked.
type PanicError struct {
	Value any
	Stack []byte
}

// Error returns the value without the stack.
func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// settleFailure settles d, whose finished attempt a returned err, and reports the result.
func (pool *workerPool) settleFailure(a *attempt, d *Delivery, err error, settle settleFunc) {
	var o Outcome
	cause := context.Cause(a)
	hasTimedOut := errors.Is(cause, ErrHandlerTimeout)
	if v, ok := errors.AsType[*outcomeError](err); ok {
		o = v.outcome
	}
	isRequeue := (o.KeepsAttempt || o.Verb == VerbRelease) && !hasTimedOut
	switch {
	case isRequeue:
	case pool.handlerCtx.Err() != nil && !hasTimedOut:
		// Cancellation by the shutdown does not count toward MaxAttempts.
		o = Outcome{Verb: VerbRelease}
	default:
		err = addCause(err, cause)
		o = pool.decideOutcome(d, err, a.route.Load())
	}
	o.After = min(max(o.After, 0), MaxDelay)
	job := d.Job // settle may clear d's Body and Header
	settleErr := settle(handlerctx.WithFailure(pool.settleCtx, err), pool, d, o)
	if !isRequeue || !errors.Is(err, ErrRequeued) {
		pool.reportAttempt(job, isDeadLetter(d), o, err, settleErr)
	}
}

// addCause adds to a handler's error why its context was cancelled, if that was an interruption.
func addCause(err, cause error) error {
	switch {
	case cause == context.Canceled || errors.Is(err, cause): //nolint:errorlint // an interruption's cause wraps it
		return err
	case errors.Is(cause, err): // the handler returned ctx.Err()
		return cause
	}
	return fmt.Errorf("%w: %w", cause, err)
}

// decideOutcome returns the Outcome for d after its handler failed with err. route may be nil.
func (w Worker) decideOutcome(d *Delivery, err error, route *Route) Outcome {
	if route != nil {
		if w.MaxAttempts = cmp.Or(route.MaxAttempts, w.MaxAttempts); route.Backoff != nil {
			w.Backoff = route.Backoff
		}
	}
	v, hasOutcome := errors.AsType[*outcomeError](err)
	isFinal := d.Attempt >= w.MaxAttempts
	if hasOutcome {
		// A redrive restarts at attempt 1, so MaxAttempts does not forbid one.
		isFinal = v.outcome.Verb == VerbDeadLetter || isFinal && !isDeadLetter(d)
	}
	switch {
	case isFinal && isDeadLetter(d):
		return Outcome{Verb: VerbDeadLetter, Reason: d.Reason}
	case isFinal:
		return Outcome{Verb: VerbDeadLetter, Reason: err.Error()}
	case hasOutcome:
		return Outcome{Verb: VerbRetry, After: v.outcome.After}
	}
	return Outcome{Verb: VerbRetry, After: w.Backoff(d.Attempt)}
}
