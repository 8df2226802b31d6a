package wire_test

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/wire"
)

// These bytes are on users' brokers. Every later release must read them.
const (
	envelopeV3 = "d1516d03" + "0102030405060708090a0b0c0d0e0f10" + "0000000000000007" + "17979cfe362a0000" + "02" + "01" + "ac02" +
		"016b" + "aabb00000000000000000000" + "0000000000000009" + "03776879" + "05" + "0174" + "06406461696c79" + "08" + "0701610131016200" + "626f6479"
	recurringKeyRecord = "01" + "aabb00000000000000000000" + "016b" + "00000000" + "8102" + "00"
)

func TestVersion3(t *testing.T) {
	expected := envelope
	expected.Type, expected.Cron, expected.Instant = "t", "@daily", 8
	require.Equal(t, envelopeV3, hex.EncodeToString(expected.Encode()))
	actual, err := wire.Decode(decodeHex(t, envelopeV3))
	require.NoError(t, err)
	require.Equal(t, expected, actual)

	expected.Key = ""
	_, err = wire.Decode(expected.Encode())
	require.ErrorContains(t, err, "cron expression and a key of 0 bytes")

	record := wire.KeyRecord{Kind: wire.KeyIntent, Token: token, Key: "k", Condition: wire.IfAbsent, IsRecurring: true, Content: []byte{}}
	require.Equal(t, recurringKeyRecord, hex.EncodeToString(record.AppendTo(nil)))
	decoded, err := wire.DecodeKeyRecords(nil, decodeHex(t, recurringKeyRecord))
	require.NoError(t, err)
	require.Equal(t, []wire.KeyRecord{record}, decoded)
}
