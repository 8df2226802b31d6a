package reconnect

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// Session is the lifetime of one connection and the goroutines that use it. The
// first failure ends them all.
type Session struct {
	Conn transport.Conn
	// Ctx ends when the session fails or Stop is called.
	Ctx context.Context
	// ConnectionCtx ends with the connection, which on Stop is up to Grace after Ctx.
	ConnectionCtx context.Context

	fail        context.CancelCauseFunc
	established atomic.Bool
	mu          sync.Mutex // orders Go against wait
	ended       bool
	workers     sync.WaitGroup
	watcher     sync.WaitGroup
}

func newSession(stopCtx context.Context, conn transport.Conn, grace time.Duration) *Session {
	s := &Session{Conn: conn}
	s.ConnectionCtx, s.fail = context.WithCancelCause(context.Background())
	ctx, cancelCtx := context.WithCancel(s.ConnectionCtx)
	s.Ctx = ctx
	s.watcher.Go(func() {
		defer conn.Abort()
		defer s.fail(delayq.ErrClosed)
		defer cancelCtx()
		select {
		case <-s.ConnectionCtx.Done():
			return
		case <-stopCtx.Done():
		}
		cancelCtx()
		if conn.Blocked() || !s.established.Load() { // nothing to finish
			return
		}
		select {
		case <-s.ConnectionCtx.Done():
		case <-time.After(grace):
		}
	})
	return s
}

// Fail ends the session. The Connection then reconnects.
func (s *Session) Fail(err error) { s.fail(err) }

// Go runs f as part of the session, which an error from f fails unless it is
// already ending. It reports false, and runs nothing, once the session is over.
func (s *Session) Go(f func() error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	s.workers.Go(func() {
		if err := f(); err != nil && s.Ctx.Err() == nil {
			s.fail(err)
		}
	})
	return true
}

// Run runs f as part of the session and returns its result, or the error of ctx if
// that ends first. It calls cleanup after f, or at once if the session is over.
func (s *Session) Run(ctx context.Context, f func() error, cleanup func()) error {
	result := make(chan error, 1)
	if !s.Go(func() error {
		err := f()
		cleanup()
		result <- err
		return nil
	}) {
		cleanup()
		return amqp.ErrClosed
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// OpenChannel opens a channel whose closing fails the session.
func (s *Session) OpenChannel() (transport.Channel, error) {
	ch, err := s.Conn.Channel()
	if err != nil {
		return nil, err
	}
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	s.Go(func() error {
		select {
		case <-s.Ctx.Done():
			return nil
		case err := <-closed:
			if err == nil {
				return amqp.ErrClosed
			}
			return err
		}
	})
	return ch, nil
}

// WaitForCloseError waits up to 100 ms for the session to fail with the broker's close reason,
// which is more specific than fallback and takes precedence. It returns fallback.
func (s *Session) WaitForCloseError(fallback error) error {
	select {
	case <-s.Ctx.Done():
	case <-time.After(100 * time.Millisecond):
	}
	return fallback
}

func (s *Session) wait() error {
	<-s.Ctx.Done()
	s.mu.Lock()
	s.ended = true
	s.mu.Unlock()
	s.workers.Wait()
	if s.ConnectionCtx.Err() == nil {
		_ = s.Conn.Close() // the watcher aborts it after the grace period
	}
	s.fail(delayq.ErrClosed)
	s.watcher.Wait()
	return context.Cause(s.ConnectionCtx)
}
