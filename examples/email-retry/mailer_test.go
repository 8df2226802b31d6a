package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

func TestRetriesWithBackoffAndOneIdempotencyKey(t *testing.T) {
	q, clk := delayqtest.NewQueue(t)
	require.NoError(t, delayq.ScheduleJSON(t.Context(), q, delayq.Message{}, email{To: "user@example.com"}))
	var keys []string
	w := newMailWorker(func(_ context.Context, key string, _ email) error {
		if keys = append(keys, key); len(keys) < 4 {
			return errors.New("timed out")
		}
		return nil
	}, time.Minute)
	countAttemptsAfter := func(d time.Duration) int {
		clk.Add(d)
		n, err := w.RunDue(t.Context(), q)
		require.NoError(t, err)
		return n
	}

	require.Equal(t, 1, countAttemptsAfter(0))
	// Jitter puts each retry in the second half of its step.
	for _, step := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
		require.Equal(t, 0, countAttemptsAfter(step/2-time.Nanosecond))
		require.Equal(t, 1, countAttemptsAfter(step/2+time.Nanosecond))
	}
	require.Equal(t, 0, countAttemptsAfter(24*time.Hour))
	require.Equal(t, []string{keys[0], keys[0], keys[0], keys[0]}, keys)
}

func TestRetriesAfterQuotaResetAndDeadLettersAnInvalidAddress(t *testing.T) {
	q, clk := delayqtest.NewQueue(t)
	require.NoError(t, delayq.ScheduleJSON(t.Context(), q, delayq.Message{}, email{To: "nobody@example.com"}))
	quotaResets := clk.Now().Add(time.Hour)
	w := newMailWorker(func(context.Context, string, email) error {
		if clk.Now().Before(quotaResets) {
			return errOverQuota
		}
		return errNoMailbox
	}, time.Minute)

	for range 3 {
		_, err := w.RunDue(t.Context(), q)
		require.NoError(t, err)
		clk.Add(30 * time.Minute)
	}
	dead, err := q.Dead().TryReceive(t.Context())
	require.NoError(t, err)
	require.Equal(t, "no such mailbox", dead.Reason)
	require.Equal(t, 2, dead.Attempt)
}
