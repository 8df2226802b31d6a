package simbroker_test

import (
	"fmt"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
	"github.com/delayq/delayq/internal/testnode"
)

const (
	shortDelay   = 300 * time.Millisecond // a delay that elapses during a test
	shortDelayMS = int64(shortDelay / time.Millisecond)
	hourMS       = int64(time.Hour / time.Millisecond) // a delay that never elapses on a real node
)

// behaviours are test cases by name. Each runs unchanged on the simulator and on a real node.
type behaviours map[string]func(*fixture)

func listStockBehaviours() behaviours {
	all := behaviours{}
	for _, group := range []behaviours{routingCases, declarationCases, expiryCases, naiveDelayCases, consumerCases, streamCases} {
		maps.Copy(all, group)
	}
	return all
}

func TestBehaviourSimulated(t *testing.T) {
	run := func(cases behaviours, opts ...simbroker.Option) {
		for name, behaviour := range cases {
			t.Run(name, func(t *testing.T) {
				runSimulated(t, func(f *fixture, _ *simbroker.Broker) { behaviour(f) }, opts...)
			})
		}
	}
	run(listStockBehaviours())
	run(restartCases)
	run(noNativeDelayBehaviours)
	run(nativeDelayBehaviours, simbroker.WithNativeDelay())
	run(pluginBehaviours, simbroker.WithPlugin())
}

func TestBehaviourReal(t *testing.T) {
	// The default dead-letter retry interval of 180 s is too long for a test.
	node := testnode.Start(t, testnode.WithAdvancedConfig("[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 1000}]}]."))
	runReal(t, node, listStockBehaviours())
	if testnode.HasNativeDelay(node.Version()) {
		runReal(t, node, nativeDelayBehaviours)
	} else {
		runReal(t, node, noNativeDelayBehaviours)
	}
	runReal(t, node, restartCases)
}

func TestBehaviourRealPlugin(t *testing.T) {
	runReal(t, testnode.Start(t, testnode.WithPlugin()), pluginBehaviours)
}

// runReal runs all cases at once. They mostly wait, so t.Parallel's limit would only slow them.
func runReal(t *testing.T, node *testnode.Node, cases behaviours) {
	var running sync.WaitGroup
	for name, behaviour := range cases {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				f := &fixture{T: t, clk: clock.New(), sleep: time.Sleep, dialer: transport.Dial, url: node.URL()}
				f.restart = func() { require.NoError(t, node.Restart()) }
				f.connect()
				behaviour(f)
			})
		})
	}
	running.Wait()
}

func runSimulated(t *testing.T, operation func(*fixture, *simbroker.Broker), opts ...simbroker.Option) {
	synctest.Test(t, func(t *testing.T) {
		clk := clock.NewMock()
		sim := simbroker.New(clk, opts...)
		t.Cleanup(sim.Close)
		f := &fixture{T: t, clk: clk, sleep: clk.Add, dialer: sim.Dial, restart: sim.Restart}
		f.connect()
		operation(f, sim)
	})
}

// fixture is a client of either broker. Its helpers fail the test on any error.
type fixture struct {
	*testing.T
	clk     clock.Clock
	sleep   func(time.Duration)
	restart func()
	dialer  transport.Dialer
	url     string

	conn     transport.Conn
	ch       transport.Channel // in confirm mode
	confirms chan amqp.Confirmation
	returns  chan amqp.Return
}

func (f *fixture) requireNoError(err error) {
	f.Helper()
	require.NoError(f, err)
}

func (f *fixture) connect() {
	conn, err := f.dialer(f.Context(), transport.Target{URL: f.url})
	f.requireNoError(err)
	f.Cleanup(conn.Abort)
	f.conn = conn
	f.ch = f.openChannel()
	f.requireNoError(f.ch.Confirm(false))
	f.confirms = f.ch.NotifyPublish(make(chan amqp.Confirmation, 100))
	f.returns = f.ch.NotifyReturn(make(chan amqp.Return, 100))
}

func (f *fixture) openChannel() transport.Channel {
	ch, err := f.conn.Channel()
	f.requireNoError(err)
	return ch
}

// isVersionBelow reports whether the broker's version is below major.minor. The simulator follows 4.2.
func (f *fixture) isVersionBelow(major, minor int) bool {
	var actualMajor, actualMinor int
	_, err := fmt.Sscanf(f.conn.Version(), "%d.%d", &actualMajor, &actualMinor)
	f.requireNoError(err)
	return actualMajor < major || actualMajor == major && actualMinor < minor
}

// qualifyName prefixes suffix with the test name, so that tests can share a node.
func (f *fixture) qualifyName(suffix string) string { return f.Name() + "/" + suffix }

func (f *fixture) declareExchange(suffix, kind string, args amqp.Table) string {
	f.Helper()
	f.requireNoError(f.ch.ExchangeDeclare(f.qualifyName(suffix), kind, true, false, false, false, args))
	return f.qualifyName(suffix)
}

func (f *fixture) declareQueue(suffix, kind string, args ...amqp.Table) string {
	f.Helper()
	all := amqp.Table{"x-queue-type": kind}
	for _, group := range args {
		maps.Copy(all, group)
	}
	_, err := f.ch.QueueDeclare(f.qualifyName(suffix), true, false, false, false, all)
	f.requireNoError(err)
	return f.qualifyName(suffix)
}

// declareBoundQueue declares a classic queue and binds it.
func (f *fixture) declareBoundQueue(suffix, exchange, key string) string {
	f.Helper()
	q := f.declareQueue(suffix, classic)
	f.requireNoError(f.ch.QueueBind(q, key, exchange, false, nil))
	return q
}

const (
	classic = amqp.QueueTypeClassic
	quorum  = amqp.QueueTypeQuorum
	stream  = amqp.QueueTypeStream
)

var atLeastOnce = amqp.Table{"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}

func newTTLArgs(ms int64) amqp.Table { return amqp.Table{"x-message-ttl": ms} }

func newDeadLetterArgs(queue string) amqp.Table {
	return amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
}

func newMessage(body string) amqp.Publishing {
	return amqp.Publishing{Body: []byte(body), DeliveryMode: amqp.Persistent}
}

// publish waits for the confirm, and reports whether the message was routed.
func (f *fixture) publish(exchange, key string, msg amqp.Publishing) bool {
	f.Helper()
	f.requireNoError(f.ch.Publish(exchange, key, true, false, msg))
	require.True(f, requireNext(f, f.confirms).Ack)
	select {
	case returned := <-f.returns:
		require.EqualValues(f, amqp.NoRoute, returned.ReplyCode)
		require.Equal(f, msg.Body, returned.Body)
		return false
	default:
		return true
	}
}

func (f *fixture) publishBodies(queue string, bodies ...string) {
	f.Helper()
	for _, body := range bodies {
		require.True(f, f.publish("", queue, newMessage(body)))
	}
}

func (f *fixture) waitUntil(description string, done func() bool) {
	f.Helper()
	for deadline := f.clk.Now().Add(20 * time.Second); !done(); f.sleep(5 * time.Millisecond) {
		require.True(f, f.clk.Now().Before(deadline), "timed out waiting for %s", description)
	}
}

func receiveValue[T any](f *fixture, c <-chan T) (v T, open bool) {
	f.Helper()
	f.waitUntil(fmt.Sprintf("a %T", v), func() bool {
		select {
		case v, open = <-c:
			return true
		case <-time.After(5 * time.Millisecond):
			return false
		}
	})
	return v, open
}

func requireNext[T any](f *fixture, c <-chan T) T {
	f.Helper()
	v, open := receiveValue(f, c)
	require.True(f, open, "the Go channel is closed")
	return v
}

func requireClosed[T any](f *fixture, c <-chan T) {
	f.Helper()
	v, open := receiveValue(f, c)
	require.False(f, open, "unexpected value: %v", v)
}

// requireMessage waits for the first message of queue, and leaves it unacknowledged.
func (f *fixture) requireMessage(queue string) (d amqp.Delivery) {
	f.Helper()
	f.waitUntil("a message in "+queue, func() bool {
		actual, ok, err := f.ch.Get(queue, false)
		f.requireNoError(err)
		d = actual
		return ok
	})
	return d
}

// requireContents requires that queue contains exactly bodies, in order, and acknowledges them.
func (f *fixture) requireContents(queue string, bodies ...string) {
	f.Helper()
	var actual []string
	for range bodies {
		d := f.requireMessage(queue)
		actual = append(actual, string(d.Body))
		f.requireNoError(d.Ack(false))
	}
	require.Equal(f, bodies, actual, queue)
	d, more, err := f.ch.Get(queue, true)
	f.requireNoError(err)
	require.False(f, more, "%s also holds %q", queue, d.Body)
}

func (f *fixture) waitForMessageCount(queue string, expected int) {
	f.Helper()
	f.waitUntil(fmt.Sprint(expected, " ready in ", queue), func() bool {
		n, err := transport.CountMessages(f.ch, queue)
		f.requireNoError(err)
		return n == expected
	})
}

func (f *fixture) consume(ch transport.Channel, queue, tag string, prefetch int, args amqp.Table) <-chan amqp.Delivery {
	f.Helper()
	f.requireNoError(ch.Qos(prefetch, 0, false))
	deliveries, err := ch.Consume(queue, tag, false, false, false, false, args)
	f.requireNoError(err)
	return deliveries
}

// requireDeliveries requires that the next deliveries have the given bodies, in order.
func (f *fixture) requireDeliveries(deliveries <-chan amqp.Delivery, bodies ...string) []amqp.Delivery {
	f.Helper()
	var actual []amqp.Delivery
	for _, body := range bodies {
		d := requireNext(f, deliveries)
		require.Equal(f, body, string(d.Body))
		actual = append(actual, d)
	}
	return actual
}

func (f *fixture) requireNoDelivery(deliveries <-chan amqp.Delivery) {
	f.Helper()
	f.sleep(shortDelay)
	select {
	case d := <-deliveries:
		f.Fatalf("unexpected delivery %q", d.Body)
	default:
	}
}

// requireChannelException requires that operation fails with an exception that closes only its channel.
func (f *fixture) requireChannelException(code int, operation func(transport.Channel) error) {
	f.Helper()
	ch := f.openChannel()
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	err := operation(ch)
	require.True(f, transport.HasCode(err, code), "expected code %d, actual error %v", code, err)
	cause := requireNext(f, closes)
	require.Equal(f, code, cause.Code)
	require.True(f, cause.Server && cause.Recover)
	requireClosed(f, closes)
	require.ErrorIs(f, ch.Qos(1, 0, false), amqp.ErrClosed)
	f.requireNoError(ch.Close())
	f.requireNoError(f.openChannel().Close())
}

func (f *fixture) hasQueue(queue string) bool {
	f.Helper()
	err := transport.WithChannel(f.conn, func(ch transport.Channel) error {
		_, err := transport.CountMessages(ch, queue)
		return err
	})
	require.True(f, err == nil || transport.HasCode(err, amqp.NotFound), "unexpected value: %v", err)
	return err == nil
}
