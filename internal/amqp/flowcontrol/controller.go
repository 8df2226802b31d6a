// Package flowcontrol decides how many messages a consumer takes from the broker.
// It does no I/O. Times are Unix nanoseconds.
//
// A consumer buffers each message for up to a second before it is due, so it needs
// a large prefetch. A slow or stalled consumer must not keep due messages from the
// others, or use unbounded memory. So the prefetch grows while callers have nothing
// to receive, and the buffer is requeued when due messages stay in it.
package flowcontrol

import (
	"math"
	"time"
)

const (
	// StallTimeout is how long a due message may stay in the buffer before it is requeued.
	StallTimeout = int64(250 * time.Millisecond)
	// initialPrefetch is small because the size of the bodies is not known yet.
	initialPrefetch   = 8
	maxRepublishCount = 4096

	never   = math.MaxInt64
	minTime = math.MinInt64 + 1
)

// Limits are the bounds of one consumer.
type Limits struct {
	MaxBytes    int64
	MaxPrefetch int
	// MaxUnacked is 0 for no limit.
	MaxUnacked int
}

// Head is the first message of one of the buffer's queues. Due is math.MaxInt64 for none.
type Head struct{ Due, Arrived int64 }

// Snapshot is the state of a consumer outside the Controller.
type Snapshot struct {
	Unkeyed, Keyed Head
	// Bytes is the size of the messages that are buffered or being republished.
	Bytes                        int64
	RepublishCount, UnackedCount int
	NextLeaseExpiry              int64
	// Main and Quarantine are the windows of the current AMQP consumers, or nil.
	Main, Quarantine *Window
	// NextQuarantineFetch and ExclusiveUntil come from the quarantine tracker.
	NextQuarantineFetch, ExclusiveUntil int64
}

// NextDue returns the earliest due time in the buffer.
func (s *Snapshot) NextDue() int64 { return min(s.Unkeyed.Due, s.Keyed.Due) }

// Controller is the flow control of one consumer on one connection.
type Controller struct {
	limits Limits
	// consumersEnabled means that a Receive has asked for AMQP consumers, and nothing has stalled since.
	consumersEnabled bool
	prefetch         int
	// largestSize is the size of the largest recent message.
	largestSize int64
	// completeUntil is the due time up to which the buffer is known to hold all
	// that is in the broker's queue, when no consumer has spare prefetch.
	completeUntil int64
	// lastStall is the last stall or backlog fetch, and lastKeySyncTimeout the last
	// time that callers skipped keyed messages.
	lastStall, lastKeySyncTimeout int64
	// receiveCounts counts the deliveries in this period of StallTimeout and the one before.
	receiveCounts [2]int
	periodStart   int64

	backlog backlog
}

// NewController returns a Controller that asks for nothing until EnableConsumers or a backlog fetch.
func NewController(limits Limits) Controller {
	return Controller{limits: limits, prefetch: initialPrefetch, completeUntil: minTime - 1, lastStall: minTime, lastKeySyncTimeout: minTime}
}

// EnableConsumers records a Receive's demand: a backlog fetch, and then consumers for what follows.
func (c *Controller) EnableConsumers() {
	if !c.consumersEnabled {
		c.consumersEnabled = true
		c.requestFetch()
	}
}

// RecordArrival counts a message that came through w, or by basic.get if w is nil.
// It reports whether that filled w.
func (c *Controller) RecordArrival(w *Window, quarantined bool, size, due, now int64) (filled bool) {
	if w != nil {
		if filled = w.recordArrival(due > now, now); w.IsSaturated() && !quarantined && c.consumersEnabled {
			c.completeUntil = now + StallTimeout // another window follows, unless callers are behind
		}
	}
	c.largestSize = max(size, c.largestSize-c.largestSize/64)
	if due > now {
		c.backlog.behind = false
	}
	return filled
}

// RecordReceive counts a delivery to a caller.
func (c *Controller) RecordReceive(now int64) {
	c.countRecentReceives(now)
	c.receiveCounts[0]++
}

// RecordRelease records that a released message with this due time has left the buffer for the broker.
func (c *Controller) RecordRelease(due int64) { c.completeUntil = min(c.completeUntil, due-1) }

// RecordKeySyncTimeout records that callers have skipped a due keyed message.
func (c *Controller) RecordKeySyncTimeout(now int64) { c.lastKeySyncTimeout = now }

// RecordPrefetch records the prefetch of a new main consumer.
func (c *Controller) RecordPrefetch(prefetch int) { c.prefetch = prefetch }

// countRecentReceives returns the number of deliveries in the last 250 to 500 ms.
func (c *Controller) countRecentReceives(now int64) int {
	switch age := now - c.periodStart; {
	case age >= 2*StallTimeout || age < 0:
		c.receiveCounts, c.periodStart = [2]int{}, now
	case age >= StallTimeout:
		c.receiveCounts, c.periodStart = [2]int{0, c.receiveCounts[0]}, c.periodStart+StallTimeout
	}
	return c.receiveCounts[0] + c.receiveCounts[1]
}

// getMaxPrefetch keeps one window within a quarter of MaxBytes.
func (c *Controller) getMaxPrefetch() int {
	return int(min(max(c.limits.MaxBytes/4/max(c.largestSize, 1), 1), int64(c.limits.MaxPrefetch)))
}

// IsFull reports whether the consumer must fetch no more.
func (c *Controller) IsFull(s *Snapshot) bool {
	return s.Bytes >= c.limits.MaxBytes || s.RepublishCount >= maxRepublishCount || c.ReachedMaxUnacked(s.UnackedCount)
}

// ReachedMaxUnacked leaves room for the two windows that overlap while a consumer is replaced.
func (c *Controller) ReachedMaxUnacked(unackedCount int) bool {
	return c.limits.MaxUnacked > 0 && unackedCount >= c.limits.MaxUnacked/2
}

// ExceedsMaxBytes reports whether a message that arrives now must be requeued.
// Prefetch counts messages, so a run of large ones can overshoot MaxBytes.
func (c *Controller) ExceedsMaxBytes(bytes int64) bool {
	return bytes-c.limits.MaxBytes > c.limits.MaxBytes/2
}

// HasExcess records a stall, and reports whether dueCount buffered messages are
// more than a second's work at the callers' recent rate.
func (c *Controller) HasExcess(dueCount int, now int64) bool {
	c.lastStall = now
	return dueCount > 4*c.countRecentReceives(now)
}

// DisableConsumers follows HasExcess. Of the buffered messages due by until, the
// consumer keeps the first keepCount and requeues the others.
func (c *Controller) DisableConsumers(now int64) (keepCount int, until int64) {
	keepCount, until = c.countRecentReceives(now), now
	if keepCount == 0 {
		until = never
	}
	c.consumersEnabled, c.prefetch, c.completeUntil = false, max(keepCount/4, 1), minTime-1
	return keepCount, until
}

// RecordKept records the due time of a message that stays buffered after DisableConsumers.
func (c *Controller) RecordKept(due int64) { c.completeUntil = due }
