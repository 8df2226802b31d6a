package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

func TestThreeReplicasSendOneDigestEachDay(t *testing.T) {
	q, clk := delayqtest.NewQueue(t)
	var sent []string
	// restartReplicasAt starts three replicas at a time in UTC, and lets each of them work.
	restartReplicasAt := func(day, hour, minute int) {
		clk.Set(time.Date(2027, time.January, day, hour, minute, 0, 0, time.UTC))
		for range 3 {
			r := &replica{queue: q, send: func(_ context.Context, _ delayq.ID, due time.Time) error {
				sent = append(sent, due.UTC().Format(time.DateTime))
				return nil
			}}
			require.NoError(t, r.registerDigest(t.Context(), dailyExpression))
			_, err := r.newWorker().RunDue(t.Context(), q)
			require.NoError(t, err)
		}
	}
	restartReplicasAt(7, 0, 59)
	require.Empty(t, sent)

	restartReplicasAt(7, 1, 0)  // 09:00 in Shanghai
	restartReplicasAt(8, 1, 3)  // a deployment spans 09:00
	restartReplicasAt(11, 5, 0) // an outage spans three digests
	require.Equal(t, []string{"2027-01-07 01:00:00", "2027-01-08 01:00:00", "2027-01-11 01:00:00"}, sent)
}
