package delayqtest

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
)

// unresponsiveTimeout is how long a Worker waits for a handler whose context it has cancelled.
const unresponsiveTimeout = 5 * time.Second

var timeoutCases = []testCase{
	{"timeout/fails_the_attempt", func(f *fixture) {
		q, h := f.openQueue(), f.newBlockingHandler()
		defer f.startWorker(q, delayq.Worker{ShutdownGrace: -1, Handler: h.handleJob, Timeout: time.Second, MaxAttempts: 2, Backoff: noBackoff})()
		f.scheduleMessages(q, newFullMessage())
		for attempt := 1; attempt <= 2; attempt++ {
			f.require.Equal(attempt, f.requireTimeout(h, time.Second).Attempt)
		}
		dead := f.waitForDelivery(q.Dead())
		f.require.Contains(dead.Reason, "handler timed out")
		f.require.Contains(dead.Reason, "Timeout=1s")
		f.releaseDelivery(dead)

		redrivenCount, err := delayq.RedriveDeadLetters(f.ctx, q, nil)
		f.require.NoError(err)
		f.require.Equal(1, redrivenCount)
		f.require.Equal(1, f.requireTimeout(h, time.Second).Attempt, "after the redrive")
	}},
	{"far/timeout_defaults_to_the_ack_timeout", func(f *fixture) {
		q, h := f.openQueue("ack_timeout", "1m"), f.newBlockingHandler()
		defer f.startWorker(q, delayq.Worker{ShutdownGrace: -1, Handler: h.handleJob, Concurrency: 2, Backoff: noBackoff})()
		f.scheduleMessages(q, newMessageNow("a"))
		f.require.Equal(1, f.requireTimeout(h, time.Minute).Attempt)
		f.require.Equal(2, f.requireTimeout(h, time.Minute).Attempt)
	}},
	{"timeout/acks_a_late_success", func(f *fixture) {
		q, finished := f.openQueue(), make(chan struct{}, 1)
		stop := f.startWorker(q, delayq.Worker{Timeout: time.Second, MaxAttempts: 1, Handler: func(ctx context.Context, _ delayq.Job) error {
			<-ctx.Done()
			finished <- struct{}{}
			return nil
		}})
		defer stop()
		f.scheduleMessages(q, newMessageNow("a"))
		f.waitUntil("the handler returns", func() bool { return len(finished) > 0 })
		stop()
		f.requireDrained(q)
	}},
	{"timeout/replaces_an_unresponsive_handler", func(f *fixture) {
		q, unblock := f.openQueue(), make(chan struct{})
		defer close(unblock)
		handled, reported := make(chan time.Time, 1), make(chan error, 2)
		defer f.startWorker(q, delayq.Worker{
			Timeout: time.Second, MaxAttempts: 2, Backoff: noBackoff,
			OnError: func(_ delayq.Job, err error) { reported <- err },
			Handler: func(_ context.Context, j delayq.Job) error {
				if string(j.Body) == "blocks" {
					<-unblock
				} else {
					handled <- f.clock.Now()
				}
				return nil
			},
		})()
		start := f.scheduleMessages(q, newMessageNow("blocks"), newMessageNow("other"))
		f.waitUntil("both attempts fail", func() bool { return len(reported) == 2 })
		f.requireTime(awaitValue(f, "the other message is handled", handled), start.add(time.Second+unresponsiveTimeout))
		err := <-reported
		f.require.ErrorIs(err, delayq.ErrHandlerUnresponsive)
		f.require.ErrorIs(err, delayq.ErrHandlerTimeout)
		dead := f.waitForDelivery(q.Dead())
		f.require.Equal("blocks", string(dead.Body))
		f.require.Contains(dead.Reason, "ignored its context")
	}},
	{"renewal/outlasts_the_ack_timeout", func(f *fixture) { f.checkRenewal(4*time.Second, 30*time.Second, 6*time.Second) }},
	{"far/renewal_outlasts_five_ack_timeouts", func(f *fixture) { f.checkRenewal(2*time.Second, 30*time.Second, 10*time.Second) }},
	{"far/renewal_with_no_timeout", func(f *fixture) { f.checkRenewal(2*time.Second, -1, 30*time.Second) }},
	{"renewal/suspended_worker_loses_its_lease", func(f *fixture) {
		q, other, h := f.openQueue("ack_timeout", "2s"), f.openQueue(), f.newBlockingHandler()
		suspended := &suspendedReceiver{Receiver: q, clock: newMockClock(f.clock.Now()), deliveries: make(chan *delayq.Delivery, 1)}
		f.scheduleMessages(q, newMessageNow("a"))
		stop := f.startWorker(suspended, delayq.Worker{ShutdownGrace: -1, Handler: h.handleJob, Timeout: time.Hour})
		defer stop()
		run := f.waitForRun(h)
		taken := f.waitForDelivery(other)
		f.require.Equal(run.ID, taken.ID)

		suspended.clock.Add(time.Minute)
		f.requireInterruption(run, delayq.ErrStale)
		d := <-suspended.deliveries
		stop()
		f.require.ErrorIs(d.ExtendLease(f.ctx), delayq.ErrStale)
		f.require.ErrorIs(d.Ack(f.ctx), delayq.ErrStale)
		f.ackDelivery(taken)
	}},
	{"interruption/by_Cancel", func(f *fixture) {
		q, h := f.openQueue(), f.newBlockingHandler()
		stop := f.startWorker(q, delayq.Worker{ShutdownGrace: -1, Handler: h.handleJob, Backoff: noBackoff})
		defer stop()
		f.scheduleMessages(q, newFullMessage())
		run := f.waitForRun(h)
		f.cancelKeys(f.openQueue(), "k")
		f.requireInterruption(run, delayq.ErrSuperseded)
		stop()
		f.requireDrained(q)
	}},
	{"interruption/by_Close", func(f *fixture) {
		q, other, h := f.openQueue(), f.openQueue(), f.newBlockingHandler()
		f.scheduleMessages(q, newMessageNow("a"))
		result := make(chan error, 1)
		go func() { result <- delayq.Worker{Handler: h.handleJob, Logger: discardLogger}.Run(f.ctx, q) }()
		run := f.waitForRun(h)
		f.require.NoError(q.Close())
		f.requireInterruption(run, delayq.ErrClosed)
		f.require.ErrorIs(awaitValue(f, "Run returns", result), delayq.ErrClosed)
		f.require.Equal(1, f.waitForDelivery(other).Attempt)
	}},
	{"interruption/not_by_the_handler's_own_change", func(f *fixture) {
		q, h := f.openQueue(), f.newBlockingHandler()
		defer f.startWorker(q, delayq.Worker{ShutdownGrace: -1, Handler: func(ctx context.Context, j delayq.Job) error {
			return errors.Join(q.Schedule(ctx, withKey(j.Key, newMessageAfter("next", time.Hour))), h.handleJob(ctx, j))
		}})()
		f.scheduleMessages(q, newFullMessage())
		run := f.waitForRun(h)
		time.Sleep(quietPeriod)
		f.require.NoError(run.ctx.Err())
	}},
	{"interruption/redelivery_waits_for_the_earlier_run", func(f *fixture) {
		q, h, mayReturn := f.openQueue(), f.newBlockingHandler(), make(chan struct{})
		defer f.startWorker(q, delayq.Worker{ShutdownGrace: -1, Concurrency: 2, Handler: func(ctx context.Context, j delayq.Job) error {
			defer func() { <-mayReturn }()
			return h.handleJob(ctx, j)
		}})()
		defer close(mayReturn)
		f.scheduleMessages(q, newFullMessage())
		first := f.waitForRun(h)
		f.rescheduleMessage(f.openQueue(), "k", time.Time{})
		f.requireInterruption(first, delayq.ErrSuperseded)
		f.advanceBy(quietPeriod)
		if f.mock != nil { // a slow machine can exceed unresponsiveTimeout
			f.require.Empty(h.runs, "the redelivery overlaps the earlier run")
		}
		mayReturn <- struct{}{}
		f.requireEqualJobs(withDue(first.Job, time.Time{}), withDue(f.waitForRun(h).Job, time.Time{}))
	}},
	{"worker/RequeueAfter_costs_no_attempt", func(f *fixture) {
		q, attempts := f.openQueue(), make(chan receiveResult, 4)
		var runCount atomic.Int64
		onError := func(_ delayq.Job, err error) { f.Errorf("OnError: %v", err) }
		defer f.startWorker(q, delayq.Worker{MaxAttempts: 1, OnError: onError, Handler: func(_ context.Context, j delayq.Job) error {
			attempts <- receiveResult{d: &delayq.Delivery{Job: j}, at: f.clock.Now()}
			if runCount.Add(1) == 3 {
				return delayq.RequeueAfter(math.MaxInt64)
			}
			return delayq.RequeueAfter(time.Second)
		}})()
		due := f.scheduleMessages(q, newMessageNow("a"))
		for range 3 {
			d := f.requireReceiveResult(attempts, "a", due)
			f.require.Equal(1, d.Attempt)
			due = timeRange{d.Due, f.clock.Now()}.add(time.Second)
		}
		f.requireEmpty(q.Dead())
	}},
}

func noBackoff(int) time.Duration { return 0 }

func withDue(j delayq.Job, due time.Time) delayq.Job {
	j.Due = due
	return j
}

// handlerRun is one call of a handler.
type handlerRun struct {
	delayq.Job
	ctx       context.Context
	startedAt time.Time
}

// blockingHandler reports each call, and returns when its context is cancelled.
type blockingHandler struct {
	clock clock.Clock
	runs  chan handlerRun
}

func (f *fixture) newBlockingHandler() blockingHandler {
	return blockingHandler{f.clock, make(chan handlerRun, 16)}
}

func (h blockingHandler) handleJob(ctx context.Context, j delayq.Job) error {
	h.runs <- handlerRun{j, ctx, h.clock.Now()}
	<-ctx.Done()
	return ctx.Err()
}

func (f *fixture) waitForRun(h blockingHandler) handlerRun {
	f.Helper()
	f.waitUntil("the handler starts", func() bool { return len(h.runs) > 0 })
	return <-h.runs
}

// requireTimeout checks that the context of the next run times out after timeout.
func (f *fixture) requireTimeout(h blockingHandler, timeout time.Duration) handlerRun {
	f.Helper()
	run := f.waitForRun(h)
	if deadline := run.startedAt.Add(timeout); f.mock != nil {
		f.advanceTo(deadline.Add(-time.Nanosecond))
		f.require.NoError(run.ctx.Err(), "before the timeout")
		f.advanceTo(deadline)
	}
	awaitValue(f, "the timeout", run.ctx.Done())
	f.require.Equal(context.DeadlineExceeded, run.ctx.Err())
	f.require.ErrorIs(context.Cause(run.ctx), delayq.ErrHandlerTimeout)
	return run
}

// requireInterruption checks that the context of run is cancelled, with no advance of the mock clock.
func (f *fixture) requireInterruption(run handlerRun, expectedCause error) {
	f.Helper()
	awaitValue(f, "the handler's context is cancelled", run.ctx.Done())
	f.require.Equal(context.Canceled, run.ctx.Err())
	f.require.ErrorIs(context.Cause(run.ctx), expectedCause)
}

// requireTime checks that actual is expected, or on a real clock at most maxLateness after it.
func (f *fixture) requireTime(actual time.Time, expected timeRange) {
	f.Helper()
	if f.mock == nil {
		expected.to = expected.to.Add(maxLateness)
	}
	f.require.WithinRange(actual, expected.from, expected.to)
}

// checkRenewal checks that a handler which runs for handlerTime gets its message once.
func (f *fixture) checkRenewal(ackTimeout, timeout, handlerTime time.Duration) {
	f.Helper()
	q, results := f.openQueue("ack_timeout", ackTimeout.String()), make(chan error, 1)
	var runCount atomic.Int64
	stop := f.startWorker(q, delayq.Worker{Concurrency: 2, Timeout: timeout, Handler: func(ctx context.Context, _ delayq.Job) error {
		runCount.Add(1)
		f.clock.Sleep(handlerTime)
		results <- context.Cause(ctx)
		return nil
	}})
	defer stop()
	f.scheduleMessages(q, newFullMessage())
	f.waitUntil("the handler returns", func() bool { return len(results) > 0 })
	f.require.NoError(<-results)
	stop()
	f.requireDrained(q)
	f.require.EqualValues(1, runCount.Load())
}

// suspendedReceiver gives a Worker a clock that stands still, as in a suspended process, and one delivery.
type suspendedReceiver struct {
	delayq.Receiver
	clock       *clock.Mock
	deliveries  chan *delayq.Delivery
	hasReceived bool
}

func (r *suspendedReceiver) Clock() clock.Clock { return r.clock }

func (r *suspendedReceiver) Receive(ctx context.Context) (*delayq.Delivery, error) {
	if r.hasReceived {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	d, err := r.Receiver.Receive(ctx)
	r.hasReceived = true
	r.deliveries <- d
	return d, err
}
