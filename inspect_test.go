package delayq_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestStateText(t *testing.T) {
	expected := []delayq.State{delayq.StateWaiting, delayq.StateReady, delayq.StateInFlight, delayq.StateDead}
	text, err := json.Marshal(expected)
	require.NoError(t, err)
	require.JSONEq(t, `["waiting", "ready", "in_flight", "dead"]`, string(text))
	var actual []delayq.State
	require.NoError(t, json.Unmarshal(text, &actual))
	require.Equal(t, expected, actual)

	require.Equal(t, "State(9)", delayq.State(9).String())
	err = new(delayq.State).UnmarshalText([]byte("late"))
	require.ErrorIs(t, err, delayq.ErrInvalid)
	require.ErrorContains(t, err, `"late"`)
}
