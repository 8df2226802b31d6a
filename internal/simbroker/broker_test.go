package simbroker_test

import (
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

// These tests cover the features that only the simulator has: a mock clock and fault
// injection.

const day = 24 * time.Hour

func TestTTLOfYearsExpiresExactlyInOneClockStep(t *testing.T) {
	runSimulated(t, func(f *fixture, sim *simbroker.Broker) {
		const hop = 5 * 365 * day
		out := f.declareQueue("out", quorum)
		second := f.declareQueue("second", quorum, atLeastOnce, newTTLArgs(hop.Milliseconds()), newDeadLetterArgs(out))
		first := f.declareQueue("first", quorum, atLeastOnce, newTTLArgs(hop.Milliseconds()), newDeadLetterArgs(second))
		unroutable := f.declareQueue("unroutable", quorum, atLeastOnce, newTTLArgs(1), newDeadLetterArgs("nowhere"))
		deliveries := f.consume(f.ch, out, "c", 1, nil)
		f.publishBodies(unroutable, "kept")
		f.publishBodies(first, "m")
		started := time.Now()
		f.sleep(2*hop - 1)
		assert.Less(f, time.Since(started), 10*time.Millisecond, "the mock sleeps 1 ms of the bubble's time for each timer")
		assert.Equal(f, []int{0, 1, 0, 1}, []int{sim.Depth(first), sim.Depth(second), sim.Depth(out), sim.Depth(unroutable)})
		f.sleep(1)
		assert.Equal(f, "m", string((<-deliveries).Body))
		assert.Equal(f, 1, sim.Depth(out))
		sim.DeleteQueue(second)
		assert.Equal(f, []string{first, out, unroutable}, sim.Queues())
	})
}

func TestStreamRetention(t *testing.T) {
	runSimulated(t, func(f *fixture, _ *simbroker.Broker) {
		s := f.declareQueue("s", stream, amqp.Table{"x-max-age": "14D"})
		for _, body := range []string{"a", "b", "c"} {
			f.publishBodies(s, body)
			f.sleep(8 * day)
		}
		assert.Equal(f, int64(1), f.requireDeliveries(f.consumeStream(s, 9, int64(0)), "b", "c")[0].Headers["x-stream-offset"])
	})
}

func TestStreamRetentionBySize(t *testing.T) {
	runSimulated(t, func(f *fixture, sim *simbroker.Broker) {
		limited, unlimited := f.declareQueue("limited", stream, amqp.Table{"x-max-length-bytes": int64(4)}), f.declareQueue("unlimited", stream)
		f.publishBodies(limited, "aa", "bb", "cc")
		f.sleep(365 * day)
		assert.Equal(f, int64(1), f.requireDeliveries(f.consumeStream(limited, 9, int64(0)), "bb", "cc")[0].Headers["x-stream-offset"])

		sim.CapStreamRetention(1)
		f.publishBodies(limited, "dd")
		f.publishBodies(unlimited, "aa", "bb")
		f.requireDeliveries(f.consumeStream(limited, 9, "first"), "dd")
		f.requireDeliveries(f.consumeStream(unlimited, 9, "first"), "aa", "bb")
	})
}

func TestOutage(t *testing.T) {
	runSimulated(t, func(f *fixture, sim *simbroker.Broker) {
		assert.Equal(f, 1, sim.Connections())
		sim.SetDown(true)
		sim.DropConnections()
		requireClosed(f, f.confirms)
		assert.Zero(f, sim.Connections())
		_, err := sim.Dial(f.Context(), transport.Target{})
		require.ErrorContains(f, err, "refused")
		sim.SetDown(false)
		f.connect()
	})
}

func TestAlarmBlocksOnlyPublishers(t *testing.T) {
	runSimulated(t, func(f *fixture, sim *simbroker.Broker) {
		q := f.declareQueue("q", quorum)
		sim.SetAlarm(true)
		results := make(chan error, 2)
		openBlockedConn := func(body string) transport.Conn {
			f.connect()
			conn, ch := f.conn, f.ch
			assert.False(f, conn.Blocked())
			go func() { results <- ch.Publish("", q, false, false, newMessage(body)) }()
			synctest.Wait()
			go func() { results <- ch.Qos(1, 0, false) }()
			synctest.Wait()
			assert.True(f, conn.Blocked())
			assert.Empty(f, results)
			return conn
		}
		openBlockedConn("aborted").Abort()
		require.ErrorIs(f, <-results, amqp.ErrClosed)
		require.ErrorIs(f, <-results, amqp.ErrClosed)

		blockedConn := openBlockedConn("blocked")
		f.connect()
		f.requireContents(q)
		sim.SetAlarm(false)
		f.requireNoError(<-results)
		f.requireNoError(<-results)
		assert.False(f, blockedConn.Blocked())
		f.requireContents(q, "blocked")
	})
}

func TestPublishHook(t *testing.T) {
	runSimulated(t, func(f *fixture, sim *simbroker.Broker) {
		q := f.declareQueue("q", quorum)
		actions := map[string]simbroker.PublishAction{"nacked": simbroker.Nack, "before": simbroker.DropBefore, "after": simbroker.DropAfter}
		sim.OnPublish(func(p simbroker.Publish) simbroker.PublishAction { return actions[string(p.Body)] })
		f.publishBodies(q, "accepted")
		f.requireNoError(f.ch.Publish("", q, false, false, newMessage("nacked")))
		assert.Equal(f, amqp.Confirmation{DeliveryTag: 2}, requireNext(f, f.confirms))
		for _, body := range []string{"before", "after"} {
			f.requireNoError(f.ch.Publish("", q, false, false, newMessage(body)))
			requireClosed(f, f.confirms)
			f.connect()
		}
		f.requireContents(q, "accepted", "after")
	})
}
