// Package wire encodes the messages, key records and control records that delayq stores on a
// broker. docs/internals/wire-format.md specifies the formats. All data is in the AMQP body, where user
// text cannot be interpreted as a routing key or a broker header.
package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/header"
)

// ContentType identifies a message to operators. Decode checks only the magic bytes.
const ContentType = "application/vnd.delayq"

// Version 2 adds DeadLetteredAt and a Token without a Key, and its tokens belong to a key stream of format 2.
// Version 3 adds Type, Cron and Instant, and is written only for a message with a Type or a Cron.
const envelopeMagic, untypedEnvelopeVersion, envelopeVersion = "\xd1Qm", 2, 3

// Envelope is one attempt of one message. Times are Unix nanoseconds.
type Envelope struct {
	ID delayq.ID
	// Seq breaks ties in due time, and orders the dead-letter queue. Together with ID it
	// distinguishes a duplicate from another attempt.
	Seq     uint64
	Due     int64
	Attempt int
	// LeaseExpiryCount is the number of this attempt's leases that expired.
	LeaseExpiryCount int
	// LastRepublishTime is when a receiver last republished this attempt with a delay, or 0.
	LastRepublishTime int64

	Key string
	// Token identifies this due time and attempt in the key stream. Every message with
	// a Key has one, and so does one without a Key that has a copy there.
	Token Token
	// LastKeyRecordTime is 0, except for a Token in the key stream of format 1, where it
	// is the time of the token's last record.
	LastKeyRecordTime int64

	// Reason and DeadLetteredAt are set for a dead letter.
	Reason         string
	DeadLetteredAt int64

	Type string
	// Cron and Instant are those of lifecycle.Recurrence.
	Cron    string
	Instant int64
	Header  header.Encoded
	Body    []byte
}

// unknownTime is the DeadLetteredAt of a message of version 1.
const unknownTime = -1

// unkeyedPrefix starts the record key of a message that has no Key.
const unkeyedPrefix = "\x00delayq\x00"

// IsRecorded reports whether a key stream has records of the message.
func (e *Envelope) IsRecorded() bool { return e.Key != "" || e.Token != Token{} }

// GetRecordKey returns the key of the message's records. Without a Key, that is unique to this attempt.
func (e *Envelope) GetRecordKey() string {
	if e.Key != "" {
		return e.Key
	}
	return string(binary.BigEndian.AppendUint64(append([]byte(unkeyedPrefix), e.ID[:8]...), e.Seq))
}

// IsUnkeyed reports whether recordKey is that of a message with no Key.
func IsUnkeyed(recordKey string) bool {
	return len(recordKey) == len(unkeyedPrefix)+16 && strings.HasPrefix(recordKey, unkeyedPrefix)
}

// HasLegacyKey reports whether the key stream of format 1 decides the message's state.
func (e *Envelope) HasLegacyKey() bool { return e.Key != "" && e.LastKeyRecordTime != 0 }

// GetDeadLetterTime returns DeadLetteredAt. Version 1 has only the sequence number, which follows real time.
func (e *Envelope) GetDeadLetterTime() time.Time {
	if e.DeadLetteredAt == unknownTime {
		return time.Unix(0, int64(e.Seq))
	}
	return time.Unix(0, e.DeadLetteredAt)
}

// ToJob returns the message with a copy of its body.
func (e *Envelope) ToJob() delayq.Job {
	job := delayq.Job{ID: e.ID, Key: e.Key, Type: e.Type, Header: e.Header.ToMap(), Due: time.Unix(0, e.Due), Attempt: e.Attempt}
	if len(e.Body) > 0 {
		job.Body = bytes.Clone(e.Body)
	}
	return job
}

// ToMessageInfo is ToJob for a listing.
func (e *Envelope) ToMessageInfo(state delayq.State) delayq.MessageInfo {
	info := delayq.MessageInfo{Job: e.ToJob(), State: state}
	if e.Cron != "" {
		info.Cron, info.Instant = e.Cron, time.Unix(0, e.Instant)
	}
	if state == delayq.StateDead {
		info.Reason, info.DeadLetteredAt = e.Reason, e.GetDeadLetterTime()
	}
	return info
}

// Encode returns the envelope in a new slice.
func (e *Envelope) Encode() []byte {
	const fixedFieldBytes = 96
	b := make([]byte, 0, fixedFieldBytes+len(e.Key)+len(e.Reason)+len(e.Type)+len(e.Cron)+len(e.Header)+len(e.Body))
	version := byte(untypedEnvelopeVersion)
	if e.Type != "" || e.Cron != "" {
		version = envelopeVersion
	}
	b = append(append(b, envelopeMagic...), version)
	b = append(b, e.ID[:]...)
	b = binary.BigEndian.AppendUint64(b, e.Seq)
	b = binary.BigEndian.AppendUint64(b, uint64(e.Due))
	b = binary.AppendUvarint(b, uint64(e.Attempt))
	b = binary.AppendUvarint(b, uint64(e.LeaseExpiryCount))
	b = binary.AppendUvarint(b, uint64(e.LastRepublishTime))
	b = appendField(b, e.Key)
	switch {
	case e.Key != "":
		b = append(b, e.Token[:]...)
		b = binary.BigEndian.AppendUint64(b, uint64(e.LastKeyRecordTime))
	case e.IsRecorded():
		b = appendField(b, e.Token[:])
	default:
		b = appendField(b, "")
	}
	b = appendField(b, e.Reason)
	b = binary.AppendUvarint(b, uint64(e.DeadLetteredAt))
	if version > untypedEnvelopeVersion {
		b = binary.AppendUvarint(appendField(appendField(b, e.Type), e.Cron), uint64(e.Instant))
	}
	b = appendField(b, e.Header)
	return append(b, e.Body...)
}

// Decode parses the output of Encode. Header and Body point into b.
func Decode(b []byte) (Envelope, error) {
	r := newReader(b, envelopeMagic, 1, envelopeVersion)
	var e Envelope
	copy(e.ID[:], r.readBytes(len(e.ID)))
	e.Seq = r.readUint64()
	e.Due = int64(r.readUint64())
	e.Attempt = r.readCount()
	e.LeaseExpiryCount = r.readCount()
	e.LastRepublishTime = int64(r.readUvarint())
	e.Key = string(r.readField())
	if e.Key != "" {
		copy(e.Token[:], r.readBytes(len(e.Token)))
		e.LastKeyRecordTime = int64(r.readUint64())
	} else if r.version > 1 {
		copy(e.Token[:], r.readField())
	}
	e.Reason = string(r.readField())
	if r.version > 1 {
		e.DeadLetteredAt = int64(r.readUvarint())
	} else {
		e.DeadLetteredAt = unknownTime
	}
	if r.version > untypedEnvelopeVersion {
		e.Type, e.Cron, e.Instant = string(r.readField()), string(r.readField()), int64(r.readUvarint())
	}
	e.Header = r.readField()
	e.Body = r.rest
	if r.err != nil {
		return Envelope{}, r.err
	}
	if e.Attempt < 1 || e.Attempt == math.MaxInt32 {
		return Envelope{}, fmt.Errorf("attempt %d is out of range", e.Attempt)
	}
	if e.Cron != "" && (e.Key == "" || len(e.Key) > delayq.MaxCronKeyBytes) {
		return Envelope{}, fmt.Errorf("it has a cron expression and a key of %d bytes", len(e.Key))
	}
	if err := e.Header.Validate(); err != nil {
		return Envelope{}, err
	}
	return e, nil
}
