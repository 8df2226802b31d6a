package backend_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

var hourly = delayq.Message{Key: "k", Type: "t", Cron: "@hourly", Body: []byte("b")}

// takeKeys acknowledges what is due, and returns its keys.
func (f *fixture) takeKeys(q delayq.Delayer) (keys []string) {
	_, err := delayq.Worker{Handler: func(_ context.Context, job delayq.Job) error {
		keys = append(keys, job.Key)
		return nil
	}}.RunDue(f.ctx, q)
	require.NoError(f, err)
	return keys
}

// runAtEachAdvanceStep calls interrupt before or after one of the sends of a receiver that advances
// a due schedule, and then check. It repeats that for each send.
func runAtEachAdvanceStep(t *testing.T, interrupt func(*fixture, *process), check func(f *fixture, p *process, d *delayq.Delivery)) {
	for _, scheme := range []string{"amqp", "amqp+plugin"} {
		stepNumber := int64(0)
		for wasInterrupted := true; wasInterrupted; {
			stepNumber++
			runWithMockClock(t, scheme, func(f *fixture) {
				q := f.openHandle("")
				require.NoError(f, q.Schedule(f.ctx, hourly))
				require.NoError(f, q.Close())
				f.advanceBy(time.Hour)
				var stepCount atomic.Int64
				p := f.startProcess(func(p *process) {
					if stepCount.Add(1) == stepNumber {
						interrupt(f, p)
					}
				})
				ctx, cancel := context.WithTimeout(f.ctx, time.Second)
				defer cancel()
				d, _ := p.TryReceive(ctx) // it fails if the interruption has prevented the occurrence
				if wasInterrupted = stepCount.Add(1e9)-1e9 >= stepNumber; wasInterrupted {
					check(f, p, d)
				}
			})
		}
		require.Greater(t, stepNumber, int64(8), "an advance has at least 4 sends")
	}
}

func TestCrashAtAnyStepOfAnAdvanceYieldsOneOccurrence(t *testing.T) {
	runAtEachAdvanceStep(t, func(_ *fixture, p *process) { p.kill() }, func(f *fixture, _ *process, _ *delayq.Delivery) {
		q := f.openHandle("")
		require.Equal(f, []string{"k@2030-01-01T01:00:00Z"}, f.takeKeys(q))
		f.advanceBy(time.Hour)
		require.Equal(f, []string{"k@2030-01-01T02:00:00Z"}, f.takeKeys(q))
		f.requireEmpty(q.Dead())
	})
}

func TestCancelAtAnyStepOfAnAdvanceIsNotUndone(t *testing.T) {
	runAtEachAdvanceStep(t, func(f *fixture, _ *process) { require.NoError(f, f.openHandle("").Cancel(f.ctx, "k")) },
		func(f *fixture, p *process, d *delayq.Delivery) {
			if d != nil {
				require.NoError(f, d.Ack(f.ctx))
			}
			f.advanceBy(2 * time.Hour)
			require.Empty(f, f.takeKeys(p))
			require.Empty(f, f.listBodies(p))
			f.requireEmpty(p.Dead())
		})
}

func TestRegistrationAtAnyStepOfAnAdvanceYieldsOneOccurrence(t *testing.T) {
	updated := hourly
	updated.Body = []byte("updated")
	runAtEachAdvanceStep(t, func(f *fixture, _ *process) { require.NoError(f, f.openHandle("").Schedule(f.ctx, updated)) },
		func(f *fixture, p *process, d *delayq.Delivery) {
			if d == nil { // the replacement was published after the receiver had fetched the ready queue
				d = f.requireDelivery(p, "updated")
			}
			require.Equal(f, "k@2030-01-01T01:00:00Z", d.Key)
			require.NoError(f, d.Ack(f.ctx))
			f.requireEmpty(p)
			f.advanceBy(time.Hour)
			require.Equal(f, "k@2030-01-01T02:00:00Z", f.requireDelivery(p, "updated").Key)
			f.requireEmpty(p)
		})
}

func TestCrashesOfItsHoldersNeverDeadLetterASchedule(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		require.NoError(f, q.Schedule(f.ctx, hourly))
		f.advanceBy(time.Hour - time.Millisecond)
		for range 4 * delayq.MaxAbandons {
			p := f.startProcess(nil)
			f.requireEmpty(p)
			p.kill()
			f.advanceBy(0)
		}
		f.advanceBy(time.Millisecond)
		require.Equal(f, []string{"k@2030-01-01T01:00:00Z"}, f.takeKeys(q))
		f.requireEmpty(q.Dead())
	})
}

func TestRecurringListingReadsNoOtherMessage(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		var readCount atomic.Int64
		q := f.openWithDialer(f.newConsumeDialer(func(queue string, consume func() (<-chan amqp.Delivery, error)) (<-chan amqp.Delivery, error) {
			if queue == keyStream {
				readCount.Add(1)
			}
			return consume()
		}), "")
		for i := range 100 {
			f.schedule(q, string(rune('0'+i))+"-", string(make([]byte, 64<<10)), time.Duration(i*37%100)*time.Minute)
		}
		require.NoError(f, q.Schedule(f.ctx, hourly))
		readCount.Store(0)
		var keys []string
		for m, err := range q.ListMessages(f.ctx, delayq.Filter{Recurring: true}) {
			require.NoError(f, err)
			keys = append(keys, m.Key)
		}
		require.Equal(f, []string{"k"}, keys)
		require.EqualValues(f, 1, readCount.Load())
	})
}

func TestRegistrationDoesNotUndoALaterCancel(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		editor := f.openHandle("")
		var wasCancelled atomic.Bool
		semaphore := make(chan struct{}, 1) // the process sends nothing during the Cancel
		p := f.startProcess(func(*process) {
			semaphore <- struct{}{}
			defer func() { <-semaphore }()
			if _, err := editor.GetMessage(f.ctx, "k"); err == nil && !wasCancelled.Swap(true) {
				assert.NoError(f, editor.Cancel(f.ctx, "k"))
			}
		})
		require.NoError(f, p.Schedule(f.ctx, hourly))
		f.advanceBy(0)
		require.True(f, wasCancelled.Load())
		require.Empty(f, f.listBodies(editor))
	})
}

func TestRegistrationOfSeveralRounds(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		q, msgs := f.openHandle(""), []delayq.Message{{Body: []byte("unkeyed")}}
		var expected []string
		for i := range 1030 {
			key := strconv.Itoa(i)
			msgs, expected = append(msgs, delayq.Message{Key: key, Cron: "@hourly", Body: []byte(key)}), append(expected, key)
		}
		require.NoError(f, q.Schedule(f.ctx, msgs...))
		require.Equal(f, expected, f.listBodies(q))
		f.requireDelivery(q, "unkeyed")
		f.requireEmpty(q)

		f.SetAlarm(true)
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		var unconfirmed *delayq.UnconfirmedError
		require.ErrorAs(f, q.Schedule(ctx, msgs...), &unconfirmed)
		require.Len(f, unconfirmed.Indexes, len(msgs))
	})
}
