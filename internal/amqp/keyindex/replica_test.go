package keyindex

import (
	"math"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/wire"
)

// testStream is a key stream, and a Replica that reads all of it.
type testStream struct {
	*testing.T
	messages [][]byte
	replica  *Replica
}

func newTestStream(t *testing.T) *testStream {
	s := &testStream{T: t, replica: NewReplica()}
	s.appendMessage(wire.KeyRecord{Kind: wire.KeyMarker}) // so that no other message has offset 0
	return s
}

func (s *testStream) appendBody(body []byte) {
	_, err := s.replica.ApplyMessage(int64(len(s.messages)), body, math.MaxInt64)
	require.NoError(s, err)
	s.messages = append(s.messages, body)
}

func (s *testStream) appendMessage(records ...wire.KeyRecord) {
	body := wire.EncodeKeyBatchHeader(365 * day)
	for i := range records {
		body = records[i].AppendTo(body)
	}
	s.appendBody(body)
}

func (s *testStream) appendEach(records ...wire.KeyRecord) {
	for _, r := range records {
		s.appendMessage(r)
	}
}

// startSnapshot appends a start record, and returns its offset and the records that must follow.
func (s *testStream) startSnapshot() (offset int, records []wire.KeyRecord) {
	token := wire.NewToken()
	s.replica.RequestSnapshot(token)
	s.appendMessage(wire.KeyRecord{Kind: wire.KeySnapshotStart, Token: token})
	return len(s.messages) - 1, slices.Collect(s.replica.TakeRequestedSnapshot().ListRecords())
}

func (s *testStream) replayFrom(offset int) *Replica {
	p := NewReplica()
	for ; offset < len(s.messages); offset++ {
		_, err := p.ApplyMessage(int64(offset), s.messages[offset], math.MaxInt64)
		require.NoError(s, err)
	}
	return p
}

func (s *testStream) requireSameState(actual *Replica) {
	s.Helper()
	listEntries := func(p *Replica) []wire.KeyRecord { return slices.Collect(p.takeSnapshot(wire.Token{}).listEntries) }
	require.True(s, actual.isComplete)
	require.Equal(s, listEntries(s.replica), listEntries(actual))
	require.Equal(s, s.replica.position, actual.position)
	require.Equal(s, s.replica.consumedUntil, actual.consumedUntil)
}

// appendLiveKeys appends enough keys for a snapshot of several chunks.
func (s *testStream) appendLiveKeys() {
	for i := range 4000 {
		s.appendMessage(newLiveRecords("key"+strconv.Itoa(i), int64(i%7)*day, uint64(i))...)
	}
	s.appendMessage(wire.KeyRecord{Kind: wire.KeyDone, Key: "key1", Token: newToken("key1"), Due: day})
}

func TestSnapshotAtAnyRecordGivesTheSameState(t *testing.T) {
	for name, test := range transitions {
		t.Run(name, func(t *testing.T) {
			records := parseRecords(test.script)
			for start := range len(records) + 1 {
				for end := start; end <= len(records); end++ {
					s := newTestStream(t)
					s.appendEach(records[:start]...)
					offset, snapshot := s.startSnapshot()
					s.appendEach(slices.Concat(records[start:end], snapshot, records[end:])...)
					actual := s.replayFrom(offset)
					s.requireSameState(actual)
					require.Equal(t, test.expected, getStates(actual.Index))
				}
			}
		})
	}
}

func TestSnapshotIsLoadedOnlyIfWhole(t *testing.T) {
	for name, test := range map[string]struct {
		// order lists the appended records: chunks 0 to 2, and the end record 3.
		order      []int
		isComplete bool
	}{
		"in order":           {[]int{0, 1, 2, 3}, true},
		"with duplicates":    {[]int{0, 0, 1, 0, 2, 2, 3, 1, 3}, true},
		"no end":             {[]int{0, 1, 2}, false},
		"no middle chunk":    {[]int{0, 2, 3}, false},
		"no last chunk":      {[]int{0, 1, 1, 3}, false},
		"chunks in disorder": {[]int{1, 0, 2, 3}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestStream(t)
			s.appendLiveKeys()
			offset, snapshot := s.startSnapshot()
			require.Len(t, snapshot, 4)
			for i, index := range test.order {
				s.appendMessage(append(newLiveRecords("later"+strconv.Itoa(i), 0, 1), snapshot[index])...)
			}
			if actual := s.replayFrom(offset); test.isComplete {
				s.requireSameState(actual)
			} else {
				assert.False(t, actual.isComplete)
				assert.Nil(t, actual.GetLiveEntry("key0"))
			}
		})
	}
}

func TestReaderSkipsAbandonedSnapshots(t *testing.T) {
	s := newTestStream(t)
	s.appendEach(parseRecords("intent:a commit:a")...)
	firstOffset, _ := s.startSnapshot()
	for range 2 * maxLoaderCount {
		_, abandoned := s.startSnapshot()
		s.appendEach(abandoned[0])
	}
	assert.Len(t, s.replayFrom(firstOffset).loaders, maxLoaderCount)
	_, snapshot := s.startSnapshot()
	s.appendEach(snapshot...)
	s.requireSameState(s.replayFrom(firstOffset))
}

func TestInterleavedSnapshotsAreBothUsable(t *testing.T) {
	s := newTestStream(t)
	s.appendLiveKeys()
	firstOffset, first := s.startSnapshot()
	s.appendEach(parseRecords("intent:a commit:a")...)
	secondOffset, second := s.startSnapshot()
	for i := range first {
		s.appendEach(second[i], wire.KeyRecord{Kind: wire.KeyCancel, Key: "key" + strconv.Itoa(i), Token: wire.NewToken()}, first[i])
	}
	s.requireSameState(s.replayFrom(firstOffset))
	s.requireSameState(s.replayFrom(secondOffset))
}

func TestDuplicateStartRecordStartsNoSnapshot(t *testing.T) {
	s := newTestStream(t)
	s.appendEach(parseRecords("intent:a commit:a")...)
	offset, snapshot := s.startSnapshot()
	s.appendEach(parseRecords("cancel:x")...)
	s.appendBody(s.messages[offset])
	s.appendEach(snapshot...)
	s.requireSameState(s.replayFrom(offset))
	assert.False(t, s.replayFrom(offset+2).isComplete)
}

func TestLegacyRecordsSupersedeTokens(t *testing.T) {
	for kind, expected := range map[wire.Kind]State{
		wire.Intent: Live, wire.Commit: Superseded, wire.Cancel: Superseded, wire.Done: Live, wire.Refresh: Live, wire.Marker: Live,
	} {
		s := newTestStream(t)
		s.appendEach(parseRecords("intent:a commit:a")...)
		record := wire.Record{Kind: wire.Intent, Key: wire.HashKey("k"), Token: wire.NewToken()}
		s.appendBody(wire.EncodeRecords(0, []wire.Record{record}))
		offset, snapshot := s.startSnapshot()
		record.Kind = kind
		s.appendBody(wire.EncodeRecords(0, []wire.Record{record}))
		s.appendEach(snapshot...)
		assert.Equal(t, expected, getStates(s.replica.Index)[0], "kind %d", kind)
		s.requireSameState(s.replayFrom(offset))
	}
}

func TestApplyMessageReturnsMarkersAndErrors(t *testing.T) {
	p, marker := NewReplica(), wire.KeyRecord{Kind: wire.KeyMarker, Token: newToken("m")}
	_, err := p.ApplyMessage(0, []byte("text"), 0)
	require.ErrorContains(t, err, "not written by delayq")
	markers, err := p.ApplyMessage(1, marker.AppendTo(wire.EncodeKeyBatchHeader(9)), 5)
	require.NoError(t, err)
	assert.Equal(t, []wire.Token{marker.Token}, markers)
	assert.EqualValues(t, 5, p.now, "a write time in the future counts as now")
}

func TestUsageExcludesCompaction(t *testing.T) {
	s := newTestStream(t)
	s.appendLiveKeys()
	assert.Equal(t, Usage{TrafficBytes: s.replica.position}, s.replica.Usage)
	_, snapshot := s.startSnapshot()
	startPosition := s.replica.position
	s.appendMessage(wire.KeyRecord{Kind: wire.KeyIntent, Key: "during", Content: make([]byte, 5000)})
	s.appendEach(snapshot...)
	expected := Usage{SnapshotBytes: int64(len(snapshot[0].Content) + len(snapshot[1].Content) + len(snapshot[2].Content))}
	expected.TrafficBytes = s.replica.position - startPosition - expected.SnapshotBytes
	assert.Equal(t, expected, s.replica.Usage)
	s.appendMessage(wire.KeyRecord{Kind: wire.KeyRelocation, Content: make([]byte, 10_000)})
	assert.Less(t, s.replica.Usage.TrafficBytes-expected.TrafficBytes, int64(100))

	for usage, expected := range map[Usage]bool{{0, 100}: false, {0, 101}: true, {400, 200}: false, {400, 201}: true} {
		assert.Equal(t, expected, usage.NeedsSnapshot(100), "%+v", usage)
	}
}

func TestRecordsDuringASnapshotNeedLittleMemory(t *testing.T) {
	const messageCount, recordsPerMessage = 50, 1000
	s := newTestStream(t)
	offset, _ := s.startSnapshot()
	for range messageCount {
		s.appendMessage(slices.Repeat([]wire.KeyRecord{{Kind: wire.KeyCancel, Key: "order-1"}}, recordsPerMessage)...)
	}
	readHeapBytes := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := readHeapBytes()
	replica := s.replayFrom(offset)
	require.Less(t, (readHeapBytes()-before)/(messageCount*recordsPerMessage), 50)
	require.Len(t, replica.loaders, 1)
	runtime.KeepAlive(s)
}
