package wire

import (
	"encoding/binary"
	"fmt"
)

// KeyRecordKind says what a KeyRecord means. The values are stored.
type KeyRecordKind byte

// The kinds of record in a key stream of format 2.
const (
	// KeyIntent precedes the token's message and holds a copy of it in Content.
	// It makes the token tentative, so that a later KeyCancel covers it. An unconditional
	// one for a message with no Key makes it live.
	KeyIntent KeyRecordKind = iota + 1
	// KeyCommit follows the message. It makes a tentative token live if its
	// Condition holds, and otherwise supersedes it.
	KeyCommit
	// KeyCancel supersedes all the key's tokens. Its own Token makes a duplicate harmless.
	KeyCancel
	// KeyDone says that the token's message has left the queue.
	KeyDone
	// KeyMarker lets its writer tell when it has read everything written before.
	KeyMarker
	// KeyRelocation holds the Content of a live token again, ahead of retention.
	KeyRelocation
	// KeySnapshotStart marks the position whose state the snapshot with that Token describes.
	KeySnapshotStart
	// KeySnapshotChunk is part number Seq of a snapshot. Its Content is more records,
	// and Offset the stream message that holds the snapshot's start.
	KeySnapshotChunk
	// KeySnapshotEnd follows the snapshot's Seq chunks. Offset is the number of bytes before
	// its start, and Due the latest due time of a message that had been consumed by then.
	KeySnapshotEnd
	// These four occur only within a chunk, and each describes one token.
	KeyLiveEntry
	KeyTentativeEntry
	KeySupersededEntry
	KeyFinishedEntry
	// KeySuspect marks a live token whose message is overdue and not in the ready queue.
	// Within a chunk it follows the token's KeyLiveEntry.
	KeySuspect
	// KeyHeld removes that mark, because a receiver has the message.
	KeyHeld
)

// Condition is what a KeyCommit requires of the key. The values are stored.
type Condition byte

// The conditions.
const (
	Always Condition = iota
	// IfAbsent requires that the key has no live token.
	IfAbsent
	// IfReplacing requires that the key's live token is KeyRecord.Replaces.
	IfReplacing
	// IfSuspected also requires that KeyRecord.Replaces has the mark of a KeySuspect.
	IfSuspected
	// IfAdvanced is for an occurrence, whose token is the partner of its schedule's next token.
	// Its commit first commits that token, and then requires that it is live, as well as IfAbsent.
	IfAdvanced
)

// IsReplacement reports whether the condition names the token that is replaced.
func (c Condition) IsReplacement() bool { return c == IfReplacing || c == IfSuspected }

// KeyRecord is one entry of a key stream of format 2. A field that its kind does not use is zero.
type KeyRecord struct {
	Kind  KeyRecordKind
	Token Token
	Key   string
	Due   int64
	Seq   uint64
	// Offset is the stream message that holds the token's content, and
	// PositionKiB the number of KiB written before it, modulo 2^32.
	Offset      int64
	PositionKiB uint32
	Condition   Condition
	// IsRecurring means that the token's message has a Cron.
	IsRecurring bool
	Replaces    Token
	Content     []byte
}

// NewKeyRecord returns the record of the given kind for a recorded message, without content.
func (e *Envelope) NewKeyRecord(kind KeyRecordKind) KeyRecord {
	return KeyRecord{Kind: kind, Token: e.Token, Key: e.GetRecordKey(), Due: e.Due, Seq: e.Seq, IsRecurring: e.Cron != ""}
}

// recurringFlag is stored with the Condition, above the 8 bits that earlier releases read.
const recurringFlag = 1 << 8

// AppendTo appends the encoded record to b.
func (r *KeyRecord) AppendTo(b []byte) []byte {
	b = appendField(append(append(b, byte(r.Kind)), r.Token[:]...), r.Key)
	condition := uint64(r.Condition)
	if r.IsRecurring {
		condition |= recurringFlag
	}
	for _, number := range [...]uint64{uint64(r.Due), r.Seq, uint64(r.Offset), uint64(r.PositionKiB), condition} {
		b = binary.AppendUvarint(b, number)
	}
	if r.Condition.IsReplacement() {
		b = append(b, r.Replaces[:]...)
	}
	return appendField(b, r.Content)
}

const keyBatchVersion = 2

// EncodeKeyBatchHeader returns the start of a stream message that is written at the
// given Unix nanosecond. Encoded records follow it.
func EncodeKeyBatchHeader(writeTime int64) []byte {
	return binary.BigEndian.AppendUint64(append([]byte(recordsMagic), keyBatchVersion), uint64(writeTime))
}

// DecodeKeyBatch appends the records of a stream message of format 2 to buffer. Each Content points into b.
func DecodeKeyBatch(buffer []KeyRecord, b []byte) (writeTime int64, records []KeyRecord, err error) {
	r := newReader(b, recordsMagic, keyBatchVersion, keyBatchVersion)
	writeTime = int64(r.readUint64())
	if r.err != nil {
		return 0, nil, r.err
	}
	records, err = DecodeKeyRecords(buffer, r.rest)
	return writeTime, records, err
}

// DecodeKeyRecords appends the records that AppendTo wrote to records.
func DecodeKeyRecords(records []KeyRecord, b []byte) ([]KeyRecord, error) {
	r := reader{rest: b}
	for len(r.rest) > 0 {
		record := KeyRecord{Kind: KeyRecordKind(r.readBytes(1)[0])}
		if record.Kind < KeyIntent || record.Kind > KeyHeld {
			return nil, fmt.Errorf("key record kind %d is unknown", record.Kind)
		}
		copy(record.Token[:], r.readBytes(len(record.Token)))
		record.Key = string(r.readField())
		record.Due, record.Seq, record.Offset = int64(r.readUvarint()), r.readUvarint(), int64(r.readUvarint())
		record.PositionKiB = uint32(r.readUvarint())
		condition := r.readUvarint()
		record.Condition, record.IsRecurring = Condition(condition), condition&recurringFlag != 0
		if record.Condition.IsReplacement() {
			copy(record.Replaces[:], r.readBytes(len(record.Replaces)))
		}
		record.Content = r.readField()
		records = append(records, record)
	}
	if r.err != nil {
		return nil, r.err
	}
	return records, nil
}
