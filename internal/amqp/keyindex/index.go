// Package keyindex computes from a queue's key records which keyed messages are
// live. It does no I/O, and its types need outside locking. Order comes from the
// records alone: times only decide when a token is forgotten.
package keyindex

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/google/btree"

	"github.com/delayq/delayq/internal/amqp/wire"
)

// State is what the records say of one token.
type State uint8

// The states. Unknown is never a reason to discard a message.
const (
	Unknown State = iota
	Live
	// Superseded means cancelled or replaced, with its message still on the broker.
	Superseded
	Finished
	// Tentative means that the token has an intent and no commit.
	Tentative
)

// IsFinal reports whether the message must be discarded.
func (s State) IsFinal() bool { return s == Superseded || s == Finished }

// ReasonNoRecord is the Reason of a dead letter whose State was Unknown.
const ReasonNoRecord = "its key records are gone, so it is not known whether it was cancelled: " +
	"the key stream was lost, or this is a late duplicate"

const (
	// finishedTTL is how long a finished token is remembered, so that a duplicate of its
	// message or records is recognised. It exceeds the broker's 180 s dead-letter retry.
	finishedTTL = 5 * time.Minute
	// minFinishedCount finished tokens are remembered however old they are, in snapshots too.
	minFinishedCount = 1 << 15
	// orphanTTL is how far consumers get past its due time before a tentative or superseded
	// token is forgotten. Its producer may have crashed before it sent the message.
	orphanTTL  = 14 * 24 * time.Hour
	treeDegree = 32
)

// Location is where a token's content is in the stream.
type Location struct {
	Offset      int64
	PositionKiB uint32
}

// Entry is a live token. Its exported fields never change, so a View can read them without the lock.
type Entry struct {
	Key         string
	Due         int64
	Seq         uint64
	Offset      int64
	Token       wire.Token
	PositionKiB uint32
	// next is the next entry in the same bucket of a keyTable.
	next *Entry
}

func isEntryBefore(a, b *Entry) bool {
	if a.Due != b.Due {
		return a.Due < b.Due
	}
	return a.Seq < b.Seq || (a.Seq == b.Seq && bytes.Compare(a.Token[:], b.Token[:]) < 0)
}

type tentativeEntry struct {
	*Entry
	condition   wire.Condition
	isRecurring bool
	replaces    wire.Token
}

type tombstone struct {
	due   int64
	token wire.Token
	// mayBeLost means that a recovery has superseded the token, so the broker may not have its message.
	mayBeLost bool
}

func isTombstoneBefore(a, b tombstone) bool {
	return a.due < b.due || (a.due == b.due && bytes.Compare(a.token[:], b.token[:]) < 0)
}

type finishedToken struct {
	token wire.Token
	// second is the Unix time at which it finished.
	second uint32
}

// Index is the state after a run of records. A key has at most one live token.
type Index struct {
	View
	byKey keyTable
	// tentative holds each key's uncommitted tokens in the order of their intents.
	tentative     map[wire.KeyHash][]tentativeEntry
	finished      map[wire.Token]struct{}
	finishedOrder []finishedToken
	// suspects holds the live tokens that have the mark of a KeySuspect.
	suspects map[wire.Token]Suspect
	// now is the latest write time of any record.
	now int64
	// consumedUntil is the latest due time of a live or superseded token that has finished.
	consumedUntil int64
}

// NewIndex returns an empty Index.
func NewIndex() *Index {
	return &Index{
		View: View{
			live: btree.NewG(treeDegree, isEntryBefore), recurring: btree.NewG(treeDegree, isEntryBefore),
			tombstones: btree.NewG(treeDegree, isTombstoneBefore),
		},
		tentative: map[wire.KeyHash][]tentativeEntry{}, finished: map[wire.Token]struct{}{}, suspects: map[wire.Token]Suspect{},
	}
}

// GetLiveEntry returns the key's live token, or nil.
func (x *Index) GetLiveEntry(key string) *Entry { return x.findLiveEntry(key, wire.HashKey(key)) }

func (x *Index) findLiveEntry(key string, hash wire.KeyHash) *Entry {
	return x.byKey.findEntry(hash, func(e *Entry) bool { return e.Key == key })
}

func (x *Index) findLiveEntryByHash(hash wire.KeyHash) *Entry {
	return x.byKey.findEntry(hash, func(e *Entry) bool { return wire.HashKey(e.Key) == hash })
}

// GetState returns the state of a token, which belongs to the given key and due time.
func (x *Index) GetState(key string, token wire.Token, due int64) State {
	return x.findState(key, wire.HashKey(key), token, due)
}

func (x *Index) findState(key string, hash wire.KeyHash, token wire.Token, due int64) State {
	if e := x.findLiveEntry(key, hash); e != nil && e.Token == token {
		return Live
	}
	if _, found := x.finished[token]; found {
		return Finished
	}
	switch {
	case x.findTentative(hash, token) >= 0:
		return Tentative
	case x.tombstones.Has(tombstone{due: due, token: token}):
		return Superseded
	}
	return Unknown
}

func (x *Index) findTentative(hash wire.KeyHash, token wire.Token) int {
	return slices.IndexFunc(x.tentative[hash], func(t tentativeEntry) bool { return t.Token == token })
}

// Apply reads the next record, which was written at writeTime to the given location.
func (x *Index) Apply(r *wire.KeyRecord, location Location, writeTime int64) {
	x.now = max(x.now, writeTime)
	switch hash := wire.HashKey(r.Key); r.Kind {
	case wire.KeyIntent:
		if x.findState(r.Key, hash, r.Token, r.Due) == Unknown {
			x.addTentative(hash, r, location)
			if r.Condition == wire.Always && wire.IsUnkeyed(r.Key) {
				x.commitToken(hash, r.Token)
			}
		}
	case wire.KeyCommit:
		x.commitToken(hash, r.Token)
	case wire.KeyCancel:
		x.CancelKey(hash, r.Token)
	case wire.KeyDone:
		x.finishToken(hash, r, writeTime)
	case wire.KeyRelocation:
		if e := x.findLiveEntry(r.Key, hash); e != nil && e.Token == r.Token {
			isRecurring := x.IsRecurring(e)
			x.removeLive(hash, e)
			x.addLive(hash, newEntry(r, location), isRecurring)
		}
	case wire.KeySuspect:
		x.addSuspect(r, writeTime)
	case wire.KeyHeld:
		delete(x.suspects, r.Token)
	case wire.KeySnapshotStart:
		x.removeOrphans(x.consumedUntil - int64(orphanTTL))
	default:
	}
}

func (x *Index) finishToken(hash wire.KeyHash, r *wire.KeyRecord, writeTime int64) {
	wasConsumed := false
	if e := x.findLiveEntry(r.Key, hash); e != nil && e.Token == r.Token {
		x.removeLive(hash, e)
		wasConsumed = true
	} else if i := x.findTentative(hash, r.Token); i >= 0 {
		x.setTentative(hash, slices.Delete(x.tentative[hash], i, i+1))
	} else {
		_, wasConsumed = x.tombstones.Delete(tombstone{due: r.Due, token: r.Token})
	}
	if wasConsumed {
		x.consumedUntil = max(x.consumedUntil, min(r.Due, writeTime))
	}
	x.addFinished(r.Token)
}

// CancelKey supersedes all tokens of the key with this hash, unless operation was applied before.
func (x *Index) CancelKey(hash wire.KeyHash, operation wire.Token) {
	if _, isDuplicate := x.finished[operation]; isDuplicate {
		return
	}
	x.addFinished(operation)
	if e := x.findLiveEntryByHash(hash); e != nil {
		x.removeLive(hash, e)
		x.addTombstone(e, wire.Always)
	}
	for _, t := range x.tentative[hash] {
		x.addTombstone(t.Entry, t.condition)
	}
	delete(x.tentative, hash)
}

func (x *Index) commitToken(hash wire.KeyHash, token wire.Token) {
	i := x.findTentative(hash, token)
	if i < 0 {
		return
	}
	all := x.tentative[hash]
	t := all[i]
	live := x.findLiveEntry(t.Key, hash)
	if (t.condition == wire.IfAdvanced && !x.commitSchedule(t.Entry)) || !x.isConditionMet(t, live) {
		x.setTentative(hash, slices.Delete(all, i, i+1))
		x.addTombstone(t.Entry, t.condition)
		return
	}
	// Every other conditional intent of format 2 fails now, so that it cannot succeed once t has
	// finished. An earlier intent must not replace an unconditional t when it commits.
	var remaining []tentativeEntry
	for j, other := range all {
		switch {
		case j == i:
		case (other.condition != wire.Always && other.Offset != legacyOffset) || (j < i && t.condition == wire.Always):
			x.addTombstone(other.Entry, other.condition)
		default:
			remaining = append(remaining, other)
		}
	}
	x.setTentative(hash, remaining)
	if live != nil {
		x.removeLive(hash, live)
		x.addTombstone(live, t.condition)
	}
	if t.Offset == legacyOffset {
		return
	}
	if t.condition.IsReplacement() {
		x.retargetLegacyIntents(hash, t.replaces, t.Token)
	}
	x.addLive(hash, t.Entry, t.isRecurring)
}

// commitSchedule commits the next token of the occurrence's schedule, and reports whether that is live.
func (x *Index) commitSchedule(occurrence *Entry) bool {
	key, _, found := strings.CutLast(occurrence.Key, "@")
	if !found {
		return false
	}
	hash, token := wire.HashKey(key), occurrence.Token.GetPartner()
	x.commitToken(hash, token)
	live := x.findLiveEntry(key, hash)
	return live != nil && live.Token == token
}

func (x *Index) isConditionMet(t tentativeEntry, live *Entry) bool {
	if t.condition.IsReplacement() {
		return live != nil && live.Token == t.replaces && (t.condition == wire.IfReplacing || x.IsSuspected(t.replaces))
	}
	return (t.condition != wire.IfAbsent && t.condition != wire.IfAdvanced) || live == nil
}

func newEntry(r *wire.KeyRecord, location Location) *Entry {
	return &Entry{Key: r.Key, Due: r.Due, Seq: r.Seq, Token: r.Token, Offset: location.Offset, PositionKiB: location.PositionKiB}
}

func (x *Index) addTentative(hash wire.KeyHash, r *wire.KeyRecord, location Location) {
	x.tentative[hash] = append(x.tentative[hash], tentativeEntry{newEntry(r, location), r.Condition, r.IsRecurring, r.Replaces})
}

func (x *Index) setTentative(hash wire.KeyHash, entries []tentativeEntry) {
	if len(entries) == 0 {
		delete(x.tentative, hash)
	} else {
		x.tentative[hash] = entries
	}
}

func (x *Index) addLive(hash wire.KeyHash, e *Entry, isRecurring bool) {
	x.byKey.addEntry(hash, e)
	if x.live.ReplaceOrInsert(e); isRecurring {
		x.recurring.ReplaceOrInsert(e)
	}
}

func (x *Index) removeLive(hash wire.KeyHash, e *Entry) {
	x.byKey.removeEntry(hash, e)
	x.live.Delete(e)
	x.recurring.Delete(e)
	delete(x.suspects, e.Token)
}

// addTombstone supersedes e. condition is that of e's intent, or of the one that replaces it.
func (x *Index) addTombstone(e *Entry, condition wire.Condition) {
	if e.Offset != legacyOffset {
		x.tombstones.ReplaceOrInsert(tombstone{e.Due, e.Token, condition == wire.IfSuspected})
	}
}

func (x *Index) addFinished(token wire.Token) {
	if _, found := x.finished[token]; found {
		return
	}
	second := uint32(max(x.now, 0) / int64(time.Second))
	x.finished[token], x.finishedOrder = struct{}{}, append(x.finishedOrder, finishedToken{token, second})
	for len(x.finishedOrder) > minFinishedCount && second-x.finishedOrder[0].second > uint32(finishedTTL/time.Second) {
		delete(x.finished, x.finishedOrder[0].token)
		x.finishedOrder = x.finishedOrder[1:]
	}
}

// removeOrphans forgets the tentative and superseded tokens that were due before cutoff.
func (x *Index) removeOrphans(cutoff int64) {
	for first, ok := x.tombstones.Min(); ok && first.due < cutoff; first, ok = x.tombstones.Min() {
		x.tombstones.DeleteMin()
	}
	for hash, entries := range x.tentative {
		x.setTentative(hash, slices.DeleteFunc(entries, func(t tentativeEntry) bool { return t.Due < cutoff }))
	}
}
