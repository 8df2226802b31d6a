package database

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWriterPausesOnlyWhileItIsContinuouslyBusy(t *testing.T) {
	const transactionCount, duration = 200, time.Millisecond
	for name, c := range map[string]struct {
		gap                time.Duration
		isShared           bool
		expectedPauseCount int
	}{
		"idle between transactions": {gap: pauseDuration, isShared: true},
		"alone":                     {expectedPauseCount: 2},
		"beside another process":    {isShared: true, expectedPauseCount: 50},
	} {
		var fairness lockFairness
		now, pauseCount := time.Unix(0, 0), 0
		for range transactionCount {
			if c.isShared {
				fairness.lastExternalCommit = now
			}
			if fairness.recordTransaction(now, now.Add(duration)) {
				now, pauseCount = now.Add(pauseDuration), pauseCount+1
			}
			now = now.Add(duration + c.gap)
		}
		assert.Equal(t, c.expectedPauseCount, pauseCount, name)
	}
}
