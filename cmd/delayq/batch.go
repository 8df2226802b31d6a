package main

import (
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// These limits bound the loader's memory, and are high enough to saturate a broker.
const (
	maxBatchMessages   = 2048
	maxBatchBytes      = 4 << 20
	maxBatchesInFlight = 4
)

// A message due within dueNowThreshold may be overdue when Schedule reads the clock, and then has the
// same due time as every other overdue message.
const dueNowThreshold = time.Second

// batch holds consecutive lines that are sent in one Schedule call.
type batch struct {
	msgs      []delayq.Message
	lines     []int
	byteCount int

	// Two batches that share a key or a due time must be sent in order.
	keys   map[string]bool
	times  map[int64]bool
	dueNow bool

	result chan error
}

func newBatch() *batch {
	return &batch{keys: map[string]bool{}, times: map[int64]bool{}, result: make(chan error, 1)}
}

func (b *batch) addLine(line jsonmessage.Line, now time.Time) {
	b.msgs, b.lines = append(b.msgs, line.Message), append(b.lines, line.Number)
	b.byteCount += len(line.Body)
	for name, value := range line.Header {
		b.byteCount += len(name) + len(value)
	}
	if line.Key != "" {
		b.keys[line.Key] = true
	}
	if line.Due(now).Sub(now) < dueNowThreshold {
		b.dueNow = true
	}
	if !line.At.IsZero() {
		b.times[line.At.UnixNano()] = true
	}
}

func (b *batch) isFull() bool { return len(b.msgs) == maxBatchMessages || b.byteCount >= maxBatchBytes }

// mustFollow reports whether b may be sent only after earlier is confirmed. Concurrent Schedule calls
// are unordered.
func (b *batch) mustFollow(earlier *batch) bool {
	return b.dueNow && earlier.dueNow || hasCommonKey(b.keys, earlier.keys) || hasCommonKey(b.times, earlier.times)
}

func hasCommonKey[K comparable](x, y map[K]bool) bool {
	for k := range x {
		if y[k] {
			return true
		}
	}
	return false
}

// resolveDelays converts After to At, so that equal delays keep file order regardless of which batch
// Schedule processes first.
func (b *batch) resolveDelays(now time.Time) {
	for i := range b.msgs {
		if m := &b.msgs[i]; m.After > 0 {
			m.At, m.After = now.Add(m.After), 0
		}
	}
}
