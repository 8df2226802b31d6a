package delayqtest

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq"
)

var contextCases = []testCase{
	{"context/cancelled_has_no_effect", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("dead"))
		d := f.scheduleAndReceive(q, newMessageNow("leased"))
		f.scheduleMessages(q, newFullMessage())
		cancelledCtx, cancel := context.WithCancel(f.ctx)
		cancel()
		f.requireErrorFromEveryMethod(cancelledCtx, q, context.Canceled)
		for _, o := range allOutcomes {
			f.require.ErrorIs(d.Settle(cancelledCtx, o), context.Canceled)
		}
		f.ackDelivery(d)
		f.ackInOrder(q.Dead(), "dead")
		f.requireOnlyDelivery(q, f.clock.Now(), "a")
	}},
	{"context/ends_a_waiting_Receive", func(f *fixture) {
		q := f.openQueue()
		for _, r := range []delayq.Receiver{q, q.Dead()} {
			ctx, cancel := context.WithTimeout(f.ctx, quietPeriod)
			_, err := r.Receive(ctx)
			cancel()
			f.require.ErrorIs(err, context.DeadlineExceeded)
		}
		f.require.NoError(f.ctx.Err(), "Receive outlasted its context")
		f.scheduleAndDeadLetter(q, newMessageNow("a"))
		f.ackInOrder(q.Dead(), "a")
	}},
	{"context/cancelling_one_Receive_does_not_affect_another", func(f *fixture) {
		q := f.openQueue()
		ctx, cancelReceive := context.WithCancel(f.ctx)
		defer cancelReceive()
		f.scheduleMessages(q, newMessageAfter("far", time.Hour))
		cancelledResult := f.startReceive(ctx, q)
		f.waitForGoroutines()
		activeResult := f.startReceive(f.ctx, q)
		due := f.getNearFutureTime().Add(setupDelay)
		f.scheduleMessages(q, newMessageAt("a", due))
		f.waitForGoroutines()
		cancelReceive()
		f.require.ErrorIs((<-cancelledResult).err, context.Canceled)
		f.requireReceiveResult(activeResult, "a", newExactRange(due))
	}},
	{"context/a_cancelled_Receive_loses_nothing", func(f *fixture) {
		q := f.openQueue()
		for _, m := range newNumberedMessages(50, delayq.Message{}) {
			ctx, cancel := context.WithCancel(f.ctx)
			result := f.startReceive(ctx, q)
			f.scheduleMessages(q, m)
			cancel()
			if actual := <-result; actual.err == nil {
				f.ackDelivery(f.checkReceiveResult(actual, string(m.Body), timeRange{}))
			} else {
				f.require.ErrorIs(actual.err, context.Canceled)
				f.ackInOrder(q, string(m.Body))
			}
		}
	}},
	{"context/bounds_only_its_own_call", func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		q, err := f.tryOpenQueue(ctx)
		f.require.NoError(err)
		f.require.NoError(q.Schedule(ctx, newMessageNow("a"), newMessageAfter("b", time.Second)))
		d, err := q.Receive(ctx)
		f.require.NoError(err)
		cancel()
		f.waitForGoroutines()
		f.ackDelivery(d)
		f.require.Equal("b", string(f.waitForDelivery(q).Body))
	}},
}

var handleCases = []testCase{
	{"handles/messages_outlive_their_producer", func(f *fixture) {
		producer, receiver := f.openQueue(), f.openQueue()
		sent := f.scheduleMessages(producer, newMessageAfter("a", setupDelay))
		f.require.NoError(producer.Close())
		f.deadLetterDelivery(f.requireDueAt(receiver, "a", sent.add(setupDelay)), "why")
		f.ackInOrder(f.openQueue().Dead(), "a")
	}},
	{"handles/in_flight_is_hidden_until_Close", func(f *fixture) {
		q, other := f.openQueue(), f.openQueue()
		d := f.scheduleAndReceive(q, newFullMessage())
		f.requireNoDelivery(other, f.clock.Now())
		result := f.startReceive(f.ctx, other)
		f.waitForGoroutines()
		f.require.NoError(q.Close())
		f.requireEqualJobs(d.Job, f.requireReceiveResult(result, "a", timeRange{}).Job)
	}},
	{"handles/an_idle_handle_withholds_no_message", func(f *fixture) {
		idle, busy := f.openQueue(), f.openQueue()
		f.scheduleMessages(idle, newNumberedMessages(10, delayq.Message{})...)
		f.ackInOrder(idle, "0")
		actual := make([]string, 9)
		for i := range actual {
			actual[i] = string(f.waitForDelivery(busy).Body)
		}
		f.require.ElementsMatch([]string{"1", "2", "3", "4", "5", "6", "7", "8", "9"}, actual)
	}},
	{"handles/concurrent_use_delivers_each_once", func(f *fixture) {
		const goroutineCount, messagesPerGoroutine = 8, 25
		handles := []delayq.Delayer{f.openQueue(), f.openQueue()}
		ctx, stop := context.WithCancel(f.ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		received := make(chan string, 2*goroutineCount*messagesPerGoroutine)
		scheduled := make(chan error, goroutineCount*messagesPerGoroutine)
		var expected []string
		for g := range goroutineCount {
			q := handles[g%2]
			msgs := make([]delayq.Message, messagesPerGoroutine)
			for i := range msgs {
				expected = append(expected, fmt.Sprint(g, "/", i))
				msgs[i] = newMessageAfter(expected[len(expected)-1], time.Duration(i)*100*time.Millisecond)
			}
			running.Go(func() {
				for _, m := range msgs {
					scheduled <- q.Schedule(ctx, m)
				}
			})
			running.Go(func() {
				for d, err := q.Receive(ctx); err == nil; d, err = q.Receive(ctx) {
					assert.False(f, f.clock.Now().Before(d.Due), "%q arrived early", d.Body)
					if err := d.Ack(f.ctx); err != nil {
						f.Errorf("Ack: %v", err)
						return
					}
					select {
					case received <- string(d.Body):
					case <-ctx.Done():
					}
				}
			})
		}
		for range expected {
			f.require.NoError(<-scheduled)
		}
		f.waitUntil("all are received", func() bool { return len(received) >= len(expected) })
		f.advanceBy(quietPeriod)
		actual := make([]string, len(received))
		for i := range actual {
			actual[i] = <-received
		}
		f.require.ElementsMatch(expected, actual)
	}},
	{"close/refuses_every_call", func(f *fixture) {
		q := f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("dead"))
		dead, live := f.requireNextDelivery(q.Dead(), "dead"), f.scheduleAndReceive(q, newMessageNow("a"))
		f.require.NoError(q.Close())
		f.requireErrorFromEveryMethod(f.ctx, q, delayq.ErrClosed)
		f.requireSettlementError(live, delayq.ErrClosed)
		f.requireSettlementError(dead, delayq.ErrClosed)
		f.require.NoError(q.Close(), "a second Close")
	}},
	{"close/is_reported_before_invalid_input", func(f *fixture) {
		q := f.openQueue()
		f.require.NoError(q.Close())
		_, getErr := q.GetMessage(f.ctx, "")
		for _, err := range []error{
			q.Schedule(f.ctx, newMessageAfter("a", delayq.MaxDelay+1)), q.Cancel(f.ctx, ""), getErr,
			q.RescheduleMessage(f.ctx, "", time.Time{}), f.getListError(f.ctx, q, delayq.Filter{State: -1}),
		} {
			if f.exactErrors || !errors.Is(err, delayq.ErrInvalid) {
				f.require.ErrorIs(err, delayq.ErrClosed)
			}
		}
	}},
	{"close/ends_every_waiting_Receive", func(f *fixture) {
		q := f.openQueue()
		results := []<-chan receiveResult{f.startReceive(f.ctx, q), f.startReceive(f.ctx, q), f.startReceive(f.ctx, q.Dead())}
		f.waitForGoroutines()
		f.require.NoError(q.Close())
		for _, result := range results {
			f.require.ErrorIs((<-result).err, delayq.ErrClosed)
		}
	}},
	{"close/keeps_what_was_settled", func(f *fixture) {
		q, other := f.openQueue(), f.openQueue()
		f.scheduleAndDeadLetter(q, newMessageNow("dead"))
		f.requireNextDelivery(q.Dead(), "dead")
		f.scheduleMessages(q, newMessageNow("retried"), newMessageNow("acked"))
		retried, acked := f.requireNextDelivery(q, "retried"), f.requireNextDelivery(q, "acked")
		due := f.retryDelivery(retried, time.Second)
		f.ackDelivery(acked)
		f.require.NoError(q.Close())
		f.require.Equal(2, f.requireDueAt(other, "retried", due).Attempt)
		f.ackInOrder(other.Dead(), "dead")
		f.requireDrained(other)
	}},
	{"close/while_64_goroutines_schedule", func(f *fixture) {
		const goroutineCount, messagesPerGoroutine = 64, 5
		q, other := f.openQueue(), f.openQueue()
		confirmed := make(chan string, goroutineCount*messagesPerGoroutine)
		started := make(chan struct{}, goroutineCount*messagesPerGoroutine)
		var running sync.WaitGroup
		for g := range goroutineCount {
			running.Go(func() {
				for i := range messagesPerGoroutine {
					body := strconv.Itoa(g*messagesPerGoroutine + i)
					err := q.Schedule(f.ctx, newMessageNow(body))
					if err == nil {
						confirmed <- body
					} else if !errors.Is(err, delayq.ErrUnconfirmed) {
						assert.ErrorIs(f, err, delayq.ErrClosed)
					}
					started <- struct{}{}
				}
			})
		}
		<-started
		err := q.Close()
		running.Wait()
		f.require.NoError(err)
		f.require.NoError(f.ctx.Err(), "Schedule outlasted Close")

		close(confirmed)
		missing := map[string]bool{}
		for body := range confirmed {
			missing[body] = true
		}
		for len(missing) > 0 {
			d := f.waitForDelivery(other)
			delete(missing, string(d.Body))
			f.ackDelivery(d)
		}
	}},
}

// requireErrorFromEveryMethod checks that each method that takes a context returns expected.
func (f *fixture) requireErrorFromEveryMethod(ctx context.Context, q delayq.Delayer, expected error) {
	f.Helper()
	f.require.ErrorIs(q.Schedule(ctx, newMessageNow("refused")), expected, "Schedule")
	f.require.ErrorIs(q.Cancel(ctx, "k"), expected, "Cancel")
	f.require.ErrorIs(q.Health(ctx), expected, "Health")
	_, err := q.Stats(ctx)
	f.require.ErrorIs(err, expected, "Stats")
	_, err = q.GetMessage(ctx, "k")
	f.require.ErrorIs(err, expected, "GetMessage")
	f.require.ErrorIs(q.RescheduleMessage(ctx, "k", f.getFarFutureTime()), expected, "RescheduleMessage")
	for _, filter := range []delayq.Filter{{}, deadFilter} {
		f.require.ErrorIs(f.getListError(ctx, q, filter), expected, "ListMessages")
	}
	for _, settle := range []settleFunc{delayq.RedriveDeadLetters, delayq.PurgeDeadLetters} {
		_, err = settle(ctx, q, nil)
		f.require.ErrorIs(err, expected, "RedriveDeadLetters or PurgeDeadLetters")
	}
	for _, r := range []delayq.Receiver{q, q.Dead()} {
		_, err = r.Receive(ctx)
		f.require.ErrorIs(err, expected, "Receive")
		_, err = r.TryReceive(ctx)
		f.require.ErrorIs(err, expected, "TryReceive")
	}
}
