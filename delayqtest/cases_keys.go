package delayqtest

import (
	"strconv"
	"time"

	"github.com/delayq/delayq"
)

var keyCases = []testCase{
	{"keys/cancel", func(f *fixture) {
		q := f.openQueue()
		due := f.getNearFutureTime()
		f.scheduleMessages(q, withKey("a", newMessageAt("a", due)), withKey("b", newMessageAt("b", due)), withKey("c", newMessageAt("c", due)), newMessageAt("d", due))
		f.cancelKeys(q, "a", "c")
		f.require.Equal("b", f.requireDueAt(q, "b", newExactRange(due)).Key)
		f.ackInOrder(q, "d")
		f.requireDrained(q)
	}},
	{"keys/cancel_unknown", func(f *fixture) {
		q := f.openQueue()
		f.cancelKeys(q)
		f.cancelKeys(q, "k", "k")
		f.scheduleAndReceive(q, newFullMessage())
	}},
	{"keys/cancel_at_the_last_instant", func(f *fixture) {
		q := f.openQueue()
		due := f.getNearFutureTime()
		f.scheduleMessages(q, withKey("k", newMessageAt("a", due)))
		f.advanceTo(due.Add(-time.Nanosecond))
		f.cancelKeys(q, "k")
		f.requireDrained(q)
	}},
	{"keys/cancel_when_due_but_not_received", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newMessageNow("first"), newFullMessage(), newMessageNow("last"))
		f.ackInOrder(q, "first")
		f.cancelKeys(q, "k")
		f.ackInOrder(q, "last")
		f.requireDrained(q)
	}},
	{"keys/move_later", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, withKey("k", newMessageAfter("old", 5*time.Second)))
		f.ackDelivery(f.requireDueAt(q, "new", f.scheduleMessages(q, withKey("k", newMessageAfter("new", 10*time.Second))).add(10*time.Second)))
		f.requireDrained(q)
	}},
	{"keys/move_earlier", func(f *fixture) {
		q := f.openQueue()
		old := f.getNearFutureTime()
		f.scheduleMessages(q, withKey("k", newMessageAt("old", old)))
		f.ackDelivery(f.requireDueAt(q, "new", f.scheduleMessages(q, withKey("k", newMessageAfter("new", time.Second))).add(time.Second)))
		f.requireNoDelivery(q, old)
	}},
	{"keys/scheduling_twice_delivers_once", func(f *fixture) {
		q := f.openQueue()
		m := withKey("k", newMessageAt("a", f.getNearFutureTime()))
		f.scheduleMessages(q, m)
		f.scheduleMessages(q, m)
		f.requireOnlyDelivery(q, m.At, "a")
	}},
	{"keys/debounce", func(f *fixture) {
		q := f.openQueue()
		var sent timeRange
		for _, m := range newNumberedMessages(10, withKey("k", newMessageAfter("", setupDelay))) {
			f.advanceBy(100 * time.Millisecond)
			sent = f.scheduleMessages(q, m)
		}
		f.ackDelivery(f.requireDueAt(q, "9", sent.add(setupDelay)))
		f.requireDrained(q)
	}},
	{"keys/last_in_a_batch_replaces_the_others", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, withKey("k", newMessageNow("old")), newMessageNow("other"), withKey("k", newMessageNow("new")))
		f.ackInOrder(q, "other", "new")
		f.requireDrained(q)
	}},
	{"keys/usable_again_at_once", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, withKey("k", newMessageNow("cancelled")))
		f.cancelKeys(q, "k")
		first := f.scheduleAndReceive(q, newFullMessage())
		f.ackDelivery(first)
		f.require.NotEqual(first.ID, f.scheduleAndReceive(q, newFullMessage()).ID)
	}},
	{"keys/are_exact_bytes", func(f *fixture) {
		q := f.openQueue()
		keys := []string{"K", "k ", "k.x", "*", "#", "k\x00", "\xff", "订单"}
		for _, key := range keys {
			f.scheduleMessages(q, withKey(key, newMessageNow(key)))
		}
		f.cancelKeys(q, "k", "\xfe", "k.*")
		for _, key := range keys {
			f.require.Equal(key, f.requireNextDelivery(q, key).Key)
		}
	}},
	{"keys/belong_to_one_queue", func(f *fixture) {
		q, other := f.openQueue(), f.openQueue("queue", f.queue+"-other")
		f.scheduleMessages(q, newFullMessage())
		f.scheduleMessages(other, newFullMessage())
		f.cancelKeys(other, "k")
		f.ackInOrder(q, "a")
	}},
	{"keys/from_another_handle", func(f *fixture) {
		receiver, producer, editor := f.openQueue(), f.openQueue(), f.openQueue()
		due := f.getNearFutureTime().Add(setupDelay)
		f.scheduleMessages(producer, withKey("a", newMessageAt("cancelled", due)), withKey("b", newMessageAt("old", due)))
		f.require.NoError(producer.Close())
		f.requireEmpty(receiver)
		f.cancelKeys(editor, "a")
		f.scheduleMessages(editor, withKey("b", newMessageAt("new", due)))
		f.require.NoError(editor.Close())
		f.requireOnlyDelivery(receiver, due, "new")
	}},
	{"keys/receiver_opens_afterwards", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, withKey("a", newMessageNow("cancelled")), withKey("b", newMessageNow("old")))
		f.cancelKeys(q, "a")
		f.scheduleMessages(q, withKey("b", newMessageNow("new")))
		f.requireOnlyDelivery(f.openQueue(), f.clock.Now(), "new")
	}},
	{"keys/retried_or_released_is_still_keyed", func(f *fixture) {
		q := f.openQueue()
		f.retryDelivery(f.scheduleAndReceive(q, withKey("a", newMessageNow("retried"))), time.Second)
		f.cancelKeys(q, "a")
		f.releaseDelivery(f.scheduleAndReceive(q, withKey("b", newMessageNow("released"))))
		f.scheduleMessages(q, withKey("b", newMessageNow("new")))
		f.ackInOrder(q, "new")
		f.requireNoDelivery(q, f.clock.Now().Add(time.Second))
	}},
	{"keys/cancelled_while_leased", func(f *fixture) {
		q := f.openQueue()
		for _, o := range allOutcomes {
			d := f.scheduleAndReceive(q, newFullMessage())
			f.cancelKeys(q, "k")
			f.requireSuperseded(d, o)
		}
		f.requireDrained(q)
	}},
	{"keys/replaced_while_leased", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		for i, o := range allOutcomes {
			d := f.scheduleAndReceive(q, newFullMessage())
			body := strconv.Itoa(i)
			f.scheduleMessages(editor, withKey("k", newMessageNow(body)))
			f.requireSuperseded(d, o)
			f.ackInOrder(q, body)
		}
		f.requireDrained(q)
	}},
	{"keys/old_Ack_leaves_the_new_message_cancellable", func(f *fixture) {
		q := f.openQueue()
		d := f.scheduleAndReceive(q, newFullMessage())
		f.scheduleMessages(q, withKey("k", newMessageNow("new")))
		f.ackDelivery(d)
		f.cancelKeys(q, "k")
		f.requireDrained(q)
	}},
	{"keys/superseded_does_not_outlive_Close", func(f *fixture) {
		q, other := f.openQueue(), f.openQueue()
		f.scheduleAndReceive(q, newFullMessage())
		f.cancelKeys(other, "k")
		f.require.NoError(q.Close())
		f.requireDrained(other)
	}},
	{"keys/dead_key_can_be_scheduled_again", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newFullMessage())
		f.ackDelivery(f.scheduleAndReceive(q, withKey("k", newMessageNow("new"))))
		f.ackInOrder(q.Dead(), "a")
	}},
	{"keys/Cancel_does_not_affect_dead_letters", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newFullMessage())
		f.cancelKeys(q, "k")
		f.requireDueAt(q, "a", f.retryDelivery(f.requireNextDelivery(q.Dead(), "a"), 0))
	}},
	{"keys/redriven_is_keyed_again", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newFullMessage())
		f.retryDelivery(f.requireNextDelivery(q.Dead(), "a"), 0)
		f.cancelKeys(q, "k")
		f.requireDrained(q)
	}},
	{"keys/redrive_is_refused_while_the_key_is_in_use", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newFullMessage())
		requireRefusedRedrive := func() {
			f.requireKeyInUse(f.requireNextDelivery(q.Dead(), "a").Retry(f.ctx, 0))
		}
		f.scheduleMessages(q, withKey("k", newMessageAfter("waiting", time.Hour)))
		requireRefusedRedrive()
		f.scheduleMessages(q, withKey("k", newMessageNow("ready")))
		requireRefusedRedrive()
		inFlight := f.requireNextDelivery(q, "ready")
		requireRefusedRedrive()
		f.ackDelivery(inFlight)
		f.ackDelivery(f.requireDueAt(q, "a", f.retryDelivery(f.requireNextDelivery(q.Dead(), "a"), 0)))
		f.requireDrained(q)
	}},
}

// requireOnlyDelivery checks that one message is delivered at t, and no other.
func (f *fixture) requireOnlyDelivery(q delayq.Delayer, t time.Time, body string) {
	f.Helper()
	f.ackDelivery(f.requireDeliveryAt(q, body, newExactRange(t)))
	f.requireDrained(q)
}

// requireSuperseded settles a delivery whose key was cancelled or replaced. Only Ack succeeds.
func (f *fixture) requireSuperseded(d *delayq.Delivery, o delayq.Outcome) {
	f.Helper()
	if o.Verb == delayq.VerbAck {
		f.ackDelivery(d)
		return
	}
	f.require.ErrorIs(d.Settle(f.ctx, o), delayq.ErrStale, "Verb=%d", o.Verb)
}
