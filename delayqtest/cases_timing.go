package delayqtest

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
)

var timingCases = []testCase{
	{"timing/empty_queue", func(f *fixture) {
		q := f.openQueue()
		f.require.NoError(q.Health(f.ctx))
		f.require.Equal(f.clock, q.Clock())
		f.require.Equal(f.clock, q.Dead().Clock())
		f.requireDrained(q)
	}},
	{"timing/after", func(f *fixture) {
		q := f.openQueue()
		d := f.requireDueAt(q, "a", f.scheduleMessages(q, newMessageAfter("a", 3*time.Second)).add(3*time.Second))
		f.require.Equal(1, d.Attempt)
		f.require.Empty(d.Reason)
		f.ackDelivery(d)
		f.requireDrained(q)
	}},
	{"timing/at_in_any_zone", func(f *fixture) {
		q := f.openQueue()
		due := f.getNearFutureTime().In(time.FixedZone("Kathmandu", 5*3600+45*60))
		f.scheduleMessages(q, newMessageAt("a", due))
		f.requireDueAt(q, "a", newExactRange(due))
	}},
	{"timing/no_time_or_a_past_one_is_now", func(f *fixture) {
		q := f.openQueue()
		for _, m := range []delayq.Message{
			newMessageNow("none"), newMessageAfter("negative", -time.Hour), newMessageAfter("most negative", -1<<63),
			newMessageAt("past", f.clock.Now().Add(-time.Hour)), newMessageAt("ancient", time.Time{}.Add(time.Hour)),
		} {
			f.ackDelivery(f.scheduleAndReceive(q, m))
		}
	}},
	{"timing/TryReceive_finds_what_is_due", func(f *fixture) {
		q := f.openQueue()
		for range 10 {
			f.requireEmpty(q)
			f.scheduleMessages(q, newMessageNow("a"))
			d, err := q.TryReceive(f.ctx)
			f.require.NoError(err)
			f.ackDelivery(d)
		}
	}},
	{"timing/short_delays", func(f *fixture) {
		q := f.openQueue()
		for _, delay := range []time.Duration{1, 999, time.Millisecond, 249 * time.Millisecond, time.Second - 1, time.Second + 1} {
			f.ackDelivery(f.requireDueAt(q, "a", f.scheduleMessages(q, newMessageAfter("a", delay)).add(delay)))
		}
	}},
	{"timing/no_rounding_to_the_second", func(f *fixture) {
		q := f.openQueue()
		f.advanceTo(f.clock.Now().Truncate(time.Second).Add(1900 * time.Millisecond))
		f.requireDueAt(q, "a", f.scheduleMessages(q, newMessageAfter("a", 10*time.Second)).add(10*time.Second))
	}},
	{"timing/long_delay_blocks_no_short_one", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageAfter("long", time.Minute))
		f.requireDueAt(q, "short", f.scheduleMessages(q, newMessageAfter("short", time.Second)).add(time.Second))
		f.requireEmpty(q)
	}},
	{"timing/first_receiver_starts_late", func(f *fixture) {
		producer := f.openQueue()
		sent := f.scheduleMessages(producer, newMessageAfter("a", time.Second))
		f.advanceTo(sent.to.Add(5 * time.Second))
		f.requireDueAt(f.openQueue(), "a", sent.add(time.Second))
	}},
	{"timing/waiting_receiver_sees_an_earlier_message", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageAfter("later", time.Hour))
		result := f.startReceive(f.ctx, q)
		f.waitForGoroutines()
		f.requireReceiveResult(result, "sooner", f.scheduleMessages(q, newMessageAfter("sooner", 3*time.Second)).add(3*time.Second))
	}},
	{"timing/waiting_receiver_misses_no_wake-up", func(f *fixture) {
		q := f.openQueue()
		for i := range 1000 {
			body, delay := strconv.Itoa(i), time.Duration(i%3)*time.Millisecond
			result := f.startReceive(f.ctx, q)
			f.ackDelivery(f.requireReceiveResult(result, body, f.scheduleMessages(q, newMessageAfter(body, delay)).add(delay)))
		}
	}},
	{"timing/every_waiting_receiver_wakes", func(f *fixture) {
		q := f.openQueue()
		results := make([]<-chan receiveResult, 8)
		for i := range results {
			results[i] = f.startReceive(f.ctx, q)
		}
		due := f.getNearFutureTime()
		f.scheduleMessages(q, slices.Repeat([]delayq.Message{newMessageAt("a", due)}, len(results))...)
		ids := map[delayq.ID]bool{}
		for _, result := range results {
			ids[f.requireReceiveResult(result, "a", newExactRange(due)).ID] = true
		}
		f.require.Len(ids, len(results), "distinct IDs")
	}},
	{"timing/long_delays_are_held", func(f *fixture) {
		q := f.openQueue()
		// 25 days overflows an int32 of milliseconds, and 50 days a uint32.
		for _, delay := range []time.Duration{time.Hour, 25 * day, 30 * day, 50 * day, 60 * day, delayq.MaxDelay} {
			f.scheduleMessages(q, newMessageAfter(delay.String(), delay))
		}
		f.requireDrained(q)
	}},
}

var orderCases = []testCase{
	{"order/by_due_time", func(f *fixture) {
		q := f.openQueue()
		msgs := newSpacedMessages(40, f.getNearFutureTime(), 53*time.Millisecond)
		f.scheduleMessages(q, shuffleMessages(msgs)...)
		f.requireDueInOrder(q, msgs)
	}},
	{"order/a_nanosecond_apart", func(f *fixture) {
		q := f.openQueue()
		due := f.getNearFutureTime()
		msgs := []delayq.Message{newMessageAt("a", due), newMessageAt("b", due.Add(1)), newMessageAt("c", due.Add(2))}
		f.scheduleMessages(q, msgs[2], msgs[0], msgs[1])
		f.requireDueInOrder(q, msgs)
	}},
	{"order/ties_in_a_batch", func(f *fixture) {
		q := f.openQueue()
		msgs := newNumberedMessages(40, newMessageAt("", f.getNearFutureTime()))
		f.scheduleMessages(q, msgs...)
		f.requireDueInOrder(q, msgs)
	}},
	{"order/ties_scheduled_at_different_times", func(f *fixture) {
		// The same due time is then a different delay, and so a different route. A
		// message that is scheduled after its At is not a tie, so a slow set-up is
		// repeated on a new queue with twice the delay, until f.ctx times out.
		for delay := 2 * setupDelay; ; delay *= 2 {
			q := f.openQueue("queue", f.queue+"-"+delay.String())
			due := f.clock.Now().Add(delay).Round(0)
			msgs := newNumberedMessages(6, newMessageAt("", due))
			var lastSchedule timeRange
			for _, m := range msgs {
				lastSchedule = f.scheduleMessages(q, m)
				f.advanceBy(600 * time.Millisecond)
			}
			if lastSchedule.to.Before(due) {
				f.requireDueInOrder(q, msgs)
				return
			}
		}
	}},
	{"order/ties_with_and_without_keys", func(f *fixture) {
		q := f.openQueue()
		msgs := newNumberedMessages(10, newMessageAt("", f.getNearFutureTime()))
		for i := 0; i < len(msgs); i += 2 {
			msgs[i].Key = strconv.Itoa(i)
		}
		f.scheduleMessages(q, msgs...)
		f.requireDueInOrder(q, msgs)
	}},
	{"order/due_now", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageNow("a"))
		f.scheduleMessages(q, newMessageAt("b", f.clock.Now().Add(-time.Hour)), newMessageNow("c"), newMessageAfter("d", -time.Hour))
		f.ackInOrder(q, "a", "b", "c", "d")
	}},
	{"order/overdue_backlog", func(f *fixture) {
		q := f.openQueue()
		msgs := newSpacedMessages(20, f.getNearFutureTime(), 10*time.Millisecond)
		f.scheduleMessages(q, shuffleMessages(msgs)...)
		f.advanceTo(msgs[0].At.Add(2 * time.Second))
		f.requireDueInOrder(q, msgs)
	}},
}

// farCases need more time to pass than a test can wait for, so they run on the
// mock clock only.
var farCases = []testCase{
	{"far/seconds_to_days", func(f *fixture) {
		f.checkDelays(2*time.Second, 17*time.Second, 33*time.Second, time.Minute, 1023*time.Second,
			30*time.Minute, time.Hour-1, 9*time.Hour+7*time.Minute+1, day, 3*day+5*time.Hour+11*time.Second)
	}},
	{"far/around_powers_of_two", func(f *fixture) {
		var delays []time.Duration
		for step := 4 * time.Second; step < 100*day; step *= 4 {
			delays = append(delays, step-1, step, step+time.Second)
		}
		f.checkDelays(delays...)
	}},
	{"far/30_and_60_days", func(f *fixture) { f.checkDelays(30*day, 1<<32*time.Millisecond, 60*day) }},
	{"far/ten_years", func(f *fixture) { f.checkDelays(delayq.MaxDelay) }},
	{"far/receiver_waits_for_a_month", func(f *fixture) {
		q := f.openQueue()
		result := f.startReceive(f.ctx, q)
		f.requireReceiveResult(result, "a", f.scheduleMessages(q, newMessageAfter("a", 31*day)).add(31*day))
	}},
	{"far/receiver_starts_a_month_late", func(f *fixture) {
		q := f.openQueue()
		due := f.scheduleMessages(q, newMessageAfter("a", time.Hour)).add(time.Hour)
		f.advanceBy(31 * day)
		f.requireDueAt(q, "a", due)
	}},
	{"far/retry_after_days", func(f *fixture) {
		q := f.openQueue()
		due := f.retryDelivery(f.scheduleAndReceive(q, newMessageNow("a")), 60*day)
		f.require.Equal(2, f.requireDueAt(q, "a", due).Attempt)
	}},
	{"far/keys_hold_for_weeks", func(f *fixture) {
		q := f.openQueue()
		sent := f.scheduleMessages(q, withKey("kept", newMessageAfter("kept", 20*day)),
			withKey("early", newMessageAfter("early", 19*day)), withKey("late", newMessageAfter("late", 19*day)))
		f.cancelKeys(q, "early")
		f.requireNoDelivery(q, sent.to.Add(18*day))
		f.cancelKeys(q, "late")
		f.ackDelivery(f.requireDueAt(q, "kept", sent.add(20*day)))
		f.requireDrained(q)
	}},
	{"far/settled_stays_settled", func(f *fixture) {
		q := f.openQueue()
		f.ackDelivery(f.requireDueAt(q, "a", f.scheduleMessages(q, newMessageAfter("a", time.Minute)).add(time.Minute)))
		f.requireNoDelivery(q, f.clock.Now().Add(day))
	}},
	{"far/release_keeps_its_position_after_minutes", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageNow("a"), newMessageNow("b"), newMessageNow("c"))
		a := f.requireNextDelivery(q, "a")
		f.advanceBy(10 * time.Minute)
		f.ackInOrder(q, "b")
		f.releaseDelivery(a)
		f.ackInOrder(q, "a", "c")
	}},
	{"far/default_ack_timeout", func(f *fixture) {
		q := f.openQueue()
		first := f.scheduleAndReceive(q, newMessageNow("a"))
		f.requireEqualJobs(first.Job, f.requireDeliveryAt(q, "a", newExactRange(first.Due.Add(delayq.DefaultAckTimeout))).Job)
	}},
	{"far/the_Unix_epoch_is_a_time", func(f *fixture) {
		f = newFixture(f.TB, f.backend, clock.NewMock())
		q := f.openQueue()
		f.ackDelivery(f.scheduleAndReceive(q, withKey("k", newMessageNow("a"))))
		f.requireDueAt(q, "b", f.scheduleMessages(q, newMessageAfter("b", time.Minute)).add(time.Minute))
	}},
}

// checkDelays schedules ascending delays, the longest first, and receives each.
func (f *fixture) checkDelays(delays ...time.Duration) {
	f.Helper()
	q := f.openQueue()
	start := newExactRange(f.clock.Now())
	for _, delay := range slices.Backward(delays) {
		f.scheduleMessages(q, newMessageAfter(delay.String(), delay))
	}
	for _, delay := range delays {
		f.ackDelivery(f.requireDueAt(q, delay.String(), start.add(delay)))
	}
	f.requireDrained(q)
}

// requireDueInOrder acks each message at its At.
func (f *fixture) requireDueInOrder(q delayq.Delayer, msgs []delayq.Message) {
	f.Helper()
	for _, m := range msgs {
		f.ackDelivery(f.requireDueAt(q, string(m.Body), newExactRange(m.At)))
	}
	f.requireEmpty(q)
}

// newNumberedMessages returns n copies of m, with bodies "0", "1" and so on.
func newNumberedMessages(n int, m delayq.Message) []delayq.Message {
	msgs := slices.Repeat([]delayq.Message{m}, n)
	for i := range msgs {
		msgs[i].Body = []byte(strconv.Itoa(i))
	}
	return msgs
}

// newSpacedMessages returns n numbered messages, the first at start and the rest interval apart.
func newSpacedMessages(n int, start time.Time, interval time.Duration) []delayq.Message {
	msgs := newNumberedMessages(n, delayq.Message{})
	for i := range msgs {
		msgs[i].At = start.Add(time.Duration(i) * interval)
	}
	return msgs
}

func shuffleMessages(msgs []delayq.Message) []delayq.Message {
	msgs = slices.Clone(msgs)
	rng := rand.New(rand.NewPCG(1, 2))
	rng.Shuffle(len(msgs), func(i, j int) { msgs[i], msgs[j] = msgs[j], msgs[i] })
	return msgs
}
