package memory_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/delayq/delayq"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// manualClock implements only Now, for tests that never block. It is faster than
// clock.Mock, which sleeps on every advance.
type manualClock struct {
	clock.Clock
	now time.Time
}

var startTime = time.Unix(0, 0)

func newManualClock() *manualClock { return &manualClock{now: startTime} }

func (c *manualClock) Now() time.Time            { return c.now }
func (c *manualClock) advanceBy(d time.Duration) { c.now = c.now.Add(d) }

func openQueue(t testing.TB, url string, clk clock.Clock) delayq.Delayer {
	t.Helper()
	q, err := delayq.Open(t.Context(), url, delayq.WithClock(clk))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, q.Close()) })
	return q
}

func requireDelivery(t *testing.T, r delayq.Receiver) *delayq.Delivery {
	t.Helper()
	d, err := r.TryReceive(t.Context())
	require.NoError(t, err)
	return d
}

func getStats(t *testing.T, q delayq.Delayer) delayq.Stats {
	t.Helper()
	s, err := q.Stats(t.Context())
	require.NoError(t, err)
	return s
}

func listKeys(t *testing.T, q delayq.Delayer, filter delayq.Filter) (keys []string) {
	t.Helper()
	for info, err := range q.ListMessages(t.Context(), filter) {
		require.NoError(t, err)
		keys = append(keys, info.Key)
	}
	return keys
}

func measureHeapBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
