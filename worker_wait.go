package delayq

import "context"

// waitWithoutTimeout suspends the timeout during wait, and then restarts it. wait's context derives
// from ctx, and also ends when the shutdown starts. An error is the result of the attempt, and
// does not count toward MaxAttempts.
func (a *attempt) waitWithoutTimeout(ctx context.Context, wait func(context.Context) error) error {
	pool, isDead := a.runner.pool, false
	addWait := func(count int) {
		a.updateState(func(s *attemptState) {
			s.start, s.waitCount, isDead = pool.clock.Now(), s.waitCount+count, isDeadLetter(a.runner.delivery)
			a.updateDeadline(s)
		})
	}
	addWait(1)
	defer addWait(-1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(pool.receiveCtx, cancel)()

	err := wait(ctx)
	switch {
	case a.Err() != nil || err != nil && pool.receiveCtx.Err() != nil:
		return &outcomeError{ErrRequeued, Outcome{Verb: VerbRelease}}
	case err == nil:
		return nil
	case isDead: // a requeue would redrive it
		return Permanent(err)
	}
	return &outcomeError{err, Outcome{Verb: VerbRetry, After: limiterFailureDelay, KeepsAttempt: true}}
}

// yieldSlot passes the attempt's slot to a new runner, and returns the function that waits for another.
func (a *attempt) yieldSlot() (reacquireSlot func(context.Context) error) {
	a.startSupervision() // scanSlots cannot find it
	r, hadSlot := a.runner, false
	a.updateState(func(*attemptState) {
		if hadSlot = r.slot != nil; hadSlot {
			r.slot.current.Store(nil)
			r.pool.startRunner(r.slot)
			r.slot = nil
		}
	})
	if !hadSlot { // the handler calls HandleJob concurrently
		return context.Context.Err
	}
	return func(ctx context.Context) error {
		slot := r.pool.slots.acquireSlot(ctx, a)
		if slot != nil && !a.updateState(func(*attemptState) { r.slot = slot }) {
			r.pool.startRunner(slot)
		}
		return ctx.Err()
	}
}

func awaitSignal(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
