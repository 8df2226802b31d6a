package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// defaultDialTimeout is short so that failover from an unreachable node is fast.
const defaultDialTimeout = 5 * time.Second

// MinChannels is the lowest channel_max with which a handle can work.
const MinChannels = 4

// Dial connects to a real broker.
func Dial(ctx context.Context, t Target) (Conn, error) {
	uri, err := amqp.ParseURI(t.URL)
	if err != nil {
		return nil, errors.New("malformed AMQP URL") // the parse error would contain the password
	}
	timeout := cmp.Or(time.Duration(uri.ConnectionTimeout)*time.Millisecond, defaultDialTimeout)
	dialCtx, cancel := context.WithTimeoutCause(ctx, timeout, errors.New("no answer within"+timeout.String()))
	defer cancel()

	c := &conn{}
	stopAbortOnCancel := func() bool { return true }
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName(t.Name)
	c.Connection, err = amqp.DialConfig(t.URL, amqp.Config{
		TLSClientConfig: t.TLS.Clone(),
		Properties:      properties,
		Dial: func(network, addr string) (net.Conn, error) {
			raw, err := (&net.Dialer{}).DialContext(dialCtx, network, addr)
			if err != nil {
				return nil, err
			}
			c.socket = newCoalescer(raw)
			stopAbortOnCancel = context.AfterFunc(dialCtx, c.Abort)
			return c.socket, nil
		},
	})
	if !stopAbortOnCancel() {
		err = context.Cause(dialCtx)
	}
	if err == nil && c.Config.ChannelMax < MinChannels {
		err = fmt.Errorf("channel_max=%d is too low: %w", c.Config.ChannelMax, amqp.ErrChannelMax)
	}
	if err != nil {
		if c.socket != nil {
			c.Abort()
		}
		return nil, err
	}
	alarms := c.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() {
		for alarm := range alarms {
			c.blocked.Store(alarm.Active)
		}
	}()
	return c, nil
}

type conn struct {
	*amqp.Connection
	socket  net.Conn
	blocked atomic.Bool
}

func (c *conn) Channel() (Channel, error) {
	// Most channels are open for one operation, so one that is in use is soon free.
	const retryDelay, timeout = 5 * time.Millisecond, 5 * time.Second
	for start := time.Now(); ; time.Sleep(retryDelay) {
		ch, err := c.Connection.Channel()
		switch {
		case err == nil:
			return &channel{Channel: ch}, nil
		case !errors.Is(err, amqp.ErrChannelMax):
			return nil, err
		case time.Since(start) > timeout:
			return nil, fmt.Errorf("channel_max=%d is too low: %w", c.Config.ChannelMax, err)
		}
	}
}

func (c *conn) Version() string {
	version, _ := c.Properties["version"].(string)
	return version
}

func (c *conn) Blocked() bool { return c.blocked.Load() }

func (c *conn) Abort() { _ = c.socket.Close() }

func (c *conn) ChannelLimit() int { return int(c.Config.ChannelMax) }
