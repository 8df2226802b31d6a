package delayqtest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/delayq/delayq"
)

// receiveResult is the result of a Receive, and the clock just after it.
type receiveResult struct {
	d   *delayq.Delivery
	err error
	at  time.Time
}

// startReceive starts a Receive in the background.
func (f *fixture) startReceive(ctx context.Context, r delayq.Receiver) <-chan receiveResult {
	result := make(chan receiveResult, 1)
	go func() {
		d, err := r.Receive(ctx)
		result <- receiveResult{d, err, f.clock.Now()}
	}()
	return result
}

// requireDeliveryAt checks that the next delivery has this body and arrives at expectedTime,
// or immediately if that has passed. On the mock clock, TryReceive must return ErrEmpty 1 ns
// before expectedTime and the message at it.
func (f *fixture) requireDeliveryAt(r delayq.Receiver, body string, expectedTime timeRange) *delayq.Delivery {
	f.Helper()
	if f.mock != nil && expectedTime.from.After(f.clock.Now()) {
		f.advanceTo(expectedTime.from.Add(-time.Nanosecond))
		f.requireEmpty(r)
		f.advanceTo(expectedTime.from)
	}
	d, err := r.TryReceive(f.ctx)
	if f.mock == nil && errors.Is(err, delayq.ErrEmpty) {
		return f.requireReceiveResult(f.startReceive(f.ctx, r), body, expectedTime)
	}
	return f.checkReceiveResult(receiveResult{d, err, f.clock.Now()}, body, expectedTime)
}

// requireReceiveResult is requireDeliveryAt for a Receive that is already waiting.
func (f *fixture) requireReceiveResult(result <-chan receiveResult, body string, expectedTime timeRange) *delayq.Delivery {
	f.Helper()
	if f.mock != nil {
		f.advanceTo(expectedTime.from.Add(-time.Nanosecond))
		f.advanceTo(expectedTime.from)
		f.require.NotEmpty(result, "Receive is still waiting when %q is due", body)
	}
	select {
	case actual := <-result:
		return f.checkReceiveResult(actual, body, expectedTime)
	case <-time.After(max(f.clock.Until(expectedTime.to), 0) + maxLateness):
		f.require.FailNow("too late", "%q was not delivered within %v of its due time", body, maxLateness)
		return nil
	}
}

func (f *fixture) checkReceiveResult(actual receiveResult, body string, expectedTime timeRange) *delayq.Delivery {
	f.Helper()
	f.require.NoError(actual.err, "receiving %.40q", body)
	if body != string(actual.d.Body) { // Equal would print megabytes
		f.require.FailNow("wrong message", "received %.40q instead of %.40q", actual.d.Body, body)
	}
	f.require.False(actual.at.Before(expectedTime.from), "%.40q arrived %v early", body, expectedTime.from.Sub(actual.at))
	f.require.False(actual.at.Before(actual.d.Due), "%.40q arrived %v before its Due", body, actual.d.Due.Sub(actual.at))
	return actual.d
}

// requireDueAt is requireDeliveryAt, and also checks that Due is within due.
func (f *fixture) requireDueAt(r delayq.Receiver, body string, due timeRange) *delayq.Delivery {
	f.Helper()
	d := f.requireDeliveryAt(r, body, due)
	f.require.WithinRange(d.Due, due.from, due.to, "Due of %.40q", body)
	return d
}

// requireNextDelivery is requireDeliveryAt for a message that is due already.
func (f *fixture) requireNextDelivery(r delayq.Receiver, body string) *delayq.Delivery {
	f.Helper()
	return f.requireDeliveryAt(r, body, timeRange{})
}

// scheduleAndReceive schedules a message for now and receives it.
func (f *fixture) scheduleAndReceive(q delayq.Delayer, m delayq.Message) *delayq.Delivery {
	f.Helper()
	return f.requireDueAt(q, string(m.Body), f.scheduleMessages(q, m))
}

// ackInOrder acks messages that are due already, which must arrive in this order.
func (f *fixture) ackInOrder(r delayq.Receiver, bodies ...string) {
	f.Helper()
	for _, body := range bodies {
		f.ackDelivery(f.requireNextDelivery(r, body))
	}
}

// waitForDelivery receives a message that has no exact time, as when another handle has
// to requeue it first.
func (f *fixture) waitForDelivery(r delayq.Receiver) *delayq.Delivery {
	f.Helper()
	result := f.startReceive(f.ctx, r)
	f.waitUntil("a message arrives", func() bool { return len(result) > 0 })
	actual := <-result
	f.require.NoError(actual.err, "Receive")
	return actual.d
}

func (f *fixture) requireEmpty(r delayq.Receiver) {
	f.Helper()
	d, err := r.TryReceive(f.ctx)
	if err == nil {
		f.require.FailNow("unexpected delivery", "%.40q, attempt %d, due in %v", d.Body, d.Attempt, f.clock.Until(d.Due))
	}
	f.require.ErrorIs(err, delayq.ErrEmpty)
}

// requireNoDelivery checks that nothing is delivered until quietPeriod after the later of t and now.
func (f *fixture) requireNoDelivery(r delayq.Receiver, t time.Time) {
	f.Helper()
	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	result := f.startReceive(ctx, r)
	f.advanceTo(t)
	f.advanceBy(quietPeriod)
	stop()
	actual := <-result
	if actual.err == nil {
		f.require.FailNow("unexpected delivery", "%.40q, attempt %d", actual.d.Body, actual.d.Attempt)
	}
	f.require.ErrorIs(actual.err, context.Canceled)
	f.requireEmpty(r)
}

// requireDrained checks that nothing more is delivered, and that the dead-letter queue is empty.
func (f *fixture) requireDrained(q delayq.Delayer) {
	f.Helper()
	f.requireNoDelivery(q, f.clock.Now())
	f.requireEmpty(q.Dead())
}

// requireEqualJobs checks that two Jobs are equal. Due is compared as an instant.
func (f *fixture) requireEqualJobs(expected, actual delayq.Job) {
	f.Helper()
	expected.Due, actual.Due = expected.Due.Round(0).UTC(), actual.Due.Round(0).UTC()
	f.require.Equal(expected, actual)
}

// requireStats waits until the message counts equal expected's. InFlight and requiredCounts may
// not be -1. OldestOverdue is compared if expected sets it or has no Ready message.
func (f *fixture) requireStats(q delayq.Delayer, expected delayq.Stats) {
	f.Helper()
	matchesCount := func(count Count, actual, expected int) bool {
		return actual == expected || actual == -1 && !slices.Contains(f.requiredCounts, count)
	}
	ignoresOverdue := expected.Ready > 0 && expected.OldestOverdue.IsZero()
	f.waitForStats(q, expected, func(actual delayq.Stats) bool {
		f.require.Equal(expected.InFlight, actual.InFlight, "InFlight")
		return matchesCount(CountWaiting, actual.Waiting, expected.Waiting) && matchesCount(CountReady, actual.Ready, expected.Ready) &&
			matchesCount(CountDead, actual.Dead, expected.Dead) && (ignoresOverdue || actual.OldestOverdue.Equal(expected.OldestOverdue))
	})
}

// waitForStats waits until Stats satisfies matches. expected is only for the failure report.
func (f *fixture) waitForStats(q delayq.Delayer, expected delayq.Stats, matches func(actual delayq.Stats) bool) {
	f.Helper()
	var last delayq.Stats
	defer func() {
		if f.Failed() {
			f.Logf("Stats is %+v, expected %+v", last, expected)
		}
	}()
	f.waitUntil("Stats matches", func() bool {
		var err error
		last, err = q.Stats(f.ctx)
		f.require.NoError(err, "Stats")
		return matches(last)
	})
}
