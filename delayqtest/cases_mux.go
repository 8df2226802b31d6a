package delayqtest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
)

var muxCases = []testCase{
	{"mux/routes_by_type_through_middleware", func(f *fixture) {
		q, mux := f.openQueue(), delayq.NewMux()
		var calls []string
		newMiddleware := func(name string) func(delayq.Handler) delayq.Handler {
			return func(next delayq.Handler) delayq.Handler {
				return func(ctx context.Context, j delayq.Job) error {
					calls = append(calls, name+" "+j.Type)
					return next(ctx, j)
				}
			}
		}
		mux.Use(newMiddleware("outer"))
		mux.Handle("", func(_ context.Context, j delayq.Job) error { calls = append(calls, string(j.Body)); return nil })
		mux.HandleJSON("json", func(_ context.Context, _ delayq.Job, v string) error { calls = append(calls, v); return nil })
		mux.Use(newMiddleware("inner"))
		f.scheduleMessages(q, withType("json", newMessageNow(`"decoded"`)), newMessageNow("untyped"))
		_, err := delayq.Worker{Handler: mux.HandleJob}.RunDue(f.ctx, q)
		f.require.NoError(err)
		f.require.Equal([]string{"outer json", "inner json", "decoded", "outer ", "inner ", "untyped"}, calls)
		f.requireDrained(q)
	}},
	{"mux/retries_an_unknown_type", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, withType("new", newMessageNow("a")))
		var reported error
		_, err := delayq.Worker{
			Handler: delayq.NewMux().HandleJob, Logger: discardLogger, OnError: func(_ delayq.Job, err error) { reported = err },
			Backoff: func(int) time.Duration { return time.Second },
		}.RunDue(f.ctx, q)
		f.require.NoError(err)
		f.require.ErrorIs(reported, delayq.ErrUnknownType)
		f.require.ErrorContains(reported, `"new"`)
		d := f.waitForDelivery(q)
		f.require.Equal("new", d.Type)
		f.require.Equal(2, d.Attempt)
	}},
	{"mux/route_overrides_the_Worker_through_a_wrapper", func(f *fixture) {
		q, mux, h := f.openQueue(), delayq.NewMux(), f.newBlockingHandler()
		mux.HandleRoute(delayq.Route{Type: "slow", Handler: h.handleJob, Timeout: 2 * time.Second, MaxAttempts: 2, Backoff: noBackoff})
		mux.Handle("plain", h.handleJob)
		defer f.startWorker(q, delayq.Worker{
			Timeout: time.Second, MaxAttempts: 1, Backoff: func(int) time.Duration { return time.Hour }, ShutdownGrace: -1,
			Handler: func(ctx context.Context, j delayq.Job) error {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				return mux.HandleJob(ctx, j)
			},
		})()
		for _, expected := range []struct {
			jobType      string
			timeout      time.Duration
			attemptCount int
		}{{"slow", 2 * time.Second, 2}, {"plain", time.Second, 1}} {
			f.scheduleMessages(q, withType(expected.jobType, newMessageNow("a")))
			for range expected.attemptCount {
				f.requireTimeout(h, expected.timeout)
			}
			dead := f.waitForDelivery(q.Dead())
			f.require.Equal(expected.attemptCount, dead.Attempt)
			f.require.Contains(dead.Reason, "Timeout="+expected.timeout.String())
			f.ackDelivery(dead)
		}
	}},
}

var limiterCases = []testCase{
	{"limiter/spaces_attempts_outside_the_timeout", func(f *fixture) {
		const interval, messageCount = 500 * time.Millisecond, 6
		q, log := f.openQueue(), &runLog{clock: f.clock}
		defer f.startWorker(q, delayq.Worker{
			Handler: log.handleJob, Concurrency: messageCount, Timeout: 2 * time.Second, MaxAttempts: 1,
			Limiter: &intervalLimiter{clock: f.clock, interval: interval},
		})()
		f.advanceBy(2 * interval) // an idle slot must not save up a permit
		start := f.scheduleMessages(q, make([]delayq.Message, messageCount)...)
		for i, run := range f.waitForRuns(log, messageCount) {
			f.requireTime(run.startedAt, start.add(time.Duration(i)*interval))
		}
	}},
	{"limiter/of_a_route_delays_no_other_type", func(f *fixture) { f.checkRouteLimiter(50, 100*time.Millisecond) }},
	{"limiter/of_a_route_requeues_a_backlog", func(f *fixture) { f.checkRouteLimiter(150, 25*time.Millisecond) }},
	{"limiter/shutdown_releases_waiting_messages", func(f *fixture) {
		q, mux, log := f.openQueue(), delayq.NewMux(), &runLog{clock: f.clock}
		mux.HandleRoute(delayq.Route{Handler: log.handleJob, Limiter: &intervalLimiter{clock: f.clock, interval: time.Hour}})
		mux.Handle("last", log.handleJob)
		stop := f.startWorker(q, delayq.Worker{Handler: mux.HandleJob, MaxAttempts: 1})
		defer stop()
		f.scheduleMessages(q, delayq.Message{}, delayq.Message{}, delayq.Message{}, delayq.Message{Type: "last"})
		f.waitForRuns(log, 2)
		stop()
		for range 2 {
			f.require.Equal(1, f.waitForDelivery(q).Attempt)
		}
	}},
}

func withType(jobType string, m delayq.Message) delayq.Message {
	m.Type = jobType
	return m
}

// checkRouteLimiter checks that messageCount limited messages succeed at attempt 1, in one slot
// that also handles a message of another type on time.
func (f *fixture) checkRouteLimiter(messageCount int, interval time.Duration) {
	f.Helper()
	q, mux := f.openQueue(), delayq.NewMux()
	limited, other := &runLog{clock: f.clock}, &runLog{clock: f.clock}
	mux.HandleRoute(delayq.Route{Type: "limited", Handler: limited.handleJob, Limiter: &intervalLimiter{clock: f.clock, interval: interval}})
	mux.Handle("other", other.handleJob)
	stop := f.startWorker(q, delayq.Worker{Handler: mux.HandleJob, Timeout: 2 * time.Second, MaxAttempts: 1})
	defer stop()
	start := f.scheduleMessages(q, append(slices.Repeat([]delayq.Message{{Type: "limited"}}, messageCount), delayq.Message{Type: "other"})...)
	f.requireTime(f.waitForRuns(other, 1)[0].startedAt, start)
	for i, run := range f.waitForRuns(limited, messageCount) {
		f.require.Equal(1, run.Attempt)
		f.require.False(run.startedAt.Before(start.from.Add(time.Duration(i)*interval)), "run %d exceeds the rate", i)
	}
	stop()
	f.requireDrained(q)
}

// runLog is a handler that records its calls, and fails if its context is done.
type runLog struct {
	clock clock.Clock
	mu    sync.Mutex
	runs  []handlerRun
}

func (l *runLog) handleJob(ctx context.Context, j delayq.Job) error {
	if ctx.Err() != nil {
		return errors.New("the context was done before the handler started")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runs = append(l.runs, handlerRun{j, ctx, l.clock.Now()})
	return nil
}

func (f *fixture) waitForRuns(l *runLog, count int) (runs []handlerRun) {
	f.Helper()
	f.waitUntil("the handler has run for every message", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		runs = slices.Clone(l.runs)
		return len(runs) >= count
	})
	f.require.Len(runs, count)
	return runs
}

// intervalLimiter is a [delayq.Limiter] that gives one permit in each interval of the case's clock.
type intervalLimiter struct {
	clock    clock.Clock
	interval time.Duration
	mu       sync.Mutex
	next     time.Time
}

func (l *intervalLimiter) Wait(ctx context.Context) error {
	l.mu.Lock()
	now := l.clock.Now()
	delay := max(l.next.Sub(now), 0)
	l.next = now.Add(delay + l.interval)
	l.mu.Unlock()
	if delay == 0 {
		return nil
	}
	expired := make(chan struct{})
	// A mock clock can fire a timer twice, if another goroutine creates one while the clock advances.
	defer l.clock.AfterFunc(delay, sync.OnceFunc(func() { close(expired) })).Stop()
	select {
	case <-expired:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
