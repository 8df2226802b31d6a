package lifecycle

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq"
)

func TestDecideSettlement(t *testing.T) {
	const now = 100
	outcomes := [4]delayq.Outcome{
		{Verb: delayq.VerbAck}, {Verb: delayq.VerbRetry, After: 5}, {Verb: delayq.VerbRelease}, {Verb: delayq.VerbDeadLetter, Reason: "503"},
	}
	unchanged := func(action Action, reason string, err error) Decision {
		return Decision{Action: action, Due: 90, Attempt: 3, ExpiryCount: 2, Reason: reason, Err: err}
	}
	remove, requeue, deadLetter := unchanged(ActionRemove, "", nil), unchanged(ActionRequeue, "", nil), unchanged(ActionDeadLetter, "503", nil)
	closed, stale := unchanged(ActionNone, "", delayq.ErrClosed), unchanged(ActionNone, "", delayq.ErrStale)
	superseded := unchanged(ActionDiscard, "", delayq.ErrSuperseded)
	for name, test := range map[string]struct {
		state    State
		expected [4]Decision
	}{
		"live":          {State{}, [4]Decision{remove, {Action: ActionRetry, Due: 105, Attempt: 4}, requeue, deadLetter}},
		"dead letter":   {State{DeadLettered: true}, [4]Decision{remove, {Action: ActionRedrive, Due: 105, Attempt: 1}, requeue, deadLetter}},
		"superseded":    {State{Superseded: true}, [4]Decision{unchanged(ActionDiscard, "", nil), superseded, superseded, superseded}},
		"lease ended":   {State{LeaseEnded: true, Superseded: true}, [4]Decision{stale, stale, stale, stale}},
		"handle closed": {State{HandleClosed: true, LeaseEnded: true}, [4]Decision{closed, closed, closed, closed}},
	} {
		test.state.Due, test.state.Attempt, test.state.ExpiryCount = 90, 3, 2
		for i, o := range outcomes {
			assert.Equal(t, test.expected[i], DecideSettlement(test.state, o, now), "%s, verb %d", name, o.Verb)
		}
	}
}

func TestAttemptSaturates(t *testing.T) {
	assert.Equal(t, MaxAttempt, DecideSettlement(State{Attempt: MaxAttempt}, delayq.Outcome{Verb: delayq.VerbRetry}, 0).Attempt)
}

func TestRedriveKeepsAFutureDueTimeAndYieldsToALiveKey(t *testing.T) {
	redrive := DecideSettlement(State{DeadLettered: true, Due: 500}, delayq.Outcome{Verb: delayq.VerbRetry}, 100)
	assert.Equal(t, Decision{Action: ActionRedrive, Due: 500, Attempt: 1}, DecideRedrive(redrive, false))
	assert.Equal(t, Decision{Action: ActionRequeue, Err: delayq.ErrKeyInUse}, DecideRedrive(redrive, true))
}

func TestDecideExpiry(t *testing.T) {
	const last = delayq.MaxAbandons - 1
	for name, test := range map[string]struct {
		state    State
		expected Decision
	}{
		"below the limit": {State{ExpiryCount: last - 1}, Decision{Action: ActionRequeue, ExpiryCount: last}},
		"at the limit":    {State{ExpiryCount: last}, Decision{Action: ActionDeadLetter, ExpiryCount: last + 1, Reason: delayq.ReasonAbandoned}},
		"superseded":      {State{ExpiryCount: last, Superseded: true}, Decision{Action: ActionDiscard, ExpiryCount: last + 1}},
		"dead letter":     {State{ExpiryCount: last + 1, DeadLettered: true}, Decision{Action: ActionRequeue, ExpiryCount: last + 1}},
	} {
		assert.Equal(t, test.expected, DecideExpiry(test.state), name)
	}
}

func TestLastOperationOnAKeyWins(t *testing.T) {
	keys := []string{"a", "", "b", "a", ""}
	winners := SelectBatchWinners(len(keys), func(i int) string { return keys[i] })
	for i, expected := range []int{3, 1, 2, 3, 4} {
		assert.Equal(t, expected, winners.GetWinner(i, keys[i]))
	}
}

func TestIfAbsentYieldsToAnEarlierMessageOfTheBatch(t *testing.T) {
	replace, ifAbsent := delayq.Message{Key: "k"}, delayq.Message{Key: "k", IfAbsent: true}
	for name, test := range map[string]struct {
		msgs     []delayq.Message
		expected BatchWinners
	}{
		"empty":                      {nil, nil},
		"no keys":                    {[]delayq.Message{{}, {}}, nil},
		"last replacement wins":      {[]delayq.Message{replace, {}, replace}, BatchWinners{"k": 2}},
		"first IfAbsent wins":        {[]delayq.Message{{}, ifAbsent, ifAbsent}, BatchWinners{"k": 1}},
		"IfAbsent after replacement": {[]delayq.Message{replace, ifAbsent}, BatchWinners{"k": 0}},
		"replacement after IfAbsent": {[]delayq.Message{ifAbsent, replace, ifAbsent}, BatchWinners{"k": 1}},
		"separate keys":              {[]delayq.Message{{Key: "other"}, ifAbsent}, BatchWinners{"other": 0, "k": 1}},
	} {
		assert.Equal(t, test.expected, SelectMessageWinners(test.msgs), name)
	}
}
