package delayq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq/internal/clocks"
)

// The timeouts that follow the grace period. They wait for goroutines and sockets, which a
// mock clock does not drive, so they use the real clock.
const (
	handlerExitTimeout = time.Second     // for cancelled handlers to return
	finalSettleTimeout = 4 * time.Second // then, for the remaining settlements
)

// scanInterval is the longest that an attempt runs without supervision. Most attempts end
// sooner, and so need no timer, goroutine or reading of the clock.
const scanInterval = 10 * time.Millisecond

// workerPool is the state of one call of Run or RunDue. Each slot has a runner that calls
// Receive itself, so a message is leased only when a handler is idle.
type workerPool struct {
	Worker
	loop  func(*runner) error
	clock clock.Clock
	// hasRealClock is false for a mock clock, which can jump past any deadline within scanInterval.
	hasRealClock bool
	// valueCtx has the values of the caller's context. The other three are cancelled in this order during shutdown.
	valueCtx, receiveCtx, handlerCtx, settleCtx context.Context
	cancelReceive                               context.CancelFunc

	slots         slotSet
	runningIDs    runningIDs
	routeLimiters routeLimiters

	scanTimer       *time.Timer
	isScanScheduled atomic.Bool

	runnerCount atomic.Int64 // excludes the runners of unresponsive handlers
	done        <-chan struct{}
	markDone    func() // closes done; called by the last runner
	err         atomic.Pointer[error]
}

// runPool runs loop in every slot until all have exited or the shutdown times out.
func (w Worker) runPool(ctx context.Context, q Receiver, loop func(*runner) error) error {
	w, err := w.withDefaults()
	if err != nil {
		return err
	}
	pool := &workerPool{Worker: w, loop: loop, clock: q.Clock(), valueCtx: context.WithoutCancel(ctx), runningIDs: newRunningIDs(w.Concurrency)}
	pool.hasRealClock = clocks.IsReal(pool.clock)
	var cancelHandlers, cancelSettlements context.CancelFunc
	pool.receiveCtx, pool.cancelReceive = context.WithCancel(ctx)
	defer pool.cancelReceive()
	pool.settleCtx, cancelSettlements = context.WithCancel(pool.valueCtx)
	defer cancelSettlements()
	pool.handlerCtx, cancelHandlers = context.WithCancel(pool.settleCtx)
	defer cancelHandlers()
	done := make(chan struct{})
	pool.done, pool.markDone = done, sync.OnceFunc(func() { close(done) })
	pool.slots.createSlots(pool.receiveCtx, w.Concurrency)
	pool.scanTimer = time.AfterFunc(scanInterval, pool.scanSlots)
	defer pool.scanTimer.Stop()

	pool.runnerCount.Store(1) // so that an early runner is not the last
	for i := range pool.slots.all {
		pool.startRunner(&pool.slots.all[i])
	}
	pool.removeRunner()
	select {
	case <-pool.done:
	case <-pool.receiveCtx.Done():
		if !pool.waitForRunners(pool.clock, w.ShutdownGrace) {
			cancelHandlers()
			err = pool.forceShutdown()
		}
	}
	if firstErr := pool.err.Load(); firstErr != nil {
		return errors.Join(*firstErr, err)
	}
	return err
}

func (pool *workerPool) startRunner(slot *workerSlot) {
	pool.runnerCount.Add(1)
	go (&runner{pool: pool, slot: slot}).runLoop()
}

func (pool *workerPool) removeRunner() {
	if pool.runnerCount.Add(-1) == 0 {
		pool.markDone()
	}
}

// failRun starts the shutdown, and makes err the result unless an earlier error is.
func (pool *workerPool) failRun(err error) {
	pool.err.CompareAndSwap(nil, &err)
	pool.cancelReceive()
}

// scheduleSupervision makes sure that a, which is in a slot, is supervised in time.
func (pool *workerPool) scheduleSupervision(a *attempt) {
	if !pool.hasRealClock {
		a.startSupervision()
	} else if pool.isScanScheduled.CompareAndSwap(false, true) {
		pool.scanTimer.Reset(scanInterval)
	}
}

// scanSlots starts the supervision of each running attempt.
func (pool *workerPool) scanSlots() {
	pool.isScanScheduled.Store(false)
	for a := range pool.slots.listAttempts {
		a.startSupervision()
	}
}

// waitForRunners reports whether every runner exited within d on clk.
func (pool *workerPool) waitForRunners(clk clock.Clock, d time.Duration) bool {
	if d <= 0 {
		return false
	}
	timer := clk.Timer(d)
	defer timer.Stop()
	select {
	case <-pool.done:
		return true
	case <-timer.C:
		return false
	}
}

// forceShutdown cancels the running handlers, waits for them, and releases the messages of
// those that do not return.
func (pool *workerPool) forceShutdown() error {
	for a := range pool.slots.listAttempts {
		a.cancelForShutdown()
	}
	if pool.waitForRunners(clock.New(), handlerExitTimeout) {
		return nil
	}
	ctx, cancel := context.WithTimeout(pool.settleCtx, finalSettleTimeout)
	defer cancel()
	var releases sync.WaitGroup
	blockedCount := 0
	for a := range pool.slots.listAttempts {
		if a.finishAttempt() {
			blockedCount++
			releases.Go(func() {
				defer pool.removeRunner()
				_ = settleDelivery(ctx, pool, a.runner.delivery, Outcome{Verb: VerbRelease}) // reported by settleDelivery
			})
		}
	}
	releases.Wait()
	select {
	case <-pool.done:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return fmt.Errorf("delayq: settlement timed out after %v during shutdown; unsettled messages will be redelivered", finalSettleTimeout)
	}
	if blockedCount > 0 {
		return fmt.Errorf("delayq: %d handlers did not return within %v of context cancellation (ShutdownGrace=%v); their messages will be redelivered",
			blockedCount, handlerExitTimeout, pool.ShutdownGrace)
	}
	return nil
}
