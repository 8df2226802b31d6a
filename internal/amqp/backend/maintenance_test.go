package backend_test

import (
	"context"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/simbroker"
)

const controlStream = "delayq1.control-v2.q"

// renewalRecorder is a dialer that records the time of each basic.get.
type renewalRecorder struct {
	broker *simbroker.Broker
	// controlLag hides claims younger than this from readers, as a lagging stream replica does.
	controlLag time.Duration

	mu       sync.Mutex
	getTimes map[string][]time.Time // by queue
}

func newRenewalRecorder(broker *simbroker.Broker, controlLag time.Duration) *renewalRecorder {
	return &renewalRecorder{broker: broker, controlLag: controlLag, getTimes: map[string][]time.Time{}}
}

func (r *renewalRecorder) dial(ctx context.Context, target transport.Target) (transport.Conn, error) {
	conn, err := r.broker.Dial(ctx, target)
	return recordingConn{conn, r}, err
}

func (r *renewalRecorder) copyGetTimes() map[string][]time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.getTimes)
}

type recordingConn struct {
	transport.Conn
	recorder *renewalRecorder
}

type recordingChannel struct {
	transport.Channel
	recorder *renewalRecorder
}

func (c recordingConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	return recordingChannel{ch, c.recorder}, err
}

func (ch recordingChannel) Get(queue string, autoAck bool) (amqp.Delivery, bool, error) {
	ch.recorder.mu.Lock()
	ch.recorder.getTimes[queue] = append(ch.recorder.getTimes[queue], time.Now())
	ch.recorder.mu.Unlock()
	return ch.Channel.Get(queue, autoAck)
}

func (ch recordingChannel) Consume(queue, tag string, autoAck, exclusive, noLocal, noWait bool, args amqp.Table) (<-chan amqp.Delivery, error) {
	in, err := ch.Channel.Consume(queue, tag, autoAck, exclusive, noLocal, noWait, args)
	if err != nil || ch.recorder.controlLag == 0 || queue != controlStream {
		return in, err
	}
	out := make(chan amqp.Delivery, 5000)
	go func() {
		defer close(out)
		for d := range in {
			if record, _ := wire.DecodeControlRecord(d.Body); time.Since(time.UnixMilli(record.Claim.Time)) >= ch.recorder.controlLag {
				out <- d
			}
		}
	}()
	return out, nil
}

func TestRenewalDuringAnAlarmCreatesNoDuplicate(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		f.schedule(f.openWithRetries(f.Dial, ""), "", "a", 0)
		f.SetAlarm(true)
		time.Sleep(time.Minute)
		f.SetAlarm(false)
		time.Sleep(time.Second)
		assert.Equal(f, 1, f.Depth(readyQueue))
	})
}

func TestRenewalKeepsTheOrderOfALargeBacklog(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		expected := f.scheduleNumbers(f.openWithRetries(f.Dial, ""), 5000)
		time.Sleep(5 * time.Minute)
		received := f.startReceiver(f.openWithRetries(f.Dial, ""))
		time.Sleep(time.Minute)
		assert.Equal(f, expected, received())
	})
}

func TestTTLQueuesOfAProvisionedHandleAreRenewedByOtherHandles(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		spec, err := topology.ParseQueueSpec("amqp://sim/?queue=q")
		require.NoError(f, err)
		for _, objects := range []transport.Topology{spec.Core, spec.Lazy, spec.Streams} {
			f.runOnChannel(objects.Declare)
		}
		recorder, start := newRenewalRecorder(f.Broker, 0), time.Now()
		f.schedule(f.openWithRetries(recorder.dial, "&declare=false"), "", "a", 5*time.Hour)
		f.openWithRetries(recorder.dial, "")
		time.Sleep(20 * time.Minute)
		checkedCount := 0
		for _, queue := range spec.Lazy.Queues {
			if f.Depth(queue.Name) == 0 {
				continue
			}
			checkedCount++
			previous := start
			for _, getTime := range recorder.copyGetTimes()[queue.Name] {
				assert.Less(f, getTime.Sub(previous), 45*time.Second, "interval between renewals of %s", queue.Name)
				previous = getTime
			}
			assert.Less(f, time.Since(previous), 45*time.Second, "time since the last renewal of %s", queue.Name)
		}
		assert.Equal(f, 1, checkedCount, "TTL queues that contain the message")
	})
}

func TestRenewalAndRestoreWorkOnALaggingReplica(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		recorder := newRenewalRecorder(f.Broker, 5*time.Millisecond)
		q := f.openWithRetries(recorder.dial, "")
		expected := f.scheduleNumbers(q, 3)
		f.evictAll(readyQueue)
		received := f.startReceiver(q)
		time.Sleep(5 * time.Minute)
		assert.Equal(f, expected, received())
		assert.NotEmpty(f, recorder.copyGetTimes()[deadQueue])
	})
}

func TestOpenHandleRedeclaresDeletedStreams(t *testing.T) {
	for _, name := range []string{controlStream, overflowStream} {
		t.Run(name, func(t *testing.T) {
			runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
				q := f.openWithRetries(f.Dial, "")
				f.DeleteQueue(name)
				f.DropConnections()
				f.waitForReconnect()
				expected := f.scheduleNumbers(q, 3)
				f.evictAll(readyQueue)
				received := f.startReceiver(q)
				time.Sleep(30 * time.Minute)
				assert.Equal(f, expected, received())
			})
		})
	}
}

func TestTryReceiveReturnsTheConnectionLimitError(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		q := f.openWithRetries(func(ctx context.Context, target transport.Target) (transport.Conn, error) {
			if strings.HasSuffix(target.Name, "inspect") {
				return nil, &amqp.Error{Code: amqp.NotAllowed, Reason: "connection limit (2) is reached"}
			}
			return f.Dial(ctx, target)
		}, "")
		_, err := q.TryReceive(f.newTimeoutContext(time.Minute))
		require.ErrorContains(f, err, "connection limit")
		assert.NotErrorIs(f, err, context.DeadlineExceeded)
	})
}

func TestPartlyRejectedRestorePageCreatesNoDuplicate(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		q := f.openWithRetries(f.Dial, "")
		expected := f.scheduleNumbers(q, 4)
		f.evictAll(readyQueue)
		start := time.Now()
		f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
			if e, err := wire.Decode(p.Body); err == nil && string(e.Body) == "0" && time.Since(start) < 14*time.Second {
				return simbroker.Nack
			}
			return simbroker.Accept
		})
		ctx := f.newTimeoutContext(10 * time.Second)
		var received []string
		for d, err := q.Receive(ctx); err == nil; d, err = q.Receive(ctx) {
			received = append(received, string(d.Body))
			require.NoError(f, d.Ack(f.ctx))
		}
		time.Sleep(10 * time.Second)
		receivedLater := f.startReceiver(f.openWithRetries(f.Dial, ""))
		time.Sleep(time.Minute)
		assert.ElementsMatch(f, expected, append(received, receivedLater()...))
	})
}
