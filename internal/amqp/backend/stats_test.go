package backend_test

import (
	"context"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// latencyConn is a connection on which opening a channel and a passive declare each take one round
// trip.
type latencyConn struct {
	transport.Conn
	roundTrip time.Duration
}

type latencyChannel struct {
	transport.Channel
	roundTrip time.Duration
}

func (c latencyConn) Channel() (transport.Channel, error) {
	time.Sleep(c.roundTrip)
	ch, err := c.Conn.Channel()
	return latencyChannel{ch, c.roundTrip}, err
}

func (ch latencyChannel) QueueDeclarePassive(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error) {
	time.Sleep(ch.roundTrip)
	return ch.Channel.QueueDeclarePassive(name, durable, autoDelete, exclusive, noWait, args)
}

func TestSlowStatsDoesNotFailHealth(t *testing.T) {
	const roundTrip = 200 * time.Millisecond
	runWithMockClock(t, "amqp", func(f *fixture) {
		q := f.openWithDialer(func(ctx context.Context, t transport.Target) (transport.Conn, error) {
			conn, err := f.Dial(ctx, t)
			return latencyConn{conn, roundTrip}, err
		}, "")
		f.schedule(q, "", "a", time.Hour)
		start, duration := time.Now(), make(chan time.Duration)
		go func() {
			stats, err := q.Stats(f.ctx)
			assert.NoError(f, err)
			assert.Equal(f, 1, stats.Waiting)
			duration <- time.Since(start)
		}()
		time.Sleep(time.Second)
		require.NoError(f, q.Health(f.ctx))
		assert.Less(f, <-duration, 60*roundTrip, "TTL queues are counted concurrently")
	})
}
