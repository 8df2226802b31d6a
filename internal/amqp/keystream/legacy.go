package keystream

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/legacyindex"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/streamlog"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

const (
	// A message of the first release has a record at least once a day, so a reader
	// replays that much. legacyReplayMargin covers skew between clocks.
	legacyReplayRange, legacyReplayMargin = 24 * time.Hour, time.Hour
	// legacyMessageBytes is a header and 1,024 records, the limit of format 1.
	legacyMessageBytes = 12 + 1024*25
)

// LegacyStream is the key stream of format 1, which decides the state of messages
// that the first release scheduled. While topology 1 exists, each stream also gets
// the other's cancellations and replacements.
type LegacyStream struct {
	cfg       Config
	publisher *publisher.Publisher
	log       *streamlog.Log
	machine   *legacyMachine

	// slot guards the rest, and is held while the broker is asked.
	slot   chan struct{}
	exists bool
	probe  wait.ProbeBackoff
}

func newLegacyStream(cfg Config, pub *publisher.Publisher) *LegacyStream {
	names, m := cfg.Spec.Names, &legacyMachine{cfg: cfg, index: legacyindex.NewIndex(), replayStart: -1}
	return &LegacyStream{cfg: cfg, publisher: pub, machine: m, slot: make(chan struct{}, 1), log: streamlog.New(streamlog.Config{
		Role: "read old keys", Stream: names.LegacyKeys, Spec: cfg.Spec, Route: cfg.Spec.NewLegacyKeyRoute(),
		Publisher: pub, Connections: cfg.Connections, Clock: cfg.Clock, Log: cfg.Log,
		Format: streamlog.Format{
			EncodeHeader:    func() []byte { return wire.EncodeRecords(cfg.Clock.Now().UnixNano(), nil) },
			EncodeMarker:    func(token wire.Token) []byte { return wire.Record{Kind: wire.Marker, Token: token}.AppendTo(nil) },
			MaxMessageBytes: legacyMessageBytes,
		},
	}, m)}
}

// IsInUse reports whether topology 1 exists, so that keys may have messages of the
// first release. It then also routes that release's records into the current stream.
func (l *LegacyStream) IsInUse(ctx context.Context) (bool, error) {
	select {
	case l.slot <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	for l.probe.IsDue() {
		s, err := l.publisher.Connection.GetSession(ctx, false)
		if err != nil && (ctx.Err() != nil || l.cfg.Spec.IsPermanentError(err) || errors.Is(err, delayq.ErrClosed)) {
			<-l.slot
			return false, err
		}
		if err == nil {
			err = s.Run(ctx, func() error { return l.cfg.Spec.BridgeKeyStreams(s.Conn) }, func() {})
		}
		if isMissing := transport.HasCode(err, amqp.NotFound); err == nil || isMissing {
			l.exists = !isMissing
			l.probe.Postpone()
		} else if ctx.Err() != nil || l.cfg.Spec.IsPermanentError(err) {
			<-l.slot
			return false, l.cfg.Spec.AddRemediation(err)
		} else {
			wait.Sleep(ctx, legacyProbeRetryDelay)
		}
	}
	defer func() { <-l.slot }()
	return l.exists, nil
}

const legacyProbeRetryDelay = 100 * time.Millisecond

// CancelKeys supersedes the keys' messages of the first release, if there can be any.
func (l *LegacyStream) CancelKeys(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	if inUse, err := l.IsInUse(ctx); !inUse {
		return err
	}
	records, hashes := make([][]byte, len(keys)), make([]wire.KeyHash, len(keys))
	for i, key := range keys {
		hashes[i] = wire.HashKey(key)
		records[i] = wire.Record{Kind: wire.Cancel, Key: hashes[i], Token: wire.NewToken()}.AppendTo(nil)
	}
	return l.log.Append(ctx, records, hashes)
}

// RecordDone records, without waiting, that e has left the queue or has a new token.
func (l *LegacyStream) RecordDone(e *wire.Envelope) {
	l.log.AppendAsync(e.NewRecord(wire.Done).AppendTo(nil), nil)
}

// SelectLiveKeys returns those of keys that have a live message of the first release, other than except.
func (l *LegacyStream) SelectLiveKeys(ctx context.Context, keys []string, except wire.Token) (live map[string]bool, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	if inUse, err := l.IsInUse(ctx); !inUse {
		return nil, err
	}
	l.log.Lock()
	l.extendReplayRange(math.MinInt64)
	l.log.Unlock()
	live = map[string]bool{}
	return live, l.log.ReadCurrent(ctx, func() {
		for _, key := range keys {
			live[key] = l.machine.index.HasLiveToken(wire.HashKey(key), except)
		}
	})
}

// resolve needs the lock.
func (l *LegacyStream) resolve(e *wire.Envelope, syncCount uint64, notBefore int64) keyindex.Resolution {
	state := l.machine.index.GetState(e.Token, e.LastKeyRecordTime)
	if state.IsFinal() || (l.log.IsCurrent(wire.HashKey(e.Key), syncCount, notBefore) && (state == keyindex.Live || !l.extendReplayRange(e.LastKeyRecordTime))) {
		return keyindex.Resolution{State: state}
	}
	return l.log.RequestSync()
}

// extendReplayRange reads the whole stream again and returns true, if the index
// does not cover the records since from. It needs the lock.
func (l *LegacyStream) extendReplayRange(from int64) bool {
	if start := l.machine.getReplayStart(); start == 0 || from > start+int64(legacyReplayMargin) {
		return false
	}
	l.machine.setReplayStart(0)
	l.log.RestartReplay("the whole key stream of format 1 is needed")
	return true
}

// legacyMachine is the streamlog.StateMachine of format 1.
type legacyMachine struct {
	cfg   Config
	index *legacyindex.Index

	mu sync.Mutex
	// replayStart is the time at which the index starts, 0 for the start of the stream, or -1 if not yet chosen.
	replayStart int64
}

func (m *legacyMachine) getReplayStart() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.replayStart < 0 {
		m.replayStart = max(m.cfg.Clock.Now().Add(-legacyReplayRange-2*legacyReplayMargin).UnixNano(), 0)
	}
	return m.replayStart
}

func (m *legacyMachine) setReplayStart(start int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replayStart = start
}

func (m *legacyMachine) Prepare(conn transport.Conn) (streamlog.Start, error) {
	start := streamlog.Start{Fallback: "first"}
	if replayStart := m.getReplayStart(); replayStart > 0 {
		start.Fallback = time.Unix(0, replayStart)
	}
	return start, m.cfg.Spec.Ensure(conn, &m.cfg.Spec.LegacyKeyStream.Topology)
}

func (m *legacyMachine) Apply(_ int64, body []byte) (markers []wire.Token, notify bool, err error) {
	writeTime, records, err := wire.DecodeRecords(body)
	if err != nil {
		return nil, false, err
	}
	m.index.Apply(min(writeTime, m.cfg.Clock.Now().UnixNano()), records) // a writer's fast clock must not expire tokens
	for _, r := range records {
		if r.Kind == wire.Marker {
			markers = append(markers, r.Token)
		}
	}
	return markers, false, nil
}

func (*legacyMachine) RecordSync() {}

func (m *legacyMachine) Reset() { m.index = legacyindex.NewIndex() }
