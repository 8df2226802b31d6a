package keyindex

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/wire"
)

func TestAdvanceIsAtomicAtAnySnapshot(t *testing.T) {
	const occurrenceKey = "k@1970-01-01T00:00:00Z"
	// newAdvance returns the intents and the commits of an advance from token a to next.
	newAdvance := func(next string) (intents []wire.KeyRecord, commitOccurrence, commitSuccessor wire.KeyRecord) {
		successor := wire.KeyRecord{Kind: wire.KeyIntent, Key: "k", Token: newToken(next), Condition: wire.IfReplacing, Replaces: newToken("a"), IsRecurring: true}
		occurrence := wire.KeyRecord{Kind: wire.KeyIntent, Key: occurrenceKey, Token: successor.Token.GetPartner(), Condition: wire.IfAdvanced}
		return []wire.KeyRecord{successor, occurrence}, wire.KeyRecord{Kind: wire.KeyCommit, Key: occurrenceKey, Token: occurrence.Token},
			wire.KeyRecord{Kind: wire.KeyCommit, Key: "k", Token: successor.Token}
	}
	intents, commit, commitSuccessor := newAdvance("b")
	rivalIntents, rivalCommit, _ := newAdvance("c")
	done := wire.KeyRecord{Kind: wire.KeyDone, Key: occurrenceKey, Token: rivalCommit.Token}
	cancelOccurrence := wire.KeyRecord{Kind: wire.KeyCancel, Key: occurrenceKey, Token: newToken("x")}
	for name, c := range map[string]struct {
		records                               []wire.KeyRecord
		expectedSuccessor, expectedOccurrence State
	}{
		"no commit":            {nil, Tentative, Tentative},
		"commit":               {[]wire.KeyRecord{commit}, Live, Live},
		"successor first":      {[]wire.KeyRecord{commitSuccessor, commit}, Live, Live},
		"relocation":           {append([]wire.KeyRecord{commit}, parseRecords("relocate:b")...), Live, Live},
		"cancellation":         {append(parseRecords("cancel:x"), commit, commitSuccessor), Superseded, Superseded},
		"registration":         {append(parseRecords("replace:c:a commit:c"), commit, commitSuccessor), Superseded, Superseded},
		"cancelled occurrence": {[]wire.KeyRecord{cancelOccurrence, commit, commitSuccessor}, Live, Superseded},
		"rival that is acked":  {append(rivalIntents, rivalCommit, done, commit, commitSuccessor), Superseded, Superseded},
	} {
		all := append(append(parseRecords("intent:a commit:a"), intents...), c.records...)
		for split := range len(all) + 1 {
			s := newTestStream(t)
			s.appendEach(all[:split]...)
			offset, snapshot := s.startSnapshot()
			s.appendEach(snapshot...)
			s.appendEach(all[split:]...)
			x := s.replayFrom(offset)
			require.Equal(t, c.expectedSuccessor, x.GetState("k", commitSuccessor.Token, 0), name)
			require.Equal(t, c.expectedOccurrence, x.GetState(occurrenceKey, commit.Token, 0), name)
			if view := x.SelectRecurring(); c.expectedSuccessor == Live {
				live, _ := view.Count(math.MaxInt32)
				require.Equal(t, Counts{Due: 1}, live, name)
				require.True(t, x.IsRecurring(x.GetLiveEntry("k")), name)
			}
		}
	}
}
