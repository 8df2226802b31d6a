package bridge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// userHeader holds a user_id that the broker will not accept from the bridge.
const userHeader = "x-delayq-user-id"

// maxConnectionsPerAttempt is the number of connection losses after which a publish fails. An
// outage must not count as an attempt, but a message that closes every connection must.
const maxConnectionsPerAttempt = 3

// channelRetryInterval is the interval between attempts to open a channel at channel_max. A
// channel that the broker closes frees its number, but never returns to the pool.
const channelRetryInterval = 50 * time.Millisecond

// targetPublisher publishes with confirms. A return or a channel error does not identify its
// message, so each channel has one publish in flight, and a failure affects only that message.
type targetPublisher struct {
	conn *reconnect.Connection

	// These belong to the current session. Sessions never overlap.
	idleChannels chan *confirmChannel
	mu           sync.Mutex
	// rejectedUserIDs are the user IDs that the broker has rejected.
	rejectedUserIDs map[string]bool
}

// confirmChannel is a channel in confirm mode with its notifications.
type confirmChannel struct {
	ch       transport.Channel
	confirms chan amqp.Confirmation
	returns  chan amqp.Return
	closed   chan *amqp.Error
}

// unroutableError is a message that the broker returned because it reached no queue.
type unroutableError struct{ amqp.Return }

func (e *unroutableError) Error() string {
	return fmt.Sprintf("no route: exchange %q has no queue for routing key %q", e.Exchange, e.RoutingKey)
}

var errNacked = errors.New("the broker rejected the message: a target queue is full or unavailable")

func newTargetPublisher(conn reconnect.Config) *targetPublisher {
	p := &targetPublisher{}
	conn.Role, conn.Setup = "bridge target", func(s *reconnect.Session) error {
		p.mu.Lock()
		p.idleChannels, p.rejectedUserIDs = make(chan *confirmChannel, maxConcurrency), map[string]bool{}
		p.mu.Unlock()
		_, err := s.OpenChannel() // only to detect that the connection has closed
		return err
	}
	p.conn = reconnect.New(conn)
	return p
}

// publish returns nil once a queue has confirmed msg. It blocks during an outage.
func (p *targetPublisher) publish(ctx context.Context, exchange, key string, msg amqp.Publishing) error {
	for connectionCount := 1; ; connectionCount++ {
		s, err := p.conn.GetSession(ctx, true)
		if err != nil {
			return err
		}
		// In a goroutine, because a write blocked by a resource alarm ignores ctx.
		result := make(chan error, 1)
		if !s.Go(func() error {
			result <- p.publishAsUser(s, exchange, key, msg)
			return nil
		}) {
			result <- amqp.ErrClosed
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err = <-result:
		}
		if err == nil || isBrokerRejection(err) {
			return err
		}
		s.Fail(err)
		<-s.Ctx.Done()
		if connectionCount == maxConnectionsPerAttempt {
			return err
		}
	}
}

// isBrokerRejection reports whether err is the broker's response to a message, not a connection
// loss.
func isBrokerRejection(err error) bool {
	_, returned := errors.AsType[*unroutableError](err)
	return returned || errors.Is(err, errNacked) ||
		transport.HasCode(err, amqp.NotFound, amqp.AccessRefused, amqp.PreconditionFailed, amqp.ContentTooLarge)
}

// publishAsUser keeps user_id if the broker allows it, which it does for the bridge's own user and
// for one with the impersonator tag. Otherwise it moves user_id to userHeader.
func (p *targetPublisher) publishAsUser(s *reconnect.Session, exchange, key string, msg amqp.Publishing) error {
	headers := amqp.Table{}
	maps.Copy(headers, msg.Headers)
	delete(headers, userHeader) // so that no producer can forge it
	msg.Headers = headers

	p.mu.Lock()
	isRejected := p.rejectedUserIDs[msg.UserId]
	p.mu.Unlock()
	if !isRejected {
		err := p.publishOnce(s, exchange, key, msg)
		if topology.ClassifyError(err) != topology.CauseUserIDMismatch {
			return err
		}
		p.mu.Lock()
		p.rejectedUserIDs[msg.UserId] = true
		p.mu.Unlock()
	}
	headers[userHeader], msg.UserId = msg.UserId, ""
	return p.publishOnce(s, exchange, key, msg)
}

func (p *targetPublisher) publishOnce(s *reconnect.Session, exchange, key string, msg amqp.Publishing) error {
	channel, err := p.acquireChannel(s)
	if err != nil {
		return err
	}
	if err := channel.ch.Publish(exchange, key, true, false, msg); err != nil {
		return err
	}
	select {
	case <-s.ConnectionCtx.Done():
		return context.Cause(s.ConnectionCtx)
	case c, open := <-channel.confirms:
		if !open {
			if cause := <-channel.closed; cause != nil {
				return cause
			}
			return amqp.ErrClosed
		}
		defer p.releaseChannel(channel)
		if len(channel.returns) > 0 { // a return comes before its confirm
			return &unroutableError{<-channel.returns}
		}
		if !c.Ack {
			return errNacked
		}
		return nil
	}
}

// acquireChannel returns an idle channel or opens one. At channel_max it waits for an idle one.
func (p *targetPublisher) acquireChannel(s *reconnect.Session) (*confirmChannel, error) {
	select {
	case channel := <-p.idleChannels:
		return channel, nil
	default:
	}
	ch, err := s.Conn.Channel()
	for errors.Is(err, amqp.ErrChannelMax) {
		select {
		case channel := <-p.idleChannels:
			return channel, nil
		case <-s.ConnectionCtx.Done():
			return nil, context.Cause(s.ConnectionCtx)
		case <-time.After(channelRetryInterval):
			ch, err = s.Conn.Channel()
		}
	}
	if err != nil {
		return nil, err
	}
	return &confirmChannel{
		ch:       ch,
		closed:   ch.NotifyClose(make(chan *amqp.Error, 1)),
		confirms: ch.NotifyPublish(make(chan amqp.Confirmation, 1)),
		returns:  ch.NotifyReturn(make(chan amqp.Return, 1)),
	}, ch.Confirm(false)
}

func (p *targetPublisher) releaseChannel(channel *confirmChannel) {
	select {
	case p.idleChannels <- channel:
	default:
		_ = channel.ch.Close() // the pool is full, and the publish is complete
	}
}
