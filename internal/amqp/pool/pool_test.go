package pool_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/pool"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

const queueName = "q"

type fixture struct {
	*testing.T
	broker *simbroker.Broker
	pool   *pool.Pool
}

// runWithPool fails if test leaves a goroutine blocked or a broker connection open.
func runWithPool(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		broker := simbroker.New(clock.New())
		t.Cleanup(broker.Close)
		t.Cleanup(func() { assert.Zero(t, broker.Connections()) })
		test(&fixture{T: t, broker: broker, pool: pool.New(broker.Dial)})
	})
}

func (f *fixture) dialPool() transport.Conn {
	conn, err := f.pool.Dial(f.Context(), transport.Target{})
	require.NoError(f, err)
	f.Cleanup(conn.Abort)
	return conn
}

func (f *fixture) openChannel(conn transport.Conn) transport.Channel {
	ch, err := conn.Channel()
	require.NoError(f, err)
	_, err = ch.QueueDeclare(queueName, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
	require.NoError(f, err)
	return ch
}

func publishMessage(ch transport.Channel) error {
	return ch.Publish("", queueName, false, false, amqp.Publishing{})
}

// wrapConnections makes the pool dial through wrap.
func (f *fixture) wrapConnections(wrap func(transport.Conn) transport.Conn) {
	f.pool = pool.New(func(ctx context.Context, target transport.Target) (transport.Conn, error) {
		conn, err := f.broker.Dial(ctx, target)
		return wrap(conn), err
	})
}

func TestEndingOneUserRequeuesOnlyItsDeliveries(t *testing.T) {
	for name, endConn := range map[string]func(transport.Conn){"Abort": transport.Conn.Abort, "Close": func(c transport.Conn) { _ = c.Close() }} {
		t.Run(name, func(t *testing.T) {
			runWithPool(t, func(f *fixture) {
				first, second := f.dialPool(), f.dialPool()
				require.Equal(f, 1, f.broker.Connections())
				channels := []transport.Channel{f.openChannel(first), f.openChannel(second)}
				for _, ch := range channels {
					require.NoError(f, publishMessage(ch))
					_, ok, err := ch.Get(queueName, false)
					require.NoError(f, err)
					require.True(f, ok)
				}
				endConn(first)
				synctest.Wait()
				require.ErrorIs(f, publishMessage(channels[0]), amqp.ErrClosed)
				readyCount, err := transport.CountMessages(channels[1], queueName)
				require.NoError(f, err)
				require.Equal(f, 1, readyCount)

				endConn(second)
				require.Zero(f, f.broker.Connections())
			})
		})
	}
}

func TestAbortInterruptsCallsOnBlockedConnection(t *testing.T) {
	runWithPool(t, func(f *fixture) {
		conn, otherChannel := f.dialPool(), f.openChannel(f.dialPool())
		ch := f.openChannel(conn)
		deliveries, err := ch.Consume(queueName, "consumer", false, false, false, false, nil)
		require.NoError(f, err)
		confirms, closed := ch.NotifyPublish(make(chan amqp.Confirmation, 1)), ch.NotifyClose(make(chan *amqp.Error, 1))
		f.broker.SetAlarm(true)
		var callers sync.WaitGroup
		callers.Go(func() { assert.ErrorIs(f, publishMessage(ch), amqp.ErrClosed) })
		synctest.Wait()
		callers.Go(func() { assert.ErrorIs(f, conn.Close(), amqp.ErrClosed) })
		synctest.Wait()

		start := time.Now()
		conn.Abort()
		callers.Wait()
		require.Zero(f, <-deliveries)
		require.Zero(f, <-confirms)
		require.Equal(f, amqp.ErrClosed, <-closed)
		require.Zero(f, time.Since(start))

		f.broker.SetAlarm(false)
		synctest.Wait()
		state, err := otherChannel.QueueDeclarePassive(queueName, true, false, false, false, nil)
		require.NoError(f, err)
		require.Zero(f, state.Consumers, "the aborted user's channel has closed")
	})
}

func TestAlarmEvictsUserThatHasNotPublished(t *testing.T) {
	runWithPool(t, func(f *fixture) {
		publisher, declarer := f.openChannel(f.dialPool()), f.dialPool()
		f.broker.SetAlarm(true)
		var publishes sync.WaitGroup
		publishes.Go(func() { assert.NoError(f, publishMessage(publisher)) })
		synctest.Wait()

		_, err := declarer.Channel()
		require.ErrorIs(f, err, pool.ErrEvicted)
		f.openChannel(f.dialPool())
		require.Equal(f, 2, f.broker.Connections())
		f.broker.SetAlarm(false)
		publishes.Wait()
	})
}

type limitedConn struct{ transport.Conn }

func (limitedConn) ChannelLimit() int { return 24 }

func TestConcurrentDialsRespectChannelLimit(t *testing.T) {
	runWithPool(t, func(f *fixture) {
		f.wrapConnections(func(conn transport.Conn) transport.Conn {
			time.Sleep(time.Second)
			return limitedConn{conn}
		})
		var dials sync.WaitGroup
		for range 7 {
			dials.Go(func() { f.dialPool() })
		}
		dials.Wait()
		require.Equal(f, 4, f.broker.Connections())

		require.NoError(f, f.dialPool().Close())
		f.dialPool()
		require.Equal(f, 4, f.broker.Connections(), "Close frees a slot")
	})
}

// stalledConn opens no channel until it is aborted.
type stalledConn struct {
	transport.Conn
	aborted chan struct{}
}

func (c stalledConn) Abort() { close(c.aborted); c.Conn.Abort() }

func (c stalledConn) Channel() (transport.Channel, error) {
	<-c.aborted
	return nil, amqp.ErrClosed
}

func TestDialReplacesUnusableConnection(t *testing.T) {
	runWithPool(t, func(f *fixture) {
		var dialCount atomic.Int64
		f.wrapConnections(func(conn transport.Conn) transport.Conn {
			if dialCount.Add(1) == 1 {
				return stalledConn{conn, make(chan struct{})}
			}
			return conn
		})
		f.dialPool()
		start := time.Now()
		f.openChannel(f.dialPool())
		require.Equal(f, 5*time.Second, time.Since(start))

		f.broker.DropConnections()
		f.openChannel(f.dialPool())
		require.Equal(f, 5*time.Second, time.Since(start))
	})
}

func TestDialOutlivesCallerThatStartedIt(t *testing.T) {
	runWithPool(t, func(f *fixture) {
		errRefused := errors.New("refused")
		var dialCount atomic.Int64
		p := pool.New(func(ctx context.Context, _ transport.Target) (transport.Conn, error) {
			dialCount.Add(1)
			select {
			case <-time.After(time.Minute):
				return nil, errRefused
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		})
		dialWithTimeout := func(timeout time.Duration) error {
			ctx, cancel := context.WithTimeout(f.Context(), timeout)
			defer cancel()
			_, err := p.Dial(ctx, transport.Target{})
			return err
		}
		go func() { assert.ErrorIs(f, dialWithTimeout(time.Second), context.DeadlineExceeded) }()
		synctest.Wait()
		require.ErrorIs(f, dialWithTimeout(time.Hour), errRefused)
		require.EqualValues(f, 1, dialCount.Load())

		start := time.Now()
		require.ErrorIs(f, dialWithTimeout(time.Second), context.DeadlineExceeded)
		require.Equal(f, time.Second, time.Since(start), "the last caller cancels the dial")
	})
}
