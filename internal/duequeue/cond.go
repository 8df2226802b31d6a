package duequeue

import (
	"container/list"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/benbjohnson/clock"
)

// Never is the value of until for a Wait with no deadline.
const Never = math.MaxInt64

// MinTime is a time before every due time.
const MinTime = math.MinInt64 + 1

// DeadlineCond is a condition variable with a context and a deadline. The zero value is
// ready to use. All calls must hold the same mutex and pass the same clock.
//
// Callers alternate between a dequeue attempt and Wait. They call Wake when the earliest
// due time decreases, and after a dequeue so that another waiter continues. After Wait
// returns nil, the caller must attempt a dequeue or call Wake before it returns.
//
// It uses the leader/follower pattern: a waiter sets a timer only if no other timer fires
// by its deadline, and a returning leader wakes one follower to replace it. All callers
// must wait for the same condition, because the deadline of the latest Wait applies to
// every follower. The cost of a call therefore does not depend on the number of followers.
type DeadlineCond struct {
	blocked     list.List // of *waiter, oldest first
	leaders     []*waiter // the blocked waiters that have a timer
	nextLeader  *waiter   // woken only to become the leader, and not yet running
	until       int64     // of the latest Wait
	waiterCount int
}

type waiter struct {
	until   int64
	woken   chan struct{}
	element *list.Element // nil once it is no longer in blocked
}

// Wait releases mu, blocks, and returns with mu held. It returns nil when it is woken or
// clk reaches until (in Unix nanoseconds); spurious wakeups are possible. If ctx has ended
// it returns ctx.Err(), and transfers its wakeup or its leader role to another waiter.
func (c *DeadlineCond) Wait(ctx context.Context, mu *sync.Mutex, clk clock.Clock, until int64) error {
	w := &waiter{until: until, woken: make(chan struct{})}
	c.until, w.element = until, c.blocked.PushBack(w)
	isLeader := c.needsTimer()
	if isLeader {
		c.leaders = append(c.leaders, w)
	}
	c.waiterCount++

	// The timer is set without mu, because a mock clock may sleep in that call.
	mu.Unlock()
	if isLeader {
		waitForDeadline(ctx, clk, time.Unix(0, until), w.woken)
	} else {
		select {
		case <-w.woken:
		case <-ctx.Done():
		}
	}
	mu.Lock()

	c.waiterCount--
	err, wasWoken := ctx.Err(), w.element == nil
	if !wasWoken {
		c.removeWaiter(w)
	} else if c.nextLeader == w {
		c.nextLeader = nil
	}
	// The other waiters may have blocked before this deadline was known.
	if err != nil && (wasWoken || isLeader) {
		c.Wake()
	}
	// A woken waiter that is still in Wait makes this check when it returns.
	if c.waiterCount == c.blocked.Len() && c.needsTimer() {
		c.nextLeader = c.wakeOldestWaiter()
	}
	return err
}

// Wake wakes one waiter, if there is one.
func (c *DeadlineCond) Wake() {
	if c.nextLeader != nil {
		c.nextLeader = nil // it is already woken, and receives this wakeup
	} else {
		c.wakeOldestWaiter()
	}
}

// WakeAll wakes every waiter.
func (c *DeadlineCond) WakeAll() {
	for c.blocked.Len() > 0 {
		c.wakeOldestWaiter()
	}
	c.nextLeader = nil
}

// WaiterCount returns the number of callers in Wait.
func (c *DeadlineCond) WaiterCount() int { return c.waiterCount }

// needsTimer reports whether no leader's timer fires by the latest deadline.
func (c *DeadlineCond) needsTimer() bool {
	return c.until != Never && !slices.ContainsFunc(c.leaders, func(w *waiter) bool { return w.until <= c.until })
}

// wakeOldestWaiter returns the waiter that it woke, or nil if none is blocked.
func (c *DeadlineCond) wakeOldestWaiter() *waiter {
	if c.blocked.Len() == 0 {
		return nil
	}
	w, _ := c.blocked.Front().Value.(*waiter)
	c.removeWaiter(w)
	close(w.woken)
	return w
}

func (c *DeadlineCond) removeWaiter(w *waiter) {
	c.blocked.Remove(w.element)
	w.element = nil
	c.leaders = slices.DeleteFunc(c.leaders, func(leader *waiter) bool { return leader == w })
}

// waitForDeadline blocks until deadline, until woken is closed or until ctx ends. It may
// return earlier.
func waitForDeadline(ctx context.Context, clk clock.Clock, deadline time.Time, woken <-chan struct{}) {
	before := clk.Now()
	if !before.Before(deadline) {
		return // a negative timer would move a mock clock backwards
	}
	timer := clk.Timer(deadline.Sub(before))
	defer timer.Stop()

	// The timer fires late by the amount that clk advanced during clk.Timer.
	_, isMock := clk.(*clock.Mock)
	if after := clk.Now(); !after.Before(deadline) || after.Sub(before) > time.Millisecond || isMock && !after.Equal(before) {
		return
	}

	// Mock.Add scans its timers and then sets the time, so it misses a timer created between
	// the two steps. Poll the clock with exponential backoff to detect that.
	var recheck <-chan time.Time
	for backoff := time.Millisecond; ; backoff *= 4 {
		if isMock && backoff < 5*time.Second {
			recheck = time.After(backoff)
		}
		select {
		case <-recheck:
			if clk.Now().Before(deadline) {
				continue
			}
		case <-timer.C:
		case <-woken:
		case <-ctx.Done():
		}
		return
	}
}
