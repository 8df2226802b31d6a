package sqlite

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/sqlite/store"
)

func TestRecentCounterCoversTwoPeriods(t *testing.T) {
	var counter recentCounter
	for i, step := range []struct {
		period        int64
		expectedTotal int
	}{{10, 1}, {10, 2}, {11, 3}, {10, 4}, {12, 3}, {14, 1}, {5, 1}} {
		counter.add(step.period*store.PrefetchWindow, 1)
		require.Equal(t, step.expectedTotal, counter.getTotal(), "step %d", i)
	}
}
