package delayqtest

import (
	"errors"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

var rescheduleCases = []testCase{
	{"reschedule/later", func(f *fixture) {
		q := f.openQueue()
		old := f.getNearFutureTime()
		f.scheduleMessages(q, newKeyedMessage("k", old))
		due := old.Add(setupDelay)
		f.rescheduleMessage(q, "k", due)
		f.requireOnlyDelivery(q, due, "k")
	}},
	{"reschedule/earlier", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		due := f.getNearFutureTime()
		f.scheduleMessages(q, newKeyedMessage("k", due.Add(setupDelay)))
		f.rescheduleMessage(editor, "k", due)
		f.ackDelivery(f.requireDueAt(q, "k", newExactRange(due)))
		f.requireNoDelivery(q, due.Add(setupDelay))
	}},
	{"reschedule/to_the_same_time_delivers_once", func(f *fixture) {
		q := f.openQueue()
		due := f.getNearFutureTime()
		f.scheduleMessages(q, newKeyedMessage("k", due))
		f.rescheduleMessage(q, "k", due)
		f.requireOnlyDelivery(q, due, "k")
	}},
	{"reschedule/zero_or_past_is_now", func(f *fixture) {
		q := f.openQueue()
		for _, at := range []time.Time{{}, f.clock.Now().Add(-time.Hour), time.Date(1000, time.January, 1, 0, 0, 0, 0, time.UTC)} {
			f.scheduleMessages(q, newKeyedMessage("k", f.getFarFutureTime()))
			f.ackDelivery(f.requireDueAt(q, "k", f.rescheduleMessage(q, "k", at)))
		}
		f.requireDrained(q)
	}},
	{"reschedule/wakes_a_waiting_receiver", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		f.scheduleMessages(editor, newKeyedMessage("k", f.getFarFutureTime()))
		result := f.startReceive(f.ctx, q)
		f.waitForGoroutines()
		f.requireReceiveResult(result, "k", f.rescheduleMessage(editor, "k", time.Time{}))
	}},
	{"reschedule/keeps_the_ID_content_and_attempt", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		d := f.scheduleAndReceive(q, newFullMessage())
		f.retryDelivery(d, time.Hour)
		expected := d.Job
		expected.Attempt, expected.Due = 2, f.getNearFutureTime()
		f.rescheduleMessage(editor, "k", expected.Due)
		f.requireEqualJobs(expected, f.getMessage(q, "k").Job)
		f.requireEqualJobs(expected, f.requireDeliveryAt(q, "a", newExactRange(expected.Due)).Job)
	}},
	{"reschedule/a_ready_message_waits_again", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageNow("first"), newFullMessage())
		f.ackInOrder(q, "first")
		due := f.getNearFutureTime()
		f.rescheduleMessage(q, "k", due)
		f.requireOnlyDelivery(q, due, "a")
	}},
	{"reschedule/supersedes_a_delivery", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		for _, o := range allOutcomes {
			d := f.scheduleAndReceive(q, newFullMessage())
			expected := d.Job
			expected.Due = f.getFarFutureTime()
			f.rescheduleMessage(editor, "k", expected.Due)
			f.requireLiveMessage(q, expected, delayq.StateWaiting)
			f.requireSuperseded(d, o)
			f.requireLiveMessage(q, expected, delayq.StateWaiting)
			again := f.requireDueAt(q, "a", f.rescheduleMessage(editor, "k", time.Time{}))
			expected.Due = again.Due
			f.requireEqualJobs(expected, again.Job)
			f.ackDelivery(again)
		}
		f.requireDrained(q)
	}},
	{"reschedule/stays_cancellable", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newKeyedMessage("k", f.getFarFutureTime()))
		f.rescheduleMessage(q, "k", time.Time{})
		f.cancelKeys(q, "k")
		f.requireDrained(q)
	}},
	{"reschedule/does_not_undo_a_Cancel", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		due := f.getNearFutureTime()
		f.scheduleMessages(editor, newKeyedMessage("k", due))
		f.getMessage(editor, "k")
		f.cancelKeys(q, "k")
		f.require.ErrorIs(editor.RescheduleMessage(f.ctx, "k", time.Time{}), delayq.ErrNotFound)
		f.requireNoDelivery(q, due)
	}},
	{"reschedule/does_not_undo_a_concurrent_Cancel", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		msgs := keyByBody(newNumberedMessages(20, delayq.Message{After: time.Hour}))
		f.scheduleMessages(q, msgs...)
		var running errgroup.Group
		for _, m := range msgs {
			running.Go(func() error {
				if err := editor.RescheduleMessage(f.ctx, m.Key, time.Time{}); !errors.Is(err, delayq.ErrNotFound) {
					return err
				}
				return nil
			})
			running.Go(func() error { return q.Cancel(f.ctx, m.Key) })
		}
		f.require.NoError(running.Wait())
		f.requireListing(editor, delayq.Filter{})
		f.requireDrained(q)
	}},
	{"reschedule/later_and_then_to_now", func(f *fixture) { f.checkPostponeAndExpedite(setupDelay, 5*time.Second, 10*time.Second) }},
	{"far/reschedule_to_28_hours_and_then_to_now", func(f *fixture) { f.checkPostponeAndExpedite(5*time.Minute, time.Hour, 28*time.Hour) }},
}

// checkPostponeAndExpedite schedules a message for firstDelay and reschedules it to secondDelay.
// At expediteDelay it reschedules it to now, which must be its only delivery.
func (f *fixture) checkPostponeAndExpedite(firstDelay, expediteDelay, secondDelay time.Duration) {
	f.Helper()
	q := f.openQueue()
	f.requireNotFound(q, "k") // so that a real server's setup is not timed
	start := f.clock.Now()
	f.scheduleMessages(q, newKeyedMessage("k", start.Add(firstDelay)))
	id := f.getMessage(q, "k").ID
	f.rescheduleMessage(q, "k", start.Add(secondDelay))
	f.requireNoDelivery(q, start.Add(firstDelay))
	f.advanceTo(start.Add(expediteDelay))
	d := f.requireDueAt(q, "k", f.rescheduleMessage(q, "k", time.Time{}))
	f.require.Equal(id, d.ID)
	f.ackDelivery(d)
	f.requireNoDelivery(q, start.Add(secondDelay))
}

var ifPresentCases = []testCase{
	{"if_present/replaces_a_live_message", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		f.scheduleMessages(q, withKey("k", delayq.Message{At: f.getFarFutureTime(), Body: []byte("old")}))
		due := f.getNearFutureTime()
		f.scheduleMessages(editor, withIfPresent(newKeyedMessage("k", due)))
		f.requireOnlyDelivery(q, due, "k")
	}},
	{"if_present/never_undoes_a_cancel", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		m := newKeyedMessage("k", f.getFarFutureTime())
		require.ErrorIs(f, editor.Schedule(f.ctx, withIfPresent(m)), delayq.ErrNotFound)
		for range 10 {
			f.scheduleMessages(q, m)
			var calls errgroup.Group
			calls.Go(func() error { return editor.Schedule(f.ctx, withIfPresent(m)) })
			require.NoError(f, q.Cancel(f.ctx, "k"))
			if err := calls.Wait(); err != nil {
				require.ErrorIs(f, err, delayq.ErrNotFound)
			}
			_, err := q.GetMessage(f.ctx, "k")
			require.ErrorIs(f, err, delayq.ErrNotFound)
		}
	}},
	{"if_present/needs_a_key_and_a_call_of_its_own", func(f *fixture) {
		q, m := f.openQueue(), withIfPresent(newKeyedMessage("k", f.getFarFutureTime()))
		for _, msgs := range [][]delayq.Message{{{IfPresent: true}}, {withIfAbsent(m)}, {{}, m}} {
			require.ErrorIs(f, q.Schedule(f.ctx, msgs...), delayq.ErrInvalid)
		}
	}},
}

func withIfPresent(m delayq.Message) delayq.Message {
	m.IfPresent = true
	return m
}

var ifAbsentCases = []testCase{
	{"if_absent/leaves_a_live_message_unchanged", func(f *fixture) {
		q, other := f.openQueue(), f.openQueue()
		requireNoEffect := func(state delayq.State) {
			before := f.getMessage(q, "k")
			f.scheduleMessages(other, withIfAbsent(withKey("k", newMessageNow("ignored"))))
			f.requireLiveMessage(q, before.Job, state)
		}
		f.scheduleMessages(q, withIfAbsent(newKeyedMessage("k", f.getFarFutureTime())))
		requireNoEffect(delayq.StateWaiting)
		f.rescheduleMessage(q, "k", time.Time{})
		requireNoEffect(delayq.StateReady)
		d := f.requireNextDelivery(q, "k")
		requireNoEffect(delayq.StateInFlight)
		f.retryDelivery(d, 0) // fails if d was superseded
		f.ackInOrder(q, "k")
		f.requireDrained(q)
	}},
	{"if_absent/schedules_once_the_key_is_free", func(f *fixture) {
		q := f.openQueue()
		newMessage := func(body string) delayq.Message { return withIfAbsent(withKey("k", newMessageNow(body))) }
		f.ackDelivery(f.scheduleAndReceive(q, newMessage("unknown key")))
		f.scheduleAndDeadLetter(q, newMessage("after Ack"))
		f.scheduleAndReceive(q, newMessage("after DeadLetter"))
		f.cancelKeys(q, "k")
		f.scheduleAndReceive(q, newMessage("after Cancel"))
	}},
	{"if_absent/one_concurrent_caller_succeeds", func(f *fixture) {
		const keyCount, callerCount = 5, 6
		handles := []delayq.Delayer{f.openQueue(), f.openQueue(), f.openQueue()}
		var running errgroup.Group
		var observedIDs [keyCount][callerCount]delayq.ID
		for k := range keyCount {
			for caller := range callerCount {
				running.Go(func() error {
					q, key := handles[caller%len(handles)], strconv.Itoa(k)
					if err := q.Schedule(f.ctx, withIfAbsent(withKey(key, newMessageNow(strconv.Itoa(caller))))); err != nil {
						return err
					}
					info, err := q.GetMessage(f.ctx, key)
					observedIDs[k][caller] = info.ID
					return err
				})
			}
		}
		f.require.NoError(running.Wait())
		var expected, actual []delayq.ID
		for _, ids := range observedIDs {
			for _, id := range ids {
				f.require.Equal(ids[0], id, "callers observed different messages for one key")
			}
			d := f.waitForDelivery(handles[0])
			expected, actual = append(expected, ids[0]), append(actual, d.ID)
			f.ackDelivery(d)
		}
		f.require.ElementsMatch(expected, actual)
		f.requireDrained(handles[0])
	}},
	{"if_absent/a_batch_applies_in_order", func(f *fixture) {
		q := f.openQueue()
		newMessage := func(key, body string, ifAbsent bool) delayq.Message {
			return delayq.Message{Key: key, Body: []byte(body), IfAbsent: ifAbsent}
		}
		f.scheduleMessages(q, newMessage("live", "live", false))
		f.scheduleMessages(q,
			newMessage("live", "ignored", true),
			newMessage("a", "a", true), newMessage("a", "ignored", true),
			newMessage("b", "b", false), newMessage("b", "ignored", true),
			newMessage("c", "replaced", true), newMessage("d", "d", true), newMessage("c", "c", false), newMessage("c", "ignored", true))
		f.requireListing(q, delayq.Filter{}, "live", "a", "b", "d", "c")
		f.ackInOrder(q, "live", "a", "b", "d", "c")
		f.requireDrained(q)
	}},
	{"if_absent/needs_a_key", func(f *fixture) {
		q := f.openQueue()
		f.requireInvalid(q.Schedule(f.ctx, newFullMessage(), withIfAbsent(newMessageNow("b"))), "IfAbsent")
		f.requireNotFound(q, "k")
		f.requireEmpty(q)
	}},
	{"if_absent/after_a_dead_letter_with_the_key_is_purged", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, withKey("k", newMessageNow("A")))
		f.scheduleMessages(q, withKey("k", newMessageAfter("B", time.Hour)))
		expected := f.getMessage(q, "k").Job
		f.requireSettledCount(delayq.PurgeDeadLetters, q, nil, 1)
		f.scheduleMessages(q, withIfAbsent(withKey("k", newMessageNow("C"))))
		f.requireLiveMessage(q, expected, delayq.StateWaiting)
		f.requireDrained(q)
	}},
}
