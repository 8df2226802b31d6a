package delayq

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
)

// attemptBatchSize is how many attempts a runner allocates at once.
const attemptBatchSize = 64

var (
	errGoexit = errors.New("the handler called runtime.Goexit")
	// errNoSlot ends the loop of a runner whose slot another runner has.
	errNoSlot = errors.New("the runner has no slot")
)

// settleFunc applies the outcome of an attempt, and reports a failure to do so.
type settleFunc func(ctx context.Context, pool *workerPool, d *Delivery, o Outcome) error

// runner is a goroutine that receives messages and runs their handlers.
type runner struct {
	pool *workerPool
	// While an attempt runs, these three belong to the goroutine that holds its mutex or has finished it.
	slot     *workerSlot // nil once the runner has given it up
	delivery *Delivery
	settle   settleFunc

	// isReplaced means that the handler was unresponsive, and another goroutine has finished its attempt.
	isReplaced bool
	// attempts are unused. None is used twice, because a handler may keep its context.
	attempts []attempt
	// yieldableSlot holds the slot during an acknowledgement, unless the backend has passed it on.
	yieldableSlot atomic.Pointer[workerSlot]
}

func (r *runner) runLoop() {
	calledGoexit := true
	defer func() {
		switch {
		case r.isReplaced:
		case calledGoexit: // runtime.Goexit cannot be recovered, so restart the loop
			go r.runLoop()
		default:
			r.pool.removeRunner()
		}
	}()
	if err := r.pool.loop(r); !errors.Is(err, errNoSlot) {
		if err != nil && r.pool.receiveCtx.Err() == nil {
			r.pool.failRun(err)
		}
		skipped := r.slot.skipped
		r.slot.skipped = nil
		releaseDeliveries(r.pool, skipped...)
		r.pool.slots.releaseSlot(r.slot)
	}
	calledGoexit = false
}

// receiveDelivery returns the result of q.Receive, or of q.TryReceive unless waits is set. It
// returns errNoSlot if the runner has lost its slot, or has now passed it on.
func (r *runner) receiveDelivery(q Receiver, waits bool) (d *Delivery, err error) {
	if r.isReplaced || r.slot == nil {
		return nil, errNoSlot
	}
	for pool, slot := r.pool, r.slot; ; pool.slots.resetInterrupt(slot) {
		if err := pool.receiveCtx.Err(); err != nil {
			return nil, err
		}
		if pool.slots.requestCount.Load() > 0 && pool.slots.offerSlot(slot) {
			if pool.slots.requestCount.Load() > 0 { // two requests may have interrupted this slot
				pool.slots.interruptIdleSlot()
			}
			return nil, errNoSlot
		}
		if waits {
			d, err = q.Receive(slot.receiveCtx)
		} else {
			d, err = q.TryReceive(slot.receiveCtx)
		}
		if err == nil || slot.receiveCtx.Err() == nil {
			return d, err
		}
	}
}

// startAttempt makes a new attempt at d the current one of the runner's slot.
func (r *runner) startAttempt(d *Delivery, settle settleFunc) *attempt {
	if len(r.attempts) == 0 {
		// A runner that waits for a route's limiter usually ends after one attempt.
		if r.attempts == nil {
			r.attempts = make([]attempt, 1)
		} else {
			r.attempts = make([]attempt, attemptBatchSize)
		}
	}
	pool, a := r.pool, &r.attempts[0]
	a.runner, r.attempts, r.delivery, r.settle = r, r.attempts[1:], d, settle
	r.slot.current.Store(a)
	if !pool.isScanScheduled.Load() {
		pool.scheduleSupervision(a)
	}
	if pool.slots.requestCount.Load() > 0 { // the request may have interrupted this slot too late
		pool.slots.interruptIdleSlot()
	}
	return a
}

// handleDelivery runs the handler and passes its outcome to settle, even after a
// panic or runtime.Goexit.
func (r *runner) handleDelivery(d *Delivery, settle settleFunc) {
	pool, a, err := r.pool, r.startAttempt(d, settle), errGoexit
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
		if !a.finishAttempt() {
			r.isReplaced = true
			return
		}
		if r.delivery = nil; pool.runningIDs != nil {
			pool.runningIDs.removeID(d.ID, a)
		}
		if err == nil {
			_ = settle(pool.settleCtx, pool, d, Outcome{Verb: VerbAck}) // reported by settle
		} else {
			pool.settleFailure(a, d, err, settle)
		}
	}()
	if pool.runningIDs != nil || pool.Limiter != nil {
		if waitErr := r.awaitStart(a, d); waitErr != nil {
			err = waitErr
			return
		}
	}
	if err = pool.Handler(a, d.Job); err != nil {
		// A typed nil error panics in Error or Unwrap. Trigger that here, where it is recovered as a
		// handler failure; later it would crash the process.
		_, _ = err.Error(), errors.Is(err, errGoexit)
	}
}

// awaitStart waits until no earlier attempt at d runs, and then for Worker.Limiter.
func (r *runner) awaitStart(a *attempt, d *Delivery) error {
	for pool := r.pool; pool.runningIDs != nil; {
		removed := pool.runningIDs.addID(d.ID, a)
		if removed == nil {
			break
		}
		if err := a.waitWithoutTimeout(a, func(ctx context.Context) error {
			reacquireSlot := a.yieldSlot() // the earlier attempt may be waiting for a slot
			if err := awaitSignal(ctx, removed); err != nil {
				return err
			}
			return reacquireSlot(ctx)
		}); err != nil {
			return err
		}
	}
	return a.awaitWorkerLimiter(d.Type)
}

// replaceRunner fails the attempt a, whose handler is unresponsive, and starts another runner in its slot.
func (r *runner) replaceRunner(a *attempt) {
	if !a.finishAttempt() {
		return
	}
	pool := r.pool
	defer func() {
		if r.slot != nil {
			pool.startRunner(r.slot)
		}
		pool.removeRunner()
	}()
	if pool.runningIDs != nil {
		pool.runningIDs.removeID(r.delivery.ID, a)
	}
	err := fmt.Errorf("%w for %v", ErrHandlerUnresponsive, unresponsiveTimeout)
	pool.logUnresponsiveHandler(&r.delivery.Job, context.Cause(a))
	pool.settleFailure(a, r.delivery, err, r.settle)
}
