package delayqtest

import (
	"context"
	"time"

	"github.com/delayq/delayq"
)

var leaseCases = []testCase{
	{"requeue/keeps_the_attempt", func(f *fixture) {
		q := f.openQueue()
		d := f.requireDueAt(q, "a", f.retryDelivery(f.scheduleAndReceive(q, newFullMessage()), 0))
		for _, delay := range []time.Duration{time.Second, 0, -time.Hour} {
			expected := d.Job
			d = f.requireDueAt(q, "a", f.requeueDelivery(d, delay))
			expected.Due = d.Due
			f.requireEqualJobs(expected, d.Job)
		}
		f.require.Equal(2, d.Attempt)
		f.require.ErrorIs(d.RequeueAfter(f.ctx, delayq.MaxDelay+1), delayq.ErrInvalid)
		f.ackDelivery(d)
		f.requireDrained(q)
	}},
	{"requeue/stays_cancellable", func(f *fixture) {
		q := f.openQueue()
		due := f.requeueDelivery(f.scheduleAndReceive(q, newFullMessage()), setupDelay)
		f.cancelKeys(q, "k")
		f.requireNoDelivery(q, due.to)
	}},
	{"requeue/redrives_a_dead_letter", func(f *fixture) {
		q := f.openQueue()
		f.retryDelivery(f.scheduleAndReceive(q, newFullMessage()), 0)
		f.deadLetterDelivery(f.requireNextDelivery(q, "a"), "why")
		due := f.requeueDelivery(f.waitForDelivery(q.Dead()), time.Second)
		f.require.Equal(1, f.requireDueAt(q, "a", due).Attempt)
	}},
	{"far/requeue_keeps_the_count_of_expired_leases", func(f *fixture) {
		q := f.openQueue("ack_timeout", "1m")
		f.scheduleMessages(q, newMessageNow("a"))
		for range delayq.MaxAbandons {
			f.requeueDelivery(f.waitForDelivery(q), 0)
			f.waitForDelivery(q)
			f.advanceBy(time.Minute)
		}
		f.require.Equal(delayq.ReasonAbandoned, f.waitForDelivery(q.Dead()).Reason)
	}},
	{"extend/renews_for_one_ack_timeout", func(f *fixture) {
		const ackTimeout = 3 * time.Second
		q := f.openQueue("ack_timeout", ackTimeout.String())
		d := f.scheduleAndReceive(q, newFullMessage())
		f.require.Equal(ackTimeout, d.AckTimeout())
		var extended timeRange
		for range 5 {
			f.advanceBy(quietPeriod)
			extended = f.extendLease(d)
		}
		f.requireEqualJobs(d.Job, f.requireDeliveryAt(q, "a", extended.add(ackTimeout)).Job)
		f.require.ErrorIs(d.ExtendLease(f.ctx), delayq.ErrStale)
		f.require.NotErrorIs(d.ExtendLease(f.ctx), delayq.ErrSuperseded)
		f.requireSettlementError(d, delayq.ErrStale)
	}},
	{"far/extend_delays_no_other_expiry", func(f *fixture) {
		q := f.openQueue("ack_timeout", "1m")
		a := f.scheduleAndReceive(q, withKey("a", newMessageNow("a")))
		for _, err := range q.ListMessages(f.ctx, delayq.Filter{}) {
			f.require.NoError(err)
		}
		f.scheduleAndReceive(q, newMessageNow("b"))
		expiry := newExactRange(f.clock.Now().Add(time.Minute))
		f.advanceBy(30 * time.Second)
		f.extendLease(a)
		for info, err := range q.ListMessages(f.ctx, delayq.Filter{}) {
			f.require.NoError(err)
			f.require.Equal(delayq.StateInFlight, info.State)
		}
		f.ackDelivery(f.requireDeliveryAt(q, "b", expiry))
		f.ackDelivery(a)
		f.requireDrained(q)
	}},
	{"far/extend_a_dead_letter", func(f *fixture) {
		q := f.openQueue("ack_timeout", "1m")
		f.deadLetterDelivery(f.scheduleAndReceive(q, newFullMessage()), "why")
		d := f.waitForDelivery(q.Dead())
		for range 3 {
			f.advanceBy(50 * time.Second)
			f.extendLease(d)
		}
		f.ackDelivery(d)
		f.requireDrained(q)
	}},
	{"extend/is_not_a_settlement", func(f *fixture) {
		q := f.openQueue()
		d := f.scheduleAndReceive(q, newFullMessage())
		f.extendLease(d)
		f.requireStats(q, delayq.Stats{InFlight: 1})
		cancelledCtx, cancel := context.WithCancel(f.ctx)
		cancel()
		f.require.ErrorIs(d.ExtendLease(cancelledCtx), context.Canceled)
		f.ackDelivery(d)
		f.require.ErrorIs(d.ExtendLease(f.ctx), delayq.ErrSettled)
		f.requireDrained(q)
	}},
	{"lease_loss/cancel", func(f *fixture) {
		f.checkSupersession(func(other delayq.Delayer) error { return other.Cancel(f.ctx, "k") })
	}},
	{"lease_loss/replacement", func(f *fixture) {
		f.checkSupersession(func(other delayq.Delayer) error {
			return other.Schedule(f.ctx, withKey("k", newMessageAfter("b", time.Hour)))
		})
	}},
	{"lease_loss/reschedule", func(f *fixture) {
		f.checkSupersession(func(other delayq.Delayer) error {
			return other.RescheduleMessage(f.ctx, "k", f.clock.Now().Add(time.Hour))
		})
	}},
	{"lease_loss/close", func(f *fixture) {
		q := f.openQueue()
		d := f.scheduleAndReceive(q, newMessageNow("a"))
		f.requireLeaseLoss(d, delayq.ErrClosed, q.Close)
	}},
	{"lease_loss/wait_ends_with_its_context", func(f *fixture) {
		d := f.scheduleAndReceive(f.openQueue(), newFullMessage())
		ctx, cancel := context.WithTimeout(f.ctx, quietPeriod)
		defer cancel()
		f.require.ErrorIs(d.AwaitLeaseLoss(ctx), context.DeadlineExceeded)
		f.ackDelivery(d)
	}},
}

// requeueDelivery returns the new due time.
func (f *fixture) requeueDelivery(d *delayq.Delivery, delay time.Duration) timeRange {
	f.Helper()
	return f.timeCall("RequeueAfter", func() error { return d.RequeueAfter(f.ctx, delay) }).add(max(delay, 0))
}

func (f *fixture) extendLease(d *delayq.Delivery) timeRange {
	f.Helper()
	return f.timeCall("ExtendLease", func() error { return d.ExtendLease(f.ctx) })
}

// checkSupersession checks a delivery with the key "k", which supersede changes through another handle.
func (f *fixture) checkSupersession(supersede func(other delayq.Delayer) error) {
	f.Helper()
	q, other := f.openQueue(), f.openQueue()
	d := f.scheduleAndReceive(q, newFullMessage())
	f.requireLeaseLoss(d, delayq.ErrSuperseded, func() error { return supersede(other) })
	f.ackDelivery(d)
	f.requireDrained(q)
}

// requireLeaseLoss checks that ExtendLease and AwaitLeaseLoss return expected after endLease, and not before.
func (f *fixture) requireLeaseLoss(d *delayq.Delivery, expected error, endLease func() error) {
	f.Helper()
	result := make(chan error, 1)
	go func() { result <- d.AwaitLeaseLoss(f.ctx) }()
	f.extendLease(d)
	f.waitForGoroutines()
	f.require.Empty(result, "AwaitLeaseLoss returned while the lease was valid")
	f.require.NoError(endLease())
	f.require.ErrorIs(d.ExtendLease(f.ctx), expected)
	f.require.ErrorIs(awaitValue(f, "AwaitLeaseLoss returns", result), expected)
}

// awaitValue receives from values, and does not advance the mock clock.
func awaitValue[T any](f *fixture, description string, values <-chan T) (value T) {
	f.Helper()
	select {
	case value = <-values:
	case <-time.After(maxLateness):
		f.require.FailNow("too late", "timed out waiting until %s", description)
	}
	return value
}
