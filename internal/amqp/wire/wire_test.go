package wire_test

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/header"
)

// These bytes are on users' brokers. Every later release must read them.
const (
	envelopeV1 = "d1516d01" + "0102030405060708090a0b0c0d0e0f10" + "0000000000000007" + "17979cfe362a0000" + "02" + "01" + "ac02" +
		"016b" + "aabb00000000000000000000" + "0000000000000009" + "03776879" + "0701610131016200" + "626f6479"
	envelopeV2 = "d1516d02" + "0102030405060708090a0b0c0d0e0f10" + "0000000000000007" + "17979cfe362a0000" + "02" + "01" + "ac02" +
		"016b" + "aabb00000000000000000000" + "0000000000000009" + "03776879" + "05" + "0701610131016200" + "626f6479"
	keyRecordsV2 = "d1516b02" + "0000000000000005" + "01" + "aabb00000000000000000000" + "016b" + "01020304" + "02" + "cc0000000000000000000000" + "0178"
	recordsV1    = "d1516b01" + "0000000000000005" + "01" + "8254c329a92850f6d539dd37" + "aabb00000000000000000000"
)

var (
	token    = wire.Token{0xaa, 0xbb}
	envelope = wire.Envelope{
		ID: delayq.ID{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}, Seq: 7, Due: 1_700_000_000e9,
		Attempt: 2, LeaseExpiryCount: 1, LastRepublishTime: 300, Key: "k", Token: token, LastKeyRecordTime: 9, Reason: "why", DeadLetteredAt: 5,
		Header: header.Encode(map[string]string{"b": "", "a": "1"}), Body: []byte("body"),
	}
	records = []wire.Record{{Kind: wire.Intent, Key: wire.HashKey("k"), Token: token}}
)

func decodeHex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(s)
	require.NoError(t, err)
	return b
}

func TestVersion2(t *testing.T) {
	assert.Equal(t, envelopeV2, hex.EncodeToString(envelope.Encode()))
	e, err := wire.Decode(decodeHex(t, envelopeV2))
	require.NoError(t, err)
	assert.Equal(t, envelope, e)

	record := wire.KeyRecord{
		Kind: wire.KeyIntent, Token: token, Key: "k", Due: 1, Seq: 2, Offset: 3, PositionKiB: 4,
		Condition: wire.IfReplacing, Replaces: wire.Token{0xcc}, Content: []byte("x"),
	}
	encoded := record.AppendTo(wire.EncodeKeyBatchHeader(5))
	assert.Equal(t, keyRecordsV2, hex.EncodeToString(encoded))
	writeTime, actual, err := wire.DecodeKeyBatch(nil, encoded)
	require.NoError(t, err)
	assert.EqualValues(t, 5, writeTime)
	assert.Equal(t, []wire.KeyRecord{record}, actual)
	for size := 13; size < len(encoded); size++ {
		_, _, err := wire.DecodeKeyBatch(nil, encoded[:size])
		require.Error(t, err, "truncated to %d bytes", size)
	}
}

func TestVersion1(t *testing.T) {
	e, err := wire.Decode(decodeHex(t, envelopeV1))
	require.NoError(t, err)
	assert.EqualValues(t, envelope.Seq, e.GetDeadLetterTime().UnixNano())
	assert.True(t, e.HasLegacyKey())
	e.DeadLetteredAt = envelope.DeadLetteredAt
	assert.Equal(t, envelope, e)
	assert.Equal(t, map[string]string{"a": "1", "b": ""}, e.Header.ToMap())

	assert.Equal(t, recordsV1, hex.EncodeToString(wire.EncodeRecords(5, records)))
	at, actual, err := wire.DecodeRecords(decodeHex(t, recordsV1))
	require.NoError(t, err)
	assert.EqualValues(t, 5, at)
	assert.Equal(t, records, actual)
}

func TestDecodeNamesTheCause(t *testing.T) {
	encoded := envelope.Encode()
	for n := range len(encoded) - len(envelope.Body) {
		_, err := wire.Decode(encoded[:n])
		require.Error(t, err, "truncated to %d bytes", n)
	}
	_, err := wire.Decode([]byte(`{"hello":1}`))
	require.ErrorContains(t, err, "not written by delayq")
	encoded[3] = 4
	_, err = wire.Decode(encoded)
	require.ErrorContains(t, err, "format version 4")
}

func FuzzDecode(f *testing.F) {
	f.Add(decodeHex(f, envelopeV1))
	f.Add((&wire.Envelope{Attempt: 1}).Encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		e, err := wire.Decode(b)
		if err != nil {
			return
		}
		decoded, err := wire.Decode(e.Encode())
		require.NoError(t, err)
		require.Equal(t, e, decoded)
		require.Equal(t, e.Header.ToMap(), header.Encode(e.Header.ToMap()).ToMap())
	})
}

func FuzzDecodeRecords(f *testing.F) {
	f.Add(decodeHex(f, recordsV1))
	f.Fuzz(func(t *testing.T, b []byte) {
		if at, records, err := wire.DecodeRecords(b); err == nil {
			require.Equal(t, b, wire.EncodeRecords(at, records))
		}
	})
}

func TestUnkeyedMessageKeepsItsToken(t *testing.T) {
	for _, expected := range []wire.Token{{}, token} {
		e, err := wire.Decode((&wire.Envelope{Attempt: 1, Token: expected}).Encode())
		require.NoError(t, err)
		assert.Equal(t, expected, e.Token)
		assert.Equal(t, expected == token, e.IsRecorded())
		assert.True(t, wire.IsUnkeyed(e.GetRecordKey()))
	}
	assert.False(t, wire.IsUnkeyed((&wire.Envelope{Key: "k"}).GetRecordKey()))
}
