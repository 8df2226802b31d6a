package keyindex

import (
	"encoding/binary"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/wire"
)

const day = int64(24 * time.Hour)

func newToken(name string) (token wire.Token) {
	copy(token[:], name)
	return token
}

// parseRecords reads records of key "k" that are due at time 0. Each is KIND:TOKEN, where
// KIND is intent, ifabsent, commit, cancel, done, relocate, suspect or held, or is replace:TOKEN:REPLACED
// or recover:TOKEN:REPLACED.
func parseRecords(script string) (records []wire.KeyRecord) {
	for word := range strings.FieldsSeq(script) {
		parts := strings.Split(word, ":")
		r := map[string]wire.KeyRecord{
			"intent": {Kind: wire.KeyIntent}, "ifabsent": {Kind: wire.KeyIntent, Condition: wire.IfAbsent},
			"replace": {Kind: wire.KeyIntent, Condition: wire.IfReplacing, Replaces: newToken(parts[len(parts)-1])},
			"recover": {Kind: wire.KeyIntent, Condition: wire.IfSuspected, Replaces: newToken(parts[len(parts)-1])},
			"suspect": {Kind: wire.KeySuspect}, "held": {Kind: wire.KeyHeld},
			"commit": {Kind: wire.KeyCommit}, "cancel": {Kind: wire.KeyCancel}, "done": {Kind: wire.KeyDone}, "relocate": {Kind: wire.KeyRelocation},
		}[parts[0]]
		r.Key, r.Token = "k", newToken(parts[1])
		records = append(records, r)
	}
	return records
}

func applyRecords(x *Index, writeTime int64, records ...wire.KeyRecord) {
	for i := range records {
		x.Apply(&records[i], Location{Offset: int64(i)}, writeTime)
	}
}

// newLiveRecords returns the intent and commit of a token that is named as its key is.
func newLiveRecords(key string, due int64, seq uint64) []wire.KeyRecord {
	e := wire.Envelope{Key: key, Token: newToken(key), Due: due, Seq: seq}
	return []wire.KeyRecord{e.NewKeyRecord(wire.KeyIntent), e.NewKeyRecord(wire.KeyCommit)}
}

// transitions holds the expected states of tokens a and b after each script.
var transitions = map[string]struct {
	script   string
	expected [2]State
}{
	"intent":                            {"intent:a", [2]State{Tentative, Unknown}},
	"commit":                            {"intent:a commit:a", [2]State{Live, Unknown}},
	"commit without an intent":          {"commit:a", [2]State{Unknown, Unknown}},
	"intent replaces nothing":           {"intent:a commit:a intent:b", [2]State{Live, Tentative}},
	"replacement":                       {"intent:a commit:a intent:b commit:b", [2]State{Superseded, Live}},
	"commits in order":                  {"intent:a intent:b commit:a commit:b", [2]State{Superseded, Live}},
	"commits out of order":              {"intent:a intent:b commit:b commit:a", [2]State{Superseded, Live}},
	"failed replacement":                {"intent:a commit:a intent:b done:b commit:b", [2]State{Live, Finished}},
	"cancel of live and tentative":      {"intent:a commit:a intent:b cancel:x commit:b", [2]State{Superseded, Superseded}},
	"cancel before the intent":          {"cancel:x intent:a commit:a", [2]State{Live, Unknown}},
	"duplicate cancel":                  {"intent:a commit:a cancel:x intent:b commit:b cancel:x", [2]State{Superseded, Live}},
	"duplicate of a superseded token":   {"intent:a commit:a intent:b commit:b intent:a commit:a", [2]State{Superseded, Live}},
	"duplicate of a finished token":     {"intent:a commit:a done:a intent:a commit:a", [2]State{Finished, Unknown}},
	"done before the intent":            {"done:a intent:a commit:a", [2]State{Finished, Unknown}},
	"done of a superseded token":        {"intent:a commit:a intent:b commit:b done:a", [2]State{Finished, Live}},
	"IfAbsent on a live key":            {"intent:a commit:a ifabsent:b commit:b", [2]State{Live, Superseded}},
	"IfAbsent after cancel":             {"intent:a commit:a cancel:x ifabsent:b commit:b", [2]State{Superseded, Live}},
	"IfAbsent after done":               {"intent:a commit:a done:a ifabsent:b commit:b", [2]State{Finished, Live}},
	"IfAbsent ignores an intent":        {"intent:a ifabsent:b commit:b", [2]State{Tentative, Live}},
	"IfAbsent, then a late commit":      {"intent:a ifabsent:b commit:b commit:a", [2]State{Live, Superseded}},
	"concurrent IfAbsent":               {"ifabsent:a ifabsent:b commit:b commit:a", [2]State{Superseded, Live}},
	"IfAbsent outlasts the winner":      {"intent:a ifabsent:b commit:a done:a commit:b", [2]State{Finished, Superseded}},
	"reschedule":                        {"intent:a commit:a replace:b:a commit:b", [2]State{Superseded, Live}},
	"reschedule after cancel":           {"intent:a commit:a cancel:x replace:b:a commit:b", [2]State{Superseded, Superseded}},
	"reschedule overtaken by done":      {"intent:a commit:a replace:b:a done:a commit:b", [2]State{Finished, Superseded}},
	"reschedule of a replaced token":    {"intent:c commit:c intent:a commit:a replace:b:c commit:b", [2]State{Live, Superseded}},
	"concurrent reschedules":            {"intent:c commit:c replace:a:c replace:b:c commit:b commit:a", [2]State{Superseded, Live}},
	"reschedule keeps an earlier write": {"intent:c commit:c intent:a replace:b:c commit:b commit:a", [2]State{Live, Superseded}},
	"recovery":                          {"intent:a commit:a suspect:a recover:b:a commit:b", [2]State{Superseded, Live}},
	"recovery with no suspicion":        {"intent:a commit:a recover:b:a commit:b", [2]State{Live, Superseded}},
	"recovery of a held token":          {"intent:a commit:a suspect:a recover:b:a held:a commit:b", [2]State{Live, Superseded}},
	"held after the recovery":           {"intent:a commit:a suspect:a recover:b:a commit:b held:a", [2]State{Superseded, Live}},
	"recovery overtaken by done":        {"intent:a commit:a suspect:a recover:b:a done:a commit:b", [2]State{Finished, Superseded}},
	"recovery after cancel":             {"intent:a commit:a suspect:a cancel:x recover:b:a commit:b", [2]State{Superseded, Superseded}},
	"concurrent recoveries":             {"intent:c commit:c suspect:c recover:a:c recover:b:c commit:b commit:a", [2]State{Superseded, Live}},
	"suspicion before the commit":       {"intent:a suspect:a commit:a recover:b:a commit:b", [2]State{Live, Superseded}},
	"relocation revives nothing":        {"intent:a commit:a cancel:x relocate:a relocate:b", [2]State{Superseded, Unknown}},
}

func getStates(x *Index) [2]State {
	return [2]State{x.GetState("k", newToken("a"), 0), x.GetState("k", newToken("b"), 0)}
}

func TestTokenTransitions(t *testing.T) {
	for name, test := range transitions {
		x := NewIndex()
		applyRecords(x, 0, parseRecords(test.script)...)
		assert.Equal(t, test.expected, getStates(x), name)
		assert.Equal(t, test.expected[0] == Live || test.expected[1] == Live, x.GetLiveEntry("k") != nil, name)
		assert.Nil(t, x.GetLiveEntry("other"), name)
	}
}

func TestRelocationChangesOnlyTheLocation(t *testing.T) {
	x, records := NewIndex(), newLiveRecords("k", 5, 7)
	applyRecords(x, 0, records...)
	original := x.GetLiveEntry("k")
	records[0].Kind = wire.KeyRelocation
	x.Apply(&records[0], Location{Offset: 9, PositionKiB: 3}, 0)
	assert.Equal(t, &Entry{Key: "k", Due: 5, Seq: 7, Token: newToken("k"), Offset: 9, PositionKiB: 3}, x.GetLiveEntry("k"))
	assert.Zero(t, original.Offset, "a View may still read the previous Entry")
}

func TestKeysWithOneShortHashStaySeparate(t *testing.T) {
	keys, hash := []string{"a", "b", "c"}, wire.KeyHash{1}
	for _, removed := range keys {
		x := NewIndex()
		for i, key := range keys {
			x.addLive(hash, &Entry{Key: key, Seq: uint64(i)}, false)
		}
		x.removeLive(hash, x.findLiveEntry(removed, hash))
		for _, key := range keys {
			assert.Equal(t, key != removed, x.findLiveEntry(key, hash) != nil, "key %s after removing %s", key, removed)
		}
	}
}

func TestFinishedTokensAreForgottenByCountAndAge(t *testing.T) {
	for name, test := range map[string]struct {
		laterCount int
		age        time.Duration
		expected   State
	}{
		"old, within the count":  {minFinishedCount - 1, 24 * time.Hour, Finished},
		"recent, over the count": {minFinishedCount, finishedTTL, Finished},
		"old, over the count":    {minFinishedCount, finishedTTL + time.Second, Unknown},
	} {
		x := NewIndex()
		applyRecords(x, 0, parseRecords("done:a")...)
		for i := range test.laterCount {
			r := wire.KeyRecord{Kind: wire.KeyDone}
			binary.BigEndian.PutUint64(r.Token[:], uint64(i))
			applyRecords(x, int64(test.age), r)
		}
		assert.Equal(t, test.expected, getStates(x)[0], name)
	}
}

func TestOrphansAreForgottenOnlyAfterConsumersPassThem(t *testing.T) {
	kept, forgotten := [2]State{Superseded, Tentative}, [2]State{Unknown, Unknown}
	for name, test := range map[string]struct {
		// Another token, with this due time and this many of its intent and commit, finishes on day 365.
		due         int64
		recordCount int
		expected    [2]State
	}{
		"consumed at the limit":   {int64(orphanTTL), 2, kept},
		"consumed past the limit": {int64(orphanTTL) + 1, 2, forgotten},
		"a failed Schedule":       {365 * day, 1, kept},
	} {
		x, other := NewIndex(), newLiveRecords("other", test.due, 1)
		applyRecords(x, 0, parseRecords("intent:a commit:a cancel:x intent:b")...)
		applyRecords(x, 0, newLiveRecords("overdue", 0, 1)...)
		applyRecords(x, 0, other[:test.recordCount]...)
		other[0].Kind = wire.KeyDone
		applyRecords(x, 365*day, other[0], wire.KeyRecord{Kind: wire.KeySnapshotStart})
		assert.Equal(t, test.expected, getStates(x), name)
		assert.NotNil(t, x.GetLiveEntry("overdue"), name)
	}
}

func listKeysAfter(v *View, due int64, seq uint64) (keys string) {
	v.AscendAfter(due, seq, func(e *Entry) bool {
		keys += e.Key
		return true
	})
	return keys
}

func TestViewOrdersAndCountsTokens(t *testing.T) {
	x := NewIndex()
	for _, e := range []Entry{{Key: "d", Due: 30, Seq: 1}, {Key: "c", Due: 20, Seq: 3}, {Key: "b", Due: 20, Seq: 2}, {Key: "a", Due: -10, Seq: 4}, {Key: "x", Due: 20}} {
		applyRecords(x, 0, newLiveRecords(e.Key, e.Due, e.Seq)...)
	}
	x.CancelKey(wire.HashKey("x"), wire.NewToken())
	view := x.CloneView()
	x.CancelKey(wire.HashKey("b"), wire.NewToken())
	require.Equal(t, "acd", listKeysAfter(&x.View, math.MinInt64, 0))

	for _, test := range []struct {
		due      int64
		seq      uint64
		expected string
	}{{math.MinInt64, 0, "abcd"}, {20, 0, "bcd"}, {20, 2, "cd"}, {20, 3, "d"}, {30, 1, ""}} {
		assert.Equal(t, test.expected, listKeysAfter(&view, test.due, test.seq), "after due=%d seq=%d", test.due, test.seq)
	}
	for now, expected := range map[int64][2]Counts{
		-11: {{Waiting: 4}, {Waiting: 1}}, 19: {{Waiting: 3, Due: 1}, {Waiting: 1}}, 20: {{Waiting: 1, Due: 3}, {Due: 1}}, 30: {{Due: 4}, {Due: 1}},
	} {
		live, superseded := view.Count(now)
		assert.Equal(t, expected, [2]Counts{live, superseded}, "now=%d", now)
	}
}
