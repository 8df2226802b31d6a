package control

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq/internal/amqp/wire"
)

func TestStateGrantsOneClaimAtATime(t *testing.T) {
	claim := func(token string, at time.Duration) wire.Claim {
		return wire.Claim{Task: "task", Token: token, Time: (time.Hour + at).Milliseconds()}
	}
	first := claim("first", 0)
	for name, test := range map[string]struct {
		records  []wire.ControlRecord
		expected string
	}{
		"an earlier claim wins":        {[]wire.ControlRecord{{Claim: claim("second", ClaimTimeout-time.Second)}}, "first"},
		"a claim times out":            {[]wire.ControlRecord{{Claim: claim("second", ClaimTimeout)}}, "second"},
		"a fast clock blocks no task":  {[]wire.ControlRecord{{Claim: claim("second", -ClaimTimeout)}}, "second"},
		"a release frees the task":     {[]wire.ControlRecord{{Release: first}, {Claim: claim("second", 0)}}, "second"},
		"only the holder can release":  {[]wire.ControlRecord{{Release: claim("second", 0)}}, "first"},
		"a repeated claim counts once": {[]wire.ControlRecord{{Claim: first}}, "first"},
	} {
		state := NewState()
		state.Apply(wire.ControlRecord{Claim: first})
		for _, r := range test.records {
			state.Apply(r)
		}
		assert.Equal(t, test.expected, state.claims["task"].Token, name)
	}
}

func TestStateKeepsTheLatestCursor(t *testing.T) {
	state := NewState()
	for _, cursor := range []wire.Cursor{{Version: 1, Offset: 9}, {Version: 2, Offset: 3}, {Version: 1, Offset: 9}} {
		state.Apply(wire.ControlRecord{Cursors: map[string]wire.Cursor{"task": cursor}})
	}
	assert.Equal(t, wire.Cursor{Version: 2, Offset: 3}, state.cursors["task"])
}
