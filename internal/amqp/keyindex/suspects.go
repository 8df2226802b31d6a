package keyindex

import (
	"iter"
	"maps"

	"github.com/delayq/delayq/internal/amqp/wire"
)

// Suspect is a live token whose message may be stalled or lost.
type Suspect struct {
	*Entry
	// Since is when it was marked. It is the one part of an Index on which readers can differ.
	Since int64
}

// IsSuspected reports whether a KeySuspect has marked the token, and no KeyHeld has followed.
func (x *Index) IsSuspected(token wire.Token) bool { return x.suspects[token].Entry != nil }

// ListSuspects yields the suspects in no set order.
func (x *Index) ListSuspects() iter.Seq[Suspect] { return maps.Values(x.suspects) }

func (x *Index) addSuspect(r *wire.KeyRecord, now int64) {
	if e := x.GetLiveEntry(r.Key); e != nil && e.Token == r.Token && !x.IsSuspected(r.Token) {
		x.suspects[r.Token] = Suspect{e, now}
	}
}
