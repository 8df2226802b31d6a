package backend_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
)

const (
	deadQueue      = "delayq1.dead-v2.q"
	overflowStream = "delayq1.overflow-v2.q"
)

// evictAll dead-letters the messages of a queue, as a policy does.
func (f *fixture) evictAll(queue string) {
	f.runOnChannel(func(ch transport.Channel) error {
		for {
			d, ok, err := ch.Get(queue, false)
			if !ok {
				return err
			}
			require.NoError(f, ch.Nack(d.DeliveryTag, false, false))
		}
	})
}

func (f *fixture) scheduleNumbers(q delayq.Delayer, count int) (bodies []string) {
	for i := range count {
		bodies = append(bodies, strconv.Itoa(i))
		f.schedule(q, "", bodies[i], 0)
	}
	return bodies
}

func (f *fixture) requireStats(q delayq.Delayer, ready, dead int) {
	f.Helper()
	s, err := q.Stats(f.ctx)
	require.NoError(f, err)
	require.Equal(f, [2]int{ready, dead}, [2]int{s.Ready, s.Dead})
}

func TestReceiversRestoreEachOverflowMessageOnce(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		expected := f.scheduleNumbers(q, 300)
		f.evictAll(readyQueue)
		f.requireStats(q, 300, 0)
		first, second := f.startReceiver(f.openHandle("")), f.startReceiver(f.openHandle(""))
		time.Sleep(time.Minute)
		assert.ElementsMatch(f, expected, append(first(), second()...))
		f.requireStats(q, 0, 0)
	})
}

func TestOverflowRestoresDeadLettersToTheirOwnQueue(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "", "dead", 0)
		require.NoError(f, f.requireDelivery(q, "dead").DeadLetter(f.ctx, "503"))
		f.evictAll(deadQueue)
		f.requireEmpty(q)
		f.requireStats(q, 0, 1)
		d := f.requireDelivery(f.openHandle("").Dead(), "dead")
		assert.Equal(f, "503", d.Reason)
		require.NoError(f, d.Ack(f.ctx))
		f.requireEmpty(q.Dead())
	})
}

func TestRecreatedOverflowStreamIsReadFromItsStart(t *testing.T) {
	for _, count := range []int{2, 7} { // below and above the old cursor
		runWithMockClock(t, "amqp", func(f *fixture) {
			for _, count := range []int{5, count} {
				producer := f.openHandle("")
				received := f.startReceiver(producer)
				time.Sleep(time.Second)
				require.Empty(f, received())
				require.NoError(f, producer.Close())

				producer = f.openHandle("")
				expected := f.scheduleNumbers(producer, count)
				f.evictAll(readyQueue)
				received = f.startReceiver(producer)
				time.Sleep(10 * time.Second)
				assert.Equal(f, expected, received())
				require.NoError(f, producer.Close())
				f.DeleteQueue(overflowStream)
			}
		})
	}
}

func TestReceiversDrainTopology1(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		spec, err := topology.ParseQueueSpec("amqp://sim/?queue=q")
		require.NoError(f, err)
		f.runOnChannel(spec.Legacy.Core.Declare)
		for i, kind := range []string{"ready", "trial", "dead"} {
			e := wire.Envelope{ID: delayq.ID{byte(i + 1)}, Seq: uint64(i), Due: f.clock.Now().UnixNano(), Attempt: 1, Body: []byte(kind)}
			f.runOnChannel(func(ch transport.Channel) error {
				return ch.Publish("delayq1.direct.q", kind, false, false, amqp.Publishing{Body: e.Encode()})
			})
		}
		q := f.openHandle("")
		f.requireStats(q, 2, 1)
		received := f.startReceiver(q)
		time.Sleep(time.Second)
		assert.ElementsMatch(f, []string{"ready", "trial"}, received())
		f.requireDelivery(q.Dead(), "dead")
	})
}

func TestRenewalKeepsOrderAndCountsNoCrash(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		q := f.openWithRetries(f.Dial, "")
		expected := f.scheduleNumbers(q, 3)
		f.schedule(q, "", "later", time.Hour)
		time.Sleep(time.Hour - time.Minute)
		received := f.startReceiver(f.openWithRetries(f.Dial, ""))
		time.Sleep(time.Minute + time.Millisecond)
		assert.Equal(f, append(expected, "later"), received())
	})
}

func TestSkippedDeadLettersOccupyNoMemory(t *testing.T) {
	const count, bodySize = 200, 64 << 10
	runWithMockClock(t, "amqp", func(f *fixture) {
		q, body := f.openHandle("&max_bytes=1MiB"), strings.Repeat("x", bodySize)
		for range count {
			f.schedule(q, "", body, 0)
			require.NoError(f, f.requireDelivery(q, body).DeadLetter(f.ctx, "why"))
		}
		getHeapBytes := func() int64 {
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}
		before := getHeapBytes()
		for range count {
			f.requireDelivery(q.Dead(), body)
		}
		assert.Less(f, getHeapBytes()-before, int64(count*bodySize/8))
		require.NoError(f, q.Close())
		assert.Equal(f, count, f.Depth(deadQueue))
	})
}

func TestReceiverRespectsMaxUnacked(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		q := f.openHandle("&max_unacked=40")
		f.scheduleNumbers(q, 200)
		var err error
		for err == nil {
			_, err = q.TryReceive(f.ctx)
		}
		require.ErrorContains(f, err, "max_unacked=40")
		f.runOnChannel(func(ch transport.Channel) error {
			queued, err := transport.CountMessages(ch, readyQueue)
			assert.GreaterOrEqual(f, queued, 200-40)
			return err
		})
	})
}

// refusingConn refuses to declare the queues for which getError returns an error.
type refusingConn struct {
	transport.Conn
	getError func(name string, args amqp.Table) error
}

type refusingChannel struct {
	transport.Channel
	conn refusingConn
}

func (c refusingConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	return refusingChannel{ch, c}, err
}

func (ch refusingChannel) QueueDeclare(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error) {
	if err := ch.conn.getError(name, args); err != nil {
		return amqp.Queue{}, err
	}
	return ch.Channel.QueueDeclare(name, durable, autoDelete, exclusive, noWait, args)
}

func (f *fixture) openRefusing(reason string, matches func(name string, args amqp.Table) bool) delayq.Delayer {
	return f.openWithDialer(func(ctx context.Context, t transport.Target) (transport.Conn, error) {
		conn, err := f.Dial(ctx, t)
		return refusingConn{conn, func(name string, args amqp.Table) error {
			if matches(name, args) {
				return &amqp.Error{Code: amqp.PreconditionFailed, Reason: reason}
			}
			return nil
		}}, err
	}, "")
}

func TestBrokerWithoutStreamsRefusesOnlyKeys(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openRefusing("invalid arg 'x-queue-type'", func(_ string, args amqp.Table) bool { return args["x-queue-type"] == "stream" })
		err := q.Schedule(f.ctx, delayq.Message{Key: "k"})
		require.ErrorIs(f, err, delayq.ErrRefused)
		require.ErrorContains(f, err, "this broker has no streams")
		f.schedule(q, "", "a", time.Minute)
		f.advanceBy(time.Minute)
		f.requireDelivery(q, "a")
		f.requireEmpty(q)
		f.requireStats(q, 0, 0)
	})
}

func TestRefusalNamesItsMessagesAndStoresTheRest(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		q := f.openRefusing("queue limit in vhost '/' (12) is reached", func(name string, _ amqp.Table) bool { return strings.Contains(name, "rung-9500ms") })
		f.schedule(q, "kept", "old", 2*time.Second)
		f.schedule(q, "replaced", "replaced", 2*time.Second)
		err := q.Schedule(f.ctx,
			delayq.Message{Key: "kept"}, delayq.Message{Key: "replaced", After: 3 * time.Second, Body: []byte("new")},
			delayq.Message{Key: "kept", After: 10 * time.Second}, delayq.Message{After: 10 * time.Second})
		var refused *delayq.RefusedError
		require.ErrorAs(f, err, &refused)
		require.NotErrorIs(f, err, delayq.ErrUnconfirmed)
		require.ErrorContains(f, err, "max-queues")
		assert.Equal(f, []int{0, 2, 3}, refused.Indexes)
		f.advanceBy(time.Minute)
		f.requireDelivery(q, "old")
		f.requireDelivery(q, "new")
		f.requireEmpty(q)
	})
}
