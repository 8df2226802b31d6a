package keyindex

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/wire"
)

func TestIsCurrent(t *testing.T) {
	const startTime = 100
	key := wire.HashKey("k")
	steps := map[rune]func(*SyncTracker){
		's': func(s *SyncTracker) { s.StartSync(startTime) },
		'm': func(s *SyncTracker) {
			marker, _ := s.GetPendingMarker()
			require.True(t, s.RecordMarker(marker))
		},
		'w': func(s *SyncTracker) { s.RecordWrite(key) },
		'o': func(s *SyncTracker) { s.RecordWrite(wire.HashKey("other")) },
		'r': (*SyncTracker).Reset,
	}
	for name, test := range map[string]struct {
		// script holds s (start a sync), m (read its marker), w (write key), o (write another key) and r (reset).
		script    string
		syncCount uint64
		notBefore int64
		expected  bool
	}{
		"no sync":                     {"", 0, 0, false},
		"pending sync":                {"s", 0, 0, false},
		"completed sync":              {"sm", 0, startTime, true},
		"sync started too early":      {"sm", 0, startTime + 1, false},
		"sync precedes syncCount":     {"sm", 1, 0, false},
		"next sync is pending":        {"sms", 0, 0, true},
		"write before the sync":       {"wsm", 0, 0, true},
		"write during the sync":       {"swm", 0, 0, false},
		"write after the sync":        {"smw", 0, 0, false},
		"second sync follows a write": {"swmsm", 0, 0, true},
		"write to another key":        {"smo", 0, 0, true},
		"reset":                       {"smr", 0, 0, false},
		"reset keeps a pending sync":  {"srm", 0, 0, true},
	} {
		var tracker SyncTracker
		for _, step := range test.script {
			steps[step](&tracker)
		}
		assert.Equal(t, test.expected, tracker.IsCurrent(key, test.syncCount, test.notBefore), name)
	}
}

func TestOnlyThePendingMarkerCompletesASync(t *testing.T) {
	var tracker SyncTracker
	tracker.RenewPendingMarker()
	_, found := tracker.GetPendingMarker()
	require.False(t, found)

	for i, now := range []int64{5, 9} {
		start, isNew := tracker.StartSync(now)
		assert.EqualValues(t, 5, start)
		assert.Equal(t, i == 0, isNew)
	}
	assert.EqualValues(t, 1, tracker.SyncCount())
	previous, _ := tracker.GetPendingMarker()
	tracker.RenewPendingMarker()
	renewed, _ := tracker.GetPendingMarker()
	assert.False(t, tracker.RecordMarker(previous))
	assert.True(t, tracker.RecordMarker(renewed))
	assert.False(t, tracker.RecordMarker(renewed), "a duplicate")
}
