package delayqtest

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/delayq/delayq"
)

var getCases = []testCase{
	{"get/follows_a_message", func(f *fixture) {
		q := f.openQueue()
		f.requireNotFound(q, "k")
		f.requireNotFound(q, "订单\x00")
		m := newFullMessage()
		m.At = f.getNearFutureTime().Add(setupDelay)
		f.scheduleMessages(q, m)
		job := delayq.Job{ID: f.getMessage(q, "k").ID, Key: "k", Body: m.Body, Header: m.Header, Due: m.At, Attempt: 1}
		f.requireLiveMessage(q, job, delayq.StateWaiting)
		f.advanceTo(m.At)
		f.requireLiveMessage(q, job, delayq.StateReady)
		d := f.requireNextDelivery(q, "a")
		f.requireEqualJobs(job, d.Job)
		f.requireLiveMessage(q, job, delayq.StateInFlight)
		f.releaseDelivery(d)
		f.requireLiveMessage(q, job, delayq.StateReady)

		due := f.retryDelivery(f.requireNextDelivery(q, "a"), time.Hour)
		job.Due, job.Attempt = f.getMessage(q, "k").Due, 2
		f.require.WithinRange(job.Due, due.from, due.to)
		f.requireLiveMessage(q, job, delayq.StateWaiting)
	}},
	{"get/in_flight_on_another_handle", func(f *fixture) {
		q, reader := f.openQueue(), f.openQueue()
		d := f.scheduleAndReceive(q, newFullMessage())
		info := f.getMessage(reader, "k")
		f.requireEqualJobs(d.Job, info.Job)
		f.require.Contains([]delayq.State{delayq.StateInFlight, delayq.StateReady}, info.State)
		f.requireListing(reader, delayq.Filter{}, "a")
		f.ackDelivery(d)
	}},
	{"get/acked_or_dead_is_not_live", func(f *fixture) {
		q := f.openQueue()
		f.ackDelivery(f.scheduleAndReceive(q, newFullMessage()))
		f.requireNotFound(q, "k")
		f.scheduleAndDeadLetter(q, newFullMessage())
		f.requireNotFound(q, "k")
		f.requireListing(q, delayq.Filter{})
		dead := f.requireNextDelivery(q.Dead(), "a")
		f.retryDelivery(dead, time.Hour)
		f.require.Equal(dead.ID, f.getMessage(q, "k").ID)
	}},
	{"get/the_caller_owns_the_result", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newFullMessage())
		f.scheduleMessages(q, newFullMessage())
		for range 2 {
			for _, info := range []delayq.MessageInfo{
				f.getMessage(q, "k"), f.requireListing(q, delayq.Filter{}, "a")[0], f.requireListing(q, deadFilter, "a")[0],
			} {
				f.require.Equal("a", string(info.Body))
				f.require.Equal(newFullMessage().Header, info.Header)
				mutateMessage(info.Body, info.Header)
			}
		}
		for _, r := range []delayq.Receiver{q, q.Dead()} {
			f.require.Equal(newFullMessage().Header, f.requireNextDelivery(r, "a").Header)
		}
	}},
	{"get/at_each_limit", func(f *fixture) {
		q, m := f.openQueue(), newLargestMessage()
		m.After = time.Hour
		f.scheduleMessages(q, m)
		f.rescheduleMessage(q, m.Key, f.getFarFutureTime())
		listing := f.listPage(q, delayq.Filter{KeyPrefix: m.Key}, 0)
		f.require.Len(getListedBodies(listing), 1)
		for _, info := range append(listing, f.getMessage(q, m.Key)) {
			f.require.True(slices.Equal(m.Body, info.Body), "the body changed")
			f.require.Equal(m.Header, info.Header)
		}
	}},
	{"read/reflects_every_write_of_another_handle", func(f *fixture) {
		handles := []delayq.Delayer{f.openQueue(), f.openQueue(), f.openQueue()}
		for i := range len(handles) {
			writer, reader := handles[i%3], handles[(i+1)%3]
			body, due := strconv.Itoa(i), f.getFarFutureTime()
			f.scheduleMessages(writer, withKey("k", newMessageAt("old", due)))
			f.requireListing(reader, delayq.Filter{}, "old")
			f.scheduleMessages(writer, withKey("k", newMessageAt(body, due)))
			job := f.getMessage(reader, "k").Job
			f.require.Equal(body, string(job.Body))

			job.Due = due.Add(day)
			f.rescheduleMessage(writer, "k", job.Due)
			f.requireEqualJobs(job, f.requireListing(reader, delayq.Filter{}, body)[0].Job)
			f.cancelKeys(writer, "k")
			f.requireNotFound(reader, "k")
			f.requireListing(handles[(i+2)%3], delayq.Filter{})
		}
	}},
	{"read/changes_nothing", func(f *fixture) {
		q, reader := f.openQueue(), f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("x"), newMessageNow("y"))
		f.scheduleMessages(q, newMessageNow("unkeyed"), newFullMessage(), newKeyedMessage("last", time.Time{}))
		job := f.getMessage(reader, "k").Job
		for range delayq.MaxAbandons + 1 { // a read must not count as a redelivery
			f.requireLiveMessage(reader, job, delayq.StateReady)
			f.requireListing(reader, delayq.Filter{}, "a", "last")
			f.requireListing(reader, deadFilter, "x", "y")
			f.requireStats(reader, delayq.Stats{Ready: 3, Dead: 2})
		}
		f.ackInOrder(q, "unkeyed")
		f.requireEqualJobs(job, f.requireNextDelivery(q, "a").Job)
		f.ackInOrder(q, "last")
		f.ackInOrder(q.Dead(), "x", "y")
		f.requireDrained(q)
	}},
	{"read/a_paused_listing_delays_no_call", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("x"), newMessageNow("y"))
		due := f.getNearFutureTime()
		f.scheduleMessages(q, newKeyedMessage("a", due), newKeyedMessage("b", due))
		f.runDuringListing(q, delayq.Filter{}, func() {
			f.ackDelivery(f.requireDueAt(q, "a", newExactRange(due)))
			f.ackInOrder(q, "b")
		})
		f.runDuringListing(q, deadFilter, func() { f.ackInOrder(f.openQueue().Dead(), "x", "y") })
	}},
	{"read/bad_input_is_named", func(f *fixture) {
		q, due := f.openQueue(), f.getFarFutureTime()
		f.scheduleAndDeadLetter(q, newMessageNow("dead"))
		f.scheduleMessages(q, newKeyedMessage("k", due))
		for key, expectedText := range map[string]string{"": "empty", strings.Repeat("k", delayq.MaxKeyBytes+1): "255"} {
			_, err := q.GetMessage(f.ctx, key)
			f.requireInvalid(err, expectedText)
			f.requireInvalid(q.RescheduleMessage(f.ctx, key, due), expectedText)
		}
		f.requireInvalid(q.RescheduleMessage(f.ctx, "k", due.Add(delayq.MaxDelay)), "10 years")
		f.require.ErrorIs(q.RescheduleMessage(f.ctx, "k", time.Unix(math.MaxInt64, 0)), delayq.ErrInvalid)
		f.require.WithinDuration(due, f.getMessage(q, "k").Due, 0)

		for _, state := range []delayq.State{-1, delayq.StateDead + 1} {
			f.requireInvalid(f.getListError(f.ctx, q, delayq.Filter{State: state}), "State")
		}
		liveCursor, deadCursor := f.requireListing(q, delayq.Filter{}, "k")[0].Cursor, f.requireListing(q, deadFilter, "dead")[0].Cursor
		for _, filter := range []delayq.Filter{{Cursor: "not a cursor"}, {Cursor: deadCursor}, {State: delayq.StateDead, Cursor: liveCursor}} {
			f.requireInvalid(f.getListError(f.ctx, q, filter), "Cursor")
		}
	}},
}

var liveListingCases = []testCase{
	{"list/by_due_time_then_schedule_order", func(f *fixture) {
		q, due := f.openQueue(), f.getFarFutureTime()
		f.requireListing(q, delayq.Filter{})
		f.scheduleMessages(q, newKeyedMessage("last", due.Add(40*day)), newKeyedMessage("z", due), newMessageAt("unkeyed", due), newKeyedMessage("a", due))
		f.scheduleMessages(q, newKeyedMessage("m", due), newKeyedMessage("first", due.Add(-1)), newKeyedMessage("cancelled", due))
		f.cancelKeys(q, "cancelled")
		for _, info := range f.requireListing(q, delayq.Filter{}, "first", "z", "a", "m", "last") {
			f.requireLiveMessage(q, info.Job, info.State)
		}
	}},
	{"list/by_state", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newKeyedMessage("dead", time.Time{}))
		f.scheduleAndReceive(q, newKeyedMessage("in_flight", time.Time{}))
		f.scheduleMessages(q, newKeyedMessage("waiting", f.getFarFutureTime()), newKeyedMessage("ready", time.Time{}))
		f.requireListing(q, delayq.Filter{}, "in_flight", "ready", "waiting")
		for state := delayq.StateWaiting; state <= delayq.StateDead; state++ {
			f.require.Equal(state, f.requireListing(q, delayq.Filter{State: state}, state.String())[0].State)
		}
	}},
	{"list/by_key_prefix", func(f *fixture) {
		q, due := f.openQueue(), f.getFarFutureTime()
		keys := []string{"push-2", "push", "Push-3", "push-", "a-push-", "push-1", "p%", "\xff\xff", "订单"}
		for _, key := range keys {
			f.scheduleMessages(q, newKeyedMessage(key, due))
		}
		for prefix, expected := range map[string][]string{
			"": keys, "push-": {"push-2", "push-", "push-1"}, "p%": {"p%"}, "p_": nil, "*": nil, "push-10": nil, "\xff": {"\xff\xff"}, "订": {"订单"},
		} {
			f.requireListing(q, delayq.Filter{KeyPrefix: prefix}, expected...)
		}
	}},
	{"list/by_due_range", func(f *fixture) {
		q, due := f.openQueue(), f.getFarFutureTime()
		f.scheduleMessages(q, keyByBody(newSpacedMessages(4, due, time.Nanosecond))...)
		f.requireListing(q, delayq.Filter{DueFrom: due.Add(1)}, "1", "2", "3")
		f.requireListing(q, delayq.Filter{DueBefore: due.Add(1)}, "0")
		first := f.requireListing(q, delayq.Filter{DueFrom: due.Add(1), DueBefore: due.Add(3)}, "1", "2")[0]
		f.requireListing(q, delayq.Filter{DueFrom: due.Add(1), DueBefore: due.Add(3), Cursor: first.Cursor}, "2")
		f.requireListing(q, delayq.Filter{DueFrom: due.Add(1), KeyPrefix: "3", State: delayq.StateWaiting}, "3")
		f.requireListing(q, delayq.Filter{DueFrom: due, DueBefore: due})
		// UnixNano overflows for both bounds.
		f.requireListing(q, delayq.Filter{DueFrom: due.AddDate(-1000, 0, 0), DueBefore: due.AddDate(1000, 0, 0)}, "0", "1", "2", "3")
	}},
	{"list/IncludeUnkeyed_works_or_is_unsupported", func(f *fixture) {
		q, due, filter := f.openQueue(), f.getFarFutureTime(), delayq.Filter{IncludeUnkeyed: true}
		f.scheduleAndReceive(q, newMessageNow("in flight"))
		f.scheduleMessages(q, newMessageAt("a", due), newKeyedMessage("b", due), newMessageAt("c", due), newMessageNow("ready"))
		f.requireListing(q, delayq.Filter{}, "b")
		if err := f.getListError(f.ctx, q, filter); err != nil {
			f.require.ErrorIs(err, errors.ErrUnsupported)
			f.require.ErrorContains(err, "IncludeUnkeyed")
			return
		}
		filter.Cursor = f.requireListing(q, filter, "in flight", "ready", "a", "b", "c")[2].Cursor
		f.requireListing(q, filter, "b", "c")
	}},
	{"list/cursor_of_a_cancelled_message", func(f *fixture) {
		handles := []delayq.Delayer{f.openQueue(), f.openQueue()}
		msgs := keyByBody(newNumberedMessages(25, delayq.Message{At: f.getFarFutureTime()}))
		f.scheduleMessages(handles[0], msgs...)
		var filter delayq.Filter
		for i, expected := range slices.Collect(slices.Chunk(getBodies(msgs), 10)) {
			page := f.listPage(handles[i%2], filter, 10)
			f.require.Equal(expected, getListedBodies(page))
			last := page[len(page)-1]
			f.cancelKeys(handles[0], last.Key)
			filter.Cursor = last.Cursor
		}
		f.requireListing(handles[1], filter)
	}},
	{"list/unchanged_messages_are_yielded_once", func(f *fixture) {
		q, editor, due := f.openQueue(), f.openQueue(), f.getFarFutureTime()
		msgs := keyByBody(newNumberedMessages(1000, delayq.Message{At: due}))
		f.scheduleMessages(q, newKeyedMessage("edited", due))
		f.scheduleMessages(q, msgs...)
		var actual []string
		for info, err := range q.ListMessages(f.ctx, delayq.Filter{}) {
			f.require.NoError(err)
			if strings.HasPrefix(info.Key, "edited") {
				continue
			}
			if actual = append(actual, info.Key); len(actual)%100 == 0 {
				f.cancelKeys(editor, actual[len(actual)-50:]...)
				f.scheduleMessages(editor, newKeyedMessage("edited-"+info.Key, due.Add(-time.Minute)))
				f.rescheduleMessage(editor, "edited", due.Add(time.Duration(len(actual)%200-50)))
			}
		}
		f.require.Equal(getBodies(msgs), actual)
	}},
	{"list/can_be_iterated_twice", func(f *fixture) {
		q := f.openQueue()
		listing := q.ListMessages(f.ctx, delayq.Filter{})
		f.scheduleMessages(q, newFullMessage())
		var keys []string
		for range 2 {
			for info, err := range listing {
				f.require.NoError(err)
				keys = append(keys, info.Key)
			}
		}
		f.require.Equal([]string{"k", "k"}, keys)
	}},
}

var deadListingCases = []testCase{
	{"list/dead_letters_oldest_first", func(f *fixture) {
		q, reader := f.openQueue(), f.openQueue()
		f.requireListing(reader, deadFilter)
		f.scheduleMessages(q, newMessageNow("a"), withKey("b", newMessageNow("b")), delayq.Message{Key: "c", Body: []byte("c"), Header: newFullMessage().Header})
		a, b, c := f.requireNextDelivery(q, "a"), f.requireNextDelivery(q, "b"), f.requireNextDelivery(q, "c")
		deliveries, times := []*delayq.Delivery{c, a, b}, []timeRange{}
		for _, d := range deliveries {
			f.advanceBy(10 * time.Millisecond)
			times = append(times, f.timeCall("DeadLetter", func() error { return d.DeadLetter(f.ctx, "reason "+string(d.Body)) }))
		}
		for i, info := range f.requireListing(reader, deadFilter, "c", "a", "b") {
			f.requireEqualJobs(deliveries[i].Job, info.Job)
			f.require.Equal(delayq.StateDead, info.State)
			f.require.Equal("reason "+string(info.Body), info.Reason)
			f.require.WithinRange(info.DeadLetteredAt, times[i].from, times[i].to)
			f.require.WithinDuration(info.DeadLetteredAt, f.requireNextDelivery(q.Dead(), string(info.Body)).DeadLetteredAt, 0)
		}
	}},
	{"list/dead_letters_by_filter_and_cursor", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newKeyedMessage("push-1", time.Time{}), newMessageNow("unkeyed"))
		f.advanceBy(10 * time.Millisecond)
		f.scheduleAndDeadLetter(q, newKeyedMessage("order-1", time.Time{}), newKeyedMessage("push-2", time.Time{}))
		all := f.requireListing(q, deadFilter, "push-1", "unkeyed", "order-1", "push-2")
		f.requireListing(q, delayq.Filter{State: delayq.StateDead, KeyPrefix: "push-"}, "push-1", "push-2")
		f.requireListing(q, delayq.Filter{State: delayq.StateDead, DueFrom: all[2].Due}, "order-1", "push-2")
		f.requireListing(q, delayq.Filter{State: delayq.StateDead, DueBefore: all[2].Due}, "push-1", "unkeyed")
		f.ackInOrder(q.Dead(), "push-1", "unkeyed")
		f.requireListing(q, delayq.Filter{State: delayq.StateDead, Cursor: all[1].Cursor}, "order-1", "push-2")
		f.requireListing(q, delayq.Filter{State: delayq.StateDead, Cursor: all[2].Cursor}, "push-2")
	}},
	{"list/keeps_the_delivery_order_of_many_dead_letters", func(f *fixture) {
		q := f.openQueue()
		msgs := newNumberedMessages(1100, delayq.Message{}) // more than a broker backend's receiver sorts
		f.deadLetterBatch(q, msgs)
		f.requireListing(q, deadFilter, getBodies(msgs)...)
		f.ackInOrder(q.Dead(), getBodies(msgs)...)
	}},
	{"list/a_leased_dead_letter_is_omitted", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("a"), newMessageNow("b"))
		d := f.requireNextDelivery(q.Dead(), "a")
		f.requireListing(q, deadFilter, "b")
		f.releaseDelivery(d)
		f.requireListing(q, deadFilter, "a", "b")
	}},
}

// runDuringListing calls run from the loop body of a listing, at its first message.
func (f *fixture) runDuringListing(q delayq.Delayer, filter delayq.Filter, run func()) {
	f.Helper()
	for _, err := range q.ListMessages(f.ctx, filter) {
		f.require.NoError(err, "ListMessages")
		run()
		return
	}
	f.require.FailNow("the listing is empty")
}
