package backend_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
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
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

const (
	day        = 24 * time.Hour
	readyQueue = "delayq1.ready-v2.q"
	keyStream  = "delayq1.keys-v2.q"
)

// fixture is a simulated broker on a mock clock. It tests this package's logic;
// integration/faulttest shows what real brokers do.
type fixture struct {
	*testing.T
	*simbroker.Broker
	clock  *clock.Mock
	ctx    context.Context
	scheme string
}

func runWithMockClock(t *testing.T, scheme string, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour) // on the synctest clock
		defer cancel()
		f := &fixture{T: t, clock: clock.NewMock(), ctx: ctx, scheme: scheme}
		f.clock.Set(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
		f.Broker = simbroker.New(f.clock, simbroker.WithPlugin())
		t.Cleanup(f.Close)
		test(f)
	})
}

func runOnBothWithMockClock(t *testing.T, test func(*fixture)) {
	for _, scheme := range []string{"amqp", "amqp+plugin"} {
		t.Run(scheme, func(t *testing.T) { runWithMockClock(t, scheme, test) })
	}
}

func (f *fixture) openHandle(params string) delayq.Delayer { return f.openWithDialer(f.Dial, params) }

func (f *fixture) openWithDialer(dial transport.Dialer, params string, opts ...delayq.Option) delayq.Delayer {
	opts = append(opts, topology.WithDialer(dial), delayq.WithClock(f.clock), delayq.WithLogger(slog.New(slog.DiscardHandler)))
	q, err := delayq.Open(f.ctx, f.scheme+"://sim/?queue=q"+params, opts...)
	require.NoError(f, err)
	f.Cleanup(func() { _ = q.Close() })
	return q
}

func (f *fixture) advanceBy(d time.Duration) {
	synctest.Wait()
	f.clock.Add(d)
	synctest.Wait()
}

// waitForReconnect advances the synctest clock past the reconnect backoff. A handle's first
// renewal can start at that same instant, and must finish before the test continues.
func (f *fixture) waitForReconnect() {
	time.Sleep(2 * time.Second)
	synctest.Wait()
}

func (f *fixture) schedule(q delayq.Delayer, key, body string, after time.Duration) {
	f.Helper()
	require.NoError(f, q.Schedule(f.ctx, delayq.Message{Key: key, Body: []byte(body), After: after}))
}

func (f *fixture) requireDelivery(from delayq.Receiver, body string) *delayq.Delivery {
	f.Helper()
	d, err := from.TryReceive(f.ctx)
	require.NoError(f, err, "waiting for %q", body)
	require.Equal(f, body, string(d.Body))
	return d
}

func (f *fixture) requireEmpty(from delayq.Receiver) {
	f.Helper()
	d, err := from.TryReceive(f.ctx)
	require.ErrorIs(f, err, delayq.ErrEmpty, "unexpected delivery %+v", d)
}

// startReceiver acknowledges every delivery of q in the background, and returns a function that
// returns the bodies received so far.
func (f *fixture) startReceiver(q delayq.Delayer) func() []string {
	var mu sync.Mutex
	var bodies []string
	go func() {
		for {
			d, err := q.Receive(f.ctx)
			if err != nil {
				return
			}
			mu.Lock()
			bodies = append(bodies, string(d.Body))
			mu.Unlock()
			_ = d.Ack(f.ctx)
		}
	}()
	return func() []string {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		return bodies
	}
}

// runOnChannel runs operation on a channel of a separate connection.
func (f *fixture) runOnChannel(operation func(transport.Channel) error) {
	conn, err := f.Dial(f.ctx, transport.Target{})
	require.NoError(f, err)
	defer conn.Close()
	require.NoError(f, transport.WithChannel(conn, operation))
}

// process is a handle that can be killed: its connections are aborted, and later dials fail.
type process struct {
	delayq.Delayer
	// step, if set, runs before and after everything that the process sends.
	step func()

	mu    sync.Mutex
	conns []transport.Conn
	dead  bool
}

var errKilled = errors.New("the process was killed")

func (f *fixture) startProcess(step func(*process), opts ...delayq.Option) *process {
	p := &process{step: func() {}}
	ready := make(chan struct{})
	if step != nil {
		p.step = func() {
			select {
			case <-ready:
				step(p)
			default:
			}
		}
	}
	p.Delayer = f.openWithDialer(func(ctx context.Context, t transport.Target) (transport.Conn, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.dead {
			return nil, errKilled
		}
		conn, err := f.Dial(ctx, t)
		if err != nil {
			return nil, err
		}
		p.conns = append(p.conns, conn)
		return killableConn{conn, p}, nil
	}, "", opts...)
	close(ready)
	return p
}

func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dead = true
	for _, conn := range p.conns {
		conn.Abort()
	}
}

func (p *process) isKilled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dead
}

func (p *process) sendWithSteps(send func() error) error {
	p.step()
	defer p.step()
	return send()
}

type killableConn struct {
	transport.Conn
	p *process
}

func (c killableConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	return killableChannel{ch, c.p}, err
}

type killableChannel struct {
	transport.Channel
	p *process
}

func (c killableChannel) Publish(exchange, key string, mandatory, immediate bool, msg amqp.Publishing) error {
	return c.p.sendWithSteps(func() error { return c.Channel.Publish(exchange, key, mandatory, immediate, msg) })
}

func (c killableChannel) Ack(tag uint64, multiple bool) error {
	return c.p.sendWithSteps(func() error { return c.Channel.Ack(tag, multiple) })
}
