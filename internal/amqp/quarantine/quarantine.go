// Package quarantine decides which messages may have crashed a consumer, and for
// how long each is isolated. It does no I/O. Times are Unix nanoseconds.
//
// When a consumer crashes, the broker counts a redelivery for each of its
// unacknowledged messages, and cannot identify which one caused the crash. A message
// with several such redeliveries therefore moves to the quarantine queue. Consumers
// fetch from there one message at a time, so that a redelivery has one cause.
package quarantine

import (
	"math"
	"time"

	"github.com/delayq/delayq"
)

const (
	// threshold is the number of suspected crashes at which a message is quarantined.
	threshold = 5
	// republishThreshold is the redelivery count from which a message is returned
	// as a copy, whose count is 0, so that requeues alone never reach threshold.
	republishThreshold = 3
	// baseIsolationTimeout is the base of the period in which no other quarantined
	// message is fetched. The period is baseIsolationTimeout * 4^n, where n is the
	// message's lease expiries plus its suspected crashes.
	baseIsolationTimeout = int64(250 * time.Millisecond)
	// maxCleanRequeueEntries bounds the memory of CleanRequeueCounts.
	maxCleanRequeueEntries = 1 << 17
)

// History is the redeliveries of one prefetched message.
type History struct {
	// Quarantined means that the message came from the quarantine queue.
	Quarantined bool
	// RedeliveryCount is the broker's count, and SuspectedCrashCount the part of
	// it that is not known to come from clean requeues.
	RedeliveryCount, SuspectedCrashCount int
}

// NeedsQuarantine reports whether the message must move to the quarantine queue.
func (h History) NeedsQuarantine() bool { return !h.Quarantined && h.SuspectedCrashCount >= threshold }

// NeedsCopy reports whether a requeue would distort the message's crash count.
func (h History) NeedsCopy() bool { return h.Quarantined || h.RedeliveryCount >= republishThreshold }

// AddCrashes returns expiryCount plus the crashes that this message alone can have caused.
func (h History) AddCrashes(expiryCount int) int {
	if h.Quarantined {
		return expiryCount + h.SuspectedCrashCount
	}
	return expiryCount
}

// CleanRequeueCounts holds, by message, the redeliveries that this process knows were no crash.
type CleanRequeueCounts struct {
	counts map[delayq.ID]int
}

// RecordCleanRequeue records that a running process returns a message to the broker.
// counted is whether the broker adds that return to its redelivery count.
func (c *CleanRequeueCounts) RecordCleanRequeue(id delayq.ID, h History, counted bool) {
	if h.RedeliveryCount == 0 && !h.Quarantined {
		return // one redelivery is far from threshold, and not worth the memory
	}
	if c.counts == nil || len(c.counts) >= maxCleanRequeueEntries {
		c.counts = map[delayq.ID]int{}
	}
	c.counts[id] = h.RedeliveryCount - h.SuspectedCrashCount
	if counted {
		c.counts[id]++
	}
}

// TakeCrashCount returns how many of a message's redeliveries may have been
// crashes, and removes its entry.
func (c *CleanRequeueCounts) TakeCrashCount(id delayq.ID, redeliveryCount int) int {
	if len(c.counts) == 0 {
		return redeliveryCount
	}
	cleanCount := c.counts[id]
	delete(c.counts, id)
	return max(redeliveryCount-cleanCount, 0)
}

// Tracker is the isolation of the latest quarantined message on one channel.
// Messages are identified by their delivery tags, which start at 1.
type Tracker struct {
	tag uint64
	// NextFetchTime is when another quarantined message may be fetched.
	NextFetchTime int64
	// ExclusiveUntil is the time before which no other message may be delivered.
	ExclusiveUntil int64
}

// NewTracker returns a Tracker that isolates no message.
func NewTracker() Tracker {
	return Tracker{NextFetchTime: math.MinInt64, ExclusiveUntil: math.MinInt64}
}

// RecordArrival stops further fetches until the message is leased or settled.
func (t *Tracker) RecordArrival(tag uint64) { t.tag, t.NextFetchTime = tag, math.MaxInt64 }

// RecordLease starts the isolation period, if tag is the tracked message. A message
// with a suspected crash also suspends all other deliveries for that period.
func (t *Tracker) RecordLease(tag uint64, h History, expiryCount int, now int64) {
	if tag != t.tag {
		return
	}
	t.NextFetchTime = now + baseIsolationTimeout<<(2*h.AddCrashes(expiryCount))
	if h.SuspectedCrashCount > 0 {
		t.ExclusiveUntil = t.NextFetchTime
	}
}

// RecordSettlement ends the isolation and returns true, if tag is the tracked message.
func (t *Tracker) RecordSettlement(tag uint64) bool {
	if tag != t.tag {
		return false
	}
	*t = NewTracker()
	return true
}
