package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

var errTruncated = errors.New("it is truncated or corrupt")

func appendField[T ~string | ~[]byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

// reader keeps its first error and then reads zeros, so that callers check once.
type reader struct {
	version byte
	rest    []byte
	err     error
}

// newReader reads the magic, and the version that follows it.
func newReader(b []byte, magic string, minVersion, maxVersion byte) reader {
	rest, ok := bytes.CutPrefix(b, []byte(magic))
	if !ok || len(rest) == 0 {
		return reader{err: errors.New("it was not written by delayq")}
	}
	if rest[0] < minVersion || rest[0] > maxVersion {
		return reader{err: fmt.Errorf("it has format version %d, and this release reads up to version %d", rest[0], maxVersion)}
	}
	return reader{version: rest[0], rest: rest[1:]}
}

func (r *reader) fail() {
	if r.err == nil {
		r.err = errTruncated
	}
	r.rest = nil
}

func (r *reader) readBytes(n int) []byte {
	if n > len(r.rest) {
		r.fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) readUint64() uint64 {
	var b [8]byte
	copy(b[:], r.readBytes(len(b)))
	return binary.BigEndian.Uint64(b[:])
}

func (r *reader) readUvarint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *reader) readCount() int {
	v := r.readUvarint()
	if v > math.MaxInt32 {
		r.fail()
		return 0
	}
	return int(v)
}

func (r *reader) readField() []byte { return r.readBytes(r.readCount()) }
