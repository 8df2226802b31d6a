package delayqtest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

var redriveCases = []testCase{
	{"redrive/empty_queue", func(f *fixture) {
		q := f.openQueue()
		f.requireSettledCount(delayq.RedriveDeadLetters, q, nil, 0)
		f.requireSettledCount(delayq.PurgeDeadLetters, q, nil, 0)
	}},
	{"redrive/misses_nothing_during_a_listing", func(f *fixture) {
		const count = 50
		q, reader := f.openQueue(), f.openQueue()
		for range 3 {
			f.deadLetterBatch(q, slices.Repeat([]delayq.Message{newMessageNow("dead")}, count))
			var listings errgroup.Group
			listings.Go(func() error {
				return cmp.Or(f.getListError(f.ctx, reader, deadFilter), f.getListError(f.ctx, reader, deadFilter))
			})
			f.requireSettledCount(delayq.PurgeDeadLetters, q, nil, count)
			require.NoError(f, listings.Wait())
		}
	}},
	{"redrive/selected_by_reason", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("x"))
		f.deadLetterDelivery(f.requireDueAt(q, "a", f.retryDelivery(f.scheduleAndReceive(q, newFullMessage()), 0)), "503")
		f.scheduleAndDeadLetter(q, newMessageNow("y"))
		f.deadLetterDelivery(f.scheduleAndReceive(q, withKey("b", newMessageNow("b"))), "503")
		before := f.requireListing(q, deadFilter, "x", "a", "y", "b")
		var examined []delayq.MessageInfo
		f.requireSettledCount(delayq.RedriveDeadLetters, q, func(m delayq.MessageInfo) bool {
			examined = append(examined, m)
			return m.Reason == "503"
		}, 2)
		f.requireEqualDeadLetters(before, examined)
		f.requireEqualDeadLetters([]delayq.MessageInfo{before[0], before[2]}, f.listPage(q, deadFilter, 0))

		d, expected := f.requireNextDelivery(q, "a"), before[1].Job
		expected.Attempt, expected.Due = 1, d.Due
		f.requireEqualJobs(expected, d.Job)
		f.ackInOrder(q, "b")
		f.ackInOrder(q.Dead(), "x", "y")
		f.requireDrained(q)
	}},
	{"redrive/continues_past_a_key_in_use", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("skipped"), newFullMessage(),
			withKey("j", newMessageNow("older")), withKey("j", newMessageNow("newer")), withKey("b", newMessageNow("b")))
		f.scheduleMessages(q, withKey("k", newMessageAfter("live", time.Hour)))
		count, err := delayq.RedriveDeadLetters(f.ctx, q, func(m delayq.MessageInfo) bool { return string(m.Body) != "skipped" })
		f.requireKeyInUse(err)
		f.require.Equal(2, count)
		f.requireListing(q, delayq.Filter{}, "older", "b", "live")
		f.ackInOrder(q, "older", "b")
		f.ackInOrder(q.Dead(), "skipped", "a", "newer")
		f.requireDrained(q)
	}},
	{"redrive/ends_though_messages_fail_again", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("a"), newMessageNow("b"), newMessageNow("c"))
		var previous string
		f.requireSettledCount(delayq.RedriveDeadLetters, q, func(m delayq.MessageInfo) bool {
			if previous != "" {
				f.deadLetterDelivery(f.requireNextDelivery(q, previous), "again")
			}
			previous = string(m.Body)
			return true
		}, 3)
		f.ackInOrder(q, "c")
		f.ackInOrder(q.Dead(), "a", "b")
		f.requireDrained(q)
	}},
	{"purge/selected_and_then_all", func(f *fixture) {
		q := f.openQueue()
		msgs := newNumberedMessages(40, delayq.Message{})
		f.deadLetterBatch(q, msgs)
		f.scheduleMessages(q, newFullMessage())
		isSelected := func(body string) bool { return body[len(body)-1] == '3' }
		f.requireSettledCount(delayq.PurgeDeadLetters, q, func(m delayq.MessageInfo) bool { return isSelected(string(m.Body)) }, 4)
		var examined []string
		f.requireSettledCount(delayq.PurgeDeadLetters, q, func(m delayq.MessageInfo) bool {
			examined = append(examined, string(m.Body))
			return false
		}, 0)
		f.require.Equal(slices.DeleteFunc(getBodies(msgs), isSelected), examined)
		f.requireSettledCount(delayq.PurgeDeadLetters, q, nil, 36)
		f.requireOnlyDelivery(q, f.clock.Now(), "a")
	}},
	{"purge/keeps_the_order_of_many_skipped", func(f *fixture) {
		q := f.openQueue()
		msgs := newNumberedMessages(200, delayq.Message{})
		f.deadLetterBatch(q, msgs)
		expected := getBodies(msgs)
		for _, selected := range []string{"199", "100", "0"} {
			f.requireSettledCount(delayq.PurgeDeadLetters, q, func(m delayq.MessageInfo) bool { return string(m.Body) == selected }, 1)
			expected = slices.DeleteFunc(expected, func(body string) bool { return body == selected })
		}
		f.requireListing(q, deadFilter, expected...)
		f.ackInOrder(f.openQueue().Dead(), expected...)
	}},
	{"purge/ends_though_dead_letters_keep_arriving", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("a"), newMessageNow("b"))
		f.requireSettledCount(delayq.PurgeDeadLetters, q, func(m delayq.MessageInfo) bool {
			f.advanceBy(time.Millisecond)
			f.scheduleAndDeadLetter(q, newMessageNow("after "+string(m.Body)))
			return true
		}, 2)
		f.ackInOrder(q.Dead(), "after a", "after b")
	}},
	{"purge/does_not_wait_for_a_leased_dead_letter", func(f *fixture) {
		q, other := f.openQueue(), f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("leased"))
		d := f.requireNextDelivery(other.Dead(), "leased")
		f.requireSettledCount(delayq.PurgeDeadLetters, q, nil, 0)
		f.releaseDelivery(d)
		f.ackInOrder(other.Dead(), "leased")
	}},
	{"purge/releases_when_its_context_ends", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("purged"), newMessageNow("skipped"), newMessageNow("interrupted"), newMessageNow("last"))
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		count, err := delayq.PurgeDeadLetters(ctx, q, func(m delayq.MessageInfo) bool {
			if string(m.Body) == "interrupted" {
				cancel()
			}
			return string(m.Body) != "skipped"
		})
		f.require.ErrorIs(err, context.Canceled)
		f.require.Equal(1, count)
		f.ackInOrder(q.Dead(), "skipped", "interrupted", "last")
	}},
	{"dead/DiscardContent_does_not_change_the_stored_message", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newFullMessage())
		d := f.requireNextDelivery(q.Dead(), "a")
		expected := d.Job
		d.DiscardContent()
		f.releaseDelivery(d)
		d = f.requireNextDelivery(q.Dead(), "a")
		f.requireEqualJobs(expected, d.Job)
		d.DiscardContent()
		f.ackDelivery(d)
		f.requireDrained(q)
	}},
}

// deadLetterBatch is scheduleAndDeadLetter in batches that are within the backlog whose order a broker backend guarantees.
func (f *fixture) deadLetterBatch(q delayq.Delayer, msgs []delayq.Message) {
	f.Helper()
	for batch := range slices.Chunk(msgs, 500) {
		f.scheduleMessages(q, batch...)
		for _, m := range batch {
			f.deadLetterDelivery(f.requireNextDelivery(q, string(m.Body)), "why")
		}
	}
}

// settleFunc is RedriveDeadLetters or PurgeDeadLetters.
type settleFunc func(context.Context, delayq.Delayer, func(delayq.MessageInfo) bool) (int, error)

func (f *fixture) requireSettledCount(settle settleFunc, q delayq.Delayer, match func(delayq.MessageInfo) bool, expected int) {
	f.Helper()
	actual, err := settle(f.ctx, q, match)
	f.require.NoError(err)
	f.require.Equal(expected, actual, "the number of dead letters settled")
}

// requireEqualDeadLetters compares everything but the cursors.
func (f *fixture) requireEqualDeadLetters(expected, actual []delayq.MessageInfo) {
	f.Helper()
	f.require.Equal(getListedBodies(expected), getListedBodies(actual))
	for i, info := range actual {
		f.requireEqualJobs(expected[i].Job, info.Job)
		f.require.Equal(delayq.StateDead, info.State)
		f.require.Equal(expected[i].Reason, info.Reason)
		f.require.WithinDuration(expected[i].DeadLetteredAt, info.DeadLetteredAt, 0)
	}
}

// requireKeyInUse checks the error of a refused redrive.
func (f *fixture) requireKeyInUse(err error) {
	f.Helper()
	f.require.ErrorIs(err, delayq.ErrStale)
	if f.exactErrors {
		f.require.ErrorIs(err, delayq.ErrKeyInUse)
	}
}
