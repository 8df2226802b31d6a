package delayqtest

import (
	"strconv"
	"strings"
	"time"

	"github.com/delayq/delayq"
)

// releaseCount exceeds the delivery limit at which a server might drop a message.
const releaseCount = 25

// newFullMessage returns a message, due now, that uses every field.
func newFullMessage() delayq.Message {
	return delayq.Message{Key: "k", Body: []byte("a"), Header: map[string]string{"name": "value"}}
}

var settlementCases = []testCase{
	{"retry/same_delay_five_times", func(f *fixture) { f.checkRetries(5, 3*time.Second) }},
	{"retry/fifty_times", func(f *fixture) { f.checkRetries(50, 10*time.Millisecond) }},
	{"retry/zero_or_negative_is_now", func(f *fixture) {
		f.checkRetries(2, 0)
		f.queue += "-negative"
		f.checkRetries(2, -time.Hour)
	}},
	{"retry/goes_behind_what_is_due", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageNow("a"), newMessageNow("b"))
		f.retryDelivery(f.requireNextDelivery(q, "a"), 0)
		f.scheduleMessages(q, newMessageNow("c"))
		f.ackInOrder(q, "b", "a", "c")
	}},
	{"release/changes_nothing_however_often", func(f *fixture) {
		q := f.openQueue()
		d := f.scheduleAndReceive(q, newFullMessage())
		first := d.Job
		f.advanceBy(10 * time.Millisecond)
		for range releaseCount {
			f.releaseDelivery(d)
			d = f.requireNextDelivery(q, "a")
			f.requireEqualJobs(first, d.Job)
		}
		f.ackDelivery(d)
		f.requireDrained(q)
	}},
	{"release/keeps_its_position", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageNow("a"), newMessageNow("b"), newMessageNow("c"))
		a, b := f.requireNextDelivery(q, "a"), f.requireNextDelivery(q, "b")
		f.releaseDelivery(b)
		f.releaseDelivery(a)
		f.ackInOrder(q, "a", "b", "c")
	}},
	{"release/keeps_its_position_as_another_becomes_due", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageNow("a"), newMessageNow("b"))
		a, b := f.requireNextDelivery(q, "a"), f.requireNextDelivery(q, "b")
		due := f.getNearFutureTime()
		f.scheduleMessages(q, newMessageAt("c", due))
		f.advanceTo(due.Add(-100 * time.Millisecond))
		// TryReceive lets a backend prefetch. A slow machine may find c due.
		if d, err := q.TryReceive(f.ctx); err == nil {
			f.releaseDelivery(d)
		}
		f.releaseDelivery(a)
		f.advanceTo(due)
		f.releaseDelivery(b)
		f.ackInOrder(q, "a", "b", "c")
	}},
	{"settle/only_once", func(f *fixture) {
		for i, o := range allOutcomes {
			q := f.openQueue("queue", f.queue+strconv.Itoa(i))
			d := f.scheduleAndReceive(q, newMessageNow("a"))
			f.require.NoError(d.Settle(f.ctx, o))
			f.requireSettlementError(d, delayq.ErrSettled)
		}
	}},
	{"settle/touches_no_other_delivery", func(f *fixture) {
		q, other := f.openQueue(), f.openQueue()
		f.scheduleMessages(q, newMessageNow("a"), newMessageNow("b"), newMessageNow("c"))
		f.requireNextDelivery(q, "a")
		b := f.requireNextDelivery(q, "b")
		f.requireNextDelivery(q, "c")
		f.ackDelivery(b)
		f.require.NoError(q.Close())
		f.ackInOrder(other, "a", "c")
		f.requireDrained(other)
	}},
}

// checkRetries retries one message n times. Only Due and Attempt may change.
func (f *fixture) checkRetries(n int, delay time.Duration) {
	f.Helper()
	q := f.openQueue()
	m := newFullMessage()
	m.Key = ""
	d := f.scheduleAndReceive(q, m)
	expected := d.Job
	for range n {
		d = f.requireDueAt(q, "a", f.retryDelivery(d, delay))
		expected.Attempt++
		expected.Due = d.Due
		f.requireEqualJobs(expected, d.Job)
	}
	f.require.Equal(n+1, d.Attempt)
	f.ackDelivery(d)
	f.requireDrained(q)
}

var deadCases = []testCase{
	{"dead/keeps_the_job_and_the_reason", func(f *fixture) {
		q := f.openQueue()
		d := f.requireDueAt(q, "a", f.retryDelivery(f.scheduleAndReceive(q, newFullMessage()), 0))
		f.advanceBy(10 * time.Millisecond)
		f.deadLetterDelivery(d, "no such user: 张三\n")
		dead := f.requireNextDelivery(q.Dead(), "a")
		f.requireEqualJobs(d.Job, dead.Job)
		f.require.Equal("no such user: 张三\n", dead.Reason)
		f.ackDelivery(dead)
		f.requireDrained(q)
	}},
	{"dead/in_dead-lettering_order", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageNow("a"), newMessageNow("b"), newMessageNow("c"))
		a, b, c := f.requireNextDelivery(q, "a"), f.requireNextDelivery(q, "b"), f.requireNextDelivery(q, "c")
		for _, d := range []*delayq.Delivery{c, a, b} {
			f.deadLetterDelivery(d, "")
		}
		f.ackInOrder(q.Dead(), "c", "a", "b")
	}},
	{"dead/wakes_a_waiting_receiver", func(f *fixture) {
		q := f.openQueue()
		result := f.startReceive(f.ctx, q.Dead())
		f.waitForGoroutines()
		f.scheduleAndDeadLetter(q, newMessageNow("a"))
		f.requireReceiveResult(result, "a", timeRange{})
	}},
	{"dead/Release_counts_toward_no_limit", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("a"), newMessageNow("b"))
		for range releaseCount {
			d := f.requireNextDelivery(q.Dead(), "a")
			f.require.Equal("why", d.Reason)
			f.releaseDelivery(d)
		}
		f.requireEmpty(q)
		f.ackInOrder(q.Dead(), "a", "b")
	}},
	{"dead/DeadLetter_moves_to_the_tail", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("a"), newMessageNow("b"))
		first := f.requireNextDelivery(q.Dead(), "a")
		f.deadLetterDelivery(first, "still broken")
		f.ackInOrder(q.Dead(), "b")
		again := f.requireNextDelivery(q.Dead(), "a")
		f.requireEqualJobs(first.Job, again.Job)
		f.require.Equal("still broken", again.Reason)
	}},
	{"dead/redrive_starts_at_attempt_1", func(f *fixture) {
		q := f.openQueue()
		second := f.requireDueAt(q, "a", f.retryDelivery(f.scheduleAndReceive(q, newFullMessage()), 0))
		f.deadLetterDelivery(second, "why")
		d := f.requireDueAt(q, "a", f.retryDelivery(f.requireNextDelivery(q.Dead(), "a"), 3*time.Second))
		expected := second.Job
		expected.Attempt, expected.Due = 1, d.Due
		f.requireEqualJobs(expected, d.Job)
		f.require.Empty(d.Reason)
		f.ackDelivery(d)
		f.requireDrained(q)
	}},
	{"dead/long_reason_is_truncated", func(f *fixture) {
		q := f.openQueue()
		reason := strings.Repeat("错", 1<<16)
		f.deadLetterDelivery(f.scheduleAndReceive(q, newMessageNow("a")), reason)
		f.require.Equal(reason[:delayq.MaxReasonBytes/3*3], f.requireNextDelivery(q.Dead(), "a").Reason)
	}},
}

// scheduleAndDeadLetter dead-letters messages that are due now, with the reason "why".
func (f *fixture) scheduleAndDeadLetter(q delayq.Delayer, msgs ...delayq.Message) {
	f.Helper()
	for _, m := range msgs {
		f.deadLetterDelivery(f.scheduleAndReceive(q, m), "why")
	}
}

// ackTimeout is long enough to settle in on a loaded machine.
const ackTimeout = 3 * time.Second

var unsettledCases = []testCase{
	{"unsettled/Retry_resets_the_count", func(f *fixture) {
		q := f.openWithShortAckTimeout()
		f.scheduleMessages(q, newMessageNow("a"))
		f.retryDelivery(f.expireLeases(q, "a", delayq.MaxAbandons-1), 0)
		d := f.expireLeases(q, "a", 2)
		f.require.Equal(2, d.Attempt)
		f.ackDelivery(d)
		f.requireDrained(q)
	}},
	{"unsettled/dead-lettered_at_the_lease_expiry_limit", func(f *fixture) {
		q := f.openWithShortAckTimeout()
		f.scheduleMessages(q, newFullMessage())
		last := f.expireLeases(q, "a", delayq.MaxAbandons-1)
		f.ackDelivery(f.scheduleAndReceive(q, newMessageNow("other")))
		dead := f.waitForDelivery(q.Dead())
		f.requireEqualJobs(last.Job, dead.Job)
		f.require.Equal(delayq.ReasonAbandoned, dead.Reason)
		f.ackDelivery(dead)
		f.requireDrained(q)
	}},
	{"unsettled/dead_letter_stays_dead-lettered", func(f *fixture) {
		q := f.openWithShortAckTimeout()
		f.scheduleAndDeadLetter(q, newMessageNow("a"))
		f.require.Equal("why", f.expireLeases(q.Dead(), "a", 1).Reason)
		f.requireEmpty(q)
	}},
	{"unsettled/is_redelivered_at_the_timeout", func(f *fixture) {
		q := f.openWithShortAckTimeout()
		f.scheduleMessages(q, newFullMessage())
		f.ackDelivery(f.expireLeases(q, "a", 1))
		f.requireNoDelivery(q, f.clock.Now().Add(ackTimeout))
	}},
	{"unsettled/wakes_a_waiting_receiver", func(f *fixture) {
		q := f.openWithShortAckTimeout()
		f.scheduleMessages(q, newMessageNow("a"))
		_, leaseStart := f.acquireLease(q, "a")
		f.requireReceiveResult(f.startReceive(f.ctx, q), "a", leaseStart.add(ackTimeout))
	}},
	{"unsettled/timeout_starts_at_delivery", func(f *fixture) {
		q := f.openWithShortAckTimeout()
		f.scheduleMessages(q, newMessageNow("a"), newMessageNow("b"))
		f.ackInOrder(q, "a")
		f.advanceBy(ackTimeout - time.Second)
		f.expireLeases(q, "b", 1)
	}},
	{"unsettled/is_stale_and_keeps_its_position", func(f *fixture) {
		q := f.openWithShortAckTimeout()
		d := f.scheduleAndReceive(q, newMessageNow("a"))
		timeout := f.clock.Now().Add(ackTimeout)
		f.scheduleMessages(q, newMessageNow("b"))
		f.advanceTo(timeout)
		f.waitForGoroutines()
		f.requireSettlementError(d, delayq.ErrStale)
		f.ackInOrder(q, "a", "b")
		f.requireDrained(q)
	}},
	{"unsettled/superseded_is_not_redelivered", func(f *fixture) {
		q := f.openWithShortAckTimeout()
		f.scheduleAndReceive(q, newFullMessage())
		f.cancelKeys(q, "k")
		f.requireNoDelivery(q, f.clock.Now().Add(ackTimeout))
		f.requireEmpty(q.Dead())
	}},
	{"unsettled/Close_counts_toward_no_limit", func(f *fixture) {
		last := f.openQueue()
		f.scheduleMessages(last, newFullMessage())
		for range delayq.MaxAbandons + 1 {
			q := f.openQueue()
			f.require.Equal(1, f.requireNextDelivery(q, "a").Attempt)
			f.require.NoError(q.Close())
		}
		f.ackInOrder(last, "a")
		f.requireDrained(last)
	}},
}

func (f *fixture) openWithShortAckTimeout() delayq.Delayer {
	f.Helper()
	return f.openQueue("ack_timeout", ackTimeout.String())
}

// acquireLease is requireNextDelivery, and also returns when the lease started.
func (f *fixture) acquireLease(r delayq.Receiver, body string) (*delayq.Delivery, timeRange) {
	f.Helper()
	from := f.clock.Now()
	d := f.requireNextDelivery(r, body)
	return d, timeRange{from, f.clock.Now()}
}

// expireLeases receives a message and lets its lease expire n times. Each time it must be
// redelivered unchanged, and the old delivery must be stale. It returns the last delivery.
func (f *fixture) expireLeases(r delayq.Receiver, body string, n int) *delayq.Delivery {
	f.Helper()
	d, leaseStart := f.acquireLease(r, body)
	for range n {
		leaseStart = leaseStart.add(ackTimeout)
		again := f.requireDeliveryAt(r, body, leaseStart)
		leaseStart.to = f.clock.Now()
		f.requireEqualJobs(d.Job, again.Job)
		f.requireSettlementError(d, delayq.ErrStale)
		d = again
	}
	return d
}
