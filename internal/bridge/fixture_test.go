package bridge

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
	_ "github.com/delayq/delayq/rabbit"
)

var discardLogs = delayq.WithLogger(slog.New(slog.DiscardHandler))

// fixture is a client of a simulated or real broker. It declares a direct exchange NAME.out and
// binds the queue NAME.out to it with the routing key "k".
type fixture struct {
	t    *testing.T
	ctx  context.Context
	dial transport.Dialer
	sim  *simbroker.Broker // nil on a real node
	cfg  Config
	// receiveTimeout is the maximum time to wait for a delivery.
	receiveTimeout time.Duration

	ch         transport.Channel
	confirms   chan amqp.Confirmation
	deliveries <-chan amqp.Delivery
}

func newFixture(ctx context.Context, t *testing.T, baseURL, name string) *fixture {
	return newFixtureWithDialer(ctx, t, transport.Dial, baseURL, name)
}

func newFixtureWithDialer(ctx context.Context, t *testing.T, dial transport.Dialer, baseURL, name string) *fixture {
	f := &fixture{t: t, ctx: ctx, dial: dial, receiveTimeout: time.Minute, cfg: Config{URL: baseURL + "?queue=" + name, Queue: name, From: name + ".in", To: name + ".out"}}
	f.connect()
	return f
}

// runSimulated runs f on a simulated broker with synctest's fake clock.
func runSimulated(t *testing.T, runCase func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		sim := simbroker.New(clock.New())
		t.Cleanup(sim.Close)
		f := newFixtureWithDialer(t.Context(), t, sim.Dial, "amqp://sim/", "q")
		f.sim, f.receiveTimeout = sim, 24*time.Hour
		runCase(t, f)
	})
}

func (f *fixture) connect() {
	conn, err := f.dial(f.ctx, transport.Target{URL: f.cfg.URL})
	require.NoError(f.t, err)
	f.t.Cleanup(conn.Abort)
	f.ch, err = conn.Channel()
	require.NoError(f.t, err)
	require.NoError(f.t, f.ch.Confirm(false))
	f.confirms = f.ch.NotifyPublish(make(chan amqp.Confirmation, 1))
	require.NoError(f.t, f.ch.ExchangeDeclare(f.cfg.To, "direct", true, false, false, false, nil))
	_, err = f.ch.QueueDeclare(f.cfg.To, true, false, false, false, nil)
	require.NoError(f.t, err)
	f.bindKey("k")
	f.deliveries, err = f.ch.Consume(f.cfg.To, "out", true, false, false, false, nil)
	require.NoError(f.t, err)
}

func (f *fixture) bindKey(key string) {
	require.NoError(f.t, f.ch.QueueBind(f.cfg.To, key, f.cfg.To, false, nil))
}

func (f *fixture) openBridge() *Bridge {
	b, err := Open(f.ctx, f.cfg, discardLogs, topology.WithDialer(f.dial))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, b.Close()) })
	return b
}

// runBridge runs b in a goroutine and returns a function that shuts it down.
func (f *fixture) runBridge(b *Bridge) (stop func()) {
	ctx, cancel := context.WithCancel(f.ctx)
	result := make(chan error)
	go func() { result <- b.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(f.t, <-result)
		assert.NoError(f.t, b.Close())
	})
	f.t.Cleanup(stop)
	if f.sim != nil {
		// The simulated broker has no exclusive queues, so the source connection reconnects once.
		time.Sleep(100 * time.Millisecond)
	}
	return stop
}

func (f *fixture) startBridge() (stop func()) { return f.runBridge(f.openBridge()) }

func (f *fixture) publish(exchange, key string, p amqp.Publishing) {
	require.NoError(f.t, f.ch.Publish(exchange, key, false, false, p))
	require.True(f.t, (<-f.confirms).Ack)
}

func (f *fixture) publishToSource(body string, headers amqp.Table) {
	f.publish(f.cfg.From, "k", amqp.Publishing{Body: []byte(body), Headers: headers})
}

func (f *fixture) requireDelivery() amqp.Delivery {
	f.t.Helper()
	select {
	case d, ok := <-f.deliveries:
		require.True(f.t, ok, "the consumer has lost its connection")
		return d
	case <-time.After(f.receiveTimeout):
		require.FailNow(f.t, "no delivery within receiveTimeout", "receiveTimeout=%v", f.receiveTimeout)
		panic("unreachable")
	}
}

// requireBody requires that the next delivery has the given body.
func (f *fixture) requireBody(body string) amqp.Delivery {
	f.t.Helper()
	d := f.requireDelivery()
	require.Equal(f.t, body, string(d.Body))
	return d
}

func (f *fixture) requireNoDelivery(d time.Duration) {
	f.t.Helper()
	select {
	case actual := <-f.deliveries:
		require.FailNow(f.t, "unexpected delivery", "%.40q", actual.Body)
	case <-time.After(d):
	}
}

// countDeliveries counts the deliveries of each body for the duration d.
func (f *fixture) countDeliveries(d time.Duration) map[string]int {
	actual, end := map[string]int{}, time.After(d)
	for {
		select {
		case m, ok := <-f.deliveries:
			require.True(f.t, ok, "the consumer has lost its connection")
			actual[string(m.Body)]++
		case <-end:
			return actual
		}
	}
}

// openQueue opens the bridge's delayq queue, as an operator would.
func (f *fixture) openQueue() delayq.Delayer {
	q, err := delayq.Open(f.ctx, f.cfg.URL, discardLogs, topology.WithDialer(f.dial))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, q.Close()) })
	return q
}

func (f *fixture) requireDeadLetter(q delayq.Delayer) *delayq.Delivery {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, f.receiveTimeout)
	defer cancel()
	d, err := q.Dead().Receive(ctx)
	require.NoError(f.t, err)
	return d
}

// newFullPublishing returns a message with every property and a header of every type.
func newFullPublishing(delay any) amqp.Publishing {
	return amqp.Publishing{
		ContentType: "application/octet-stream", ContentEncoding: "identity", DeliveryMode: amqp.Persistent, Priority: 3,
		CorrelationId: "\xff\x00", ReplyTo: "replies", Expiration: "600000", MessageId: "m-1",
		Timestamp: time.Unix(1_700_000_000, 0), Type: "order", UserId: "guest", AppId: "shop", Body: []byte("\x00body\xff"),
		Headers: amqp.Table{
			delayHeader: delay, "void": nil, "bool": true, "string": "订单\xfe", "bytes": []byte{0, 255}, "": "no name",
			"int8": int8(-8), "uint8": uint8(200), "int16": int16(-16), "uint16": uint16(60000),
			"int32": int32(-32), "uint32": uint32(4_000_000_000), "int64": int64(-1 << 63),
			"float32": float32(1.5), "float64": 2.0, "decimal": amqp.Decimal{Scale: 2, Value: 1999}, "time": time.Unix(0, 0),
			"array": []any{int8(1), "two", nil, []any{amqp.Table{"deep": []byte("x")}}},
			"table": amqp.Table{"inner": amqp.Table{"n": int16(1), "void": nil}},
		},
	}
}

func toPublishing(d amqp.Delivery) amqp.Publishing {
	return amqp.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId,
		Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
}
