package keyindex

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/wire"
)

func TestLegacyCommitSupersedesOnlyThePrecedingMessage(t *testing.T) {
	const key = "k"
	current, retry, legacy := wire.Token{1}, wire.Token{2}, wire.Token{3}
	currentSteps := map[string][]wire.KeyRecord{
		"intent":     {{Kind: wire.KeyIntent, Token: current}},
		"commit":     {{Kind: wire.KeyCommit, Token: current}},
		"reschedule": {{Kind: wire.KeyIntent, Token: retry, Condition: wire.IfReplacing, Replaces: current}, {Kind: wire.KeyCommit, Token: retry}},
		"adopt":      {{Kind: wire.KeyCommit, Token: legacy}, {Kind: wire.KeyIntent, Token: retry, Condition: wire.IfAbsent}, {Kind: wire.KeyCommit, Token: retry}},
	}
	legacySteps := map[string][]wire.Kind{
		"old-intent": {wire.Intent}, "old-commit": {wire.Commit}, "old-cancel": {wire.Cancel}, "old-redrive": {wire.Done, wire.Intent},
	}
	for steps, expected := range map[string]struct {
		live            wire.Token
		supersededCount int
	}{
		"intent commit old-intent":                       {current, 0},
		"intent commit old-intent old-commit":            {wire.Token{}, 1},
		"intent commit old-intent reschedule old-commit": {wire.Token{}, 2},
		"intent commit old-intent old-cancel":            {wire.Token{}, 1},
		"intent old-intent old-commit commit":            {current, 0},
		"old-intent intent commit old-commit":            {current, 0},
		"old-intent adopt old-commit":                    {retry, 0},
		"intent commit old-intent adopt old-commit":      {retry, 1},
		"intent commit old-redrive adopt":                {current, 1},
	} {
		t.Run(steps, func(t *testing.T) {
			index := NewIndex()
			for step := range strings.FieldsSeq(steps) {
				for _, r := range currentSteps[step] {
					r.Key = key
					index.Apply(&r, Location{}, 0)
				}
				var records []wire.Record
				for _, kind := range legacySteps[step] {
					records = append(records, wire.Record{Kind: kind, Key: wire.HashKey(key), Token: legacy})
				}
				index.applyLegacyRecords(records)

				loaded := NewIndex() // the state must survive a snapshot after any step
				for r := range index.takeSnapshot(wire.Token{}).listEntries {
					decoded, err := wire.DecodeKeyRecords(nil, r.AppendTo(nil))
					require.NoError(t, err)
					loaded.loadEntry(&decoded[0])
				}
				index = loaded
			}
			var actual wire.Token
			if e := index.GetLiveEntry(key); e != nil {
				actual = e.Token
			}
			assert.Equal(t, expected.live, actual)
			assert.Equal(t, expected.supersededCount, index.tombstones.Len())
		})
	}
}
