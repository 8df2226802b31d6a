package wire_test

import (
	"encoding/hex"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/wire"
)

const tokenHex, keyBatchHeaderHex = "aabb00000000000000000000", "d1516b02" + "0000000000000005"

// These bytes are on users' brokers. Each is a kind, a token, and then key, due time,
// sequence number, offset, position, condition and content.
var goldenKeyRecords = []struct {
	record  wire.KeyRecord
	kindHex string
	restHex string
}{
	{wire.KeyRecord{Kind: wire.KeyIntent, Key: "k", Due: 300, Seq: 1, Condition: wire.IfAbsent, Content: []byte("x")}, "01", "016b" + "ac02" + "01000001" + "0178"},
	{wire.KeyRecord{Kind: wire.KeyCommit, Key: "k"}, "02", "016b" + "0000000000" + "00"},
	{wire.KeyRecord{Kind: wire.KeyCancel, Key: "\x00é"}, "03", "0300c3a9" + "0000000000" + "00"},
	{wire.KeyRecord{Kind: wire.KeyDone, Key: "k", Due: -1}, "04", "016b" + "ffffffffffffffffff01" + "00000000" + "00"},
	{wire.KeyRecord{Kind: wire.KeyMarker}, "05", "00" + "0000000000" + "00"},
	{wire.KeyRecord{Kind: wire.KeyRelocation, Key: "k", Content: []byte("x")}, "06", "016b" + "0000000000" + "0178"},
	{wire.KeyRecord{Kind: wire.KeySnapshotStart}, "07", "00" + "0000000000" + "00"},
	{wire.KeyRecord{Kind: wire.KeySnapshotChunk, Seq: 1, Offset: 2, Content: []byte("x")}, "08", "00" + "0001020000" + "0178"},
	{wire.KeyRecord{Kind: wire.KeySnapshotEnd, Due: 1, Seq: 2, Offset: 3}, "09", "00" + "0102030000" + "00"},
	{wire.KeyRecord{Kind: wire.KeyLiveEntry, Key: "k", PositionKiB: math.MaxUint32}, "0a", "016b" + "000000" + "ffffffff0f" + "00" + "00"},
	{wire.KeyRecord{Kind: wire.KeyTentativeEntry, Condition: wire.IfReplacing, Replaces: token}, "0b", "00" + "0000000002" + tokenHex + "00"},
	{wire.KeyRecord{Kind: wire.KeySupersededEntry, Due: math.MaxInt64}, "0c", "00" + "ffffffffffffffff7f" + "00000000" + "00"},
	{wire.KeyRecord{Kind: wire.KeyFinishedEntry}, "0d", "00" + "0000000000" + "00"},
	{wire.KeyRecord{Kind: wire.KeySuspect}, "0e", "00" + "0000000000" + "00"},
	{wire.KeyRecord{Kind: wire.KeyHeld}, "0f", "00" + "0000000000" + "00"},
}

func TestKeyRecordBytes(t *testing.T) {
	batchHex := keyBatchHeaderHex
	var expected []wire.KeyRecord
	for _, test := range goldenKeyRecords {
		r, recordHex := test.record, test.kindHex+tokenHex+test.restHex
		r.Token, r.Content = token, append([]byte{}, r.Content...)
		assert.Equal(t, recordHex, hex.EncodeToString(r.AppendTo(nil)))
		for size := 1; size < len(recordHex)/2; size++ {
			_, err := wire.DecodeKeyRecords(nil, decodeHex(t, recordHex)[:size])
			require.ErrorContains(t, err, "truncated", "kind %d, truncated to %d bytes", r.Kind, size)
		}
		batchHex, expected = batchHex+recordHex, append(expected, r)
	}
	_, actual, err := wire.DecodeKeyBatch(nil, decodeHex(t, batchHex))
	require.NoError(t, err)
	assert.Equal(t, expected, actual)
}

func TestDecodeKeyBatchNamesTheCause(t *testing.T) {
	for name, test := range map[string]struct{ inputHex, expected string }{
		"empty":             {"", "not written by delayq"},
		"an envelope":       {envelopeV2, "not written by delayq"},
		"format 1":          {recordsV1, "format version 1"},
		"format 3":          {"d1516b03", "format version 3"},
		"short header":      {"d1516b0200", "truncated"},
		"kind 0":            {keyBatchHeaderHex + "00", "kind 0 is unknown"},
		"kind 16":           {keyBatchHeaderHex + "10", "kind 16 is unknown"},
		"key past the end":  {keyBatchHeaderHex + "01" + tokenHex + "7f6b", "truncated"},
		"huge content size": {keyBatchHeaderHex + "01" + tokenHex + "00" + "0000000000" + "ffffffffffffffffff01", "corrupt"},
		"varint overflow":   {keyBatchHeaderHex + "01" + tokenHex + "00" + "ffffffffffffffffffff01" + "0000000000", "corrupt"},
	} {
		_, records, err := wire.DecodeKeyBatch(nil, decodeHex(t, test.inputHex))
		require.ErrorContains(t, err, test.expected, name)
		assert.Empty(t, records, name)
	}
}

func FuzzDecodeKeyBatch(f *testing.F) {
	f.Add(decodeHex(f, keyRecordsV2))
	f.Fuzz(func(t *testing.T, b []byte) {
		writeTime, expected, err := wire.DecodeKeyBatch(nil, b)
		if err != nil {
			return
		}
		encoded := wire.EncodeKeyBatchHeader(writeTime)
		for i := range expected {
			encoded = expected[i].AppendTo(encoded)
		}
		_, actual, err := wire.DecodeKeyBatch(nil, encoded)
		require.NoError(t, err)
		require.Equal(t, expected, actual)
	})
}
