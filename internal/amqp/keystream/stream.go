// Package keystream is a queue's key stream: it appends key records, keeps an index
// of them, reads the messages that they hold, and compacts them.
package keystream

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/streamlog"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

// maxMessageBytes keeps stream messages small, because reading one key's content reads its whole message.
const maxMessageBytes = 64 << 10

// Config holds a Stream's settings and collaborators.
type Config struct {
	Spec        *topology.QueueSpec
	Clock       clock.Clock
	Log         *slog.Logger
	Connections *reconnect.Group
	Control     *control.Log
	Limits      Limits
	// OnDeclared is as in publisher.Config.
	OnDeclared func(*topology.LazyTopology) []publisher.Request
}

// Stream is one handle's access to the key stream. It is safe for concurrent use.
// Writing and reading each have a connection, which opens on first use.
type Stream struct {
	// Legacy is the key stream of the first release.
	Legacy *LegacyStream

	publisher *publisher.Publisher
	log       *streamlog.Log
	machine   *machine
	contents  *contentReader
	compactor *compactor
	clock     clock.Clock
}

// New returns a Stream that has not connected.
func New(cfg Config) *Stream {
	pub := publisher.New(publisher.Config{Role: "write keys", Spec: cfg.Spec, Clock: cfg.Clock, Connections: cfg.Connections, OnDeclared: cfg.OnDeclared})
	m := newMachine(cfg)
	log := streamlog.New(streamlog.Config{
		Role: "read keys", Stream: cfg.Spec.Names.Keys, Spec: cfg.Spec, Route: cfg.Spec.Names.NewRoute(cfg.Spec.Names.Keys, cfg.Spec.KeyStream),
		Publisher: pub, Connections: cfg.Connections, Clock: cfg.Clock, Log: cfg.Log,
		Format: streamlog.Format{
			EncodeHeader: func() []byte { return wire.EncodeKeyBatchHeader(cfg.Clock.Now().UnixNano()) },
			EncodeMarker: func(token wire.Token) []byte {
				return (&wire.KeyRecord{Kind: wire.KeyMarker, Token: token}).AppendTo(nil)
			},
			MaxMessageBytes: maxMessageBytes,
		},
	}, m)
	contents := &contentReader{stream: cfg.Spec.Names.Keys, connection: log.Connection}
	return &Stream{
		Legacy: newLegacyStream(cfg, pub), publisher: pub, log: log, machine: m, contents: contents,
		compactor: startCompactor(cfg, log, m, contents), clock: cfg.Clock,
	}
}

// Subscribe has notify called whenever a pending Resolution or TakeSuspects may have changed. Call it before first use.
func (s *Stream) Subscribe(notify func()) {
	s.log.Subscribe(notify)
	s.Legacy.log.Subscribe(notify)
}

// HasFault reports whether records cannot be appended or read now.
func (s *Stream) HasFault() bool {
	return s.publisher.Connection.Err() != nil || s.log.Connection.Err() != nil
}

// RunUntilFault calls run with a context that also ends once there is a fault.
func (s *Stream) RunUntilFault(ctx context.Context, run func(context.Context)) {
	const pollInterval = 100 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	wait.RunConcurrently(func() {
		defer cancel()
		run(ctx)
	}, func() {
		defer cancel()
		for ctx.Err() == nil && !s.HasFault() {
			wait.Sleep(ctx, pollInterval)
		}
	})
}

// Append returns when the records are confirmed.
func (s *Stream) Append(ctx context.Context, records ...wire.KeyRecord) error {
	if len(records) == 0 {
		return nil
	}
	encoded, size := encodeRecords(records)
	keys := make([]wire.KeyHash, len(records))
	for i := range records {
		keys[i] = wire.HashKey(records[i].Key)
	}
	s.compactor.recordWrite(size)
	return s.log.Append(ctx, encoded, keys)
}

func encodeRecords(records []wire.KeyRecord) (encoded [][]byte, size int) {
	encoded = make([][]byte, len(records))
	for i := range records {
		r := &records[i]
		encoded[i] = r.AppendTo(make([]byte, 0, 64+len(r.Key)+len(r.Content)))
		size += len(encoded[i])
	}
	return encoded, size
}

// AppendAsync appends a record without waiting. onConfirmed, if not nil, is called
// on another goroutine once the record is stored.
func (s *Stream) AppendAsync(r wire.KeyRecord, onConfirmed func()) {
	s.log.AppendAsync(r.AppendTo(nil), onConfirmed)
}

// AwaitCompaction compacts the stream if this handle's writes have made that its
// task. Call it after an operation, so that a process that exits at once does its share.
func (s *Stream) AwaitCompaction(ctx context.Context) { s.compactor.awaitCheck(ctx) }

// SyncCount starts the reader that e needs, and returns a count that only a later sync exceeds.
func (s *Stream) SyncCount(e *wire.Envelope) uint64 {
	if e.HasLegacyKey() {
		return s.Legacy.log.SyncCount()
	}
	return s.log.SyncCount()
}

// ResolveKeyState returns e's state as of a sync after syncCount that started at or
// after notBefore. It does not block. The state is never keyindex.Tentative.
func (s *Stream) ResolveKeyState(e *wire.Envelope, syncCount uint64, notBefore int64) keyindex.Resolution {
	log, resolve := s.selectLog(e)
	log.Lock()
	defer log.Unlock()
	return resolve(e, syncCount, notBefore)
}

// AwaitKeyState returns e's state, counting every record confirmed before the call.
func (s *Stream) AwaitKeyState(ctx context.Context, e *wire.Envelope) (keyindex.State, error) {
	log, resolve := s.selectLog(e)
	return log.Await(ctx, func(syncCount uint64) keyindex.Resolution { return resolve(e, syncCount, math.MinInt64) })
}

func (s *Stream) selectLog(e *wire.Envelope) (*streamlog.Log, func(*wire.Envelope, uint64, int64) keyindex.Resolution) {
	if e.HasLegacyKey() {
		return s.Legacy.log, s.Legacy.resolve
	}
	return s.log, s.resolve
}

// resolve needs the lock.
func (s *Stream) resolve(e *wire.Envelope, syncCount uint64, notBefore int64) keyindex.Resolution {
	key := e.GetRecordKey()
	state := s.machine.replica.GetState(key, e.Token, e.Due)
	if (!state.IsFinal() || !s.machine.replica.IsCurrent()) && !s.log.IsCurrent(wire.HashKey(key), syncCount, notBefore) {
		return s.log.RequestSync()
	}
	kind := s.machine.getDecidingRecord(e.Token, state)
	if kind == 0 {
		return keyindex.Resolution{State: state}
	}
	token, found := s.machine.undecided[e.Token]
	if !found {
		token = undecidedToken{e.NewKeyRecord(kind), s.clock.Now().UnixNano()}
		s.machine.undecided[e.Token] = token
		s.AppendAsync(token.record, nil)
	}
	return s.log.NewPendingResolution(token.start)
}

// WatchCommits calls write, which stores the envelopes with conditional commits, and reports
// for each whether its condition held. A token's later state cannot tell, because a
// consumer finishes a superseded token too.
func (s *Stream) WatchCommits(ctx context.Context, envelopes []*wire.Envelope, write func() error) (committed []bool, err error) {
	s.log.Lock()
	for _, e := range envelopes {
		s.machine.watched[e] = false
	}
	s.log.Unlock()
	defer func() {
		s.log.Lock()
		defer s.log.Unlock()
		for _, e := range envelopes {
			delete(s.machine.watched, e)
		}
	}()
	committed = make([]bool, len(envelopes))
	if err := write(); err != nil || len(envelopes) == 0 {
		return committed, err
	}
	err = s.ReadIndex(ctx, func(index *keyindex.Index) {
		for i, e := range envelopes {
			committed[i] = s.machine.watched[e] || index.GetState(e.Key, e.Token, e.Due) == keyindex.Live
		}
	})
	return committed, err
}

// GetLiveEntry returns the key's live token, or nil, counting every record confirmed before the call.
func (s *Stream) GetLiveEntry(ctx context.Context, key string) (entry *keyindex.Entry, err error) {
	err = s.ReadIndex(ctx, func(index *keyindex.Index) { entry = index.GetLiveEntry(key) })
	return entry, err
}

// ReadLiveMessage returns the key's live message, or an error that matches delayq.ErrNotFound.
func (s *Stream) ReadLiveMessage(ctx context.Context, key string) (wire.Envelope, error) {
	entry, err := s.GetLiveEntry(ctx, key)
	if err != nil || entry == nil {
		return wire.Envelope{}, cmp.Or(err, delayq.ErrNotFound)
	}
	envelopes, err := s.ReadContents(ctx, []*keyindex.Entry{entry}, math.MaxInt64)
	if err != nil {
		return wire.Envelope{}, err
	}
	return envelopes[0], nil
}

// ReadIndex calls read, with the lock held, on an index that has every record confirmed before the call.
func (s *Stream) ReadIndex(ctx context.Context, read func(*keyindex.Index)) error {
	return s.log.ReadCurrent(ctx, func() { read(s.machine.replica.Index) })
}

// PeekIndex is ReadIndex without the sync. It reports false, and does not call read, if the index is not loaded.
func (s *Stream) PeekIndex(read func(*keyindex.Index)) bool {
	s.log.Lock()
	defer s.log.Unlock()
	if s.machine.replica.IsCurrent() {
		read(s.machine.replica.Index)
	}
	return s.machine.replica.IsCurrent()
}

// Changed is signalled whenever the handle has read from the stream. It is for one receiver.
func (s *Stream) Changed() <-chan struct{} { return s.machine.changed }

// TakeSuspects returns all suspects if there is a new one since the last call, and otherwise none.
func (s *Stream) TakeSuspects() (suspects []*keyindex.Entry) {
	s.PeekIndex(func(index *keyindex.Index) {
		if s.machine.hasNewSuspects {
			for suspect := range index.ListSuspects() {
				suspects = append(suspects, suspect.Entry)
			}
		}
		s.machine.hasNewSuspects = false
	})
	return suspects
}

// ReadContents returns the messages of the first entries, in order: all of them, or as many as reach maxBytes.
func (s *Stream) ReadContents(ctx context.Context, entries []*keyindex.Entry, maxBytes int64) ([]wire.Envelope, error) {
	envelopes, err := s.contents.readEnvelopes(ctx, entries, maxBytes)
	if i := slices.IndexFunc(envelopes, isDropped); i >= 0 {
		return nil, fmt.Errorf("delayq: key %q: %w", entries[i].Key, ErrContentDropped)
	}
	return envelopes, err
}

// ReadRetainedContents is ReadContents that omits the messages whose copies were dropped.
// It also returns how many of the entries it has read.
func (s *Stream) ReadRetainedContents(ctx context.Context, entries []*keyindex.Entry, maxBytes int64) ([]wire.Envelope, int, error) {
	return s.contents.readRetainedEnvelopes(ctx, entries, maxBytes)
}

// Close closes the connections.
func (s *Stream) Close() {
	s.compactor.cancel()
	wait.RunConcurrently(s.Legacy.log.Close, s.log.Close, func() {
		<-s.log.WriterDone()
		<-s.Legacy.log.WriterDone()
		s.publisher.Connection.Stop()
	})
	<-s.compactor.done
}
