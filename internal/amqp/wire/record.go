package wire

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
)

const recordsMagic, legacyRecordsVersion = "\xd1Qk", 1

// Token identifies one keyed operation, which makes duplicate records idempotent.
type Token [12]byte

// NewToken returns a random Token.
func NewToken() (t Token) {
	_, _ = rand.Read(t[:]) // never fails
	return t
}

// GetPartner returns the token that differs from t in its last bit.
func (t Token) GetPartner() Token {
	t[len(t)-1] ^= 1
	return t
}

// KeyHash is the hash of a key, so that records and index entries have a fixed size.
type KeyHash [12]byte

// HashKey returns the first 12 bytes of the key's SHA-256.
func HashKey(key string) KeyHash {
	sum := sha256.Sum256([]byte(key))
	return KeyHash(sum[:])
}

// Kind is the type of a Record.
type Kind byte

// The kinds of record. Their values are stored.
const (
	// Intent comes before the token's message, so that a later Cancel covers it.
	Intent Kind = 1
	// Commit comes after the message is confirmed, and supersedes the key's earlier intents.
	Commit Kind = 2
	// Cancel supersedes all the key's earlier intents.
	Cancel Kind = 3
	// Done records that the token's message has left the queue.
	Done Kind = 4
	// Refresh repeats a live token, for readers that start after its Intent.
	Refresh Kind = 5
	// Marker lets its writer detect that it has read all earlier records.
	Marker Kind = 6
)

// Record is one entry of a key stream of format 1.
type Record struct {
	Kind  Kind
	Key   KeyHash
	Token Token
}

// NewRecord returns the record of the given kind for a keyed message.
func (e *Envelope) NewRecord(kind Kind) Record {
	return Record{Kind: kind, Key: HashKey(e.Key), Token: e.Token}
}

// AppendTo appends the encoded record to b.
func (r Record) AppendTo(b []byte) []byte {
	return append(append(append(b, byte(r.Kind)), r.Key[:]...), r.Token[:]...)
}

// EncodeRecords packs records, written at the given Unix nanosecond, as one stream message.
func EncodeRecords(at int64, records []Record) []byte {
	const prefixBytes, recordBytes = 12, 25
	b := make([]byte, 0, prefixBytes+recordBytes*len(records))
	b = append(append(b, recordsMagic...), legacyRecordsVersion)
	b = binary.BigEndian.AppendUint64(b, uint64(at))
	for i := range records {
		b = records[i].AppendTo(b)
	}
	return b
}

// DecodeRecords parses the output of EncodeRecords.
func DecodeRecords(b []byte) (at int64, records []Record, err error) {
	r := newReader(b, recordsMagic, legacyRecordsVersion, legacyRecordsVersion)
	at = int64(r.readUint64())
	for len(r.rest) > 0 {
		record := Record{Kind: Kind(r.readBytes(1)[0])}
		if record.Kind < Intent || record.Kind > Marker {
			return 0, nil, fmt.Errorf("record kind %d is unknown", record.Kind)
		}
		copy(record.Key[:], r.readBytes(len(record.Key)))
		copy(record.Token[:], r.readBytes(len(record.Token)))
		records = append(records, record)
	}
	if r.err != nil {
		return 0, nil, r.err
	}
	return at, records, nil
}
