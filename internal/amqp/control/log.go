package control

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

const (
	pageSize = 4096
	// A replica can lag behind a confirm, so a claim is looked for repeatedly.
	readBackInterval, readBackTimeout = 10 * time.Millisecond, 5 * time.Second
)

// Log reads and appends to the control stream, whose order decides between claims.
// Each claim repeats the queues and cursors, so that retention, which runs only
// while records are appended, drops nothing that is still needed.
type Log struct {
	*State
	names     topology.Names
	publisher *publisher.Publisher

	mu sync.Mutex
	// lastOffset is the last record applied, or -1.
	lastOffset int64
	// unreadClaims holds the tokens of this handle's claims that it has not read back.
	unreadClaims sync.Map
}

// NewLog returns a Log that has read nothing. pub is nil for a log that is only read.
func NewLog(names topology.Names, state *State, pub *publisher.Publisher) *Log {
	return &Log{State: state, names: names, publisher: pub, lastOffset: -1}
}

// NewRequest returns the publish that appends r.
func NewRequest(names topology.Names, r wire.ControlRecord) publisher.Request {
	return publisher.Request{To: names.NewRoute(names.Control), Body: r.Encode(), Optional: true}
}

// Refresh applies the records that were appended since the last call.
func (l *Log) Refresh(conn transport.Conn) error {
	return l.RefreshWhile(conn, func() bool { return true })
}

// RefreshWhile is Refresh that stops once isNeeded returns false, as it may after a concurrent call.
func (l *Log) RefreshWhile(conn transport.Conn, isNeeded func() bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for isNeeded() {
		page, err := transport.ReadStream(conn, l.names.Control, max(l.lastOffset, 0), pageSize)
		if err != nil {
			return err
		}
		// The page repeats the last record, unless the stream has been recreated.
		if len(page) == 0 && l.lastOffset >= 0 {
			l.lastOffset = -1
			continue
		}
		for i := range page {
			if offset := transport.GetStreamOffset(&page[i]); offset > l.lastOffset {
				l.lastOffset = offset
				if r, err := wire.DecodeControlRecord(page[i].Body); err == nil {
					l.Apply(r)
					l.unreadClaims.Delete(r.Claim.Token)
				}
			}
		}
		if len(page) < pageSize {
			break
		}
	}
	return nil
}

// ClaimTask asks for task, and reports whether this handle won it. Call Refresh first.
func (l *Log) ClaimTask(ctx context.Context, conn transport.Conn, task string) (claim wire.Claim, won bool, err error) {
	if l.GetClaimRemainder(task) > 0 {
		return claim, false, nil
	}
	r := l.TakeSnapshot()
	r.Claim = NewClaim(task)
	l.unreadClaims.Store(r.Claim.Token, nil)
	defer l.unreadClaims.Delete(r.Claim.Token)
	if err := l.publisher.Send(ctx, NewRequest(l.names, r)); err != nil {
		return claim, false, err
	}
	for start := time.Now(); ctx.Err() == nil && time.Since(start) < readBackTimeout; wait.Sleep(ctx, readBackInterval) {
		if err := l.Refresh(conn); err != nil {
			return claim, false, err
		}
		if _, unread := l.unreadClaims.Load(r.Claim.Token); !unread {
			return r.Claim, l.getClaim(task) == r.Claim, nil
		}
	}
	return claim, false, fmt.Errorf("the claim for task %q did not appear in stream %q", task, l.names.Control)
}

// ReleaseTask ends a claim and stores the task's new cursor.
func (l *Log) ReleaseTask(ctx context.Context, claim wire.Claim, cursor wire.Cursor) error {
	cursor.Version = l.GetCursor(claim.Task).Version + 1
	r := wire.ControlRecord{Cursors: map[string]wire.Cursor{claim.Task: cursor}, Release: claim}
	l.Apply(r)
	return l.publisher.Send(ctx, NewRequest(l.names, r))
}
