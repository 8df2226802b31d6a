package simbroker

import (
	"time"

	"github.com/benbjohnson/clock"
)

// lock processes due events first, so that the result does not depend on when the timer's
// goroutine runs.
func (b *Broker) lock() {
	b.mu.Lock()
	b.processDueEvents()
}

// unlock processes the events that the caller's changes caused, and sets the timer.
func (b *Broker) unlock() {
	defer b.mu.Unlock()
	for {
		next := b.processDueEvents()
		if next.Equal(b.timerDeadline) {
			return
		}
		if b.timer != nil {
			b.timer.Stop()
		}
		if b.timerDeadline = next; next.IsZero() {
			return
		}
		b.timer = b.clk.AfterFunc(next.Sub(b.now), b.handleTimer)
		if _, mock := b.clk.(*clock.Mock); !mock || b.clk.Now().Equal(b.now) {
			return
		}
		b.timerDeadline = b.now // the mock jumped meanwhile, so the timer is late: set it again
	}
}

func (b *Broker) handleTimer() {
	b.lock()
	defer b.unlock()
	b.timerDeadline = b.now // no longer the next event's time, so unlock sets a new timer
}

// processDueEvents processes every due event, with b.now set to the event's time. It returns the time
// of the next event, or zero.
func (b *Broker) processDueEvents() time.Time {
	now := b.clk.Now()
	for !b.closed {
		for len(b.changed) > 0 {
			q := b.changed[0]
			b.changed, q.changed = b.changed[1:], false
			q.dispatchMessages()
		}
		at, q := b.findNextEvent()
		if at.IsZero() || at.After(now) {
			b.now = now
			return at
		}
		if at.After(b.now) {
			b.now = at
		}
		if q != nil {
			q.handleEvent()
		} else {
			b.releaseDelayed()
		}
	}
	return time.Time{}
}

// findNextEvent returns the time and queue of the earliest event. The queue is nil for a release
// by the plugin.
func (b *Broker) findNextEvent() (at time.Time, owner *queue) {
	if len(b.delayed) > 0 {
		at = b.delayed[0].due
	}
	for _, q := range b.queues {
		if t := q.findNextEvent(); isEarlier(t, at) {
			at, owner = t, q
		}
	}
	return at, owner
}

// isEarlier reports whether a is before b. The zero time means never.
func isEarlier(a, b time.Time) bool { return !a.IsZero() && (b.IsZero() || a.Before(b)) }

func (b *Broker) hasReached(t time.Time) bool { return !t.IsZero() && !t.After(b.now) }
