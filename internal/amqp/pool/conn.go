package pool

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// alarmPollInterval is how often a call that waits for the broker checks for an alarm.
const alarmPollInterval = 100 * time.Millisecond

// ErrEvicted ends a connection that has published nothing, when it waits for a broker connection
// that an alarm has blocked because of another user's publish. A new Dial avoids that connection.
var ErrEvicted = &amqp.Error{Code: amqp.ConnectionForced, Reason: "an alarm has blocked the shared connection"}

// virtualConn is one user's channels on a broker connection.
//
// A call on a broker connection can be interrupted only by closing the socket. So each call runs
// in a goroutine of its own, which the caller abandons when the virtualConn ends.
type virtualConn struct {
	transport.Conn
	// ctx ends with the virtualConn. Its cause is an *amqp.Error.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// leavePool reports whether this was the last user.
	leavePool    func() bool
	hasPublished atomic.Bool

	// mu orders the start of a goroutine against the end of ctx.
	mu sync.Mutex
	// channelOwners has one goroutine for each open channel. released is closed when all have returned.
	channelOwners     sync.WaitGroup
	released, aborted chan struct{}
	abortOnce         sync.Once
}

func newVirtualConn(conn transport.Conn, removeUser func() (wasLast bool), releaseSlot func()) *virtualConn {
	c := &virtualConn{Conn: conn, leavePool: sync.OnceValue(removeUser), released: make(chan struct{}), aborted: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	context.AfterFunc(c.ctx, func() {
		c.channelOwners.Wait()
		releaseSlot()
		close(c.released)
	})
	return c
}

// Channel opens a channel, which closes when c ends.
func (c *virtualConn) Channel() (transport.Channel, error) {
	opened := make(chan callResult[transport.Channel], 1)
	c.startGoroutine(&c.channelOwners, func() {
		raw, err := c.Conn.Channel()
		if err != nil {
			opened <- callResult[transport.Channel]{err: err}
			return
		}
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		ch := &virtualChannel{raw: raw, conn: c, ctx: ctx}
		closed := raw.NotifyClose(make(chan *amqp.Error, 1))
		opened <- callResult[transport.Channel]{value: ch}
		select {
		case <-closed: //nolint:errcheck // the user's own NotifyClose reports the cause
		case <-ctx.Done():
			// A channel.close between the frames of a publish, or before the reply to
			// another method, is a protocol error that closes the broker connection.
			ch.calls.Wait()
			_ = raw.Close()
		}
	})
	return awaitResult(c, opened)
}

// ChannelLimit returns the user's share of channel_max, which Channel does not enforce.
func (c *virtualConn) ChannelLimit() int { return getChannelShare(c.Conn) }

// Close closes the channels, and then the broker connection if it has no other user.
func (c *virtualConn) Close() error {
	c.endCalls(amqp.ErrClosed)
	select {
	case <-c.released:
	case <-c.aborted:
		return amqp.ErrClosed
	}
	if c.leavePool() {
		return c.Conn.Close()
	}
	return nil
}

// Abort fails every call at once. If the broker connection has another user, the channels close
// in the background, as soon as the broker answers.
func (c *virtualConn) Abort() { c.abortWithCause(amqp.ErrClosed) }

func (c *virtualConn) abortWithCause(cause *amqp.Error) {
	c.endCalls(cause)
	c.abortOnce.Do(func() {
		close(c.aborted)
		if c.leavePool() {
			c.Conn.Abort()
		}
	})
}

func (c *virtualConn) endCalls(cause *amqp.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancel(cause)
}

// probe makes a round trip to the broker. It ends c if ctx ends or probeTimeout passes first.
func (c *virtualConn) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { c.endCalls(amqp.ErrClosed) })
	ch, err := c.Channel()
	if err == nil {
		err = ch.Close()
	}
	if !stop() {
		return ctx.Err()
	}
	return err
}

// startGoroutine runs f in group, unless c has ended.
func (c *virtualConn) startGoroutine(group *sync.WaitGroup, f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		group.Go(f)
	}
}

type callResult[T any] struct {
	value T
	err   error
}

// awaitResult returns the result of a call, or the cause with which c ends first.
func awaitResult[T any](c *virtualConn, result <-chan callResult[T]) (zero T, _ error) {
	for {
		var alarmPoll <-chan time.Time
		if !c.hasPublished.Load() {
			alarmPoll = time.After(alarmPollInterval)
		}
		select {
		case r := <-result:
			return r.value, r.err
		case <-c.ctx.Done():
			return zero, context.Cause(c.ctx)
		case <-alarmPoll:
			if c.Blocked() && !c.hasPublished.Load() {
				c.abortWithCause(ErrEvicted)
			}
		}
	}
}
