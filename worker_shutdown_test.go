package delayq_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

// startWorker runs w until stop is called. Both return once every goroutine is blocked.
func startWorker(ctx context.Context, q delayq.Receiver, w delayq.Worker) (stop func(), result <-chan error) {
	ctx, cancel := context.WithCancel(ctx)
	w.Logger = discardLogger
	errs := make(chan error, 1)
	go func() { errs <- w.Run(ctx, q) }()
	synctest.Wait()
	return func() { cancel(); synctest.Wait() }, errs
}

// newBlockingHandler returns a handler that returns the next value of results, or ctx.Err().
func newBlockingHandler(results <-chan error) delayq.Handler {
	return func(ctx context.Context, _ delayq.Job) error {
		select {
		case err := <-results:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestRun(t *testing.T) {
	runWithSynctest(t, "receives only for an idle handler, and not after cancellation", func(t *testing.T) {
		q, _ := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 10)
		results := make(chan error)
		stop, result := startWorker(t.Context(), q, delayq.Worker{Concurrency: 3, Handler: newBlockingHandler(results)})
		requireStats(t, q, delayq.Stats{Ready: 7, InFlight: 3})
		results <- nil
		synctest.Wait()
		requireStats(t, q, delayq.Stats{Ready: 6, InFlight: 3})

		stop()
		results <- nil
		results <- errHandlerFailed
		results <- delayq.Permanent(errHandlerFailed)
		require.NoError(t, <-result)
		requireStats(t, q, delayq.Stats{Ready: 6, Waiting: 1, Dead: 1})
	})
	runWithSynctest(t, "cancels and releases when the grace period expires", func(t *testing.T) {
		q, clk := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		stop, result := startWorker(t.Context(), q, delayq.Worker{Handler: newBlockingHandler(nil), MaxAttempts: 1})
		stop()
		clk.Add(delayq.DefaultShutdownGrace - 1)
		time.Sleep(time.Hour) // only the queue's clock counts
		requireStats(t, q, delayq.Stats{InFlight: 1})
		clk.Add(1)
		require.NoError(t, <-result)
		require.Equal(t, 1, requireDelivery(t, q).Attempt)
	})
	runWithSynctest(t, "acks a handler that succeeds as it is cancelled", func(t *testing.T) {
		q, _ := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		stop, result := startWorker(t.Context(), q, delayq.Worker{ShutdownGrace: -1, Handler: func(ctx context.Context, _ delayq.Job) error {
			<-ctx.Done()
			return nil
		}})
		stop()
		require.NoError(t, <-result)
		requireStats(t, q, delayq.Stats{})
	})
	runWithSynctest(t, "does not wait for a handler that ignores its context", func(t *testing.T) {
		q, _ := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		results := make(chan error)
		stop, result := startWorker(t.Context(), q, delayq.Worker{
			Concurrency: 2, ShutdownGrace: -1,
			Handler: func(context.Context, delayq.Job) error { return <-results },
		})
		stop()
		require.ErrorContains(t, <-result, "1 handlers did not return within 1s of context cancellation")
		results <- nil
		synctest.Wait()
		requireStats(t, q, delayq.Stats{Ready: 1})
	})
	runWithSynctest(t, "returns during an outage", func(t *testing.T) {
		q, clk := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		unreachable := stubSettlerQueue{q, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}
		stop, result := startWorker(t.Context(), unreachable, delayq.Worker{Handler: newConstantHandler(nil), ShutdownGrace: time.Minute})
		stop()
		clk.Add(time.Minute)
		require.Empty(t, result, "the settlement was cancelled with the handlers")
		graceEnd := time.Now()
		require.ErrorContains(t, <-result, "settlement timed out after 4s")
		require.LessOrEqual(t, time.Since(graceEnd), 5*time.Second)
	})
	runWithSynctest(t, "continues after a failed settlement", func(t *testing.T) {
		q, _ := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 3)
		failed := make(chan error, 3)
		stop, result := startWorker(t.Context(), stubSettlerQueue{q, func(context.Context) error { return errHandlerFailed }},
			delayq.Worker{Handler: newConstantHandler(nil), OnError: func(_ delayq.Job, err error) { failed <- err }})
		require.Len(t, failed, 3)
		require.ErrorIs(t, <-failed, errHandlerFailed)
		stop()
		require.NoError(t, <-result)
	})
	runWithSynctest(t, "returns when the queue is closed", func(t *testing.T) {
		q, _ := delayqtest.NewQueue(t)
		stop, result := startWorker(t.Context(), q, delayq.Worker{Concurrency: 4, Handler: newConstantHandler(nil)})
		defer stop()
		require.NoError(t, q.Close())
		require.ErrorIs(t, <-result, delayq.ErrClosed)
	})
	runWithSynctest(t, "passes its context's values to handlers", func(t *testing.T) {
		type key struct{}
		q, _ := delayqtest.NewQueue(t)
		scheduleMessages(t, q, 1)
		var actual any
		stop, result := startWorker(context.WithValue(t.Context(), key{}, "value"), q, delayq.Worker{
			Handler: func(ctx context.Context, _ delayq.Job) error { actual = ctx.Value(key{}); return nil },
		})
		stop()
		require.NoError(t, <-result)
		require.Equal(t, "value", actual)
	})
}
