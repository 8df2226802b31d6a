package delayqtest

import (
	"context"
	"time"

	"github.com/delayq/delayq"
)

var statsCases = []testCase{
	{"stats/follow_a_message", func(f *fixture) {
		q := f.openQueue()
		f.requireStats(q, delayq.Stats{})
		f.scheduleMessages(q, newMessageAfter("far", time.Hour), newMessageAfter("farther", 3*day), newMessageNow("a"), newMessageNow("b"), newMessageNow("c"))
		f.requireStats(q, delayq.Stats{Waiting: 2, Ready: 3})
		a, b := f.requireNextDelivery(q, "a"), f.requireNextDelivery(q, "b")
		f.requireStats(q, delayq.Stats{Waiting: 2, Ready: 1, InFlight: 2})
		f.retryDelivery(a, time.Hour)
		f.deadLetterDelivery(b, "why")
		f.ackInOrder(q, "c")
		f.requireStats(q, delayq.Stats{Waiting: 3, Dead: 1})
		dead := f.requireNextDelivery(q.Dead(), "b")
		f.requireStats(q, delayq.Stats{Waiting: 3, Dead: 1})
		f.ackDelivery(dead)
		f.requireStats(q, delayq.Stats{Waiting: 3})
	}},
	{"stats/due_becomes_ready", func(f *fixture) {
		q := f.openQueue()
		f.advanceTo(f.scheduleMessages(q, newMessageAfter("a", time.Second)).to.Add(time.Second))
		f.requireStats(q, delayq.Stats{Ready: 1})
	}},
	{"stats/cancelled_is_not_counted", func(f *fixture) {
		q, reader := f.openQueue(), f.openQueue()
		msgs := keyByBody(newNumberedMessages(1000, delayq.Message{After: time.Hour}))
		f.scheduleMessages(q, append(msgs, newMessageAfter("unkeyed", time.Hour))...)
		f.cancelKeys(q, getBodies(msgs[:950])...)
		f.requireStats(q, delayq.Stats{Waiting: 51})
		f.requireStats(reader, delayq.Stats{Waiting: 51})
	}},
	{"stats/a_key_is_counted_once", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		f.scheduleMessages(editor, newKeyedMessage("k", f.getFarFutureTime()))
		f.scheduleMessages(editor, newKeyedMessage("k", f.getFarFutureTime().Add(day)))
		f.scheduleMessages(editor, withIfAbsent(newFullMessage()))
		f.requireStats(q, delayq.Stats{Waiting: 1})
		f.rescheduleMessage(editor, "k", time.Time{})
		f.scheduleMessages(editor, newFullMessage())
		f.requireStats(q, delayq.Stats{Ready: 1})
		d := f.requireNextDelivery(q, "a")
		f.requireStats(q, delayq.Stats{InFlight: 1})
		f.rescheduleMessage(editor, "k", f.getFarFutureTime())
		f.requireStats(q, delayq.Stats{Waiting: 1})
		f.ackDelivery(d)
		f.cancelKeys(editor, "k")
		f.requireStats(q, delayq.Stats{})
	}},
	{"stats/unkeyed_is_counted_beside_superseded", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newKeyedMessage("ready", time.Time{}), newKeyedMessage("waiting", f.getFarFutureTime()))
		f.cancelKeys(q, "ready", "waiting")
		f.scheduleMessages(q, newMessageNow("a"), newMessageNow("b"), newMessageAfter("far", time.Hour))
		f.requireStats(q, delayq.Stats{Waiting: 1, Ready: 2})
		f.ackInOrder(q, "a") // this discards the cancelled message that is ahead of it
		f.requireStats(q, delayq.Stats{Waiting: 1, Ready: 1})
	}},
	{"stats/OldestOverdue_of_keyed_messages", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newKeyedMessage("far", f.getFarFutureTime()))
		f.requireStats(q, delayq.Stats{Waiting: 1})
		var dueTimes []time.Time
		for _, key := range []string{"a", "b", "c"} {
			f.scheduleMessages(q, newKeyedMessage(key, time.Time{}))
			dueTimes = append(dueTimes, f.getMessage(q, key).Due)
			f.advanceBy(10 * time.Millisecond)
		}
		f.requireStats(q, delayq.Stats{Waiting: 1, Ready: 3, OldestOverdue: dueTimes[0]})
		f.cancelKeys(q, "a")
		f.requireStats(q, delayq.Stats{Waiting: 1, Ready: 2, OldestOverdue: dueTimes[1]})
		f.requireNextDelivery(q, "b")
		f.requireStats(q, delayq.Stats{Waiting: 1, Ready: 1, InFlight: 1, OldestOverdue: dueTimes[2]})
	}},
	{"stats/OldestOverdue_of_unkeyed_messages", func(f *fixture) {
		q := f.openQueue()
		msgs := newNumberedMessages(2, delayq.Message{})
		for _, m := range msgs { // due now and one at a time, because a broker shows only the first to arrive
			f.scheduleMessages(q, m)
			f.advanceBy(10 * time.Millisecond)
		}
		for i, m := range msgs {
			var oldestOverdue time.Time
			expected := delayq.Stats{Ready: len(msgs) - i}
			f.waitForStats(q, expected, func(actual delayq.Stats) bool {
				oldestOverdue = actual.OldestOverdue
				return (actual.Ready == expected.Ready || actual.Ready == -1) && !oldestOverdue.IsZero()
			})
			d := f.requireNextDelivery(q, string(m.Body))
			f.require.WithinDuration(d.Due, oldestOverdue, 0, "OldestOverdue")
			f.ackDelivery(d)
		}
		f.requireStats(q, delayq.Stats{})
	}},
	{"stats/Consumers_counts_handles", func(f *fixture) {
		reader, first, second := f.openQueue(), f.openQueue(), f.openQueue()
		requireConsumerCount := func(expected int) {
			f.waitForStats(reader, delayq.Stats{Consumers: expected}, func(actual delayq.Stats) bool { return actual.Consumers == expected })
		}
		requireConsumerCount(0)
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		for _, r := range []delayq.Receiver{first, first, second, reader.Dead()} {
			f.startReceive(ctx, r)
		}
		f.waitForGoroutines()
		requireConsumerCount(2)
		f.require.NoError(first.Close())
		requireConsumerCount(1)
		f.require.NoError(second.Close())
		requireConsumerCount(0)
	}},
}
