package flowcontrol

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const now = int64(time.Hour)

func newEmptySnapshot() Snapshot {
	return Snapshot{Unkeyed: Head{Due: never}, Keyed: Head{Due: never}, NextLeaseExpiry: never, NextQuarantineFetch: never, ExclusiveUntil: minTime}
}

// newEnabledController returns a controller whose first backlog fetch found nothing.
func newEnabledController() *Controller {
	c := NewController(Limits{MaxBytes: 1 << 20, MaxPrefetch: 32, MaxUnacked: 100})
	c.EnableConsumers()
	c.StartFetch(0, false)
	c.FinishFetch(new(newEmptySnapshot()), 0, true)
	return &c
}

// newFilledWindow returns a window whose early messages arrived within fillTime.
func newFilledWindow(prefetch int, fillTime time.Duration) *Window {
	w := NewWindow(prefetch, now-int64(fillTime))
	for range prefetch {
		w.recordArrival(true, now)
	}
	return &w
}

func TestPlan(t *testing.T) {
	idle := &Window{Prefetch: 8}
	replace := func(prefetch int) Step { return Step{Kind: StepReplaceMainConsumer, Prefetch: prefetch} }
	for name, test := range map[string]struct {
		change    func(*Snapshot)
		hasWaiter bool
		expected  Step
	}{
		"no consumer":          {func(s *Snapshot) { s.Main = nil }, true, replace(initialPrefetch)},
		"idle consumer":        {func(*Snapshot) {}, true, Step{Until: never}},
		"window filled fast":   {func(s *Snapshot) { s.Main = newFilledWindow(8, time.Millisecond) }, true, replace(16)},
		"window filled slowly": {func(s *Snapshot) { s.Main = newFilledWindow(8, time.Minute) }, true, replace(8)},
		"window at the limit":  {func(s *Snapshot) { s.Main = newFilledWindow(32, time.Millisecond) }, true, replace(32)},
		"max_bytes reached":    {func(s *Snapshot) { s.Bytes = 1 << 20 }, true, Step{Kind: StepCancelConsumers}},
		"max_unacked reached":  {func(s *Snapshot) { s.UnackedCount = 50 }, true, Step{Kind: StepCancelConsumers}},
		"exclusive delivery":   {func(s *Snapshot) { s.ExclusiveUntil = now + 1 }, true, Step{Kind: StepCancelConsumers}},
		"quarantine is free":   {func(s *Snapshot) { s.NextQuarantineFetch = now }, true, Step{Kind: StepReplaceQuarantineConsumer}},
		"lease expires later":  {func(s *Snapshot) { s.NextLeaseExpiry = now + 1 }, true, Step{Until: now + 1}},
		"lease expired":        {func(s *Snapshot) { s.NextLeaseExpiry = now }, true, Step{Kind: StepExpireLeases}},
		"message just due":     {func(s *Snapshot) { s.Keyed = Head{Due: now} }, false, Step{Until: now + StallTimeout}},
		"message stalled":      {func(s *Snapshot) { s.Unkeyed = Head{Due: now - StallTimeout} }, false, Step{Kind: StepRequeueExcess}},
		"waiter takes it":      {func(s *Snapshot) { s.Unkeyed = Head{Due: now - StallTimeout} }, true, Step{Until: now + 2*StallTimeout}},
	} {
		s := newEmptySnapshot()
		s.Main = idle
		test.change(&s)
		assert.Equal(t, test.expected, newEnabledController().Plan(&s, now, test.hasWaiter), name)
	}
}

func TestStallKeepsWhatCallersRecentlyReceived(t *testing.T) {
	for _, test := range []struct {
		receiveCount, dueCount int
		hasExcess              bool
		until                  int64
	}{{0, 1, true, never}, {10, 40, false, now}, {10, 41, true, now}} {
		c := newEnabledController()
		for range test.receiveCount {
			c.RecordReceive(now - StallTimeout)
		}
		assert.Equal(t, test.hasExcess, c.HasExcess(test.dueCount, now))
		keepCount, until := c.DisableConsumers(now)
		assert.Equal(t, test.receiveCount, keepCount)
		assert.Equal(t, test.until, until)
	}
}

func TestLargeBacklogIsSortedOnce(t *testing.T) {
	c := newEnabledController()
	for _, test := range []struct{ queuedCount, expected int }{{10, 10}, {1000, 1000}, {1000, initialPrefetch - 1}, {63, 63}} {
		assert.Equal(t, test.expected, c.StartQuota(test.queuedCount))
	}
}

func TestEmptinessNeedsAFetchWithNoReturn(t *testing.T) {
	for name, test := range map[string]struct{ reachedEnd, returned, syncPending, expected bool }{
		"drained":             {true, false, false, true},
		"stopped early":       {false, false, false, false},
		"message returned":    {true, true, false, false},
		"key sync is pending": {true, false, true, false},
	} {
		c, s := newEnabledController(), newEmptySnapshot()
		before := c.StartedFetchCount()
		assert.False(t, c.IsConfirmedEmpty(&s, before, false, false), name)
		assert.Equal(t, StepFetchBacklog, c.Plan(&s, now, false).Kind, name)
		if c.StartFetch(now, false); test.returned {
			c.RecordReturn()
		}
		c.FinishFetch(&s, now, test.reachedEnd)
		assert.Equal(t, test.expected, c.IsConfirmedEmpty(&s, before, test.syncPending, false), name)
	}
}
