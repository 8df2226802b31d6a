package delayqtest

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq"
)

var discardLogger = slog.New(slog.DiscardHandler)

var workerCases = []testCase{
	{"worker/RunDue_handles_what_is_due", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, append(newNumberedMessages(100, delayq.Message{}), newMessageAfter("far", time.Hour))...)
		w := delayq.Worker{Concurrency: 4, Handler: func(context.Context, delayq.Job) error { return nil }}
		n, err := w.RunDue(f.ctx, q)
		f.require.NoError(err)
		f.require.Equal(100, n)
		f.requireDrained(q)
	}},
	{"worker/backs_off_then_dead-letters", func(f *fixture) { f.checkBackoff(time.Second) }},
	{"far/worker_backs_off_by_the_queue's_clock", func(f *fixture) { f.checkBackoff(time.Minute) }},
	{"worker/handler_schedules_and_cancels", func(f *fixture) {
		const chainLength = 20
		q := f.openQueue()
		var handled atomic.Int64
		onError := func(_ delayq.Job, err error) { f.Errorf("OnError: %v", err) }
		stop := f.startWorker(q, delayq.Worker{Concurrency: 2, OnError: onError, Handler: func(ctx context.Context, j delayq.Job) error {
			assert.Equal(f, "link", string(j.Body))
			if err := q.Cancel(ctx, "watchdog"); handled.Add(1) >= chainLength || err != nil {
				return err
			}
			return q.Schedule(ctx, withKey("watchdog", newMessageAfter("watchdog", maxLateness)), newMessageAfter("link", 30*time.Millisecond))
		}})
		defer stop()
		f.scheduleMessages(q, newMessageNow("link"))
		f.waitUntil("the chain ends", func() bool { return handled.Load() >= chainLength })
		stop()
		f.requireDrained(q)
		f.require.EqualValues(chainLength, handled.Load())
	}},
	{"worker/shutdown_releases_a_cancelled_attempt", func(f *fixture) {
		q := f.openQueue()
		started := make(chan delayq.Job, 1)
		stop := f.startWorker(q, delayq.Worker{ShutdownGrace: -1, Handler: func(ctx context.Context, j delayq.Job) error {
			started <- j
			<-ctx.Done()
			return ctx.Err()
		}})
		defer stop()
		f.scheduleMessages(q, newFullMessage())
		f.waitUntil("the handler starts", func() bool { return len(started) > 0 })
		stop()
		f.requireEqualJobs(<-started, f.requireNextDelivery(q, "a").Job)
	}},
}

// startWorker starts w. The returned function stops it, and may be called twice.
func (f *fixture) startWorker(q delayq.Receiver, w delayq.Worker) (stop func()) {
	w.Logger = discardLogger
	ctx, cancel := context.WithCancel(f.ctx)
	result := make(chan error, 1)
	go func() { result <- w.Run(ctx, q) }()
	return sync.OnceFunc(func() {
		cancel()
		assert.NoError(f, <-result, "Run")
	})
}

// checkBackoff checks the times of three failing attempts, and the dead letter.
func (f *fixture) checkBackoff(backoff time.Duration) {
	f.Helper()
	q := f.openQueue()
	attempts := make(chan receiveResult, 1)
	defer f.startWorker(q, delayq.Worker{
		MaxAttempts: 3,
		Backoff:     func(int) time.Duration { return backoff },
		Handler: func(_ context.Context, j delayq.Job) error {
			select {
			case attempts <- receiveResult{d: &delayq.Delivery{Job: j}, at: f.clock.Now()}:
			case <-f.ctx.Done():
			}
			return errors.New("handler failed")
		},
	})()
	due := f.scheduleMessages(q, newMessageNow("a"))
	for attempt := 1; attempt <= 3; attempt++ {
		d := f.requireReceiveResult(attempts, "a", due)
		f.require.Equal(attempt, d.Attempt)
		due = timeRange{d.Due, f.clock.Now()}.add(backoff)
	}
	f.require.Equal("handler failed", f.waitForDelivery(q.Dead()).Reason)
}
