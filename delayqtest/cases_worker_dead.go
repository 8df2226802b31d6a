package delayqtest

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq"
)

var errHandlerFailed = errors.New("the handler failed")

var deadLetterWorkerCases = []testCase{
	{"worker/RunDue_handles_each_dead_letter_once_whatever_its_Due", func(f *fixture) {
		const messageCount = 80
		q := f.openQueue()
		msgs := newNumberedMessages(messageCount, delayq.Message{})
		f.deadLetterAll(q, msgs...)
		for _, concurrency := range []int{1, 4} {
			var calls callCounter
			w := delayq.Worker{Concurrency: concurrency, Handler: calls.newHandler(delayq.Permanent(errHandlerFailed))}
			f.requireRunDue(w, epochReceiver{q.Dead()}, messageCount)
			f.require.Len(calls.counts, messageCount)
		}
		f.requireStats(q, delayq.Stats{Dead: messageCount})
		for range msgs {
			d, err := q.Dead().TryReceive(f.ctx)
			f.require.NoError(err)
			f.require.Equal("why", d.Reason)
			f.ackDelivery(d)
		}
		f.requireDrained(q)
	}},
	{"worker/RunDue_redrives_an_exhausted_dead_letter", func(f *fixture) {
		q := f.openQueue()
		f.deadLetterAll(q, newMessageNow("redrive"), newMessageNow("permanent"), newMessageNow("error"), newMessageNow("panic"), newMessageNow("discard"))
		f.requireRunDue(delayq.Worker{MaxAttempts: 1, Handler: func(_ context.Context, j delayq.Job) error {
			if string(j.Body) == "panic" {
				panic(errHandlerFailed)
			}
			return map[string]error{
				"redrive": delayq.RetryAfter(nil, 0), "permanent": delayq.Permanent(errHandlerFailed), "error": errHandlerFailed,
			}[string(j.Body)]
		}}, q.Dead(), 5)
		f.ackInOrder(q, "redrive")
		for _, body := range []string{"permanent", "error", "panic"} {
			d := f.requireNextDelivery(q.Dead(), body)
			f.require.Equal("why", d.Reason)
			f.ackDelivery(d)
		}
		f.requireDrained(q)
	}},
	{"worker/RunDue_ends_when_redriven_messages_are_dead-lettered_again", func(f *fixture) {
		q := f.openQueue()
		f.deadLetterAll(q, newNumberedMessages(10, delayq.Message{})...)
		// Each handler call dead-letters the message that the previous call redrove.
		f.requireRunDue(delayq.Worker{Handler: func(ctx context.Context, j delayq.Job) error {
			if string(j.Body) != "0" {
				if d, err := q.Receive(ctx); assert.NoError(f, err) {
					assert.NoError(f, d.DeadLetter(ctx, "again"))
				}
			}
			return delayq.RetryAfter(nil, 0)
		}}, q.Dead(), 10)
		f.ackInOrder(q, "9")
		f.requireStats(q, delayq.Stats{Dead: 9})
	}},
	{"worker/Run_handles_each_dead_letter_once", func(f *fixture) {
		q := f.openWithShortAckTimeout()
		f.deadLetterAll(q, withKey("k", newMessageNow("key in use")), newMessageNow("retain"), newMessageNow("redrive"))
		f.scheduleMessages(q, withKey("k", newMessageAfter("live", time.Hour)))
		var calls callCounter
		retain, redrive := calls.newHandler(delayq.Permanent(errHandlerFailed)), calls.newHandler(delayq.RetryAfter(nil, 0))
		stop := f.startWorker(q.Dead(), delayq.Worker{Concurrency: 2, Handler: func(ctx context.Context, j delayq.Job) error {
			if string(j.Body) == "retain" {
				return retain(ctx, j)
			}
			return redrive(ctx, j)
		}})
		defer stop()
		f.deadLetterDelivery(f.waitForDelivery(q), "again") // a new dead letter
		f.ackDelivery(f.waitForDelivery(q))
		f.advanceBy(ackTimeout + quietPeriod)
		stop()
		f.require.Equal(map[string]int{"key in use": 1, "retain": 1, "redrive": 2}, calls.counts)
		for range 2 {
			f.require.Equal("why", f.waitForDelivery(q.Dead()).Reason)
		}
	}},
}

// deadLetterAll schedules msgs in one batch, and dead-letters each with the reason "why".
func (f *fixture) deadLetterAll(q delayq.Delayer, msgs ...delayq.Message) {
	f.Helper()
	f.scheduleMessages(q, msgs...)
	for _, m := range msgs {
		f.deadLetterDelivery(f.requireNextDelivery(q, string(m.Body)), "why")
	}
}

func (f *fixture) requireRunDue(w delayq.Worker, r delayq.Receiver, expectedAttempts int) {
	f.Helper()
	w.Logger = slog.New(slog.DiscardHandler)
	attempts, err := w.RunDue(f.ctx, r)
	f.require.NoError(err, "RunDue")
	f.require.Equal(expectedAttempts, attempts, "attempts")
}

// epochReceiver's clock is at the Unix epoch, so every Due is in its future.
type epochReceiver struct{ delayq.Receiver }

func (epochReceiver) Clock() clock.Clock { return clock.NewMock() }

// callCounter counts handler calls by message body.
type callCounter struct {
	mu     sync.Mutex
	counts map[string]int
}

func (c *callCounter) newHandler(result error) delayq.Handler {
	c.counts = map[string]int{}
	return func(_ context.Context, j delayq.Job) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.counts[string(j.Body)]++
		return result
	}
}
