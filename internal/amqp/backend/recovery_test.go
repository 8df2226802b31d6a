package backend_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/simbroker"
)

// maxRecoveryLateness is how late a recovered message may be while a receiver runs.
const maxRecoveryLateness = 7 * time.Second

// recoveryFixture schedules messages of a kind that is recovered.
type recoveryFixture struct {
	*synctestFixture
	isKeyed bool

	mu sync.Mutex
	// published holds every publish of a message, in order.
	published [][]byte
}

func runOnRecoveredKinds(t *testing.T, test func(*recoveryFixture)) {
	for _, kind := range []string{"amqp keyed", "amqp+plugin keyed", "amqp+plugin unkeyed"} {
		t.Run(kind, func(t *testing.T) {
			scheme, keyKind, _ := strings.Cut(kind, " ")
			runWithSynctestClock(t, scheme, func(base *synctestFixture) {
				f := &recoveryFixture{synctestFixture: base, isKeyed: keyKind == "keyed"}
				f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
					f.mu.Lock()
					defer f.mu.Unlock()
					if p.ContentType == wire.ContentType && p.Key != "keys" && p.Key != "control" {
						f.published = append(f.published, p.Body)
					}
					return simbroker.Accept
				})
				test(f)
			})
		})
	}
}

func (f *recoveryFixture) open() delayq.Delayer { return f.openWithRetries(f.Dial, "") }

func (f *recoveryFixture) listPublished() [][]byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.published)
}

func (f *recoveryFixture) scheduleNumbered(q delayq.Delayer, first, count int, after time.Duration) (bodies []string) {
	for i := range count {
		key, body := "", strconv.Itoa(first+i)
		if f.isKeyed {
			key = body
		}
		f.schedule(q, key, body, after)
		bodies = append(bodies, body)
	}
	return bodies
}

// loseMessages schedules count messages, and removes them from the broker just before they are due.
func (f *recoveryFixture) loseMessages(count int) (bodies []string) {
	q := f.open()
	bodies = f.scheduleNumbered(q, 0, count, 10*time.Second)
	require.NoError(f, q.Close())
	time.Sleep(10*time.Second - 100*time.Millisecond)
	require.Equal(f, count, f.Depth(readyQueue))
	f.DeleteQueue(readyQueue)
	time.Sleep(100 * time.Millisecond)
	return bodies
}

func TestMissingMessagesAreRecoveredOnceAndTheirLateOriginalsDropped(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		expected := f.loseMessages(50)
		originals := f.listPublished()
		first, second := f.open(), f.open()
		receivedFirst, receivedSecond := f.startReceiver(first), f.startReceiver(second)
		time.Sleep(maxRecoveryLateness)
		require.ElementsMatch(f, expected, slices.Concat(receivedFirst(), receivedSecond()))

		time.Sleep(time.Hour)
		f.requireStats(first, 0, 0)
		require.NoError(f, first.Close())
		require.NoError(f, second.Close())
		for _, body := range originals {
			f.runOnChannel(func(ch transport.Channel) error {
				return ch.Publish(readyQueue, "", false, false, amqp.Publishing{Body: body})
			})
		}
		q := f.open()
		f.requireEmpty(q)
		f.requireStats(q, 0, 0)
	})
}

func TestLateOriginalIsDroppedWhileTheKeyStreamIsSlow(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		expected := f.loseMessages(1)
		original, first := f.listPublished()[0], f.open()
		received := f.startReceiver(first)
		time.Sleep(maxRecoveryLateness)
		require.Equal(f, expected, received())
		require.NoError(f, first.Close())

		f.runOnChannel(func(ch transport.Channel) error {
			return ch.Publish(readyQueue, "", false, false, amqp.Publishing{Body: original})
		})
		received = f.startReceiver(f.openWithRetries(func(ctx context.Context, target transport.Target) (transport.Conn, error) {
			conn, err := f.Dial(ctx, target)
			return laggingConn{conn}, err
		}, ""))
		time.Sleep(time.Minute)
		require.Empty(f, received())
		require.Zero(f, f.Depth(readyQueue))
	})
}

func TestRecoveredMessageKeepsItsIdentity(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		f.loseMessages(1)
		original, err := wire.Decode(f.listPublished()[0])
		require.NoError(f, err)
		assert.Equal(f, original.ToJob(), f.requireDeliveryWithin(f.open(), maxRecoveryLateness).Job)
	})
}

func (f *recoveryFixture) requireDeliveryWithin(q delayq.Delayer, timeout time.Duration) *delayq.Delivery {
	d, err := q.Receive(f.newTimeoutContext(timeout))
	require.NoError(f, err)
	return d
}

func TestLostRetryIsRecovered(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		q := f.open()
		f.scheduleNumbered(q, 0, 1, 2*time.Second)
		require.NoError(f, f.requireDeliveryWithin(q, time.Minute).Retry(f.ctx, 10*time.Second))
		require.NoError(f, q.Close())
		time.Sleep(10 * time.Second)
		f.DeleteQueue(readyQueue)
		q = f.open()
		d := f.requireDeliveryWithin(q, maxRecoveryLateness)
		assert.Equal(f, 2, d.Attempt)
		require.NoError(f, d.Ack(f.ctx))
		received := f.startReceiver(q)
		time.Sleep(time.Minute)
		assert.Empty(f, received())
	})
}

func TestCancelledMessageIsNotRecovered(t *testing.T) {
	for _, cancelDelay := range []time.Duration{0, 4 * time.Second} { // before and after it is suspected
		runWithSynctestClock(t, "amqp", func(base *synctestFixture) {
			f := &recoveryFixture{synctestFixture: base, isKeyed: true}
			f.loseMessages(2)
			received := f.startReceiver(f.open())
			time.Sleep(cancelDelay)
			require.NoError(f, f.open().Cancel(f.ctx, "0"))
			time.Sleep(time.Minute)
			assert.Equal(f, []string{"1"}, received())
		})
	}
}

func TestHandleThatExitsWhenNothingIsDueRecovers(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		f.loseMessages(1)
		time.Sleep(time.Minute)
		f.requireDelivery(f.open(), "0")
	})
}

func TestShortLivedReceiversRecover(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		expected, actual := f.loseMessages(3), []string(nil)
		for range 12 {
			q := f.open()
			received := f.startReceiver(q)
			time.Sleep(time.Second)
			actual = append(actual, received()...)
			require.NoError(f, q.Close())
		}
		assert.Equal(f, expected, actual)
	})
}

func TestSlowHandlerCausesNoRecovery(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		slow := f.open()
		f.scheduleNumbered(slow, 0, 1, 2*time.Second)
		d := f.requireDeliveryWithin(slow, time.Minute)
		received := f.startReceiver(f.open())
		time.Sleep(10 * time.Minute)
		start := time.Now()
		f.requireEmpty(f.open())
		assert.LessOrEqual(f, time.Since(start), time.Second, "TryReceive waits only for the answer")
		require.NoError(f, d.Ack(f.ctx))
		time.Sleep(time.Minute)
		assert.Empty(f, received())
		assert.Len(f, f.listPublished(), 1)
	})
}

// receiveSlowly has each handle take count messages, one each second.
func (f *recoveryFixture) receiveSlowly(count int, handles ...delayq.Delayer) (bodies []string) {
	for range count {
		for _, q := range handles {
			d := f.requireDeliveryWithin(q, time.Minute)
			bodies = append(bodies, string(d.Body))
			require.NoError(f, d.Ack(f.ctx))
		}
		time.Sleep(time.Second)
	}
	return bodies
}

func TestBacklogCausesNoDuplicate(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		first, second := f.open(), f.open()
		expected := f.scheduleNumbered(first, 0, 120, 2*time.Second)
		assert.ElementsMatch(f, expected, f.receiveSlowly(60, first, second))
		time.Sleep(time.Minute)
		f.requireEmpty(first)
		assert.Equal(f, len(expected), f.countPublishedTokens())
	})
}

func TestBacklogAfterAReconnectCausesNoRecovery(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		q := f.openWithRetries(f.Dial, "&max_unacked=16")
		expected := f.scheduleNumbered(q, 0, 60, 2*time.Second)
		received := f.receiveSlowly(10, q)
		f.DropConnections()
		f.waitForReconnect()
		assert.ElementsMatch(f, expected, append(received, f.receiveSlowly(50, q)...))
		assert.Equal(f, len(expected), f.countPublishedTokens())
	})
}

func TestRepeatedReleasesCauseNoRecovery(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		f.scheduleNumbered(f.open(), 0, 40, 2*time.Second)
		q := f.openWithRetries(f.Dial, "&max_unacked=16")
		for range 600 {
			require.NoError(f, f.requireDeliveryWithin(q, time.Minute).Release(f.ctx))
			time.Sleep(50 * time.Millisecond)
		}
		assert.Equal(f, 40, f.countPublishedTokens())
	})
}

func (f *recoveryFixture) countPublishedTokens() int {
	tokens := map[wire.Token]bool{}
	for _, body := range f.listPublished() { // a receiver may return a message as a copy
		e, err := wire.Decode(body)
		require.NoError(f, err)
		tokens[e.Token] = true
	}
	return len(tokens)
}

func TestMessageIsRecoveredBehindAPermanentBacklog(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		f.loseMessages(1)
		q := f.open()
		f.scheduleNumbered(q, 1, 10, 0)
		var received []string
		for i := range 90 {
			f.scheduleNumbered(q, 100+i, 1, 0)
			received = append(received, f.receiveSlowly(1, q)...)
		}
		assert.Contains(f, received, "0")
	})
}

func TestOverdueUnkeyedMessagesAreDeliveredInAnAlarm(t *testing.T) {
	runWithSynctestClock(t, "amqp+plugin", func(base *synctestFixture) {
		f := &recoveryFixture{synctestFixture: base}
		q := f.open()
		expected := f.scheduleNumbered(q, 0, 100, 2*time.Second)
		time.Sleep(time.Minute)
		f.SetAlarm(true)
		received := f.startReceiver(q)
		time.Sleep(2 * time.Second)
		assert.Equal(f, expected, received())
		assert.Zero(f, f.Depth(readyQueue))
		f.SetAlarm(false)
		time.Sleep(time.Minute)
		assert.Equal(f, expected, received())
	})
}

// newSlowStreamDialer delivers nothing from the key stream before readyTime, like a stream that a booting broker still scans.
func (f *fixture) newSlowStreamDialer(readyTime *atomic.Int64) transport.Dialer {
	return f.newConsumeDialer(func(queue string, consume func() (<-chan amqp.Delivery, error)) (<-chan amqp.Delivery, error) {
		in, err := consume()
		if err != nil || queue != keyStream {
			return in, err
		}
		out := make(chan amqp.Delivery, 1024)
		go func() {
			defer close(out)
			time.Sleep(time.Until(time.Unix(0, readyTime.Load())))
			for d := range in {
				out <- d
			}
		}()
		return out, nil
	})
}

func TestRecoveryResumesAfterASlowStreamStart(t *testing.T) {
	runOnRecoveredKinds(t, func(f *recoveryFixture) {
		const startDuration = 20 * time.Second
		var readyTime atomic.Int64
		q := f.openWithRetries(f.newSlowStreamDialer(&readyTime), "")
		received := f.startReceiver(q)
		expected := f.scheduleNumbered(q, 0, 3, 2*time.Second)
		time.Sleep(5 * time.Second)
		expected = append(expected, f.scheduleNumbered(q, 3, 3, 10*time.Second)...)
		f.SetDown(true)
		f.DropConnections()
		time.Sleep(15 * time.Second)
		f.DeleteQueue(readyQueue)
		readyTime.Store(time.Now().Add(startDuration).UnixNano())
		f.SetDown(false)
		time.Sleep(startDuration + maxRecoveryLateness)
		assert.Equal(f, expected, received())
	})
}
