package wire

import (
	"encoding/json/v2"
	"hash/crc32"
)

// ControlRecord is one message of a queue's control stream, stored as JSON.
type ControlRecord struct {
	// Queues names broker queues that were declared on first use.
	Queues []string `json:"queues,omitempty"`
	// Cursors holds each task's restore position in the overflow stream.
	Cursors map[string]Cursor `json:"cursors,omitempty"`
	// Claim requests a task, and Release ends a claim.
	Claim   Claim `json:"claim,omitzero"`
	Release Claim `json:"release,omitzero"`
	// Probes holds the progress of the stall probes, by TTL queue.
	Probes map[string]Probe `json:"probes,omitempty"`
}

// Probe holds the numbers of the last rounds in which a TTL queue's probe entered the
// dead-letter worker, and reached the control stream. The highest of each is current.
type Probe struct {
	Expired int64 `json:"expired,omitzero"`
	Arrived int64 `json:"arrived,omitzero"`
}

// Cursor is a position in the overflow stream or the key stream.
type Cursor struct {
	// Version increases with each update; the highest version is current.
	Version int64 `json:"version"`
	// Offset is the first message that has not been restored.
	Offset int64 `json:"offset"`
	// Checksum is the CRC-32 of the body before Offset. It reveals a stream
	// that was recreated or truncated.
	Checksum uint32 `json:"checksum"`
	// Restored lists the messages after Offset that are already restored, as
	// space-separated OFFSET:CHECKSUM pairs. It is a string so that cursors are comparable.
	Restored string `json:"restored,omitempty"`
}

// NewCursorAfter returns the position after the stream message with this offset and body.
func NewCursorAfter(offset int64, body []byte) Cursor {
	return Cursor{Offset: offset + 1, Checksum: crc32.ChecksumIEEE(body)}
}

// IsSamePosition reports whether both cursors follow the same message.
func (c Cursor) IsSamePosition(other Cursor) bool {
	return c.Offset == other.Offset && c.Checksum == other.Checksum
}

// Claim is one handle's request for exclusive execution of a task.
type Claim struct {
	Task  string `json:"task"`
	Token string `json:"token"`
	// Time is when the claim was made, in Unix milliseconds.
	Time int64 `json:"time"`
}

// Encode returns the record as JSON.
func (r *ControlRecord) Encode() []byte {
	b, _ := json.Marshal(r) // object names are ASCII, so no field can fail
	return b
}

// DecodeControlRecord parses the output of Encode, and ignores unknown fields.
func DecodeControlRecord(b []byte) (r ControlRecord, err error) {
	err = json.Unmarshal(b, &r)
	return r, err
}
