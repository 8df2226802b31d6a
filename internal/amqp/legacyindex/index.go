// Package legacyindex derives the state of keyed messages from key records of format 1,
// which the first release wrote. Only the record order determines the state.
// Timestamps determine when entries are evicted.
package legacyindex

import (
	"slices"
	"time"

	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/wire"
)

const (
	// Retention is how long the stream keeps records, and so how long a keyed
	// message survives with no receiver running.
	Retention = 14 * 24 * time.Hour
	// tombstoneTTL is how long a finished token is retained, so that a duplicate of its message or
	// record is detected. It exceeds the broker's 180 s dead-letter retry interval.
	tombstoneTTL = 5 * time.Minute
	// minTombstones is the number of finished tokens that are retained regardless of age.
	minTombstones    = 1 << 16
	evictionInterval = 24 * time.Hour
	maxSkew          = time.Hour
)

// unixSeconds is a Unix time in 32 bits, which keeps an entry small.
type unixSeconds = uint32

func toUnixSeconds(nanos int64) unixSeconds { return unixSeconds(max(nanos, 0) / int64(time.Second)) }

const (
	tombstoneTTLSeconds     = unixSeconds(tombstoneTTL / time.Second)
	retentionSeconds        = unixSeconds(Retention / time.Second)
	evictionIntervalSeconds = unixSeconds(evictionInterval / time.Second)
)

// entry holds no pointer, so the garbage collector does not scan the maps.
type entry struct {
	older          wire.Token // next in its key's chain; zero at the end
	lastRecordTime unixSeconds
	state          keyindex.State
	// refreshed means that its Intent lies before the first record read.
	refreshed bool
}

type tombstone struct {
	token wire.Token
	at    unixSeconds
}

// Index is the state after a sequence of consecutive records. It is not safe for concurrent
// use.
type Index struct {
	tokens map[wire.Token]entry
	// newest is the head of each key's chain of live tokens. A finished token stays in the chain
	// while older tokens are live, because its Commit may still arrive.
	newest     map[wire.KeyHash]wire.Token
	tombstones []tombstone // oldest first

	started           bool
	firstRecordTime   int64 // when the first record was written
	now, lastEviction unixSeconds
	scratch           []wire.Token
}

// NewIndex returns an empty Index.
func NewIndex() *Index {
	return &Index{tokens: map[wire.Token]entry{}, newest: map[wire.KeyHash]wire.Token{}}
}

// GetState returns the state of token. lastRecordTime is the message's wire.Envelope.LastKeyRecordTime.
func (x *Index) GetState(token wire.Token, lastRecordTime int64) keyindex.State {
	e := x.tokens[token]
	if e.state == keyindex.Live && e.refreshed && lastRecordTime < x.firstRecordTime-int64(maxSkew) {
		// The Refresh was never verified, and an unread Cancel may precede it. The last key record of
		// such a message is half a day older, far more than maxSkew.
		return keyindex.Unknown
	}
	return e.state
}

// HasLiveToken reports whether key has a live token that is not in except.
func (x *Index) HasLiveToken(key wire.KeyHash, except ...wire.Token) bool {
	return slices.ContainsFunc(x.listChain(key), func(t wire.Token) bool {
		return x.tokens[t].state == keyindex.Live && !slices.Contains(except, t)
	})
}

// Len returns the number of retained tokens.
func (x *Index) Len() int { return len(x.tokens) }

// Apply reads the next records, which were written at the given Unix nanosecond.
func (x *Index) Apply(at int64, records []wire.Record) {
	x.now = max(x.now, toUnixSeconds(at))
	if !x.started {
		x.started, x.firstRecordTime, x.lastEviction = true, at, x.now
	}
	for _, r := range records {
		if r.Token != (wire.Token{}) {
			x.applyRecord(r)
		}
	}
	for len(x.tombstones) > minTombstones && x.now-x.tombstones[0].at > tombstoneTTLSeconds {
		delete(x.tokens, x.tombstones[0].token)
		x.tombstones = x.tombstones[1:]
	}
	if x.now-x.lastEviction > evictionIntervalSeconds {
		x.evictExpiredTokens()
	}
}

func (x *Index) applyRecord(r wire.Record) {
	e, known := x.tokens[r.Token]
	switch {
	case r.Kind == wire.Intent && !known:
		x.tokens[r.Token] = entry{older: x.newest[r.Key], lastRecordTime: x.now, state: keyindex.Live}
		x.newest[r.Key] = r.Token

	case r.Kind == wire.Refresh && !known:
		x.tokens[r.Token] = entry{lastRecordTime: x.now, state: keyindex.Live, refreshed: true}
		x.setChain(r.Key, append(x.listChain(r.Key), r.Token))

	case r.Kind == wire.Refresh:
		e.lastRecordTime = x.now
		x.tokens[r.Token] = e

	case r.Kind == wire.Commit && e.older != (wire.Token{}):
		chain := x.listChain(r.Key)
		if i := slices.Index(chain, r.Token); i >= 0 {
			x.supersede(chain[i+1:])
			x.setChain(r.Key, chain[:i+1])
		}

	case r.Kind == wire.Cancel && !known:
		x.supersede(x.listChain(r.Key))
		delete(x.newest, r.Key)
		x.addTombstone(r.Token)

	case r.Kind == wire.Done && e.state == keyindex.Live:
		e.state = keyindex.Finished
		x.tokens[r.Token] = e
		x.setChain(r.Key, x.listChain(r.Key))

	case r.Kind == wire.Done && e.state != keyindex.Finished:
		x.addTombstone(r.Token)
	}
}

// listChain lists a key's tokens, newest first. The next call reuses the slice.
func (x *Index) listChain(key wire.KeyHash) []wire.Token {
	x.scratch = x.scratch[:0]
	for t := x.newest[key]; t != (wire.Token{}); t = x.tokens[t].older {
		x.scratch = append(x.scratch, t)
	}
	return x.scratch
}

func (x *Index) setChain(key wire.KeyHash, chain []wire.Token) {
	var older wire.Token
	for _, t := range slices.Backward(chain) {
		e := x.tokens[t]
		if e.state == keyindex.Finished && older == (wire.Token{}) {
			x.addTombstone(t)
			continue
		}
		e.older, older = older, t
		x.tokens[t] = e
	}
	if older == (wire.Token{}) {
		delete(x.newest, key)
	} else {
		x.newest[key] = older
	}
}

func (x *Index) supersede(tokens []wire.Token) {
	for _, t := range tokens {
		if x.tokens[t].state == keyindex.Finished {
			x.addTombstone(t)
		} else {
			x.tokens[t] = entry{lastRecordTime: x.now, state: keyindex.Superseded}
		}
	}
}

// addTombstone starts the tombstoneTTL of a token that is in no chain.
func (x *Index) addTombstone(t wire.Token) {
	x.tokens[t] = entry{lastRecordTime: x.now, state: keyindex.Finished}
	x.tombstones = append(x.tombstones, tombstone{t, x.now})
}

// evictExpiredTokens evicts tokens older than Retention that have no Done record, as after a producer
// crashed between its Intent and its message.
func (x *Index) evictExpiredTokens() {
	x.lastEviction = x.now
	evictIfExpired := func(t wire.Token) bool {
		if x.now-x.tokens[t].lastRecordTime <= retentionSeconds {
			return false
		}
		delete(x.tokens, t)
		return true
	}
	for key := range x.newest {
		x.setChain(key, slices.DeleteFunc(x.listChain(key), evictIfExpired))
	}
	for t, e := range x.tokens {
		if e.state == keyindex.Superseded {
			evictIfExpired(t)
		}
	}
}
