package delayq

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// limiterFailureDelay is the delay of a message whose Limiter returned an error.
const limiterFailureDelay = 5 * time.Second

// Limiter limits the rate of attempts. A *rate.Limiter of golang.org/x/time/rate is one.
type Limiter interface {
	// Wait blocks until an attempt may start, or ctx is done. It is called concurrently.
	Wait(ctx context.Context) error
}

// routeLimiters is the limited routes that a pool's messages have reached.
type routeLimiters struct {
	queues sync.Map // *limiterQueue by *Route
	types  sync.Map // the set of their types
}

func (l *routeLimiters) getQueue(route *Route) *limiterQueue {
	queue, found := l.queues.Load(route)
	if !found {
		l.types.Store(route.Type, nil)
		queue, _ = l.queues.LoadOrStore(route, new(limiterQueue))
	}
	return queue.(*limiterQueue)
}

func waitForLimiter(ctx context.Context, limiter Limiter) error {
	if err := limiter.Wait(ctx); err != nil {
		return fmt.Errorf("Limiter.Wait: %w", err)
	}
	return nil
}

// awaitWorkerLimiter waits for Worker.Limiter. For a type with a limiter of its own it leaves
// that to awaitRouteLimiter, so that a message which is requeued there uses up no permit.
func (a *attempt) awaitWorkerLimiter(jobType string) error {
	pool := a.runner.pool
	if pool.Limiter == nil {
		return nil
	}
	if _, isLimited := pool.routeLimiters.types.Load(jobType); isLimited {
		a.getState().owesWorkerLimiter.Store(true)
		return nil
	}
	return a.waitWithoutTimeout(a, func(ctx context.Context) error { return waitForLimiter(ctx, pool.Limiter) })
}

// awaitRouteLimiter waits for route.Limiter without a slot, or requeues the message if too many
// already wait. An error is the result of the attempt.
func (a *attempt) awaitRouteLimiter(ctx context.Context, route *Route) error {
	pool, isDead := a.runner.pool, false
	a.updateState(func(*attemptState) { isDead = isDeadLetter(a.runner.delivery) })
	waitForPermits := func(ctx context.Context, acquireSlot func(context.Context) error) error {
		err := waitForLimiter(ctx, route.Limiter)
		if err == nil {
			err = acquireSlot(ctx)
		}
		if err == nil && a.getState().owesWorkerLimiter.Swap(false) {
			err = waitForLimiter(ctx, pool.Limiter)
		}
		return err
	}
	if isDead { // a requeue would redrive it, so it waits in its slot
		return a.waitWithoutTimeout(ctx, func(ctx context.Context) error { return waitForPermits(ctx, context.Context.Err) })
	}

	queue := pool.routeLimiters.getQueue(route)
	turn, requeueDelay := queue.addWaiter(pool.clock.Now())
	if turn == nil {
		return RequeueAfter(requeueDelay)
	}
	// The turn lasts until the handler can start, so that permits do not accumulate into a burst.
	defer func() { queue.removeWaiter(turn, pool.clock.Now()) }()
	return a.waitWithoutTimeout(ctx, func(ctx context.Context) error {
		reacquireSlot := a.yieldSlot()
		if err := awaitSignal(ctx, turn); err != nil {
			return err
		}
		return waitForPermits(ctx, reacquireSlot)
	})
}
