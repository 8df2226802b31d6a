package legacyindex

import (
	"encoding/binary"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/wire"
)

var key = wire.HashKey("k")

// applyRecord reads records such as "+a" (Intent of token a), "!a" (Commit), "-x"
// (Cancel), ".a" (Done) and "~a" (Refresh), all for one key.
func applyScript(x *Index, at time.Duration, script string) {
	kinds := map[byte]wire.Kind{'+': wire.Intent, '!': wire.Commit, '-': wire.Cancel, '.': wire.Done, '~': wire.Refresh}
	var records []wire.Record
	for word := range strings.FieldsSeq(script) {
		records = append(records, wire.Record{Kind: kinds[word[0]], Key: key, Token: wire.Token{word[1]}})
	}
	x.Apply(int64(at), records)
}

func TestStates(t *testing.T) {
	for script, expected := range map[string][2]keyindex.State{
		"+a":                 {keyindex.Live, keyindex.Unknown},
		"+a !a +b":           {keyindex.Live, keyindex.Live},
		"+a !a +b !b":        {keyindex.Superseded, keyindex.Live},
		"+a +b !b !a":        {keyindex.Superseded, keyindex.Live},
		"+a +b !a":           {keyindex.Live, keyindex.Live},
		"+a +b -x":           {keyindex.Superseded, keyindex.Superseded},
		"+a -x !a":           {keyindex.Superseded, keyindex.Unknown},
		"+a -x +a":           {keyindex.Superseded, keyindex.Unknown},
		"+a -x +b !b -x":     {keyindex.Superseded, keyindex.Live},
		"+a !a +b !b +a !a":  {keyindex.Superseded, keyindex.Live},
		"+a !a +b .b !b":     {keyindex.Superseded, keyindex.Finished},
		"+a !a +b .b":        {keyindex.Live, keyindex.Finished},
		"+a -x .a +a":        {keyindex.Finished, keyindex.Unknown},
		"+a -x ~a":           {keyindex.Superseded, keyindex.Unknown},
		"+b ~a !b":           {keyindex.Superseded, keyindex.Live},
		"+a !a +b !b .a":     {keyindex.Finished, keyindex.Live},
		"+a +c +b .c !b":     {keyindex.Superseded, keyindex.Live},
		"+a +b +c .b .a !c ": {keyindex.Finished, keyindex.Finished},
	} {
		x := NewIndex()
		applyScript(x, 0, script)
		assert.Equal(t, expected, [2]keyindex.State{x.GetState(wire.Token{'a'}, 0), x.GetState(wire.Token{'b'}, 0)}, script)
		assert.Equal(t, expected[0] == keyindex.Live, x.HasLiveToken(key, wire.Token{'b'}, wire.Token{'c'}), script)
	}
}

func TestUnverifiedRefreshLeavesStateUnknown(t *testing.T) {
	x := NewIndex()
	applyScript(x, 12*time.Hour, "~a")
	assert.Equal(t, keyindex.Live, x.GetState(wire.Token{'a'}, int64(12*time.Hour-time.Minute)))
	assert.Equal(t, keyindex.Unknown, x.GetState(wire.Token{'a'}, 0))
}

func TestTokensWithoutDoneRecordAreEvicted(t *testing.T) {
	x := NewIndex()
	applyScript(x, 0, "+c -x +a +b")
	applyScript(x, Retention/2, "~b")
	applyScript(x, Retention+time.Hour, "")
	assert.Equal(t, keyindex.Unknown, x.GetState(wire.Token{'a'}, 0))
	assert.Equal(t, keyindex.Unknown, x.GetState(wire.Token{'c'}, 0))
	assert.Equal(t, keyindex.Live, x.GetState(wire.Token{'b'}, 0))
}

func TestIndexSizeIsBounded(t *testing.T) {
	const perSecond = 150
	x := NewIndex()
	var n uint64
	applyLoad := func(from, to time.Duration) int {
		for at := from; at < to; at += time.Second {
			for range perSecond {
				var token, cancel wire.Token
				n++
				binary.BigEndian.PutUint64(token[:], n)
				binary.BigEndian.PutUint64(cancel[4:], ^n)
				k := wire.KeyHash(token)
				x.Apply(int64(at), []wire.Record{
					{Kind: wire.Intent, Key: k, Token: token}, {Kind: wire.Commit, Key: k, Token: token},
					{Kind: wire.Cancel, Key: k, Token: cancel}, {Kind: wire.Done, Key: k, Token: token},
				})
			}
		}
		return x.Len()
	}
	assert.Equal(t, applyLoad(0, 6*time.Minute), applyLoad(6*time.Minute, 12*time.Minute))
	assert.Empty(t, x.newest)
}
