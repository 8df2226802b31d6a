package backend_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

// These tests assert the time bounds of docs/reference/faults.md on the synctest clock. That
// clock advances only while every goroutine is blocked, so it measures the client's
// timers and not the machine. The benchmarks in integration/faulttest measure real time.

const (
	maxCloseTime  = 4 * time.Second
	maxResumeTime = 3 * time.Second
	// clockTolerance covers the 1 ns that each read adds to the fixture's clock.
	clockTolerance = time.Millisecond
)

func runOnBothWithSynctestClock(t *testing.T, test func(*synctestFixture)) {
	for _, scheme := range []string{"amqp", "amqp+plugin"} {
		t.Run(scheme, func(t *testing.T) { runWithSynctestClock(t, scheme, test) })
	}
}

// scheduleNumbered schedules messageCount messages whose bodies are their indexes.
// The first keyedCount of them have a key.
func (f *synctestFixture) scheduleNumbered(q delayq.Delayer, messageCount, keyedCount int, delay time.Duration) {
	f.Helper()
	messages := make([]delayq.Message, messageCount)
	for i := range messages {
		messages[i] = delayq.Message{After: delay, Body: []byte(strconv.Itoa(i))}
		if i < keyedCount {
			messages[i].Key = "key-" + strconv.Itoa(i)
		}
	}
	require.NoError(f, q.Schedule(f.ctx, messages...))
}

// requireDeliveriesWithin acknowledges messageCount distinct messages before the timeout, and returns their maximum lateness.
func (f *synctestFixture) requireDeliveriesWithin(q delayq.Receiver, messageCount int, timeout time.Duration) (maxLateness time.Duration) {
	f.Helper()
	ctx := f.newTimeoutContext(timeout)
	for received := map[delayq.ID]bool{}; len(received) < messageCount; {
		d, err := q.Receive(ctx)
		require.NoError(f, err, "received %d of %d messages in %v", len(received), messageCount, timeout)
		if !received[d.ID] {
			received[d.ID], maxLateness = true, max(maxLateness, time.Since(d.Due))
		}
		require.NoError(f, d.Ack(ctx))
	}
	return maxLateness
}

func (f *synctestFixture) assertCloseTime(q delayq.Delayer) {
	f.Helper()
	start := time.Now()
	require.NoError(f, q.Close())
	assert.LessOrEqual(f, time.Since(start), maxCloseTime, "duration of Close")
}

type callsByName map[string]func(context.Context) error

// assertDeadlinesMet requires that each call fails, no later than its deadline of 1 s.
func (f *synctestFixture) assertDeadlinesMet(calls callsByName) {
	f.Helper()
	for name, call := range calls {
		start := time.Now()
		require.Error(f, call(f.newTimeoutContext(time.Second)), name)
		assert.LessOrEqual(f, time.Since(start), time.Second, "duration of %s", name)
	}
}

func (f *synctestFixture) assertPublishDeadlinesMet(q delayq.Delayer) {
	f.Helper()
	f.assertDeadlinesMet(callsByName{
		"Schedule":       func(ctx context.Context) error { return q.Schedule(ctx, delayq.Message{After: time.Hour}) },
		"keyed Schedule": func(ctx context.Context) error { return q.Schedule(ctx, delayq.Message{Key: "k", After: time.Hour}) },
		"Cancel":         func(ctx context.Context) error { return q.Cancel(ctx, "unknown") },
	})
	// The broker reports an alarm only to a connection that has published.
	f.assertDeadlinesMet(callsByName{"Health": q.Health})
}

// freezableDialer can make the broker stop reading from every connection without reporting an alarm.
type freezableDialer struct {
	fixture *synctestFixture

	mu       sync.Mutex
	frozen   bool
	channels []transport.Channel // one for each connection
}

type unreportedAlarmConn struct{ transport.Conn }

func (unreportedAlarmConn) Blocked() bool { return false }

func (d *freezableDialer) dial(ctx context.Context, target transport.Target) (transport.Conn, error) {
	d.mu.Lock()
	if d.frozen {
		d.mu.Unlock()
		<-ctx.Done()
		return nil, ctx.Err()
	}
	defer d.mu.Unlock()
	conn, err := d.fixture.Dial(ctx, target)
	if err != nil {
		return nil, err
	}
	ch, err := conn.Channel()
	d.channels = append(d.channels, ch)
	return unreportedAlarmConn{conn}, err
}

// freeze publishes on each connection during an alarm, which blocks all its later calls.
func (d *freezableDialer) freeze() {
	// A blocked ack would hold a mutex that Close waits for, and the synctest clock
	// does not advance while a goroutine waits for a mutex.
	synctest.Wait()
	d.fixture.SetAlarm(true)
	d.mu.Lock()
	d.frozen = true
	for _, ch := range d.channels {
		go func() { _ = ch.Publish("", "unroutable", false, false, amqp.Publishing{}) }()
	}
	d.mu.Unlock()
	synctest.Wait()
}

func (f *synctestFixture) tryOpen(ctx context.Context, dial transport.Dialer) error {
	q, err := delayq.Open(ctx, f.scheme+"://sim/?queue=q", delayq.WithLogger(slog.New(slog.DiscardHandler)), topology.WithDialer(dial))
	if err != nil {
		return err
	}
	return q.Close()
}

func TestDeadlinesWithAFrozenBroker(t *testing.T) {
	runOnBothWithSynctestClock(t, func(f *synctestFixture) {
		dialer := &freezableDialer{fixture: f}
		q := f.openWithRetries(dialer.dial, "")
		f.scheduleNumbered(q, 1, 1, 0)
		d, err := q.Receive(f.newTimeoutContext(time.Second))
		require.NoError(f, err)
		_, err = q.Stats(f.ctx)
		require.NoError(f, err)

		dialer.freeze()
		f.assertPublishDeadlinesMet(q)
		f.assertDeadlinesMet(callsByName{
			"Retry":      func(ctx context.Context) error { return d.Retry(ctx, time.Hour) },
			"Receive":    func(ctx context.Context) error { _, err := q.Receive(ctx); return err },
			"TryReceive": func(ctx context.Context) error { _, err := q.TryReceive(ctx); return err },
			"Stats":      func(ctx context.Context) error { _, err := q.Stats(ctx); return err },
			"Open":       func(ctx context.Context) error { return f.tryOpen(ctx, dialer.dial) },
		})
		f.assertCloseTime(q)
	})
}

func TestDeadlinesAndDrainTimeDuringAnAlarm(t *testing.T) {
	runOnBothWithSynctestClock(t, func(f *synctestFixture) {
		const keyedCount, unkeyedCount = 10, 1000
		q := f.openWithRetries(f.Dial, "")
		f.scheduleNumbered(q, keyedCount+unkeyedCount/2, keyedCount, 0)
		f.scheduleNumbered(q, unkeyedCount/2, 0, 2*time.Second)

		f.SetAlarm(true)
		f.assertPublishDeadlinesMet(q)
		f.assertCloseTime(q)
		receiver := f.openWithRetries(f.Dial, "")
		f.requireDeliveriesWithin(receiver, unkeyedCount, 3*time.Second)
		f.SetAlarm(false)
		f.requireDeliveriesWithin(receiver, keyedCount, maxResumeTime)
	})
}

func TestCloseTimeWithBlockedCallers(t *testing.T) {
	runOnBothWithSynctestClock(t, func(f *synctestFixture) {
		dialer := &freezableDialer{fixture: f}
		q := f.openWithRetries(dialer.dial, "")
		f.scheduleNumbered(q, 1, 1, 0)
		f.requireDeliveriesWithin(q, 1, time.Second)
		dialer.freeze()
		var callers sync.WaitGroup
		for i := range 64 {
			callers.Go(func() {
				assert.ErrorIs(f, q.Schedule(f.ctx, delayq.Message{Key: []string{"", "k"}[i%2]}), delayq.ErrClosed)
			})
		}
		synctest.Wait()
		start := time.Now()
		require.NoError(f, q.Close())
		callers.Wait()
		assert.LessOrEqual(f, time.Since(start), maxCloseTime, "time until Close and every Schedule returned")
	})
}

// The long outages bring the reconnect backoff to its maximum.
func TestResumeTimeAfterAnOutage(t *testing.T) {
	runOnBothWithSynctestClock(t, func(f *synctestFixture) {
		q := f.openWithRetries(f.Dial, "")
		f.scheduleNumbered(q, 1, 1, 0)
		f.requireDeliveriesWithin(q, 1, time.Second)
		for _, downtime := range []time.Duration{3 * time.Second, time.Minute, 10 * time.Minute} {
			f.scheduleNumbered(q, 100, 50, 3*time.Second)
			f.SetDown(true)
			f.DropConnections()
			time.Sleep(downtime)
			f.SetDown(false)
			f.requireDeliveriesWithin(q, 100, maxResumeTime)
		}
	})
}

func TestOpenDoesNotWaitAfterARefusal(t *testing.T) {
	runWithSynctestClock(t, "amqp+plugin", func(f *synctestFixture) {
		withoutPlugin := simbroker.New(f.handleClock)
		defer withoutPlugin.Close()
		f.runOnChannel(func(ch transport.Channel) error {
			_, err := ch.QueueDeclare(readyQueue, true, false, false, false, amqp.Table{"x-queue-type": "classic"})
			return err
		})
		failWith := func(err error) transport.Dialer {
			return func(context.Context, transport.Target) (transport.Conn, error) { return nil, err }
		}
		for expectedText, dial := range map[string]transport.Dialer{
			"user name and password":            failWith(amqp.ErrCredentials),
			"add_vhost":                         failWith(amqp.ErrVhost),
			"delete it":                         f.Dial,
			"rabbitmq_delayed_message_exchange": withoutPlugin.Dial,
		} {
			start := time.Now()
			require.ErrorContains(f, f.tryOpen(f.newTimeoutContext(time.Minute), dial), expectedText)
			assert.Zero(f, time.Since(start), "duration of the Open that failed with %q", expectedText)
		}
	})
}

func TestLatenessAfterTheReadyQueueIsDeleted(t *testing.T) {
	runOnBothWithSynctestClock(t, func(f *synctestFixture) {
		q := f.openWithRetries(f.Dial, "")
		f.scheduleNumbered(q, 1, 0, 0)
		f.requireDeliveriesWithin(q, 1, time.Second)
		f.scheduleNumbered(q, 100, 50, 15*time.Second)
		f.DeleteQueue(readyQueue)
		f.scheduleNumbered(q, 1, 0, time.Second)
		assert.LessOrEqual(f, f.requireDeliveriesWithin(q, 101, time.Minute), clockTolerance)
	})
}

func TestLatenessAfterATTLQueueIsDeleted(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		const delay = 9250 * time.Millisecond
		producer, receiver := f.openWithRetries(f.Dial, "&fixed=9250ms"), f.openWithRetries(f.Dial, "&fixed=9250ms")
		queuesBefore := f.Queues()
		f.scheduleNumbered(producer, 1, 0, delay)
		ttlQueues := slices.DeleteFunc(f.Queues(), func(name string) bool { return slices.Contains(queuesBefore, name) })
		require.Len(f, ttlQueues, 1)
		f.DeleteQueue(ttlQueues[0])
		f.scheduleNumbered(producer, 100, 50, delay)
		assert.LessOrEqual(f, f.requireDeliveriesWithin(receiver, 100, time.Minute), clockTolerance)
	})
}

func TestLatenessAfterSwitchingFromPluginToRabbit(t *testing.T) {
	runWithSynctestClock(t, "amqp+plugin", func(f *synctestFixture) {
		producer := f.openWithRetries(f.Dial, "")
		f.scheduleNumbered(producer, 10, 5, 8*time.Second)
		require.NoError(f, producer.Close())
		f.scheme = "amqp"
		assert.LessOrEqual(f, f.requireDeliveriesWithin(f.openWithRetries(f.Dial, ""), 10, time.Minute), clockTolerance)
	})
}

func TestBacklogTimeWithStaggeredWorkers(t *testing.T) {
	const workerCount, messageCount, handlerTime, startInterval = 4, 2000, 20 * time.Millisecond, time.Second
	const idealTime = (messageCount*handlerTime + (0+1+2+3)*startInterval) / workerCount
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		f.scheduleNumbered(f.openWithRetries(f.Dial, ""), messageCount, 0, 0)
		ctx := f.newTimeoutContext(idealTime * 5 / 4)
		var handledCount atomic.Int64
		worker := delayq.Worker{Concurrency: 1, Handler: func(context.Context, delayq.Job) error {
			time.Sleep(handlerTime)
			if ctx.Err() == nil {
				handledCount.Add(1)
			}
			return nil
		}}
		var workers sync.WaitGroup
		for range workerCount {
			q := f.openWithRetries(f.Dial, "")
			workers.Go(func() { assert.NoError(f, worker.Run(ctx, q)) })
			time.Sleep(startInterval)
		}
		workers.Wait()
		assert.EqualValues(f, messageCount, handledCount.Load(), "messages handled in 1.25 times %v", idealTime)
	})
}

func TestRequeueTimeOfAnIdleReceiver(t *testing.T) {
	runOnBothWithSynctestClock(t, func(f *synctestFixture) {
		idle, active := f.openWithRetries(f.Dial, ""), f.openWithRetries(f.Dial, "")
		f.scheduleNumbered(active, 1001, 500, 3*time.Second)
		// The idle receiver is the only consumer when the messages arrive, so it prefetches them.
		f.requireDeliveriesWithin(idle, 1, time.Minute)
		f.requireDeliveriesWithin(active, 1000, 2*time.Second)
	})
}
