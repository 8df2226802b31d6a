package keyindex

import (
	"slices"

	"github.com/delayq/delayq/internal/amqp/wire"
)

// maxLoaderCount bounds the snapshots that are loaded at once. One whose writer crashed never ends.
const maxLoaderCount = 3

// Replica builds an Index from a key stream, starting at any offset. Until it has
// read offset 0 or a whole snapshot, it knows only the records that it has seen.
type Replica struct {
	*Index
	// isCurrent means that the Replica has reached the end of the stream before.
	isComplete, isCurrent bool
	loaders               []*snapshotLoader
	// messageRecords and scratch are reused for decoding: the first for a stream message, and the second for what it refers to.
	messageRecords, scratch []wire.KeyRecord

	suspectRecordCount uint64

	// position is the number of bytes in the stream before the next message.
	position int64
	// Usage describes the stream since the last snapshot.
	Usage Usage
	// totalTrafficBytes is Usage.TrafficBytes as if there had been no snapshot.
	totalTrafficBytes int64
	// unfinished holds, for each snapshot that has not ended, the size of its chunks and totalTrafficBytes at its start.
	unfinished map[wire.Token]Usage

	// requested is the token of the snapshot that this handle is writing, and taken its result.
	requested wire.Token
	taken     *Snapshot
}

// Usage is what decides when a key stream is compacted.
type Usage struct {
	// SnapshotBytes is the size of the last snapshot.
	SnapshotBytes int64
	// TrafficBytes is the size of what handles have written since its start, other than for compaction.
	TrafficBytes int64
}

// NeedsSnapshot reports whether replaying the traffic would cost a new reader more
// than half as much as the snapshot does, and more than minTrafficBytes.
func (u Usage) NeedsSnapshot(minTrafficBytes int64) bool {
	return u.TrafficBytes > max(minTrafficBytes, u.SnapshotBytes/2)
}

// snapshotLoader builds the Index of one snapshot. The messages that follow its
// start are interleaved with its chunks, so they are kept and applied at its end.
type snapshotLoader struct {
	token         wire.Token
	index         *Index
	chunkCount    uint64
	startOffset   int64
	startPosition int64
	pending       []batch
}

// batch is the records of one stream message, without their content. They stay encoded, which takes a sixth of the memory.
type batch struct {
	offset, position, writeTime int64
	encodedRecords              []byte
	// legacyRecords come from a producer of the first release.
	legacyRecords []wire.Record
}

func (b *batch) getLocation() Location { return Location{b.offset, uint32(b.position >> 10)} }

// getPendingBatch returns the loader's copy of b, which is the message being read.
func (l *snapshotLoader) getPendingBatch(b *batch) *batch {
	if len(l.pending) == 0 || l.pending[len(l.pending)-1].offset != b.offset {
		l.pending = append(l.pending, *b)
	}
	return &l.pending[len(l.pending)-1]
}

// NewReplica returns a Replica that has read nothing.
func NewReplica() *Replica { return &Replica{Index: NewIndex(), unfinished: map[wire.Token]Usage{}} }

// RequestSnapshot has the Replica copy its Index when it reads the KeySnapshotStart with this token.
func (p *Replica) RequestSnapshot(token wire.Token) { p.requested, p.taken = token, nil }

// TakeRequestedSnapshot returns that copy once, or nil if the record has not been read.
func (p *Replica) TakeRequestedSnapshot() (s *Snapshot) {
	s, p.taken, p.requested = p.taken, nil, wire.Token{}
	return s
}

// ApplyMessage reads the stream message at offset, and returns the markers in it.
// A write time later than now counts as now, so that a fast clock expires no token.
func (p *Replica) ApplyMessage(offset int64, body []byte, now int64) (markers []wire.Token, err error) {
	b := batch{offset: offset, position: p.position}
	p.isComplete = p.isComplete || offset == 0
	p.position += int64(len(body))
	p.addTraffic(len(body))
	if b.writeTime, p.messageRecords, err = wire.DecodeKeyBatch(p.messageRecords[:0], body); err != nil {
		var legacyErr error
		if b.writeTime, b.legacyRecords, legacyErr = wire.DecodeRecords(body); legacyErr != nil {
			return nil, err
		}
	}
	b.writeTime = min(b.writeTime, now)
	p.applyLegacyRecords(b.legacyRecords)
	for _, l := range p.loaders {
		l.getPendingBatch(&b)
	}
	for i := range p.messageRecords {
		r, writeTime := &p.messageRecords[i], b.writeTime
		if r.Kind == wire.KeySuspect && p.isCurrent { // an outage may have delayed the record, and so its answer
			writeTime = now
		}
		p.Apply(r, b.getLocation(), writeTime)
		switch r.Kind {
		case wire.KeyMarker:
			markers = append(markers, r.Token)
		case wire.KeySnapshotStart:
			p.startSnapshot(r.Token, &b, body)
		case wire.KeySnapshotChunk:
			p.readChunk(r)
		case wire.KeySnapshotEnd:
			b.position += p.endSnapshot(r)
		case wire.KeySuspect:
			p.suspectRecordCount++
		case wire.KeyRelocation:
			p.addTraffic(-len(r.Content))
		default:
		}
		r.Content = nil
		for _, l := range p.loaders {
			pending := l.getPendingBatch(&b)
			pending.encodedRecords = r.AppendTo(pending.encodedRecords)
		}
	}
	return markers, nil
}

func (p *Replica) addTraffic(size int) {
	p.Usage.TrafficBytes += int64(size)
	p.totalTrafficBytes += int64(size)
}

func (p *Replica) findLoader(token wire.Token) *snapshotLoader {
	if i := slices.IndexFunc(p.loaders, func(l *snapshotLoader) bool { return l.token == token }); i >= 0 {
		return p.loaders[i]
	}
	return nil
}

func (p *Replica) startSnapshot(token wire.Token, b *batch, body []byte) {
	if _, isDuplicate := p.unfinished[token]; !isDuplicate {
		p.unfinished[token] = Usage{TrafficBytes: p.totalTrafficBytes}
	}
	if token == p.requested && p.taken == nil {
		p.taken = p.takeSnapshot(token)
		p.taken.Start, p.taken.Position, p.taken.TrafficBytes = wire.NewCursorAfter(b.offset, body), b.position, p.Usage.TrafficBytes
	}
	if !p.isComplete && p.findLoader(token) == nil {
		loader := &snapshotLoader{token: token, index: NewIndex(), startOffset: b.offset, startPosition: b.position}
		loader.index.now = b.writeTime
		if len(p.loaders) == maxLoaderCount { // the first is kept, because a reader starts at a whole snapshot
			p.loaders = slices.Delete(p.loaders, 1, 2)
		}
		p.loaders = append(p.loaders, loader)
	}
}

func (p *Replica) readChunk(r *wire.KeyRecord) {
	p.addTraffic(-len(r.Content))
	usage := p.unfinished[r.Token]
	usage.SnapshotBytes += int64(len(r.Content))
	p.unfinished[r.Token] = usage
	l := p.findLoader(r.Token)
	if l == nil || r.Seq != l.chunkCount { // a duplicate, or a chunk before it is missing
		return
	}
	if r.Offset != l.startOffset { // l began at a duplicate of the start record, and lacks the records between
		return
	}
	var err error
	if p.scratch, err = wire.DecodeKeyRecords(p.scratch[:0], r.Content); err == nil {
		for i := range p.scratch {
			l.index.loadEntry(&p.scratch[i])
		}
		l.chunkCount++
	}
}

// endSnapshot replaces an incomplete Index with the snapshot's. It returns what that adds to the positions.
func (p *Replica) endSnapshot(r *wire.KeyRecord) (shift int64) {
	if start, found := p.unfinished[r.Token]; found { // a new reader also replays what was written during the snapshot
		p.Usage = Usage{SnapshotBytes: start.SnapshotBytes, TrafficBytes: p.totalTrafficBytes - start.TrafficBytes}
		delete(p.unfinished, r.Token)
	}
	l := p.findLoader(r.Token)
	if l == nil || r.Seq != l.chunkCount {
		return 0
	}
	shift, l.index.consumedUntil = r.Offset-l.startPosition, r.Due
	for _, b := range l.pending {
		b.position += shift
		l.index.applyLegacyRecords(b.legacyRecords)
		p.scratch, _ = wire.DecodeKeyRecords(p.scratch[:0], b.encodedRecords) // ApplyMessage has encoded them
		for i := range p.scratch {
			l.index.Apply(&p.scratch[i], b.getLocation(), b.writeTime)
		}
	}
	p.Index, p.position, p.isComplete, p.loaders, p.scratch = l.index, p.position+shift, true, nil, nil
	return shift
}

// MarkCurrent records that the Replica has reached the end of the stream. If it has
// read no whole snapshot by then, none is left, and what it has seen is all there is.
func (p *Replica) MarkCurrent() { p.isComplete, p.isCurrent, p.loaders = true, true, nil }

// IsCurrent reports whether MarkCurrent has been called.
func (p *Replica) IsCurrent() bool { return p.isCurrent }

// SuspectRecordCount returns how many KeySuspect records the Replica has read.
func (p *Replica) SuspectRecordCount() uint64 { return p.suspectRecordCount }
