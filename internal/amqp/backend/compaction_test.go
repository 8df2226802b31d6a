package backend_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keystream"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// openWithLimits opens a handle that compacts by limits, and makes the broker's retention match.
func (f *fixture) openWithLimits(limits keystream.Limits) delayq.Delayer {
	f.CapStreamRetention(limits.RetentionBytes)
	return f.openWithDialer(f.Dial, "", delayq.WithExtension(limits))
}

type consumeFunc func(queue string, consume func() (<-chan amqp.Delivery, error)) (<-chan amqp.Delivery, error)

// newConsumeDialer returns a dialer on which intercept wraps every basic.consume.
func (f *fixture) newConsumeDialer(intercept consumeFunc) transport.Dialer {
	return func(ctx context.Context, t transport.Target) (transport.Conn, error) {
		conn, err := f.Dial(ctx, t)
		return interceptingConn{conn, intercept}, err
	}
}

type interceptingConn struct {
	transport.Conn
	intercept consumeFunc
}

func (c interceptingConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	return interceptingChannel{ch, c.intercept}, err
}

type interceptingChannel struct {
	transport.Channel
	intercept consumeFunc
}

func (c interceptingChannel) Consume(queue, tag string, autoAck, exclusive, noLocal, noWait bool, args amqp.Table) (<-chan amqp.Delivery, error) {
	return c.intercept(queue, func() (<-chan amqp.Delivery, error) {
		return c.Channel.Consume(queue, tag, autoAck, exclusive, noLocal, noWait, args)
	})
}

// measureStartup returns how many bytes of the key stream a new handle reads for its first answer.
func (f *fixture) measureStartup() int64 {
	var byteCount atomic.Int64
	q := f.openWithDialer(f.newConsumeDialer(func(queue string, consume func() (<-chan amqp.Delivery, error)) (<-chan amqp.Delivery, error) {
		in, err := consume()
		if err != nil || queue != keyStream {
			return in, err
		}
		out := make(chan amqp.Delivery, 256)
		go func() {
			defer close(out)
			for d := range in {
				byteCount.Add(int64(len(d.Body)))
				out <- d
			}
		}()
		return out, nil
	}), "")
	_, err := q.GetMessage(f.ctx, "unused")
	require.ErrorIs(f, err, delayq.ErrNotFound)
	require.NoError(f, q.Close())
	return byteCount.Load()
}

// scheduleKeys schedules count messages, whose key and body are prefix and an index.
func (f *fixture) scheduleKeys(q delayq.Delayer, prefix string, count int, after time.Duration) (keys []string) {
	msgs := make([]delayq.Message, count)
	for i := range msgs {
		keys = append(keys, prefix+strconv.Itoa(i))
		msgs[i] = delayq.Message{Key: keys[i], Body: []byte(keys[i]), After: after}
	}
	require.NoError(f, q.Schedule(f.ctx, msgs...))
	return keys
}

// cancelUnusedKeys adds count finished operations to the key stream, each about keyBytes long.
func (f *fixture) cancelUnusedKeys(q delayq.Delayer, count, keyBytes int) {
	keys := make([]string, 100)
	for i := range keys {
		keys[i] = fmt.Sprintf("%0*d", keyBytes, i)
	}
	for range count / len(keys) {
		require.NoError(f, q.Cancel(f.ctx, keys...))
		synctest.Wait()
	}
}

func (f *fixture) listBodies(q delayq.Delayer) (bodies []string) {
	for info, err := range q.ListMessages(f.ctx, delayq.Filter{}) {
		require.NoError(f, err)
		bodies = append(bodies, string(info.Body))
	}
	return bodies
}

func (f *fixture) getFirstKeyOffset() int64 { return transport.GetStreamOffset(&f.readKeyStream()[0]) }

// A snapshot also holds the last 32,768 finished tokens, so both histories are longer than that.
func TestStartupDoesNotDependOnHistory(t *testing.T) {
	t.Parallel()
	runWithMockClock(t, "amqp", func(f *fixture) {
		const snapshotBytes, minTrafficBytes = 32768*20 + 500*64, 256 << 10
		q := f.openWithLimits(keystream.Limits{RetentionBytes: 8 << 20, MinTrafficBytes: minTrafficBytes})
		keys := f.scheduleKeys(q, "live", 500, day)
		for round := range 6 {
			f.cancelUnusedKeys(q, 35_000, 20)
			assert.Less(f, f.measureStartup(), int64(snapshotBytes*3/2+minTrafficBytes), "round %d", round)
		}
		assert.Positive(f, f.getFirstKeyOffset(), "retention dropped nothing")
		assert.Equal(f, keys, f.listBodies(f.openHandle("")))
	})
}

// The writer only schedules and cancels, so it compacts although no consumer runs.
func TestBodiesOutliveRetention(t *testing.T) {
	t.Parallel()
	runOnBothWithMockClock(t, func(f *fixture) {
		limits := keystream.Limits{RetentionBytes: 1 << 20, MinTrafficBytes: 32 << 10}
		q := f.openWithLimits(limits)
		keys := f.scheduleKeys(q, "live", 200, day)
		f.scheduleKeys(q, "cancelled", 1, day)
		require.NoError(f, q.Cancel(f.ctx, "cancelled0"))
		originalCount, body := f.Depth(keyStream), strings.Repeat("x", 8<<10)
		for i := range 600 { // five times the retention
			if f.schedule(q, "replaced", body, day); i%50 == 0 {
				require.NoError(f, q.Close())
				q = f.openWithLimits(limits)
			}
			synctest.Wait()
		}
		require.Greater(f, f.getFirstKeyOffset(), int64(originalCount))

		q = f.openHandle("")
		assert.Equal(f, append(keys, body), f.listBodies(q))
		require.NoError(f, q.RescheduleMessage(f.ctx, keys[0], time.Time{}))
		require.NoError(f, f.requireDelivery(q, keys[0]).Ack(f.ctx))
		received := f.startReceiver(q)
		f.advanceBy(day)
		assert.Equal(f, append(keys[1:], body), received())
		f.requireEmpty(q.Dead())
	})
}

func TestIdleYearLosesNothing(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		limits := keystream.Limits{RetentionBytes: 1 << 20, MinTrafficBytes: 1 << 10}
		q := f.openWithLimits(limits)
		f.schedule(q, "cancelled", "cancelled", time.Minute)
		f.schedule(q, "overdue", "replaced", time.Minute)
		f.schedule(q, "overdue", "overdue", time.Hour)
		f.schedule(q, "waiting", "waiting", 400*day)
		require.NoError(f, q.Cancel(f.ctx, "cancelled"))
		require.NoError(f, q.Close())
		f.advanceBy(365 * day)

		q = f.openWithLimits(limits)
		assert.Equal(f, []string{"overdue", "waiting"}, f.listBodies(q))
		f.cancelUnusedKeys(q, 100, 20) // a snapshot precedes the first receive
		received := f.startReceiver(q)
		assert.Equal(f, []string{"overdue"}, received())
		f.advanceBy(35*day - 1)
		assert.Equal(f, []string{"overdue"}, received())
		f.advanceBy(1)
		assert.Equal(f, []string{"overdue", "waiting"}, received())
		f.requireEmpty(q.Dead())
	})
}

// The reader's first marker is written during a snapshot, and the reader then starts at that snapshot.
func TestSlowReaderWaitsForTheEndOfItsSnapshot(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		scheduler := newCompactionScheduler(f)
		keys := f.scheduleKeys(f.openHandle(""), "live", 10, day)
		f.listBodies(f.openWithLimits(keystream.Limits{RetentionBytes: 1 << 20, MinTrafficBytes: 500}))
		synctest.Wait()
		scheduler.releaseWrite(0) // the start record

		snapshotEnded, bodies := make(chan struct{}), make(chan []string, 1)
		q := f.openWithDialer(f.newConsumeDialer(func(_ string, consume func() (<-chan amqp.Delivery, error)) (<-chan amqp.Delivery, error) {
			<-snapshotEnded
			return consume()
		}), "")
		go func() { bodies <- f.listBodies(q) }()
		synctest.Wait()
		scheduler.stop()
		close(snapshotEnded)
		assert.Equal(f, keys, <-bodies)
	})
}

func TestShortLivedReceiverIsNotFloodedByDistantKeys(t *testing.T) {
	t.Parallel()
	keyCount := 100_000
	if testing.Short() {
		keyCount = 1_000
	}
	runWithMockClock(t, "amqp", func(f *fixture) {
		q, start := f.openHandle(""), f.clock.Now()
		keys := f.scheduleKeys(q, "k", keyCount, 30*day)
		for dayIndex := range 30 {
			require.Zero(f, f.Depth(readyQueue), "day %d", dayIndex)
			receiver := f.openHandle("")
			received := f.startReceiver(receiver)
			f.schedule(q, "short", "keyed", 500*time.Millisecond)
			f.schedule(q, "", "unkeyed", 500*time.Millisecond)
			f.advanceBy(500*time.Millisecond - 1)
			require.Empty(f, received(), "day %d", dayIndex)
			f.advanceBy(1)
			require.Equal(f, []string{"keyed", "unkeyed"}, received(), "day %d", dayIndex)
			f.advanceBy(500 * time.Millisecond)
			require.NoError(f, receiver.Close())
			f.advanceBy(day - time.Second)
		}
		require.Equal(f, start.Add(30*day), f.clock.Now())
		actual := f.startReceiver(q)()
		require.Len(f, actual, keyCount)
		assert.Equal(f, slices.Sorted(slices.Values(keys)), slices.Sorted(slices.Values(actual)))
		f.requireEmpty(q.Dead())
	})
}
