package rabbit

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
)

func newTestRouter(fixed ...time.Duration) *ttlRouter {
	router, _ := newTTLRouter(topology.Config{Fixed: fixed}, topology.Names{}).(*ttlRouter)
	return router
}

// sumTTLs returns the sum of x-message-ttl over the queues of a route.
func sumTTLs(t *testing.T, r topology.Route) (sum time.Duration) {
	for _, lazyTopology := range r.Needs {
		ms, ok := lazyTopology.Queues[0].Args["x-message-ttl"].(int64)
		require.True(t, ok)
		sum += time.Duration(ms) * time.Millisecond
	}
	return sum
}

func TestTotalTTLNeverExceedsDelay(t *testing.T) {
	router, rng := newTestRouter(10*time.Second, 30*time.Minute), rand.New(rand.NewPCG(1, 2))
	maxRange := computeTTL(levelCount-1, radix[levelCount-1])
	delays := []time.Duration{-1, 0, 1, delayq.MaxDelay}
	for level := range levelCount {
		for digit := range radix[level] + 1 {
			boundary := computeTTL(level, digit) + earlyMargin
			delays = append(delays, boundary-1, boundary, boundary+1)
		}
	}
	for range 50_000 { // log-uniform distribution
		delays = append(delays, time.Duration(math.Pow(float64(delayq.MaxDelay), rng.Float64())))
	}
	for _, delay := range delays {
		totalTTL := sumTTLs(t, router.selectRoute(delay))
		if totalTTL > 0 {
			require.LessOrEqual(t, totalTTL, delay-earlyMargin/2, "delay %v", delay)
		}
		if delay < maxRange {
			require.LessOrEqual(t, delay-totalTTL, earlyMargin+tickInterval, "delay %v", delay)
		} else {
			require.Greater(t, totalTTL, maxRange/2, "delay %v", delay)
		}
	}
	assert.Less(t, earlyMargin+tickInterval, topology.MaxEarly)
}

func TestAtMost100TTLQueues(t *testing.T) {
	assert.LessOrEqual(t, len(newTestRouter().Layout().Lazy.Queues), 100)
}

func TestFixedDelayIsOneHop(t *testing.T) {
	const delay = 30 * time.Minute
	require.Greater(t, Hops(delay), 1)
	r := newTestRouter(delay).selectRoute(delay - 100*time.Millisecond)
	require.Len(t, r.Needs, 1)
	assert.True(t, strings.HasPrefix(r.Key, "fixed-"))
}

func TestHopCountIsAtMostHalfOfBinaryEncoding(t *testing.T) {
	var hopCount, binaryHopCount int
	for s := uint(3600); s <= 24*3600; s++ {
		hopCount += Hops(time.Duration(s) * time.Second)
		binaryHopCount += bits.OnesCount(s)
	}
	assert.LessOrEqual(t, 2*hopCount, binaryHopCount)
}
