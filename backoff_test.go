package delayq_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestExponentialBackoff(t *testing.T) {
	for _, tc := range []struct {
		first, limit time.Duration
		attempt      int
		step         time.Duration
	}{
		{time.Second, time.Hour, 1, time.Second},
		{time.Second, time.Hour, 2, 2 * time.Second},
		{time.Second, time.Hour, 12, 2048 * time.Second},
		{time.Second, time.Hour, 13, time.Hour},
		{time.Second, time.Hour, 64, time.Hour},
		{time.Second, time.Hour, 10_000, time.Hour},
		{time.Second, time.Hour, math.MaxInt, time.Hour},
		{time.Second, time.Hour, math.MinInt, time.Second},
		{time.Second, math.MaxInt64, 10_000, math.MaxInt64},
		{time.Hour, time.Second, 1, time.Second},
		{0, -1, 3, 1},
	} {
		backoff := delayq.ExponentialBackoff(tc.first, tc.limit)
		seen := map[time.Duration]bool{}
		for range 100 {
			d := backoff(tc.attempt)
			require.Positive(t, d, "%+v", tc)
			require.GreaterOrEqual(t, d, tc.step/2, "%+v", tc)
			require.LessOrEqual(t, d, tc.step, "%+v", tc)
			seen[d] = true
		}
		require.Equal(t, tc.step > 1, len(seen) > 1, "jitter of %+v", tc)
	}
}
