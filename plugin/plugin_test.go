package plugin

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestReleaseTimesAreAlignedToTicks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		now := time.Unix(2e9, random.Int64N(1e12))
		wait := time.Duration(random.Int64N(int64(maxDelay)) >> random.IntN(30))
		delay := computePluginDelay(now, wait)
		require.GreaterOrEqual(t, wait-delay, earlyMargin)
		require.Less(t, wait-delay, earlyMargin+tickInterval)
		require.Zero(t, now.Add(delay).UnixNano()%int64(tickInterval))
	}
	require.Equal(t, maxDelay, computePluginDelay(time.Unix(2e9, 0), 2*maxDelay))
}
