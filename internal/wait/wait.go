// Package wait holds the real-time blocking primitives that several packages share.
package wait

import (
	"context"
	"sync"
	"time"
)

// Signal sends on c, which has a buffer of one, unless a signal is already pending.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Sleep blocks for d or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// ProbeBackoff tells when to look again for a broker object that was missing. The
// delay doubles from 5 s to 10 minutes, because the broker logs each failed probe.
// The zero value is due.
type ProbeBackoff struct {
	// Next is the time of the next probe.
	Next  time.Time
	delay time.Duration
}

// IsDue reports whether Next has passed.
func (b *ProbeBackoff) IsDue() bool { return !time.Now().Before(b.Next) }

// Postpone records a failed probe.
func (b *ProbeBackoff) Postpone() {
	b.delay = min(max(2*b.delay, 5*time.Second), 10*time.Minute)
	b.Next = time.Now().Add(b.delay)
}

// RunConcurrently calls each function on its own goroutine, and returns when all have returned.
func RunConcurrently(functions ...func()) {
	var running sync.WaitGroup
	for _, f := range functions {
		running.Go(f)
	}
	running.Wait()
}
