package delayq

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestIDIsHexInTextAndJSON(t *testing.T) {
	const text = "ab000000000000000000000000000001"
	id := ID{0: 0xab, 15: 1}
	require.Equal(t, text, id.String())

	data, err := json.Marshal(id)
	require.NoError(t, err)
	require.JSONEq(t, `"`+text+`"`, string(data))
	var actual ID
	require.NoError(t, json.Unmarshal(data, &actual))
	require.Equal(t, id, actual)

	for _, invalidText := range []string{"", text[1:], text[2:], text + "00", "zz" + text[2:]} {
		require.ErrorIs(t, actual.UnmarshalText([]byte(invalidText)), ErrInvalid, invalidText)
		require.Equal(t, id, actual)
	}
}
