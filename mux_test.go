package delayq_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/delayq/delayq"
)

type limiterFunc func(context.Context) error

func (f limiterFunc) Wait(ctx context.Context) error { return f(ctx) }

func scheduleTypedMessages(t *testing.T, q delayq.Delayer, jobType string, count int) {
	t.Helper()
	require.NoError(t, q.Schedule(t.Context(), slices.Repeat([]delayq.Message{{Type: jobType}}, count)...))
}

func TestMuxRejectsInvalidRoutes(t *testing.T) {
	mux, handler := delayq.NewMux(), newConstantHandler(nil)
	mux.Handle("a", handler)
	for expected, register := range map[string]func(){
		`type "a" has a route already`:      func() { mux.Handle("a", handler) },
		`Route.Handler is nil for type "b"`: func() { mux.Handle("b", nil) },
		"a middleware is nil":               func() { mux.Use(nil) },
		`Route.MaxAttempts is -1 for type "b": use math.MaxInt for no limit`: func() {
			mux.HandleRoute(delayq.Route{Type: "b", Handler: handler, MaxAttempts: -1})
		},
	} {
		assert.PanicsWithError(t, "delayq: invalid: "+expected, register)
	}
}

func TestMuxWithoutAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mux delayq.Mux
		require.ErrorIs(t, mux.HandleJob(t.Context(), delayq.Job{}), delayq.ErrUnknownType)
		mux.HandleRoute(delayq.Route{Handler: newBlockingHandler(nil), Timeout: time.Second, Limiter: rate.NewLimiter(rate.Every(time.Minute), 1)})
		start := time.Now()
		for range 2 {
			require.ErrorIs(t, mux.HandleJob(t.Context(), delayq.Job{}), context.DeadlineExceeded)
		}
		require.WithinDuration(t, start.Add(time.Minute+time.Second), time.Now(), time.Millisecond)
	})
}

func TestNestedRouteOverridesOnlyItsOwnSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, outer, inner, start := openTestQueue(t, "memory://"), delayq.NewMux(), delayq.NewMux(), time.Now()
		outer.HandleRoute(delayq.Route{Handler: inner.HandleJob, Timeout: time.Second, MaxAttempts: 1})
		inner.HandleRoute(delayq.Route{Handler: newBlockingHandler(nil), Timeout: time.Minute})
		scheduleMessages(t, q, 1)
		requireRunDue(t, q, 1, delayq.Worker{Handler: outer.HandleJob})
		require.Equal(t, time.Minute, time.Since(start))
		requireStats(t, q, delayq.Stats{Dead: 1})
	})
}

func TestRouteLimiterWithALargeBacklog(t *testing.T) {
	for _, tc := range []struct{ messageCount, ratePerSecond, handledCount int }{
		{100_000, 10, 30}, {2000, 1, 2000}, {2000, 500, 2000}, {2000, 20_000, 2000},
	} {
		runWithSynctest(t, fmt.Sprint(tc), func(t *testing.T) {
			q, mux, start := openTestQueue(t, "memory://"), delayq.NewMux(), time.Now()
			var receivedCount, handledCount, otherCount atomic.Int64
			finished := make(chan struct{})
			mux.HandleRoute(delayq.Route{Type: "limited", Limiter: rate.NewLimiter(rate.Limit(tc.ratePerSecond), 1), Handler: func(_ context.Context, j delayq.Job) error {
				assert.Equal(t, 1, j.Attempt)
				if handledCount.Add(1) == int64(tc.handledCount) {
					close(finished)
				}
				return nil
			}})
			mux.Handle("other", func(_ context.Context, j delayq.Job) error {
				otherCount.Add(1)
				assert.Zero(t, time.Since(j.Due), "lateness of the other type")
				stats, err := q.Stats(t.Context())
				assert.LessOrEqual(t, stats.InFlight, 64+1)
				return err
			})
			scheduleTypedMessages(t, q, "limited", tc.messageCount)
			ideal := time.Duration(tc.handledCount) * time.Second / time.Duration(tc.ratePerSecond)
			for i := range time.Duration(10) {
				require.NoError(t, q.Schedule(t.Context(), delayq.Message{Type: "other", After: i * ideal / 10}))
			}
			stop, result := startWorker(t.Context(), q, delayq.Worker{Handler: func(ctx context.Context, j delayq.Job) error {
				receivedCount.Add(1)
				return mux.HandleJob(ctx, j)
			}})
			<-finished
			stop()
			require.NoError(t, <-result)
			assert.EqualValues(t, 10, otherCount.Load())
			assert.LessOrEqual(t, time.Since(start), ideal*5/4+2*time.Second, "time to handle the backlog")
			assert.LessOrEqual(t, receivedCount.Load(), int64(8*tc.messageCount), "deliveries")
		})
	}
}

func TestLimitedRoutesStayWithinConcurrency(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			q, mux, concurrency := openTestQueue(t, "memory://"), delayq.NewMux(), 1+random.IntN(4)
			var runningCount atomic.Int64
			handler := func(_ context.Context, j delayq.Job) error {
				assert.LessOrEqual(t, runningCount.Add(1), int64(concurrency), "seed %d", seed)
				defer runningCount.Add(-1)
				time.Sleep(time.Duration(j.Body[0]) * time.Millisecond)
				return nil
			}
			mux.Handle("0", handler)
			mux.HandleRoute(delayq.Route{Type: "1", Handler: handler, Limiter: rate.NewLimiter(10, 1)})
			mux.HandleRoute(delayq.Route{Type: "2", Handler: handler, Limiter: rate.NewLimiter(rate.Inf, 0)})
			for range 60 {
				require.NoError(t, q.Schedule(t.Context(), delayq.Message{Type: fmt.Sprint(random.IntN(3)), Body: []byte{byte(random.IntN(3) * 40)}}))
			}
			w := delayq.Worker{Handler: mux.HandleJob, Concurrency: concurrency}
			if seed%2 == 0 {
				requireRunDue(t, q, 60, w)
			} else {
				stop, result := startWorker(t.Context(), q, w)
				time.Sleep(10 * time.Second)
				requireStats(t, q, delayq.Stats{})
				stop()
				require.NoError(t, <-result)
			}
			requireStats(t, q, delayq.Stats{})
		})
	}
}

func TestRequeuedMessagesUseNoPermitOfTheWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, mux := openTestQueue(t, "memory://"), delayq.NewMux()
		var permitCount atomic.Int64
		mux.HandleRoute(delayq.Route{Handler: newConstantHandler(nil), Limiter: rate.NewLimiter(100, 1)})
		scheduleMessages(t, q, 500)
		stop, result := startWorker(t.Context(), q, delayq.Worker{
			Handler: mux.HandleJob, Limiter: limiterFunc(func(context.Context) error { permitCount.Add(1); return nil }),
		})
		time.Sleep(time.Minute)
		stop()
		require.NoError(t, <-result)
		requireStats(t, q, delayq.Stats{})
		require.EqualValues(t, 500, permitCount.Load())
	})
}

func TestLimiterFailureCostsNoAttempt(t *testing.T) {
	failing, mux := limiterFunc(func(context.Context) error { return errHandlerFailed }), delayq.NewMux()
	mux.HandleRoute(delayq.Route{Handler: newConstantHandler(nil), Limiter: failing})
	for name, w := range map[string]delayq.Worker{"Worker": {Handler: newConstantHandler(nil), Limiter: failing}, "Route": {Handler: mux.HandleJob}} {
		runWithSynctest(t, name, func(t *testing.T) {
			q := openTestQueue(t, "memory://")
			scheduleMessages(t, q, 1)
			var reported error
			w.MaxAttempts, w.OnError = 1, func(_ delayq.Job, err error) { reported = err }
			requireRunDue(t, q, 1, w)
			require.ErrorIs(t, reported, errHandlerFailed)
			require.ErrorContains(t, reported, "Limiter.Wait")
			time.Sleep(5 * time.Second)
			d := requireDelivery(t, q)
			require.Equal(t, 1, d.Attempt)

			require.NoError(t, d.DeadLetter(t.Context(), "why"))
			requireRunDue(t, q.Dead(), 1, w)
			requireStats(t, q, delayq.Stats{Dead: 1})
		})
	}
}

func TestRouteLimiterRedrivesNoDeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, mux := openTestQueue(t, "memory://"), delayq.NewMux()
		scheduleMessages(t, q, 100)
		requireRunDue(t, q, 100, delayq.Worker{Handler: newConstantHandler(delayq.Permanent(nil))})
		mux.HandleRoute(delayq.Route{Handler: newConstantHandler(nil), Limiter: rate.NewLimiter(10, 1)})
		requireRunDue(t, q.Dead(), 100, delayq.Worker{Handler: mux.HandleJob})
		requireStats(t, q, delayq.Stats{})
	})
}
