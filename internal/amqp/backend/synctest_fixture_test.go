package backend_test

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

// strictlyIncreasingClock never returns the same time twice, like a real clock.
type strictlyIncreasingClock struct {
	clock.Clock
	readCount atomic.Int64
}

func (c *strictlyIncreasingClock) Now() time.Time {
	return c.Clock.Now().Add(time.Duration(c.readCount.Add(1)))
}

// synctestFixture is a fixture on the synctest clock, so that broker calls can have latency. Use
// time.Sleep, not advanceBy.
type synctestFixture struct {
	*fixture
	handleClock clock.Clock
}

func runWithSynctestClock(t *testing.T, scheme string, test func(*synctestFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &synctestFixture{fixture: &fixture{T: t, ctx: t.Context(), scheme: scheme}, handleClock: &strictlyIncreasingClock{Clock: clock.New()}}
		f.Broker = simbroker.New(clock.New(), simbroker.WithPlugin())
		t.Cleanup(f.Close)
		test(f)
	})
}

func (f *synctestFixture) openWithRetries(dial transport.Dialer, params string) delayq.Delayer {
	var q delayq.Delayer
	err := errKilled
	for attempt := 0; err != nil && attempt < 5; attempt++ { // a fault may hit Open itself
		q, err = delayq.Open(f.ctx, f.scheme+"://sim/?queue=q"+params, topology.WithDialer(dial),
			delayq.WithClock(f.handleClock), delayq.WithLogger(slog.New(slog.DiscardHandler)))
	}
	require.NoError(f, err)
	f.Cleanup(func() { _ = q.Close() })
	return q
}

func (f *fixture) newTimeoutContext(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.ctx, d)
	f.Cleanup(cancel)
	return ctx
}

// newSlowDeclareDialer calls delay before each queue declaration, with its name and a channel that Abort closes.
func newSlowDeclareDialer(dial transport.Dialer, delay func(queue string, aborted <-chan struct{})) transport.Dialer {
	return func(ctx context.Context, t transport.Target) (transport.Conn, error) {
		conn, err := dial(ctx, t)
		aborted := make(chan struct{})
		return slowConn{conn, func(queue string) { delay(queue, aborted) }, sync.OnceFunc(func() { close(aborted) })}, err
	}
}

type slowConn struct {
	transport.Conn
	delay func(queue string)
	abort func()
}

func (c slowConn) Abort() { c.abort(); c.Conn.Abort() }

func (c slowConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	return slowChannel{ch, c.delay}, err
}

type slowChannel struct {
	transport.Channel
	delay func(queue string)
}

func (c slowChannel) QueueDeclare(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error) {
	c.delay(name)
	return c.Channel.QueueDeclare(name, durable, autoDelete, exclusive, noWait, args)
}

// laggingConn reads the key stream 100 ms late.
type laggingConn struct{ transport.Conn }

func (c laggingConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	return laggingChannel{ch}, err
}

type laggingChannel struct{ transport.Channel }

func (c laggingChannel) Consume(queue, tag string, autoAck, exclusive, noLocal, noWait bool, args amqp.Table) (<-chan amqp.Delivery, error) {
	in, err := c.Channel.Consume(queue, tag, autoAck, exclusive, noLocal, noWait, args)
	if err != nil || queue != keyStream {
		return in, err
	}
	out := make(chan amqp.Delivery, 64)
	go func() {
		defer close(out)
		for d := range in {
			time.Sleep(100 * time.Millisecond)
			out <- d
		}
	}()
	return out, nil
}
