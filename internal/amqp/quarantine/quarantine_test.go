package quarantine

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq"
)

func TestHistory(t *testing.T) {
	for _, test := range []struct {
		history                    History
		needsQuarantine, needsCopy bool
		expiryCount                int
	}{
		{History{RedeliveryCount: 2, SuspectedCrashCount: 2}, false, false, 1},
		{History{RedeliveryCount: 3}, false, true, 1},
		{History{RedeliveryCount: 9, SuspectedCrashCount: 4}, false, true, 1},
		{History{RedeliveryCount: 5, SuspectedCrashCount: 5}, true, true, 1},
		{History{Quarantined: true}, false, true, 1},
		{History{Quarantined: true, RedeliveryCount: 5, SuspectedCrashCount: 5}, false, true, 6},
	} {
		assert.Equal(t, test.needsQuarantine, test.history.NeedsQuarantine(), "%+v", test.history)
		assert.Equal(t, test.needsCopy, test.history.NeedsCopy(), "%+v", test.history)
		assert.Equal(t, test.expiryCount, test.history.AddCrashes(1), "%+v", test.history)
	}
}

func TestCleanRequeuesAreNoCrashes(t *testing.T) {
	for name, test := range map[string]struct {
		counted                   bool
		redeliveryCount, expected int
	}{
		"a counted requeue":              {true, 3, 2},
		"a counted requeue and a crash":  {true, 4, 3},
		"a requeue on RabbitMQ 4.3":      {false, 2, 2},
		"that requeue and another crash": {false, 3, 3},
	} {
		var counts CleanRequeueCounts
		counts.RecordCleanRequeue(delayq.ID{1}, History{RedeliveryCount: 2, SuspectedCrashCount: 2}, test.counted)
		assert.Equal(t, 7, counts.TakeCrashCount(delayq.ID{2}, 7), name)
		assert.Equal(t, test.expected, counts.TakeCrashCount(delayq.ID{1}, test.redeliveryCount), name)
	}
}

func TestTrackerIsolatesOneMessage(t *testing.T) {
	for _, test := range []struct {
		crashCount, expiryCount       int
		nextFetchTime, exclusiveUntil time.Duration
	}{
		{0, 0, 250 * time.Millisecond, math.MinInt64},
		{0, 1, time.Second, math.MinInt64},
		{1, 0, time.Second, time.Second},
		{3, 1, 64 * time.Second, 64 * time.Second},
	} {
		tracker, history := NewTracker(), History{Quarantined: true, SuspectedCrashCount: test.crashCount}
		tracker.RecordArrival(7)
		tracker.RecordLease(8, history, test.expiryCount, 0)
		assert.Equal(t, int64(math.MaxInt64), tracker.NextFetchTime)
		tracker.RecordLease(7, history, test.expiryCount, 0)
		assert.False(t, tracker.RecordSettlement(8))
		assert.Equal(t, Tracker{7, int64(test.nextFetchTime), int64(test.exclusiveUntil)}, tracker)
		assert.True(t, tracker.RecordSettlement(7))
		assert.Equal(t, NewTracker(), tracker)
	}
}
