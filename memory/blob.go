package memory

import (
	"encoding/binary"
	"strings"
	"sync"
	"unsafe"

	"github.com/delayq/delayq"
)

// encodeBlobIfNeeded returns the blob of m, or "" if m fits in a record.
func encodeBlobIfNeeded(m *delayq.Message) string {
	if len(m.Header) == 0 && len(m.Body) <= maxInlineBodyBytes {
		return ""
	}
	return encodeBlob(m)
}

// encodeBlob encodes the header count (if nonzero), each length-prefixed name and value,
// and the body. MaxHeaderBytes limits each count and length to 16 bits.
func encodeBlob(m *delayq.Message) string {
	if len(m.Header) == 0 {
		return string(m.Body)
	}
	encodedHeader := binary.LittleEndian.AppendUint16(make([]byte, 0, 256), uint16(len(m.Header)))
	for name, value := range m.Header {
		encodedHeader = append(binary.LittleEndian.AppendUint16(encodedHeader, uint16(len(name))), name...)
		encodedHeader = append(binary.LittleEndian.AppendUint16(encodedHeader, uint16(len(value))), value...)
	}
	return string(encodedHeader) + string(m.Body)
}

// decodeBlob copies each part of blob, so that a retained header does not keep the body
// reachable.
func decodeBlob(blob string, hasHeader bool) (header map[string]string, body []byte) {
	readLength := func() int {
		n := int(blob[0]) | int(blob[1])<<8
		blob = blob[2:]
		return n
	}
	readString := func() (s string) {
		n := readLength()
		s, blob = strings.Clone(blob[:n]), blob[n:]
		return s
	}
	if hasHeader {
		count := readLength()
		header = make(map[string]string, count)
		for range count {
			name := readString()
			header[name] = readString()
		}
	}
	if blob != "" {
		body = copyBody(blob)
	}
	return header, body
}

// spareBuffers holds a *[]byte for each recently acknowledged blob. A later delivery copies its
// body into one, which costs no allocation and no page fault, and creates no garbage.
var spareBuffers sync.Pool

// recycleBlob takes a blob from encodeBlob that nothing else references or reads.
func recycleBlob(blob string) {
	if len(blob) > maxInlineBodyBytes {
		spareBuffers.Put(new(unsafe.Slice(unsafe.StringData(blob), len(blob))))
	}
}

// copyBody returns a copy of body, which retains at most twice its size.
func copyBody(body string) []byte {
	if len(body) > maxInlineBodyBytes {
		if spare, ok := spareBuffers.Get().(*[]byte); ok && len(body) <= len(*spare) && len(*spare) <= 2*len(body) {
			return append((*spare)[:0:len(body)], body...)
		}
	}
	return []byte(body)
}
