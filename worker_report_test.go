package delayq_test

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

// runOnEachBackend runs test on each built-in backend, on a synctest clock.
func runOnEachBackend(t *testing.T, test func(*testing.T, delayq.Delayer)) {
	for _, b := range backends {
		runWithSynctest(t, b.name, func(t *testing.T) {
			q, err := b.backend(t, clock.New())(t.Context(), url.Values{"ack_timeout": {"1m"}})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, q.Close()) })
			test(t, q)
		})
	}
}

// captureRunDue returns the log of one RunDue, and the errors passed to OnError.
func captureRunDue(t *testing.T, r delayq.Receiver, handler delayq.Handler) (log string, reported error) {
	t.Helper()
	var output strings.Builder
	requireRunDue(t, r, 1, delayq.Worker{
		Handler: handler,
		Logger:  slog.New(slog.NewTextHandler(&output, nil)),
		OnError: func(_ delayq.Job, err error) { reported = errors.Join(reported, err) },
	})
	return output.String(), reported
}

func requireNoSettlementLogged(t *testing.T, log string) {
	t.Helper()
	for _, text := range []string{"retry_in", "last attempt failed", "redriven"} {
		require.NotContains(t, log, text)
	}
}

var handlerFailures = []error{errHandlerFailed, delayq.Permanent(errHandlerFailed)}

func TestWorkerLogsASupersededMessage(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, q delayq.Delayer) {
		for _, failure := range handlerFailures {
			require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k"}))
			log, reported := captureRunDue(t, q, func(ctx context.Context, j delayq.Job) error {
				return errors.Join(failure, q.Schedule(ctx, delayq.Message{Key: j.Key, After: time.Hour}))
			})
			requireNoSettlementLogged(t, log)
			require.Contains(t, log, "message superseded")
			for _, expected := range []error{errHandlerFailed, delayq.ErrStale, delayq.ErrSuperseded} {
				require.ErrorIs(t, reported, expected)
			}
		}
	})
}

func TestWorkerLogsNoSettlementAfterLeaseExpiry(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, q delayq.Delayer) {
		for _, failure := range handlerFailures {
			require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k"}))
			log, reported := captureRunDue(t, withoutLease(q), func(context.Context, delayq.Job) error {
				time.Sleep(2 * time.Minute)
				return failure
			})
			requireNoSettlementLogged(t, log)
			require.Contains(t, log, `msg="delayq: attempt failed"`)
			require.ErrorIs(t, reported, delayq.ErrStale)
			require.NotErrorIs(t, reported, delayq.ErrSuperseded)
		}
	})
}

func TestWorkerLogsDeadLettersWithAnEmptyReason(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, q delayq.Delayer) {
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k"}))
		live := requireDelivery(t, q)
		require.False(t, live.DeadLettered)
		require.NoError(t, live.DeadLetter(t.Context(), ""))

		log, _ := captureRunDue(t, q.Dead(), newConstantHandler(delayq.Permanent(errHandlerFailed)))
		requireNoSettlementLogged(t, log)
		require.Contains(t, log, "dead letter retained")
		dead := requireDelivery(t, q.Dead())
		require.True(t, dead.DeadLettered)
		require.Empty(t, dead.Reason)
		require.NoError(t, dead.Release(t.Context()))

		require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k", After: time.Hour}))
		log, reported := captureRunDue(t, q.Dead(), newConstantHandler(delayq.RetryAfter(nil, 0)))
		requireNoSettlementLogged(t, log)
		require.ErrorIs(t, reported, delayq.ErrStale)
		require.ErrorIs(t, reported, delayq.ErrKeyInUse)
		require.NotErrorIs(t, reported, delayq.ErrSuperseded)

		require.NoError(t, q.Cancel(t.Context(), "k"))
		log, _ = captureRunDue(t, q.Dead(), newConstantHandler(delayq.RetryAfter(nil, 0)))
		require.Contains(t, log, "dead letter redriven")
	})
}

func TestRunDueReturnsAFailedDeadLetterSettlement(t *testing.T) {
	for _, settleErr := range []error{delayq.ErrStale, delayq.ErrRefused} {
		for _, result := range []error{nil, delayq.Permanent(errHandlerFailed)} {
			q, _ := delayqtest.NewQueue(t)
			scheduleMessages(t, q, 1)
			require.NoError(t, requireDelivery(t, q).DeadLetter(t.Context(), "503"))
			failing := stubSettlerQueue{q.Dead(), func(context.Context) error { return settleErr }}
			_, err := delayq.Worker{Handler: newConstantHandler(result), Logger: discardLogger}.RunDue(t.Context(), failing)
			require.ErrorIs(t, err, settleErr)
		}
	}
}

func TestRunDueContinuesAfterAStaleRedriveAndReturnsIt(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, q delayq.Delayer) {
		deadLetterMessages(t, q, 3)
		callCount := 0
		attemptCount, err := delayq.Worker{Logger: discardLogger, Handler: func(context.Context, delayq.Job) error {
			if callCount++; callCount == 1 {
				time.Sleep(2 * time.Minute) // the lease expires
			}
			return delayq.RetryAfter(nil, 0)
		}}.RunDue(t.Context(), withoutLease(q.Dead()))
		require.ErrorIs(t, err, delayq.ErrStale)
		require.NotErrorIs(t, err, delayq.ErrKeyInUse)
		require.Equal(t, 3, attemptCount)
		requireRunDue(t, q, 2, delayq.Worker{Handler: newConstantHandler(nil)})
		requireRunDue(t, q.Dead(), 1, delayq.Worker{Handler: newConstantHandler(nil)})
	})
}
