package delayq_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

var errHandlerFailed = errors.New("handler failed")

func newConstantHandler(err error) delayq.Handler {
	return func(context.Context, delayq.Job) error { return err }
}

func scheduleMessages(t testing.TB, q delayq.Delayer, n int) {
	t.Helper()
	require.NoError(t, q.Schedule(t.Context(), make([]delayq.Message, n)...))
}

func requireDelivery(t *testing.T, r delayq.Receiver) *delayq.Delivery {
	t.Helper()
	d, err := r.TryReceive(t.Context())
	require.NoError(t, err)
	return d
}

func requireRunDue(t *testing.T, q delayq.Receiver, expected int, w delayq.Worker) {
	t.Helper()
	if w.Logger == nil {
		w.Logger = discardLogger
	}
	n, err := w.RunDue(t.Context(), q)
	require.NoError(t, err)
	require.Equal(t, expected, n, "attempts")
}

// requireStats checks the message counts. The conformance suite checks the other fields.
func requireStats(t *testing.T, q delayq.Delayer, expected delayq.Stats) {
	t.Helper()
	actual, err := q.Stats(t.Context())
	require.NoError(t, err)
	require.Equal(t, expected.Ready == 0, actual.OldestOverdue.IsZero(), "OldestOverdue is %v", actual.OldestOverdue)
	actual.OldestOverdue, actual.Consumers = time.Time{}, 0
	require.Equal(t, expected, actual)
}

// runWithSynctest runs a subtest in which a leaked goroutine is a failure.
func runWithSynctest(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestWorkerRetries(t *testing.T) {
	for name, tc := range map[string]struct {
		handler      delayq.Handler
		backoff      time.Duration
		expected     time.Duration
		expectedText string
	}{
		"error":             {newConstantHandler(errHandlerFailed), time.Minute, time.Minute, "handler failed"},
		"RetryAfter":        {newConstantHandler(delayq.RetryAfter(errHandlerFailed, time.Hour)), time.Minute, time.Hour, "handler failed"},
		"RetryAfter nil":    {newConstantHandler(delayq.RetryAfter(nil, time.Hour)), time.Minute, time.Hour, "no reason"},
		"wrapped":           {newConstantHandler(fmt.Errorf("send: %w", delayq.RetryAfter(errHandlerFailed, time.Hour))), 1, time.Hour, "send: handler failed"},
		"outermost applies": {newConstantHandler(delayq.RetryAfter(delayq.Permanent(errHandlerFailed), time.Hour)), 1, time.Hour, "handler failed"},
		"huge RetryAfter":   {newConstantHandler(delayq.RetryAfter(errHandlerFailed, math.MaxInt64)), 1, delayq.MaxDelay, "handler failed"},
		"huge backoff":      {newConstantHandler(errHandlerFailed), math.MaxInt64, delayq.MaxDelay, "handler failed"},
		"its own deadline":  {newConstantHandler(context.DeadlineExceeded), time.Minute, time.Minute, "deadline"},
		"panic":             {func(context.Context, delayq.Job) error { panic("test panic") }, time.Minute, time.Minute, "panic: test panic"},
		"Goexit":            {func(context.Context, delayq.Job) error { runtime.Goexit(); return nil }, time.Minute, time.Minute, "Goexit"},
	} {
		runWithSynctest(t, name, func(t *testing.T) {
			q, clk := delayqtest.NewQueue(t)
			var reported []error
			w := delayq.Worker{
				Handler: tc.handler, MaxAttempts: 2,
				Backoff: func(attempt int) time.Duration { return time.Duration(attempt) * tc.backoff },
				OnError: func(_ delayq.Job, err error) { reported = append(reported, err) },
			}
			scheduleMessages(t, q, 2)
			requireRunDue(t, q, 2, w)
			clk.Add(tc.expected - 1)
			requireRunDue(t, q, 0, w)
			clk.Add(1)
			requireRunDue(t, q, 2, w)

			requireStats(t, q, delayq.Stats{Dead: 2})
			require.Contains(t, requireDelivery(t, q.Dead()).Reason, tc.expectedText)
			require.Len(t, reported, 4)
			require.ErrorContains(t, reported[0], tc.expectedText)
		})
	}
}

func TestWorkerPermanent(t *testing.T) {
	for _, cause := range []error{errHandlerFailed, nil} {
		q, _ := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		requireRunDue(t, q, 1, delayq.Worker{Handler: newConstantHandler(delayq.Permanent(cause))})
		require.Equal(t, delayq.Permanent(cause).Error(), requireDelivery(t, q.Dead()).Reason)
	}
	require.ErrorIs(t, delayq.Permanent(errHandlerFailed), errHandlerFailed)
}

func TestWorkerDefaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, clk := delayqtest.NewQueue(t)
		w := delayq.Worker{Handler: newConstantHandler(errHandlerFailed)}
		scheduleMessages(t, q, 1)
		for step := 5 * time.Second; step < 5*time.Second<<delayq.DefaultMaxAttempts; step *= 2 {
			requireRunDue(t, q, 1, w)
			clk.Add(step/2 - 1)
			requireRunDue(t, q, 0, w)
			clk.Add(step/2 + 1)
		}
		require.Equal(t, delayq.DefaultMaxAttempts, requireDelivery(t, q.Dead()).Attempt)
	})
}

func TestWorkerRejectsInvalidSettings(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	scheduleMessages(t, q, 1)
	for field, w := range map[string]delayq.Worker{
		"Handler":     {},
		"Concurrency": {Handler: newConstantHandler(nil), Concurrency: -1},
		"MaxAttempts": {Handler: newConstantHandler(nil), MaxAttempts: -1},
	} {
		_, dueErr := w.RunDue(t.Context(), q)
		for _, err := range []error{dueErr, w.Run(t.Context(), q)} {
			require.ErrorIs(t, err, delayq.ErrInvalid)
			require.ErrorContains(t, err, field)
		}
	}
	requireStats(t, q, delayq.Stats{Ready: 1})
}

func TestWorkerLogsAPanicWithItsStack(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k", Body: []byte("private")}))
	var log bytes.Buffer
	requireRunDue(t, q, 1, delayq.Worker{
		Handler: func(context.Context, delayq.Job) error { panic("test panic") },
		Logger:  slog.New(slog.NewTextHandler(&log, nil)),
	})
	for _, expected := range []string{"level=WARN", "key=k", "attempt=1", "panic: test panic", t.Name(), "retry_in="} {
		require.Contains(t, log.String(), expected)
	}
	require.NotContains(t, log.String(), "private")
}

func TestWorkerRecoversFromATypedNilError(t *testing.T) {
	var typedNil *fs.PathError // its Error and Unwrap panic
	for _, err := range []error{typedNil, fmt.Errorf("saving: %w", typedNil), delayq.Permanent(typedNil), delayq.RetryAfter(typedNil, 0)} {
		q, _ := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		requireRunDue(t, q, 2, delayq.Worker{Handler: newConstantHandler(err), MaxAttempts: 2, Backoff: func(int) time.Duration { return 0 }})
		require.Contains(t, requireDelivery(t, q.Dead()).Reason, "nil pointer")
	}
}

func TestWorkerRejectsExcessiveConcurrency(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	err := delayq.Worker{Handler: newConstantHandler(nil), Concurrency: math.MaxInt}.Run(t.Context(), q)
	require.ErrorIs(t, err, delayq.ErrInvalid)
	require.ErrorContains(t, err, "Concurrency")
}

func TestWorkerContinuesAfterAStaleSettlement(t *testing.T) {
	q, _ := delayqtest.NewQueue(t)
	require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "a"}, delayq.Message{Key: "b"}))
	var reported []error
	requireRunDue(t, q, 2, delayq.Worker{
		Handler: func(ctx context.Context, j delayq.Job) error {
			return errors.Join(q.Cancel(ctx, j.Key), errHandlerFailed)
		},
		OnError: func(_ delayq.Job, err error) { reported = append(reported, err) },
	})
	require.ErrorIs(t, errors.Join(reported...), delayq.ErrStale)
	requireStats(t, q, delayq.Stats{})
}

func TestRunDue(t *testing.T) {
	// Under synctest, the queue's real clock is fake, and Sleep advances it.
	openOnRealClock := func(t *testing.T) delayq.Delayer {
		q, err := delayq.Open(t.Context(), "memory://")
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, q.Close()) })
		scheduleMessages(t, q, 10)
		return q
	}
	runWithSynctest(t, "terminates when handlers always schedule more", func(t *testing.T) {
		q := openOnRealClock(t)
		requireRunDue(t, q, 10, delayq.Worker{Concurrency: 3, Handler: func(ctx context.Context, _ delayq.Job) error {
			time.Sleep(time.Nanosecond)
			return q.Schedule(ctx, delayq.Message{})
		}})
		requireStats(t, q, delayq.Stats{Ready: 10})
	})
	runWithSynctest(t, "terminates when handlers always retry immediately", func(t *testing.T) {
		q := openOnRealClock(t)
		requireRunDue(t, q, 10, delayq.Worker{MaxAttempts: math.MaxInt, Handler: func(context.Context, delayq.Job) error {
			time.Sleep(time.Nanosecond)
			return delayq.RetryAfter(errHandlerFailed, 0)
		}})
		require.Equal(t, 2, requireDelivery(t, q).Attempt)
	})
	runWithSynctest(t, "on a mock clock, includes retries with no delay", func(t *testing.T) {
		q, _ := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		requireRunDue(t, q, 3, delayq.Worker{MaxAttempts: 3, Handler: newConstantHandler(delayq.RetryAfter(errHandlerFailed, 0))})
	})
	runWithSynctest(t, "scans the dead-letter queue once", func(t *testing.T) {
		q, _ := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 5)
		w := delayq.Worker{Concurrency: 2, Handler: newConstantHandler(delayq.Permanent(errHandlerFailed))}
		requireRunDue(t, q, 5, w)
		requireRunDue(t, q.Dead(), 5, w)
		requireRunDue(t, q.Dead(), 5, delayq.Worker{Handler: newConstantHandler(nil)})
		requireStats(t, q, delayq.Stats{})
	})
	runWithSynctest(t, "skips a dead letter whose key is in use", func(t *testing.T) {
		q, _ := delayqtest.NewQueue(t)
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k"}, delayq.Message{}))
		requireRunDue(t, q, 2, delayq.Worker{Handler: newConstantHandler(delayq.Permanent(errHandlerFailed))})
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k", After: time.Hour}))
		requireRunDue(t, q.Dead(), 2, delayq.Worker{Handler: newConstantHandler(delayq.RetryAfter(nil, 0))})
		requireStats(t, q, delayq.Stats{Waiting: 1, Ready: 1, Dead: 1})
	})
	runWithSynctest(t, "returns the context's error", func(t *testing.T) {
		q := openOnRealClock(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		n, err := delayq.Worker{Handler: func(context.Context, delayq.Job) error { cancel(); return nil }}.RunDue(ctx, q)
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, 1, n)
		requireStats(t, q, delayq.Stats{Ready: 9})
	})
	runWithSynctest(t, "returns a settlement error", func(t *testing.T) {
		q := stubSettlerQueue{openOnRealClock(t), func(context.Context) error { return errHandlerFailed }}
		n, err := delayq.Worker{Handler: newConstantHandler(nil), Logger: discardLogger}.RunDue(t.Context(), q)
		require.ErrorIs(t, err, errHandlerFailed)
		require.Equal(t, 1, n)
	})
}

// stubSettlerQueue is a queue whose settlements all call settle.
type stubSettlerQueue struct {
	delayq.Receiver
	settle func(context.Context) error
}

func (q stubSettlerQueue) Settle(ctx context.Context, _ delayq.Outcome) error { return q.settle(ctx) }

func (q stubSettlerQueue) Receive(ctx context.Context) (*delayq.Delivery, error) {
	return q.wrapDelivery(q.Receiver.Receive(ctx))
}

func (q stubSettlerQueue) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	return q.wrapDelivery(q.Receiver.TryReceive(ctx))
}

func (q stubSettlerQueue) wrapDelivery(d *delayq.Delivery, err error) (*delayq.Delivery, error) {
	if err != nil {
		return nil, err
	}
	return &delayq.Delivery{Job: d.Job, Reason: d.Reason, Settler: q}, nil
}

// BenchmarkWorker compares Run with the loop that it replaces, on a backlog in memory.
func BenchmarkWorker(b *testing.B) {
	runBenchmark := func(name string, loop func(context.Context, delayq.Delayer, delayq.Handler) error) {
		b.Run(name, func(b *testing.B) {
			q, err := delayq.Open(b.Context(), "memory://")
			require.NoError(b, err)
			defer q.Close()
			for remaining := b.N; remaining > 0; remaining -= 1000 {
				scheduleMessages(b, q, min(remaining, 1000))
			}
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			remaining := b.N
			b.ReportAllocs()
			b.ResetTimer()
			require.NoError(b, loop(ctx, q, func(context.Context, delayq.Job) error {
				if remaining--; remaining == 0 {
					stop()
				}
				return nil
			}))
		})
	}
	runBenchmark("bare", func(ctx context.Context, q delayq.Delayer, handle delayq.Handler) error {
		for ctx.Err() == nil {
			d, err := q.Receive(ctx)
			if err != nil {
				return err
			}
			if err := handle(ctx, d.Job); err != nil {
				return err
			}
			if err := d.Ack(context.Background()); err != nil {
				return err
			}
		}
		return nil
	})
	runBenchmark("Mux", func(ctx context.Context, q delayq.Delayer, handle delayq.Handler) error {
		mux := delayq.NewMux()
		mux.Handle("", handle)
		return delayq.Worker{Handler: mux.HandleJob}.Run(ctx, q)
	})
	runBenchmark("Run", func(ctx context.Context, q delayq.Delayer, handle delayq.Handler) error {
		return delayq.Worker{Handler: handle}.Run(ctx, q)
	})
}
