package sqlite

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/delayq/delayq/internal/sqlite/database"
	"github.com/delayq/delayq/internal/sqlite/store"
	"github.com/delayq/delayq/internal/wait"
)

// closeTimeout bounds the wait for the write lock in Close.
const closeTimeout = 2 * time.Second

// session tells other processes that the handle's leases have a running owner. It starts with the first receive.
type session struct {
	access *queueAccess
	// handle is the key of its row.
	handle     int64
	isConsumer atomic.Bool
	isPrepared atomic.Bool
	startOnce  sync.Once
	// stopped is closed when the heartbeats have ended. It is nil if they never started.
	stopped chan struct{}
}

func newSession(access *queueAccess) *session { return &session{access: access, handle: rand.Int64()} }

// prepare returns the deliveries of killed processes before the first receive. Afterwards the heartbeats do.
func (s *session) prepare() error {
	if s.isPrepared.Load() {
		return nil
	}
	err := s.access.refresh(context.Background())
	s.isPrepared.Store(err == nil)
	return err
}

// renew returns the number that the handle's new leases must have.
func (s *session) renew(q *store.Queue, now int64) int64 {
	s.startOnce.Do(func() {
		s.stopped = make(chan struct{})
		go s.sendHeartbeats()
	})
	return q.RenewSession(s.handle, s.isConsumer.Load(), now)
}

func (s *session) sendHeartbeats() {
	defer close(s.stopped)
	// A heartbeat has no lock timeout, so that it is written as soon as the lock is free.
	a := *s.access
	a.cfg.LockTimeout = math.MaxInt64
	for ctx, hasFailed := a.lifetime, false; ctx.Err() == nil; {
		interval := store.HeartbeatInterval
		if hasFailed {
			interval = store.HeartbeatRetryInterval
		}
		wait.Sleep(ctx, interval)
		err := a.write(ctx, writeOptions{skipsSync: true}, func(q *store.Queue, now int64) { s.renew(q, now) })
		if err != nil && !hasFailed && ctx.Err() == nil {
			a.log.Warn("delayq: cannot write a heartbeat", "error", err)
		}
		hasFailed = err != nil
	}
}

// close requeues the handle's leases. If that fails, they return when the session times out.
func (s *session) close() error {
	if s.startOnce.Do(func() {}); s.stopped == nil {
		return nil
	}
	<-s.stopped
	a := s.access
	err := a.file.Write(context.Background(), &database.Operation{LockTimeout: min(a.cfg.LockTimeout, closeTimeout), Run: func(t *store.Transaction) {
		now := a.clock.Now().UnixNano()
		t.GetQueue(a.id, now).EndSession(s.handle, now)
	}})
	if errors.Is(err, ErrNoQueue) {
		return nil
	}
	return err
}
