package measure

import (
	"math"
	"slices"
	"sync"
	"time"
)

// expectation specifies whether a message must be delivered.
type expectation uint8

const (
	mustArrive    expectation = iota
	mustNotArrive             // cancelled before its due time
	mayArrive                 // cancelled too late, or due after the run ends
)

// logEntry is one message. Its times count from the start of the send schedule.
type logEntry struct {
	due, arrived  time.Duration
	deliveryCount uint32
	expectation   expectation
}

// deliveryLog compares actual arrivals with the planned due times.
type deliveryLog struct {
	mu              sync.Mutex
	entries         []logEntry
	latestDue       time.Duration // of those that have arrived
	lastArrival     time.Duration
	outOfOrderCount int
}

func (l *deliveryLog) recordArrival(serial int, now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &l.entries[serial]
	if e.deliveryCount++; e.deliveryCount > 1 {
		return
	}
	e.arrived, l.lastArrival = now, now
	if e.due < l.latestDue {
		l.outOfOrderCount++
	}
	l.latestDue = max(l.latestDue, e.due)
}

// recordCancel records that a Cancel has returned.
func (l *deliveryLog) recordCancel(serial int, now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := &l.entries[serial]; now < e.due {
		e.expectation = mustNotArrive
	} else {
		e.expectation = mayArrive
	}
}

// getLateness returns a lower bound while the message has not arrived.
func (e *logEntry) getLateness(now time.Duration) time.Duration {
	if e.deliveryCount > 0 {
		return e.arrived - e.due
	}
	return now - e.due
}

// progress summarizes the messages that must arrive.
type progress struct {
	total, missing int
	tooLate        int // whether or not they have arrived
	lastArrival    time.Duration
}

// getProgress scans in chunks, so that it blocks recordArrival only briefly.
func (l *deliveryLog) getProgress(now, limit time.Duration) progress {
	var p progress
	for chunk := range slices.Chunk(l.entries, 1024) {
		l.mu.Lock()
		for i := range chunk {
			if e := &chunk[i]; e.expectation == mustArrive {
				p.total++
				p.missing += boolToInt(e.deliveryCount == 0)
				p.tooLate += boolToInt(e.getLateness(now) >= limit)
			}
		}
		p.lastArrival = l.lastArrival
		l.mu.Unlock()
	}
	return p
}

// computeSample computes the final metrics. An overdue message counts as lost, and as late by the time
// until now, so that a loss cannot improve the lateness.
func (l *deliveryLog) computeSample(now time.Duration) Sample {
	l.mu.Lock()
	defer l.mu.Unlock()
	var late []float64
	var early, lost, duplicate, uncancelled int
	for i := range l.entries {
		e := &l.entries[i]
		arrived := e.deliveryCount > 0
		early += boolToInt(arrived && e.arrived < e.due)
		duplicate += max(int(e.deliveryCount)-1, 0)
		uncancelled += boolToInt(arrived && e.expectation == mustNotArrive)
		if e.expectation == mustArrive && (arrived || e.due <= now) {
			lost += boolToInt(!arrived)
			late = append(late, toMillis(e.getLateness(now)))
		}
	}
	slices.Sort(late)
	s := Sample{Values: map[Metric]float64{
		P50: computeQuantile(late, 0.5), P99: computeQuantile(late, 0.99), MaxLateness: computeQuantile(late, 1),
		Early: float64(early), Lost: float64(lost), Duplicate: float64(duplicate),
		OutOfOrder: float64(l.outOfOrderCount), Uncancelled: float64(uncancelled),
	}}
	// Ten points for each nine, up to 99.99%.
	for step := range 41 {
		q := 1 - math.Pow(10, -float64(step)/10)
		s.Quantiles = append(s.Quantiles, Point{q, computeQuantile(late, q)})
	}
	return s
}

// computeQuantile uses the nearest-rank method, so it returns an observed value.
func computeQuantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[max(int(math.Ceil(q*float64(len(sorted))))-1, 0)]
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}
