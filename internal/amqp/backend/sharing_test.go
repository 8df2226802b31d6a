package backend_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/pool"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// roleCount is the number of connections of a handle that uses every feature.
const roleCount = 6

// newSharingOpener returns a function that opens handles as one process does.
func (f *fixture) newSharingOpener(dial transport.Dialer) func(query string) delayq.Delayer {
	connections := pool.New(dial)
	return func(query string) delayq.Delayer {
		q, err := delayq.Open(f.ctx, f.scheme+"://sim/?"+query, topology.WithDialer(dial), delayq.WithExtension(connections),
			delayq.WithClock(f.clock), delayq.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(f, err)
		f.Cleanup(func() { _ = q.Close() })
		return q
	}
}

func (f *fixture) useEveryRole(handles ...delayq.Delayer) {
	for _, q := range handles {
		f.schedule(q, "key", "keyed", 0)
		require.NoError(f, f.requireDelivery(q, "keyed").DeadLetter(f.ctx, "test"))
		require.NoError(f, f.requireDelivery(q.Dead(), "keyed").Ack(f.ctx))
		_, err := q.Stats(f.ctx)
		require.NoError(f, err)
	}
	synctest.Wait()
}

func openHandles(open func(query string) delayq.Delayer, count int, params string) (handles []delayq.Delayer) {
	for index := range count {
		handles = append(handles, open(fmt.Sprintf("queue=q%d%s", index, params)))
	}
	return handles
}

func TestHandlesShareConnections(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		handles := openHandles(f.newSharingOpener(f.Dial), 20, "")
		f.useEveryRole(handles...)
		require.Equal(f, roleCount, f.Connections())

		f.Restart()
		f.waitForReconnect()
		f.useEveryRole(handles...)
		require.Equal(f, roleCount, f.Connections())

		f.schedule(handles[0], "", "unsettled", 0)
		unsettled := f.requireDelivery(handles[0], "unsettled")
		for _, q := range handles[1:] {
			require.NoError(f, q.Close())
		}
		require.NoError(f, unsettled.Ack(f.ctx))
		require.NoError(f, handles[0].Close())
		require.Zero(f, f.Connections())
	})
}

func TestAlarmBlocksNoConsumerOnSharedConnections(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		open := f.newSharingOpener(f.Dial)
		handles := openHandles(open, 20, "")
		f.useEveryRole(handles...)
		for _, q := range handles {
			f.schedule(q, "", "before", 0)
		}
		f.SetAlarm(true)
		results := make(chan error, len(handles))
		for _, q := range handles[1:] {
			go func() {
				results <- q.Schedule(f.ctx, delayq.Message{Body: []byte("during")}, delayq.Message{Key: "key", After: day})
			}()
		}
		require.ErrorContains(f, handles[0].Schedule(f.newTimeoutContext(time.Second), delayq.Message{After: day}), "alarm")
		start := time.Now()
		require.NoError(f, handles[0].Close())
		handles[0] = open("queue=q0")
		for _, q := range handles {
			require.NoError(f, f.requireDelivery(q, "before").Ack(f.ctx))
		}
		require.Less(f, time.Since(start), time.Second)
		require.Empty(f, results)
		require.LessOrEqual(f, f.Connections(), 8)

		f.SetAlarm(false)
		for range handles[1:] {
			require.NoError(f, <-results)
		}
		for _, q := range handles[1:] {
			require.NoError(f, f.requireDelivery(q, "during").Ack(f.ctx))
			f.requireEmpty(q)
		}
	})
}

func TestOpenCompletesWhenAnotherHandleBlocksSharedConnection(t *testing.T) {
	for _, blockedQueue := range []string{"delayq1.ready-v2.late", "delayq1.overflow-v2.late"} {
		runWithMockClock(t, "amqp", func(f *fixture) {
			var producer delayq.Delayer
			var isBlocked atomic.Bool
			open := f.newSharingOpener(f.newQueueHookDialer(func(_ *queueHookConn, queue string) error {
				if queue == blockedQueue && !isBlocked.Swap(true) {
					f.SetAlarm(true)
					_ = producer.Schedule(f.newTimeoutContext(time.Millisecond), delayq.Message{})
				}
				return nil
			}))
			producer = open("queue=producer")
			start := time.Now()
			f.requireEmpty(open("queue=late"))
			require.True(f, isBlocked.Load())
			require.Less(f, time.Since(start), time.Second)
			require.Contains(f, f.Queues(), blockedQueue)
		})
	}
}

func TestConnectionCountByParameters(t *testing.T) {
	const handleCount, publishingRoleCount = 3, 2
	for params, expectedCount := range map[string]int{
		"&share=false":     handleCount * roleCount,
		"&max_unacked=100": publishingRoleCount + handleCount*(roleCount-publishingRoleCount),
	} {
		runWithMockClock(t, "amqp", func(f *fixture) {
			f.useEveryRole(openHandles(f.newSharingOpener(f.Dial), handleCount, params)...)
			require.Equal(f, expectedCount, f.Connections(), params)
		})
	}
	runWithMockClock(t, "amqp", func(f *fixture) {
		open := f.newSharingOpener(f.Dial)
		f.useEveryRole(open("queue=a&heartbeat=5"), open("queue=b&heartbeat=6"))
		require.Equal(f, 2*roleCount, f.Connections())
	})
}

func TestNewHandleJoinsConnectionsAfterFailover(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		open := f.newSharingOpener(f.Dial)
		first := open("queue=a&addr=second,third")
		f.useEveryRole(first)
		f.DropConnections()
		f.waitForReconnect()
		f.useEveryRole(first, open("queue=b&addr=second,third"))
		require.Equal(f, roleCount, f.Connections())
	})
}

func TestFailingHandleDoesNotKeepDisruptingOthers(t *testing.T) {
	for name, test := range map[string]struct {
		err                     *amqp.Error
		expectedRedeliveryCount int
	}{
		"channel_exception":    {&amqp.Error{Code: amqp.NotFound, Server: true, Recover: true}, 0},
		"connection_exception": {&amqp.Error{Code: amqp.InternalError, Server: true}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			runWithMockClock(t, "amqp", func(f *fixture) {
				var failureCount atomic.Int64
				open := f.newSharingOpener(f.newQueueHookDialer(func(conn *queueHookConn, queue string) error {
					if !strings.HasSuffix(queue, ".failing") || !conn.isReceiver {
						return nil
					}
					time.Sleep(time.Second) // lets the other handle reconnect first
					if failureCount.Add(1); !test.err.Recover {
						conn.exception.Store(test.err)
						conn.Abort()
					}
					return test.err
				}))
				healthy := open("queue=healthy")
				f.schedule(healthy, "", "unsettled", 0)
				f.requireDelivery(healthy, "unsettled")
				f.startReceiver(open("queue=failing"))

				redeliveryCount := 0
				for ctx := f.newTimeoutContext(time.Minute); ctx.Err() == nil; {
					if _, err := healthy.Receive(ctx); err == nil {
						redeliveryCount++
					}
				}
				require.Greater(f, failureCount.Load(), int64(20))
				require.Equal(f, test.expectedRedeliveryCount, redeliveryCount)
				require.Zero(f, f.Depth("delayq1.quarantine-v2.healthy"))
			})
		})
	}
}

// newQueueHookDialer calls hook before each Consume, which fails with its error, and before each
// QueueDeclare outside the receiving connection.
func (f *fixture) newQueueHookDialer(hook func(conn *queueHookConn, queue string) error) transport.Dialer {
	return func(ctx context.Context, target transport.Target) (transport.Conn, error) {
		conn, err := f.Dial(ctx, target)
		return &queueHookConn{Conn: conn, hook: hook, isReceiver: strings.HasSuffix(target.Name, " receive")}, err
	}
}

type queueHookConn struct {
	transport.Conn
	hook       func(conn *queueHookConn, queue string) error
	isReceiver bool
	// exception, if set, replaces the cause that NotifyClose reports.
	exception atomic.Pointer[amqp.Error]
}

func (c *queueHookConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	return queueHookChannel{ch, c}, err
}

type queueHookChannel struct {
	transport.Channel
	conn *queueHookConn
}

func (ch queueHookChannel) QueueDeclare(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error) {
	if !ch.conn.isReceiver {
		_ = ch.conn.hook(ch.conn, name)
	}
	return ch.Channel.QueueDeclare(name, durable, autoDelete, exclusive, noWait, args)
}

func (ch queueHookChannel) Consume(queue, tag string, autoAck, exclusive, noLocal, noWait bool, args amqp.Table) (<-chan amqp.Delivery, error) {
	if err := ch.conn.hook(ch.conn, queue); err != nil {
		return nil, err
	}
	return ch.Channel.Consume(queue, tag, autoAck, exclusive, noLocal, noWait, args)
}

func (ch queueHookChannel) NotifyClose(c chan *amqp.Error) chan *amqp.Error {
	closed := ch.Channel.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		defer close(c)
		if cause := <-closed; cause != nil {
			c <- cmp.Or(ch.conn.exception.Load(), cause)
		}
	}()
	return c
}

func TestConnectionsThatReconnectTogetherShareOneDeclaration(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		var declarationCount atomic.Int64
		q := f.openWithRetries(newSlowDeclareDialer(f.Dial, func(queue string, _ <-chan struct{}) {
			if queue == readyQueue {
				declarationCount.Add(1)
			}
		}), "")
		received := f.startReceiver(q)
		f.schedule(q, "key", "before", 0)
		time.Sleep(time.Minute)

		declarationCount.Store(0)
		f.DeleteQueue(readyQueue)
		f.DropConnections()
		time.Sleep(time.Minute)
		f.schedule(q, "key", "after", 0)
		time.Sleep(time.Second)
		require.Equal(f, []string{"before", "after"}, received())
		require.EqualValues(f, 1, declarationCount.Load())
	})
}
