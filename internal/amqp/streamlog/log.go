// Package streamlog replicates a state machine through a RabbitMQ stream. It appends
// records in order, applies the stream's messages in order, and tells how current
// the state is. It does not interpret the records.
package streamlog

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

// Format is how records become stream messages.
type Format struct {
	// EncodeHeader returns a new slice with what precedes the records of a message.
	EncodeHeader    func() []byte
	EncodeMarker    func(wire.Token) []byte
	MaxMessageBytes int
}

// StateMachine is what a Log applies the stream to. The Log calls Apply and Reset with its lock held.
type StateMachine interface {
	// Prepare is called for each connection. It returns where a reader that has read nothing starts.
	Prepare(conn transport.Conn) (Start, error)
	// Apply reads the next message and returns its markers. notify wakes the callers that wait for a sync.
	Apply(offset int64, body []byte) (markers []wire.Token, notify bool, err error)
	// RecordSync is called when a sync has completed.
	RecordSync()
	Reset()
}

// Start is where to read a stream from.
type Start struct {
	// Cursor, if its Offset is not 0, names the message before it, which is the first to read.
	Cursor wire.Cursor
	// Fallback is "first" or a time. It is used without a Cursor, or if that message is not in the stream.
	Fallback any
}

// Config holds a Log's settings and collaborators.
type Config struct {
	Role, Stream string
	Spec         *topology.QueueSpec
	Route        *topology.Route
	Format       Format
	Publisher    *publisher.Publisher
	Connections  *reconnect.Group
	Clock        clock.Clock
	Log          *slog.Logger
}

// Log is one handle's access to a stream. Its lock guards the state machine.
type Log struct {
	*reader
	writer *writer
}

// New returns a Log that has not connected.
func New(cfg Config, machine StateMachine) *Log {
	status := &syncStatus{spec: cfg.Spec, changed: make(chan struct{}), subscriber: func() {}}
	w := newWriter(cfg, status)
	return &Log{writer: w, reader: newReader(cfg, machine, w, status)}
}

// Subscribe has notify called after each sync that completes or is refused. Call it before first use.
func (l *Log) Subscribe(notify func()) { l.status.subscriber = notify }

// Append returns when the encoded records are confirmed. keys are those that the records change.
func (l *Log) Append(ctx context.Context, records [][]byte, keys []wire.KeyHash) error {
	err := l.writer.appendRecords(ctx, records)
	l.Lock()
	defer l.Unlock()
	for _, key := range keys {
		l.tracker.RecordWrite(key)
	}
	return err
}

// AppendAsync appends an encoded record without waiting. onConfirmed, if not nil,
// is called on another goroutine once the record is stored.
func (l *Log) AppendAsync(record []byte, onConfirmed func()) {
	l.writer.appendAsync(record, onConfirmed)
}

// SyncCount starts the reader, and returns a count that only a later sync exceeds.
func (l *Log) SyncCount() uint64 {
	l.Connection.Start()
	l.Lock()
	defer l.Unlock()
	return l.tracker.SyncCount()
}

// IsCurrent is keyindex.SyncTracker.IsCurrent. It needs the lock.
func (l *Log) IsCurrent(key wire.KeyHash, syncCount uint64, notBefore int64) bool {
	return l.tracker.IsCurrent(key, syncCount, notBefore)
}

// RequestSync starts a sync unless one is in progress, and returns the Resolution
// of a message that depends on it. It needs the lock.
func (l *Log) RequestSync() keyindex.Resolution {
	start, isNew := l.tracker.StartSync(l.cfg.Clock.Now().UnixNano())
	if isNew {
		l.appendPendingMarker()
	}
	return l.NewPendingResolution(start)
}

// NewPendingResolution returns the Resolution of a message that has waited for the stream since start.
func (l *Log) NewPendingResolution(start int64) keyindex.Resolution {
	_, err := l.status.get()
	return keyindex.Resolution{Pending: true, SyncStart: start, Err: err}
}

// Await calls resolve, with the lock held, until its result is not pending. resolve
// gets a sync count that only a sync after all earlier writes of this handle exceeds.
func (l *Log) Await(ctx context.Context, resolve func(syncCount uint64) keyindex.Resolution) (keyindex.State, error) {
	if err := l.writer.flush(ctx); err != nil {
		return keyindex.Unknown, publisher.UnwrapBatchError(err)
	}
	for syncCount := l.SyncCount(); ; {
		changed, _ := l.status.get()
		l.Lock()
		r := resolve(syncCount)
		l.Unlock()
		if !r.Pending || r.Err != nil {
			return r.State, r.Err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return keyindex.Unknown, ctx.Err()
		case <-l.Connection.Done():
			return keyindex.Unknown, delayq.ErrClosed
		}
	}
}

// ReadCurrent calls read, with the lock held, once every record confirmed before the call has been applied.
func (l *Log) ReadCurrent(ctx context.Context, read func()) error {
	_, err := l.Await(ctx, func(syncCount uint64) keyindex.Resolution {
		if !l.IsCurrent(wire.KeyHash{}, syncCount, math.MinInt64) {
			return l.RequestSync()
		}
		read()
		return keyindex.Resolution{}
	})
	return err
}

// WriterDone is closed when Close no longer needs the publisher.
func (l *Log) WriterDone() <-chan struct{} { return l.writer.done }

// Close stops the writer and closes the reader's connection.
func (l *Log) Close() {
	wait.RunConcurrently(l.Connection.Stop, l.writer.close)
	l.Lock()   // no marker write starts after this
	l.Unlock() //nolint:staticcheck // the empty critical section is a barrier
	l.markerWrites.Wait()
}

// syncStatus passes the result of each sync from the reader and writer to those who wait for it.
type syncStatus struct {
	spec       *topology.QueueSpec
	subscriber func()

	mu      sync.Mutex
	changed chan struct{}
	// refusal is the permanent error, if any, since the last completed sync.
	refusal error
}

// get returns a channel that is closed at the next result, and the current refusal.
func (s *syncStatus) get() (<-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed, s.refusal
}

func (s *syncStatus) recordResult(refusal error) {
	s.mu.Lock()
	close(s.changed)
	s.changed, s.refusal = make(chan struct{}), refusal
	s.mu.Unlock()
	s.subscriber()
}

// recordFailure ignores an error that a retry can fix.
func (s *syncStatus) recordFailure(err error) {
	if s.spec.IsPermanentError(err) {
		cause := s.spec.AddRemediation(publisher.UnwrapBatchError(err))
		s.recordResult(fmt.Errorf("delayq: cannot check keyed messages against the key stream: %w", cause))
	}
}
