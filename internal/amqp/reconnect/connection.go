// Package reconnect maintains one broker connection: it redials indefinitely, rotates through
// the addresses, and runs a new session on each new connection.
package reconnect

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/pool"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// These durations concern the network, so they use real time and not the queue's clock.
const (
	initialBackoff = 20 * time.Millisecond
	maxBackoff     = 600 * time.Millisecond // with jitter, under 1 s
	// stableSessionDuration is the session duration after which the backoff is reset.
	stableSessionDuration = 5 * time.Second
	// logInterval limits how often one outage is logged.
	logInterval = 30 * time.Second
)

// CloseTimeout is how long each of the two stages of a handle's Close waits for an unresponsive broker.
const CloseTimeout = 1500 * time.Millisecond

// ErrRestart ends a session deliberately. The Connection then reconnects without reporting a
// fault.
var ErrRestart = errors.New("the session is restarting")

// ErrBlocked is the error of a connection that a resource alarm has blocked.
var ErrBlocked = errors.New("the broker has a memory or disk alarm and accepts no messages")

// Config holds the targets and callbacks of a Connection.
type Config struct {
	// Role labels the connection in logs and in its AMQP connection name.
	Role    string
	Dial    transport.Dialer
	Targets []transport.Target
	// Sharing is nil for a connection that is never shared.
	Sharing *Sharing
	Log     *slog.Logger
	// Grace is how long Stop lets a session finish before it aborts the connection.
	Grace time.Duration
	// Setup prepares a new connection and starts the session's goroutines.
	Setup func(*Session) error
	// OnDown, if set, is called after each failed attempt and each session, when
	// all its goroutines have returned.
	OnDown func(error)
}

// Connection is one connection that reconnects. It does nothing until Start.
type Connection struct {
	cfg  Config
	ctx  context.Context
	stop context.CancelFunc
	once sync.Once
	done chan struct{}

	*status
}

// status is the current session of a Connection, or why it has none.
type status struct {
	mu      sync.Mutex
	session *Session // nil while down
	err     error    // nil before the first result
	changed chan struct{}
}

// New returns a Connection that has not started.
func New(cfg Config) *Connection {
	ctx, stop := context.WithCancel(context.Background())
	return &Connection{cfg: cfg, ctx: ctx, stop: stop, done: make(chan struct{}), status: &status{changed: make(chan struct{})}}
}

// Start begins to connect, unless the Connection has started or stopped before.
func (c *Connection) Start() { c.once.Do(func() { go c.run() }) }

// Stop ends the session and waits for it.
func (c *Connection) Stop() {
	c.stop()
	c.once.Do(func() { close(c.done) })
	<-c.done
}

// Done is closed when the Connection has stopped.
func (c *Connection) Done() <-chan struct{} { return c.done }

// Err returns the reason why the connection is unusable. It is nil before the first attempt
// ends.
func (c *status) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != nil && c.session.Conn.Blocked() {
		return ErrBlocked
	}
	return c.err
}

// GetSession starts the Connection and returns its session. While the Connection is down, it
// waits if waitForReconnect is set, and otherwise returns the reason.
func (c *Connection) GetSession(ctx context.Context, waitForReconnect bool) (*Session, error) {
	c.Start()
	for {
		c.mu.Lock()
		s, err, changed := c.session, c.err, c.changed
		c.mu.Unlock()
		switch {
		case c.ctx.Err() != nil:
			return nil, delayq.ErrClosed
		case s != nil && s.Ctx.Err() == nil:
			return s, nil
		case err != nil && !waitForReconnect:
			return nil, err
		}
		select {
		case <-changed:
		case <-c.ctx.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *status) setSession(s *Session, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.session, c.err = s, err
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *Connection) run() {
	defer close(c.done)
	log := c.cfg.Log.With("connection", c.cfg.Role)
	retryBackoff := backoff.ExponentialBackOff{InitialInterval: initialBackoff, MaxInterval: maxBackoff, Multiplier: 2, RandomizationFactor: 0.5}
	var lastOutageLog time.Time // of the current outage; zero while there is none
	for dialer := (&dialer{cfg: c.cfg}); ; {
		start := time.Now()
		conn, err := dialer.dialNext(c.ctx)
		if err == nil {
			err = c.runSession(conn, func() {
				level := slog.LevelInfo
				if lastOutageLog.IsZero() {
					level = slog.LevelDebug
				}
				log.Log(c.ctx, level, "delayq: connected", "broker_version", conn.Version())
				lastOutageLog = time.Time{}
			})
			dialer.recordSessionEnd(err, time.Since(start))
		}
		if c.cfg.OnDown != nil {
			c.cfg.OnDown(err)
		}
		if c.ctx.Err() != nil {
			return
		}
		if errors.Is(err, ErrRestart) || errors.Is(err, pool.ErrEvicted) {
			log.Debug("delayq: reconnecting", "reason", err)
			c.setSession(nil, nil)
			continue
		}
		c.setSession(nil, err)
		if time.Since(start) > stableSessionDuration {
			retryBackoff.Reset()
		}
		select {
		case <-time.After(retryBackoff.NextBackOff()):
		case <-c.ctx.Done(): // as after a failed Open, which reports the error itself
			return
		}
		if time.Since(lastOutageLog) > logInterval {
			log.Warn("delayq: connection is down, retrying", "error", err)
			lastOutageLog = time.Now()
		}
	}
}

func (c *Connection) runSession(conn transport.Conn, onConnected func()) error {
	s := newSession(c.ctx, conn, c.cfg.Grace)
	if err := c.cfg.Setup(s); err != nil {
		s.Fail(err)
	} else {
		s.established.Store(true)
		onConnected()
		c.setSession(s, nil)
	}
	return s.wait()
}
