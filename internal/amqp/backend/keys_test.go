package backend_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

func TestUnkeyedMessagesDeclareNoKeyStream(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
			assert.NotEqual(f, "keys", p.Key)
			return simbroker.Accept
		})
		q := f.openHandle("")
		f.schedule(q, "", "a", 2*day)
		f.advanceBy(2 * day)
		require.NoError(f, f.requireDelivery(q, "a").Retry(f.ctx, 0))
		require.NoError(f, f.requireDelivery(q, "a").DeadLetter(f.ctx, "why"))
		require.NoError(f, f.requireDelivery(q.Dead(), "a").Retry(f.ctx, 0))
		require.NoError(f, f.requireDelivery(q, "a").Ack(f.ctx))
		_, err := q.Stats(f.ctx)
		require.NoError(f, err)
		assert.NotContains(f, f.Queues(), keyStream)
	})
}

func TestKeysSurviveANewReceiverEachDay(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "kept", "kept", 40*day)
		f.schedule(q, "cancelled", "cancelled", 40*day)
		for n := range 40 { // a new receiver each day
			received := f.startReceiver(q)
			if f.advanceBy(day - 1); n == 30 {
				require.NoError(f, q.Cancel(f.ctx, "cancelled"))
			}
			require.Empty(f, received())
			require.NoError(f, q.Close())
			f.advanceBy(1)
			q = f.openHandle("")
		}
		f.requireDelivery(q, "kept")
		f.requireEmpty(q)
		f.requireEmpty(q.Dead())
	})
}

func TestKeysSurviveAWeekWithoutReceivers(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "kept", "kept", time.Hour)
		f.schedule(q, "cancelled", "cancelled", time.Hour)
		require.NoError(f, q.Cancel(f.ctx, "cancelled"))
		f.advanceBy(7 * day)
		q = f.openHandle("")
		f.requireDelivery(q, "kept")
		f.requireEmpty(q)
		f.requireEmpty(q.Dead())
	})
}

func TestLostStreamLosesNoMessage(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		for i := range 3 {
			f.schedule(q, "first", strconv.Itoa(i), 0)
			require.NoError(f, f.requireDelivery(q, strconv.Itoa(i)).Ack(f.ctx))
		}
		f.schedule(q, "orphan", "orphan", time.Minute)
		f.DeleteQueue(keyStream)
		f.schedule(q, "later", "later", time.Minute)
		f.advanceBy(time.Minute)
		f.requireDelivery(q, "later")
		f.advanceBy(0)
		assert.Contains(f, f.requireDelivery(q.Dead(), "orphan").Reason, "key records are gone")
	})
}

func TestTimedOutScheduleLeavesNoLiveToken(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "k", "a", 0)
		require.NoError(f, f.requireDelivery(q, "a").DeadLetter(f.ctx, "why"))
		f.advanceBy(0)
		f.SetAlarm(true)
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		require.ErrorIs(f, q.Schedule(ctx, delayq.Message{Key: "k"}), delayq.ErrUnconfirmed)
		f.SetAlarm(false)
		require.NoError(f, f.requireDelivery(q.Dead(), "a").Retry(f.ctx, 0))
		f.requireDelivery(q, "a")
	})
}

func TestUnkeyedMessagesDrainInAnAlarm(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "k", "keyed", 10*time.Second)
		f.schedule(q, "", "plain", 11*time.Second)
		received := f.startReceiver(q)
		f.advanceBy(time.Second)
		f.SetAlarm(true)
		f.advanceBy(10 * time.Second)
		assert.Equal(f, []string{"plain"}, received())

		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		require.ErrorIs(f, q.Schedule(ctx, delayq.Message{After: time.Hour}), delayq.ErrUnconfirmed)
		require.ErrorContains(f, q.Health(f.ctx), "alarm")

		f.SetAlarm(false)
		assert.Equal(f, []string{"plain", "keyed"}, received())
		require.NoError(f, q.Health(f.ctx))
	})
}

func TestRepublishedKeySurvivesANewReceiver(t *testing.T) {
	t.Parallel()
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		q := f.openWithRetries(f.Dial, "")
		f.schedule(q, "k", "a", 30*time.Hour)
		f.startReceiver(q)
		time.Sleep(27 * time.Hour)
		require.NoError(f, q.Close())
		q = f.openWithRetries(f.Dial, "")
		received := f.startReceiver(q)
		time.Sleep(4 * time.Hour)
		assert.Equal(f, []string{"a"}, received())
		f.requireEmpty(q.Dead())
	})
}

func TestBulkCancelsDoNotBlockDeliveries(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
			if p.Key == "keys" {
				time.Sleep(20 * time.Millisecond)
			}
			return simbroker.Accept
		})
		q := f.openWithRetries(f.Dial, "")
		keys := make([]string, 1000)
		for i := range keys {
			keys[i] = "other" + strconv.Itoa(i)
		}
		for i := range 50 {
			f.schedule(q, strconv.Itoa(i), "keyed", 0)
		}
		f.schedule(q, "", "plain", 0)
		ctx := f.newTimeoutContext(4 * time.Second)
		for range 2 {
			go func() {
				for ctx.Err() == nil {
					_ = q.Cancel(ctx, keys...)
				}
			}()
		}
		received := f.startReceiver(q)
		time.Sleep(3 * time.Second)
		assert.Len(f, received(), 51)
		time.Sleep(2 * time.Second)
		assert.Len(f, received(), 51, "once the writers stop")
	})
}

func TestRedriveSeesAKeyOverADayOld(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "k", "old", 0)
		require.NoError(f, f.requireDelivery(q, "old").DeadLetter(f.ctx, "why"))
		f.schedule(q, "k", "new", 5*day)
		require.NoError(f, q.Close())
		f.advanceBy(2 * day)
		require.ErrorIs(f, f.requireDelivery(f.openHandle("").Dead(), "old").Retry(f.ctx, 0), delayq.ErrStale)
	})
}

func TestCancelBeforeDueTimeAppliesWithALaggingReader(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		q := f.openWithRetries(f.Dial, "")
		f.schedule(q, "a", "a", 3100*time.Millisecond)
		f.schedule(q, "b", "b", 3400*time.Millisecond)
		received := f.startReceiver(f.openWithRetries(func(ctx context.Context, t transport.Target) (transport.Conn, error) {
			conn, err := f.Dial(ctx, t)
			return laggingConn{conn}, err
		}, ""))
		time.Sleep(3390 * time.Millisecond)
		require.NoError(f, q.Cancel(f.ctx, "b"))
		time.Sleep(5 * time.Second)
		assert.Equal(f, []string{"a"}, received())
	})
}

// The first acknowledgement waits for a key record that an alarm blocks, and the connection is lost.
func TestRedeliveryOfASettledKeyWaitsForItsRecord(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		p := f.startProcess(nil)
		f.schedule(p, "k", "a", 0)
		d := f.requireDelivery(p, "a")
		f.SetAlarm(true)
		require.NoError(f, d.Ack(f.ctx))
		f.DropConnections()
		received := f.startReceiver(p)
		f.waitForReconnect()
		require.Empty(f, received())
		p.kill()
		f.SetAlarm(false)
		assert.Equal(f, []string{"a"}, f.runReceiver())
		assert.Empty(f, f.listBodies(f.openHandle("")))
	})
}

func TestKeyStreamWithEarlierSegmentSizeStaysUsable(t *testing.T) {
	for _, size := range []int64{2_000_000, 20_000_000} {
		runOnBothWithMockClock(t, func(f *fixture) {
			f.runOnChannel(func(ch transport.Channel) error {
				_, err := ch.QueueDeclare(keyStream, true, false, false, false, map[string]any{
					"x-queue-type": "stream", "x-max-length-bytes": int64(4 << 30), "x-stream-max-segment-size-bytes": size,
				})
				return err
			})
			q := f.openHandle("")
			f.schedule(q, "key", "body", 0)
			f.requireDelivery(q, "body")
		})
	}
}
