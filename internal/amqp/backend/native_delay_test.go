package backend_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

func runWithNativeDelay(t *testing.T, test func(*fixture)) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		f.SetNativeDelay(true)
		test(f)
	})
}

// countInTTLQueues returns the number of messages in all TTL queues.
func (f *fixture) countInTTLQueues() (count int) {
	for _, name := range f.Queues() {
		if strings.HasPrefix(topology.ParseKind(name), "rung-") {
			count += f.Depth(name)
		}
	}
	return count
}

func (f *fixture) requireWaitingCount(q delayq.Delayer, expected int) {
	f.Helper()
	f.advanceBy(0)
	stats, err := q.Stats(f.ctx)
	require.NoError(f, err)
	require.Equal(f, expected, stats.Waiting)
}

// requireDeliveryAfter requires that body is delivered after exactly delay, and acknowledges it.
func (f *fixture) requireDeliveryAfterAnHour(q delayq.Delayer, body string) {
	f.Helper()
	f.advanceBy(time.Hour - 1)
	f.requireEmpty(q)
	f.advanceBy(1)
	require.NoError(f, f.requireDelivery(q, body).Ack(f.ctx))
}

// newDeclareHookDialer calls hook before each queue declaration, which an error from hook fails.
func newDeclareHookDialer(dial transport.Dialer, hook func(queue string) error) transport.Dialer {
	return func(ctx context.Context, t transport.Target) (transport.Conn, error) {
		conn, err := dial(ctx, t)
		return declareHookConn{conn, hook}, err
	}
}

type declareHookConn struct {
	transport.Conn
	hook func(queue string) error
}

type declareHookChannel struct {
	transport.Channel
	hook func(queue string) error
}

func (c declareHookConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	return declareHookChannel{ch, c.hook}, err
}

func (c declareHookChannel) QueueDeclare(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error) {
	if err := c.hook(name); err != nil {
		return amqp.Queue{}, err
	}
	return c.Channel.QueueDeclare(name, durable, autoDelete, exclusive, noWait, args)
}

func TestNativeDelayTakesSixBrokerQueues(t *testing.T) {
	runWithNativeDelay(t, func(f *fixture) {
		q := f.openHandle("&fixed=30m")
		for delay := time.Second; delay < delayq.MaxDelay; delay *= 2 {
			f.schedule(q, delay.String(), "keyed", delay)
			f.schedule(q, "", "unkeyed", delay)
		}
		assert.Len(f, f.Queues(), 6)
	})
}

func TestShortDelayIsNotOvertakenByLaterMessages(t *testing.T) {
	runWithNativeDelay(t, func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "", "later", 3*time.Second)
		f.schedule(q, "", "short", time.Second)
		f.advanceBy(3 * time.Second)
		stats, err := q.Stats(f.ctx) // OldestOverdue is that of the ready queue's first message
		require.NoError(f, err)
		assert.Equal(f, 2*time.Second, f.clock.Since(stats.OldestOverdue))
	})
}

func TestNativeDelayCanBeDisabled(t *testing.T) {
	runWithNativeDelay(t, func(f *fixture) {
		q := f.openHandle("&native_delay=false")
		f.schedule(q, "", "a", time.Hour)
		assert.Equal(f, 1, f.countInTTLQueues())
		f.requireWaitingCount(q, 1)
	})
}

func TestBrokerUpgradeEnablesNativeDelay(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		var probeCount atomic.Int64
		q := f.openWithDialer(newDeclareHookDialer(f.Dial, func(queue string) error {
			if strings.Contains(queue, topology.DelayProbeKind) {
				probeCount.Add(1)
			}
			return nil
		}), "")
		f.schedule(q, "", "now", 0)
		require.NoError(f, f.requireDelivery(q, "now").Ack(f.ctx))
		assert.Zero(f, probeCount.Load(), "only a delay needs the probe")
		f.schedule(q, "", "before", 2*time.Hour)
		f.Restart()
		f.waitForReconnect()
		f.schedule(q, "", "after the restart", 3*time.Hour)
		assert.EqualValues(f, 1, probeCount.Load())

		f.SetNativeDelay(true)
		f.Restart()
		f.waitForReconnect()
		f.requireWaitingCount(q, 2)
		f.schedule(q, "", "after the upgrade", time.Hour)
		assert.EqualValues(f, 2, probeCount.Load())
		assert.Equal(f, 2, f.countInTTLQueues())
		f.requireDeliveryAfterAnHour(q, "after the upgrade")
		f.requireDeliveryAfterAnHour(q, "before")
		f.requireWaitingCount(q, 1)
		f.requireDeliveryAfterAnHour(q, "after the restart")
	})
}

func TestWrongProbeResultFallsBackToTTLQueues(t *testing.T) {
	runWithNativeDelay(t, func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "", "probe", day)
		f.SetNativeDelay(false)
		f.schedule(q, "", "unkeyed", time.Hour)
		f.schedule(q, "k", "keyed", 2*time.Hour)
		require.Zero(f, f.countInTTLQueues())
		f.requireEmpty(q)
		f.advanceBy(0)
		assert.Equal(f, 2, f.countInTTLQueues())
		f.requireDeliveryAfterAnHour(q, "unkeyed")
		f.requireDeliveryAfterAnHour(q, "keyed")
	})
}

func TestRefusedProbeSelectsTTLQueues(t *testing.T) {
	runWithNativeDelay(t, func(f *fixture) {
		q := f.openWithDialer(newDeclareHookDialer(f.Dial, func(queue string) error {
			if strings.Contains(queue, topology.DelayProbeKind) {
				return &amqp.Error{Code: amqp.AccessRefused}
			}
			return nil
		}), "")
		f.schedule(q, "", "a", time.Hour)
		assert.Equal(f, 1, f.countInTTLQueues())
	})
}

type offsetClock struct {
	clock.Clock
	offset time.Duration
}

func (c offsetClock) Now() time.Time { return c.Clock.Now().Add(c.offset) }

func TestLaggingBrokerClockSelectsTTLQueues(t *testing.T) {
	for lag, expectedCount := range map[time.Duration]int{400 * time.Millisecond: 0, 600 * time.Millisecond: 1} {
		runWithNativeDelay(t, func(f *fixture) {
			q, err := delayq.Open(f.ctx, "amqp://sim/?queue=q", topology.WithDialer(f.Dial), delayq.WithClock(offsetClock{f.clock, lag}))
			require.NoError(f, err)
			defer func() { _ = q.Close() }()
			f.schedule(q, "", "a", time.Hour)
			assert.Equal(f, expectedCount, f.countInTTLQueues(), "lag %v", lag)
		})
	}
}

func TestProvisionedHandleProbesWithoutDeclaring(t *testing.T) {
	for hasNativeDelay, expectedCount := range map[bool]int{false: 3, true: 0} {
		runWithMockClock(t, "amqp", func(f *fixture) {
			f.SetNativeDelay(hasNativeDelay)
			spec, err := topology.ParseQueueSpec("amqp://sim/?queue=q")
			require.NoError(f, err)
			conn, err := f.Dial(f.ctx, transport.Target{})
			require.NoError(f, err)
			for _, objects := range []transport.Topology{spec.Core, spec.Lazy, spec.Streams} {
				require.NoError(f, transport.WithChannel(conn, objects.Declare))
			}
			dial := newDeclareHookDialer(f.Dial, func(queue string) error {
				f.Errorf("unexpected declaration of %q", queue)
				return nil
			})
			for range 3 { // the delayed message of one probe must not affect a later probe
				f.schedule(f.openWithDialer(dial, "&declare=false"), "", "a", time.Hour)
				f.advanceBy(45 * time.Second)
			}
			assert.Equal(f, expectedCount, f.countInTTLQueues())
		})
	}
}

func TestFullReadyQueueFallsBackToTTLQueues(t *testing.T) {
	runWithNativeDelay(t, func(f *fixture) {
		q := f.openHandle("")
		f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
			if p.Key == "ready" {
				return simbroker.Nack
			}
			return simbroker.Accept
		})
		f.schedule(q, "", "a", time.Hour)
		assert.Equal(f, 1, f.countInTTLQueues())
	})
}

func TestWaitingIsUnknownOnlyWhileAnUnkeyedMessageIsNativelyDelayed(t *testing.T) {
	runWithNativeDelay(t, func(f *fixture) {
		q, reader := f.openHandle(""), f.openHandle("&native_delay=false")
		f.schedule(q, "k", "keyed", day)
		f.schedule(q, "", "ready", 0)
		f.advanceBy(0)
		stats, err := reader.Stats(f.ctx)
		require.NoError(f, err)
		assert.Equal(f, []int{1, 1}, []int{stats.Waiting, stats.Ready})

		f.schedule(q, "", "unkeyed", time.Hour)
		f.requireWaitingCount(q, -1)
		f.advanceBy(time.Hour - time.Minute)
		f.requireWaitingCount(reader, -1)
		f.advanceBy(5 * time.Minute)
		f.requireWaitingCount(reader, 1)
	})
}

func TestNewTTLQueuesShareOneFlushBeforeAnyPublish(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		var mu sync.Mutex
		var events []string
		record := func(name string) {
			mu.Lock()
			defer mu.Unlock()
			kind, _, _ := strings.Cut(topology.ParseKind(name), "-")
			events = append(events, kind)
		}
		q := f.openWithDialer(newDeclareHookDialer(f.Dial, func(queue string) error {
			record(queue)
			time.Sleep(time.Millisecond)
			return nil
		}), "&native_delay=false")
		events = nil
		f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
			if strings.HasPrefix(p.Key, "rung-") {
				record(".publish.")
			}
			return simbroker.Accept
		})
		var msgs []delayq.Message
		for i := range 500 {
			msgs = append(msgs, delayq.Message{After: time.Duration(i+1) * 7 * time.Second, Body: fmt.Append(nil, i)})
		}
		require.NoError(f, q.Schedule(f.ctx, msgs...))
		assert.Equal(f, []string{"rung", "flush", "publish"}, slices.Compact(events))
	})
}

func TestTTLQueueIsFlushedUntilAHandleHasAnnouncedIt(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		countFlushes := func() int32 {
			var flushCount atomic.Int32
			q := f.openWithDialer(newDeclareHookDialer(f.Dial, func(queue string) error {
				if strings.HasPrefix(topology.ParseKind(queue), "flush") {
					flushCount.Add(1)
				}
				return nil
			}), "&native_delay=false")
			flushCount.Store(0)
			f.schedule(q, "", "body", 5*time.Second)
			f.advanceBy(0)
			return flushCount.Load()
		}
		var dropsAnnouncements atomic.Bool
		f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
			if dropsAnnouncements.Load() && strings.HasPrefix(p.Key, "control") {
				return simbroker.Nack
			}
			return simbroker.Accept
		})
		dropsAnnouncements.Store(true)
		assert.EqualValues(f, 1, countFlushes(), "the handle that creates the queue")
		dropsAnnouncements.Store(false)
		assert.EqualValues(f, 1, countFlushes(), "a handle that finds the queue, but no announcement")
		assert.Zero(f, countFlushes(), "a handle that finds both")
	})
}
