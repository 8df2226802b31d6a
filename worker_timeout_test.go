package delayq_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/simbroker"
)

// openTestQueue opens a queue on the real clock, which is fake under synctest.
func openTestQueue(t *testing.T, url string, opts ...delayq.Option) delayq.Delayer {
	t.Helper()
	q, err := delayq.Open(t.Context(), url, append(opts, delayq.WithLogger(discardLogger))...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, q.Close()) })
	return q
}

// wrappedQueue replaces the Settler of each delivery.
type wrappedQueue struct {
	delayq.Receiver
	newSettler func(*delayq.Delivery) delayq.Settler
}

func (q wrappedQueue) Receive(ctx context.Context) (*delayq.Delivery, error) {
	return q.wrapDelivery(q.Receiver.Receive(ctx))
}

func (q wrappedQueue) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	return q.wrapDelivery(q.Receiver.TryReceive(ctx))
}

func (q wrappedQueue) wrapDelivery(d *delayq.Delivery, err error) (*delayq.Delivery, error) {
	if err != nil {
		return nil, err
	}
	return &delayq.Delivery{Job: d.Job, DeadLettered: d.DeadLettered, Reason: d.Reason, Settler: q.newSettler(d)}, nil
}

// withoutLease is a wrapper whose Settler has only Settle, as the first release defined it.
func withoutLease(q delayq.Receiver) delayq.Receiver {
	return wrappedQueue{q, func(d *delayq.Delivery) delayq.Settler { return settlerFunc(d.Settle) }}
}

type extensionSettler struct {
	*delayq.Delivery
	checkExtension func() error
}

func (s extensionSettler) ExtendLease(ctx context.Context) error {
	if err := s.checkExtension(); err != nil {
		return err
	}
	return s.Delivery.ExtendLease(ctx)
}

func TestSettlerWithoutLeaseSeesNoExtension(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	scheduleMessages(t, q, 1)
	d := requireDelivery(t, withoutLease(q))
	require.ErrorIs(t, d.ExtendLease(t.Context()), errors.ErrUnsupported)
	require.ErrorIs(t, d.AwaitLeaseLoss(t.Context()), errors.ErrUnsupported)
	require.Zero(t, d.AckTimeout())
	requireStats(t, q, delayq.Stats{InFlight: 1})
	require.NoError(t, d.RequeueAfter(t.Context(), 0))
	require.Equal(t, 1, requireDelivery(t, q).Attempt)
}

func TestHandlerContext(t *testing.T) {
	type key struct{}
	runWithSynctest(t, "derived contexts time out with it", func(t *testing.T) {
		q, start := openTestQueue(t, "memory://"), time.Now()
		scheduleMessages(t, q, 1)
		requireRunDue(t, q, 1, delayq.Worker{Timeout: time.Minute, Handler: func(ctx context.Context, _ delayq.Job) error {
			derived, cancel := context.WithTimeout(context.WithValue(ctx, key{}, 1), time.Hour)
			defer cancel()
			deadline, _ := derived.Deadline()
			assert.Equal(t, time.Minute, deadline.Sub(start))
			<-derived.Done()
			assert.Equal(t, time.Minute, time.Since(start))
			for _, c := range []context.Context{ctx, derived} {
				assert.Equal(t, context.DeadlineExceeded, c.Err())
				assert.ErrorIs(t, context.Cause(c), delayq.ErrHandlerTimeout) //nolint:testifylint // require cannot be called on the handler's goroutine
			}
			return derived.Err()
		}})
		requireStats(t, q, delayq.Stats{Waiting: 1})
	})
	runWithSynctest(t, "times out for a handler that only polls Err", func(t *testing.T) {
		q, start := openTestQueue(t, "memory://"), time.Now()
		scheduleMessages(t, q, 1)
		requireRunDue(t, q, 1, delayq.Worker{Timeout: time.Second, Handler: func(ctx context.Context, _ delayq.Job) error {
			for ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			return nil
		}})
		require.WithinRange(t, time.Now(), start.Add(time.Second), start.Add(time.Second+11*time.Millisecond))
	})
	runWithSynctest(t, "is cancelled after the handler, and never reused", func(t *testing.T) {
		q := openTestQueue(t, "memory://")
		scheduleMessages(t, q, 200)
		var kept []context.Context
		n, err := delayq.Worker{Handler: func(ctx context.Context, _ delayq.Job) error {
			assert.NoError(t, ctx.Err()) //nolint:testifylint // require cannot be called on the handler's goroutine
			for _, earlier := range kept {
				<-earlier.Done()
				assert.Equal(t, context.Canceled, context.Cause(earlier))
				assert.Equal(t, 1, earlier.Value(key{}))
			}
			if len(kept)%2 == 0 {
				assert.NotNil(t, ctx.Done())
			}
			kept = append(kept, ctx)
			return nil
		}}.RunDue(context.WithValue(t.Context(), key{}, 1), q)
		require.NoError(t, err)
		require.Equal(t, 200, n)
	})
	t.Run("has no deadline on a mock clock, and times out as that advances", func(t *testing.T) {
		q, clk := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		requireRunDue(t, q, 1, delayq.Worker{Timeout: time.Second, Handler: func(ctx context.Context, _ delayq.Job) error {
			_, hasDeadline := ctx.Deadline()
			assert.False(t, hasDeadline)
			clk.Add(time.Second)
			assert.Equal(t, context.DeadlineExceeded, ctx.Err())
			return nil
		}})
	})
}

func TestRequeueAfterATimeoutIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := openTestQueue(t, "memory://")
		scheduleMessages(t, q, 1)
		requireRunDue(t, q, 1, delayq.Worker{Timeout: time.Second, MaxAttempts: 1, Handler: func(ctx context.Context, _ delayq.Job) error {
			<-ctx.Done()
			return delayq.RequeueAfter(0)
		}})
		requireStats(t, q, delayq.Stats{Dead: 1})
	})
}

func TestUnresponsiveHandlerIsLoggedAndItsResultIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, unblock := openTestQueue(t, "memory://"), make(chan struct{})
		scheduleMessages(t, q, 2)
		var log strings.Builder
		requireRunDue(t, q, 2, delayq.Worker{
			Timeout: time.Second, MaxAttempts: 1, Logger: slog.New(slog.NewTextHandler(&log, nil)),
			Handler: func(context.Context, delayq.Job) error { <-unblock; return nil },
		})
		require.Equal(t, 2, strings.Count(log.String(), `level=ERROR msg="delayq: handler ignored its context and is still running"`))
		scheduleMessages(t, q, 1)
		close(unblock)
		synctest.Wait()
		requireStats(t, q, delayq.Stats{Ready: 1, Dead: 2})
	})
}

func TestFailedRenewals(t *testing.T) {
	for name, tc := range map[string]struct {
		failureCount    int64
		expectedCause   error
		expectedElapsed time.Duration
	}{
		"are retried":                  {5, delayq.ErrHandlerTimeout, time.Hour},
		"cancel before the lease ends": {6, delayq.ErrStale, 54 * time.Second},
	} {
		runWithSynctest(t, name, func(t *testing.T) {
			q, start := openTestQueue(t, "memory://?ack_timeout=1m"), time.Now()
			scheduleMessages(t, q, 1)
			var callCount atomic.Int64
			failing := wrappedQueue{q, func(d *delayq.Delivery) delayq.Settler {
				return extensionSettler{d, func() error {
					if callCount.Add(1) <= tc.failureCount {
						return errHandlerFailed
					}
					return nil
				}}
			}}
			requireRunDue(t, failing, 1, delayq.Worker{Timeout: time.Hour, Handler: func(ctx context.Context, _ delayq.Job) error {
				<-ctx.Done()
				assert.ErrorIs(t, context.Cause(ctx), tc.expectedCause)
				return nil
			}})
			require.Equal(t, tc.expectedElapsed, time.Since(start))
			requireStats(t, q, delayq.Stats{})
		})
	}
}

func runOnSimulatedBrokers(t *testing.T, test func(*testing.T, *simbroker.Broker, delayq.Delayer)) {
	for _, scheme := range []string{"amqp", "amqp+plugin"} {
		runWithSynctest(t, scheme, func(t *testing.T) {
			sim := simbroker.New(clock.New(), simbroker.WithPlugin())
			t.Cleanup(sim.Close)
			test(t, sim, openTestQueue(t, scheme+"://sim/?ack_timeout=1m", topology.WithDialer(sim.Dial)))
		})
	}
}

func TestHandlerNeverOverlapsItsRedeliveryAfterALostConnection(t *testing.T) {
	runOnSimulatedBrokers(t, func(t *testing.T, sim *simbroker.Broker, q delayq.Delayer) {
		for _, m := range []delayq.Message{{}, {Key: "k"}} {
			require.NoError(t, q.Schedule(t.Context(), m))
			started, results := make(chan context.Context, 1), make(chan error)
			var isRunning atomic.Bool
			stop, result := startWorker(t.Context(), q, delayq.Worker{Concurrency: 4, Handler: func(ctx context.Context, j delayq.Job) error {
				assert.False(t, isRunning.Swap(true), "two runs overlap")
				defer isRunning.Store(false)
				assert.Equal(t, 1, j.Attempt)
				started <- ctx
				err := newBlockingHandler(results)(ctx, j)
				time.Sleep(4 * time.Second) // longer than the reconnect
				return err
			}})
			for range 3 {
				ctx := <-started
				time.Sleep(time.Second)
				sim.DropConnections()
				synctest.Wait()
				require.ErrorIs(t, context.Cause(ctx), delayq.ErrStale)
			}
			<-started
			results <- nil
			stop()
			require.NoError(t, <-result)
		}
	})
}

func TestLeaseIsRenewedDuringAnAlarm(t *testing.T) {
	runOnSimulatedBrokers(t, func(t *testing.T, sim *simbroker.Broker, q delayq.Delayer) {
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k"}))
		requireRunDue(t, q, 1, delayq.Worker{Timeout: time.Hour, Handler: func(ctx context.Context, _ delayq.Job) error {
			sim.SetAlarm(true)
			defer sim.SetAlarm(false)
			time.Sleep(5 * time.Minute)
			assert.NoError(t, context.Cause(ctx))
			return nil
		}})
	})
}
