package duequeue

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"
)

// condFixture is a DeadlineCond with its mutex and clock, for use under synctest.
type condFixture struct {
	t     *testing.T
	mu    sync.Mutex
	cond  DeadlineCond
	clock clock.Clock
}

func runWithFixture(t *testing.T, action func(*testing.T, *condFixture)) {
	synctest.Test(t, func(t *testing.T) { action(t, &condFixture{t: t, clock: clock.New()}) })
}

func (f *condFixture) getDeadline(d time.Duration) int64 { return f.clock.Now().Add(d).UnixNano() }

// startLocked runs action in a goroutine with mu held, and returns when it blocks or ends.
func (f *condFixture) startLocked(action func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		result <- action()
	}()
	synctest.Wait()
	return result
}

func (f *condFixture) runLocked(action func()) { f.startLocked(func() error { action(); return nil }) }

func (f *condFixture) waitOnce(ctx context.Context, until int64) <-chan error {
	return f.startLocked(func() error { return f.cond.Wait(ctx, &f.mu, f.clock, until) })
}

// waitUntil calls Wait in a loop until the clock reaches *until, which mu guards.
func (f *condFixture) waitUntil(ctx context.Context, until *int64) <-chan error {
	return f.startLocked(func() (err error) {
		for err == nil && f.getDeadline(0) < *until {
			err = f.cond.Wait(ctx, &f.mu, f.clock, *until)
		}
		return err
	})
}

func (f *condFixture) requireWaiterCount(expected int) {
	f.t.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	require.Equal(f.t, expected, f.cond.WaiterCount())
}

func TestWakeUnblocksOneWaiterAndWakeAllUnblocksAll(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *condFixture) {
		f.runLocked(f.cond.Wake) // has no effect without a waiter
		first := f.waitOnce(t.Context(), Never)
		f.waitOnce(t.Context(), f.getDeadline(time.Hour))
		f.waitOnce(t.Context(), f.getDeadline(time.Hour))
		f.requireWaiterCount(3)
		f.runLocked(f.cond.Wake)
		require.NoError(t, <-first)
		f.requireWaiterCount(2)
		f.runLocked(f.cond.WakeAll)
		f.requireWaiterCount(0)
	})
}

func TestEveryWaiterReturnsAtTheLatestDeadline(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *condFixture) {
		var until int64
		for _, seconds := range []time.Duration{3, 1, 5, 2, 4} {
			f.runLocked(func() { until = f.getDeadline(seconds * time.Second) })
			f.waitUntil(t.Context(), &until)
		}
		time.Sleep(4*time.Second - 1)
		f.requireWaiterCount(5)
		time.Sleep(time.Nanosecond)
		f.requireWaiterCount(0)
	})
}

func TestWakeupTransfersWhenContextHasEnded(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *condFixture) {
		ctx, cancel := context.WithCancel(t.Context())
		first, second := f.waitOnce(ctx, Never), f.waitOnce(t.Context(), Never)
		f.runLocked(func() {
			cancel()
			f.cond.Wake()
		})
		require.ErrorIs(t, <-first, context.Canceled)
		require.NoError(t, <-second)
	})
}

func TestLeaderRoleTransfersToWaiterWithoutDeadline(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *condFixture) {
		ctx, cancel := context.WithCancel(t.Context())
		until := int64(Never)
		leader, follower := f.waitUntil(ctx, &until), f.waitUntil(t.Context(), &until)
		f.runLocked(func() {
			until = f.getDeadline(time.Second)
			f.cond.Wake()
		})
		cancel()
		require.ErrorIs(t, <-leader, context.Canceled)
		require.NoError(t, <-follower)
		require.Equal(t, until, f.getDeadline(0))
	})
}

type countingClock struct {
	clock.Clock
	timerCount atomic.Int32
}

func (c *countingClock) Timer(d time.Duration) *clock.Timer {
	c.timerCount.Add(1)
	return c.Clock.Timer(d)
}

func TestSharedDeadlineUsesOneTimerAndBoundedWakeups(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *condFixture) {
		clk := &countingClock{Clock: f.clock}
		until, wakeCount := f.getDeadline(time.Second), 0
		for range 64 {
			f.startLocked(func() error {
				for f.getDeadline(0) < until {
					if err := f.cond.Wait(t.Context(), &f.mu, clk, until); err != nil {
						return err
					}
					wakeCount++
				}
				until = f.getDeadline(time.Second)
				f.cond.Wake()
				return nil
			})
		}
		require.EqualValues(t, 1, clk.timerCount.Load())
		time.Sleep(10 * time.Second)
		f.requireWaiterCount(54)
		require.EqualValues(t, 11, clk.timerCount.Load())
		require.LessOrEqual(t, wakeCount, 3*10, "each second: the leader, the waiter that it wakes, and the next leader")
	})
}

func TestPastDeadlineDoesNotMoveAMockClockBack(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *condFixture) {
		f.clock = clock.NewMock()
		require.NoError(t, <-f.waitOnce(t.Context(), f.getDeadline(-time.Hour)))
		require.Zero(t, f.getDeadline(0))
	})
}

// advancingClock advances immediately before its first timer is set.
type advancingClock struct {
	*clock.Mock
	advance time.Duration
}

func (c *advancingClock) Timer(d time.Duration) *clock.Timer {
	c.Add(c.advance)
	c.advance = 0
	return c.Mock.Timer(d)
}

func TestAdvanceWhileTheTimerIsSetIsNotMissed(t *testing.T) {
	for _, advance := range []time.Duration{time.Second, time.Minute} {
		runWithFixture(t, func(t *testing.T, f *condFixture) {
			mock := clock.NewMock()
			f.clock = &advancingClock{mock, advance}
			done := f.waitUntil(t.Context(), new(f.getDeadline(time.Minute)))
			time.Sleep(time.Second)
			mock.Add(time.Minute - advance)
			require.NoError(t, <-done)
		})
	}
}
