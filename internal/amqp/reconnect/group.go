package reconnect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// Group creates the connections of one handle, and reports their faults. Each role has its own
// connection, because an alarm stops the broker reading from any that publishes.
type Group struct {
	Dial    transport.Dialer
	Targets []transport.Target
	// Sharing is nil if the handle shares no connection.
	Sharing *Sharing
	Log     *slog.Logger
	// Prepare runs before the setup of each session, with the error that ended the
	// connection's previous one, and the time of its last failure, which may be of a dial. Of the
	// first sessions it runs only for that of the first connection, which the others follow.
	Prepare func(s *Session, previousErr error, failureTime time.Time) error
	// AddRemediation adds the fix to an error, where one is known.
	AddRemediation func(error) error

	statuses []*status
}

// NewConnection adds a connection that has not started. It is not safe for concurrent
// use. setup and onDown are as in [Config].
func (g *Group) NewConnection(role string, setup func(*Session) error, onDown func(error)) *Connection {
	sharing := g.Sharing
	if sharing != nil && sharing.PublishersOnly {
		sharing = nil
	}
	return g.addConnection(role, sharing, setup, onDown)
}

// NewPublishConnection is NewConnection for a role that publishes and never consumes.
func (g *Group) NewPublishConnection(role string, setup func(*Session) error, onDown func(error)) *Connection {
	return g.addConnection(role, g.Sharing, setup, onDown)
}

func (g *Group) addConnection(role string, sharing *Sharing, setup func(*Session) error, onDown func(error)) *Connection {
	var previousErr error
	var failureTime time.Time
	inSession, isFirst := false, len(g.statuses) == 0
	c := New(Config{
		Role: role, Dial: g.Dial, Targets: g.Targets, Sharing: sharing, Log: g.Log, Grace: CloseTimeout,
		Setup: func(s *Session) error {
			if inSession = true; isFirst || previousErr != nil {
				if err := g.Prepare(s, previousErr, failureTime); err != nil {
					return err
				}
			}
			return setup(s)
		},
		OnDown: func(err error) {
			if failureTime = time.Now(); inSession {
				inSession, previousErr = false, err
			}
			if onDown != nil {
				onDown(err)
			}
		},
	})
	g.statuses = append(g.statuses, c.status)
	return c
}

// Err returns the fault of the first connection that has one.
func (g *Group) Err() error {
	for _, s := range g.statuses {
		if err := s.Err(); err != nil {
			return g.AddRemediation(err)
		}
	}
	return nil
}

// DescribeTimeout adds the current fault, if there is one, to the error of a call whose deadline has passed.
func (g *Group) DescribeTimeout(err error) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	fault := g.Err()
	if fault == nil {
		return err
	}
	if e, ok := errors.AsType[*delayq.UnconfirmedError](err); ok {
		return &delayq.UnconfirmedError{Indexes: e.Indexes, Cause: fmt.Errorf("%w: %w", e.Cause, fault)}
	}
	return fmt.Errorf("%w: %w", err, fault)
}
