package memory

import (
	"encoding/binary"

	"github.com/delayq/delayq"
)

// record is a stored message: the fields below, the key, and the body if it has at most
// maxInlineBodyBytes and there are no headers. Otherwise the headers and body are in a
// blob. The type and then the cron expression follow if their flags are set, each after a
// length byte. A schedule has its instant before its due time. A keyed record ends with its due time, because a lookup by key has no index entry
// to read it from. Records contain no pointers, so the garbage collector does not scan them.
type record []byte

// Field offsets and size limits, in bytes.
const (
	seqOffset         = 0  // uint64: the sequence number; 0 in a free slot
	idOffset          = 8  // uint64: the initial sequence number; in a free slot, the next free slot
	attemptOffset     = 16 // uint32
	keyLenOffset      = 20
	bodyLenOffset     = 21
	expiryCountOffset = 22
	flagsOffset       = 23
	keyOffset         = 24

	maxInlineBodyBytes = 255
	dueBytes           = 8
	instantBytes       = 8
	maxRecordBytes     = keyOffset + delayq.MaxKeyBytes + maxInlineBodyBytes + 1 + delayq.MaxTypeBytes + 1 + delayq.MaxCronBytes + instantBytes + dueBytes
)

// recordState identifies the structure that references a record. It is stored in the low
// bits of the flags.
type recordState byte

const (
	stateWaiting   recordState = iota
	stateUnindexed             // referenced by a lease or the dead-letter queue

	stateMask = 1
	// blobReadFlag and blobSharedFlag mean that the blob has had at least one and two readers.
	blobReadFlag   = 2
	blobSharedFlag = 128
	blobFlag       = 4
	headerFlag     = 8
	typeFlag       = 16
	cronFlag       = 32
	// occurrenceFlag means that the ID is derived from the key.
	occurrenceFlag = 64
)

// messageOverheadBytes approximates a message's memory use beyond its key, headers and
// body.
const messageOverheadBytes = 64

// fields returns the fixed-size fields as an array, which needs only one bounds check.
func (r record) fields() *[keyOffset]byte { return (*[keyOffset]byte)(r) }

func (r record) seq() uint64            { return binary.LittleEndian.Uint64(r.fields()[seqOffset:]) }
func (r record) setSeq(seq uint64)      { binary.LittleEndian.PutUint64(r.fields()[seqOffset:], seq) }
func (r record) id() uint64             { return binary.LittleEndian.Uint64(r.fields()[idOffset:]) }
func (r record) setID(id uint64)        { binary.LittleEndian.PutUint64(r.fields()[idOffset:], id) }
func (r record) attempt() int           { return int(binary.LittleEndian.Uint32(r.fields()[attemptOffset:])) }
func (r record) expiryCount() int       { return int(r.fields()[expiryCountOffset]) }
func (r record) hasFlag(flag byte) bool { return r.fields()[flagsOffset]&flag != 0 }
func (r record) state() recordState     { return recordState(r.fields()[flagsOffset] & stateMask) }
func (r record) setState(s recordState) {
	r.fields()[flagsOffset] = r.fields()[flagsOffset]&^stateMask | byte(s)
}
func (r record) key() []byte { return r[keyOffset:][:r.fields()[keyLenOffset]] }
func (r record) body() []byte {
	return r[keyOffset+int(r.fields()[keyLenOffset]):][:r.fields()[bodyLenOffset]]
}

// getText returns the type or the cron expression, as flag selects, or nil.
func (r record) getText(flag byte) []byte {
	if !r.hasFlag(flag) {
		return nil
	}
	text := r[keyOffset+int(r.fields()[keyLenOffset])+int(r.fields()[bodyLenOffset]):]
	if flag == cronFlag && r.hasFlag(typeFlag) {
		text = text[1+int(text[0]):]
	}
	return text[1:][:text[0]]
}

func (r record) messageType() []byte { return r.getText(typeFlag) }
func (r record) cron() []byte        { return r.getText(cronFlag) }

// instant and setInstant require a record with cronFlag.
func (r record) instant() int64 {
	return int64(binary.LittleEndian.Uint64(r[len(r)-dueBytes-instantBytes:]))
}
func (r record) setInstant(instant int64) {
	binary.LittleEndian.PutUint64(r[len(r)-dueBytes-instantBytes:], uint64(instant))
}

// due and setDue require a keyed record.
func (r record) due() int64       { return int64(binary.LittleEndian.Uint64(r[len(r)-dueBytes:])) }
func (r record) setDue(due int64) { binary.LittleEndian.PutUint64(r[len(r)-dueBytes:], uint64(due)) }

func (r record) setWaiting(attempt, expiryCount int) {
	binary.LittleEndian.PutUint32(r.fields()[attemptOffset:], uint32(attempt))
	r.fields()[expiryCountOffset] = byte(expiryCount)
	r.setState(stateWaiting)
}

// size returns the bytes that the record counts toward max_bytes, excluding its blob.
func (r record) size() int64 {
	size := messageOverheadBytes + int64(r.fields()[keyLenOffset]) + int64(r.fields()[bodyLenOffset])
	if r.hasFlag(typeFlag | cronFlag) {
		size += int64(len(r.messageType()) + len(r.cron()))
	}
	return size
}

// computeMessageSize returns the bytes that m counts toward max_bytes.
func computeMessageSize(m *delayq.Message, blob string) int64 {
	return int64(messageOverheadBytes + len(m.Key) + len(m.Type) + len(m.Cron) + max(len(m.Body), len(blob)))
}
