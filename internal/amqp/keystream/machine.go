package keystream

import (
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/streamlog"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

// machine is the streamlog.StateMachine of the key stream. The log's lock guards it.
type machine struct {
	cfg     Config
	replica *keyindex.Replica
	// undecided holds the tokens for which this handle has appended the record that getDecidingRecord names.
	undecided map[wire.Token]undecidedToken
	// watched tells, for each message of WatchCommits, whether its token has been live.
	watched map[*wire.Envelope]bool
	// hasNewSuspects means that a token has been suspected since the last TakeSuspects.
	hasNewSuspects          bool
	changed, snapshotNeeded chan struct{}
}

type undecidedToken struct {
	record wire.KeyRecord
	start  int64
}

func newMachine(cfg Config) *machine {
	return &machine{
		cfg: cfg, replica: keyindex.NewReplica(), undecided: map[wire.Token]undecidedToken{}, watched: map[*wire.Envelope]bool{},
		changed: make(chan struct{}, 1), snapshotNeeded: make(chan struct{}, 1),
	}
}

// Prepare starts a new reader at the last snapshot.
func (m *machine) Prepare(conn transport.Conn) (streamlog.Start, error) {
	spec := m.cfg.Spec
	if err := spec.Ensure(conn, &spec.KeyStream.Topology); err != nil {
		return streamlog.Start{}, err
	}
	if err := m.cfg.Control.Refresh(conn); err != nil && !topology.IsStreamUnavailable(err) {
		return streamlog.Start{}, err
	}
	return streamlog.Start{Cursor: m.cfg.Control.GetCursor(compactionTask), Fallback: "first"}, nil
}

// getDecidingRecord returns the kind of record that a receiver must read back before it
// delivers the token's message, or 0. A message with a tentative token exists, so its commit
// is valid whoever writes it, and its producer may have crashed. For a suspected token, the
// order of KeyHeld and the recovery's commit decides which of the two messages is delivered.
func (m *machine) getDecidingRecord(token wire.Token, state keyindex.State) wire.KeyRecordKind {
	switch {
	case state == keyindex.Tentative:
		return wire.KeyCommit
	case m.replica.IsSuspected(token):
		return wire.KeyHeld
	}
	return 0
}

func (m *machine) Apply(offset int64, body []byte) (markers []wire.Token, notify bool, err error) {
	suspectCount := m.replica.SuspectRecordCount()
	markers, err = m.replica.ApplyMessage(offset, body, m.cfg.Clock.Now().UnixNano())
	if m.replica.SuspectRecordCount() != suspectCount {
		m.hasNewSuspects, notify = true, m.replica.IsCurrent()
	}
	for token, t := range m.undecided {
		if m.getDecidingRecord(token, m.replica.GetState(t.record.Key, token, t.record.Due)) != t.record.Kind {
			delete(m.undecided, token)
			notify = true
		}
	}
	for e, wasLive := range m.watched {
		m.watched[e] = wasLive || (m.replica.IsCurrent() && m.replica.GetState(e.Key, e.Token, e.Due) == keyindex.Live)
	}
	m.signalChange()
	return markers, notify, err
}

func (m *machine) RecordSync() {
	m.hasNewSuspects = m.hasNewSuspects || !m.replica.IsCurrent()
	m.replica.MarkCurrent()
	m.signalChange()
}

func (m *machine) needsSnapshot() bool {
	return m.replica.IsCurrent() && m.replica.Usage.NeedsSnapshot(m.cfg.Limits.MinTrafficBytes)
}

func (m *machine) signalChange() {
	if wait.Signal(m.changed); m.needsSnapshot() {
		wait.Signal(m.snapshotNeeded)
	}
}

func (m *machine) Reset() {
	m.replica = keyindex.NewReplica()
	clear(m.undecided)
}
