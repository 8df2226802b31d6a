// Package header is the stored form of a message's headers: for each one in order of
// name, the name and the value, each preceded by its length as an unsigned varint.
package header

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
)

// Encoded is a message's headers. They are decoded only when a caller needs them.
type Encoded []byte

// Encode returns nil if m is empty.
func Encode(m map[string]string) (h Encoded) {
	if len(m) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		for _, text := range [...]string{name, m[name]} {
			h = append(binary.AppendUvarint(h, uint64(len(text))), text...)
		}
	}
	return h
}

// ToMap decodes the headers, to nil if there are none. It stops at what Validate rejects.
func (h Encoded) ToMap() map[string]string {
	if len(h) == 0 {
		return nil
	}
	m := map[string]string{}
	_ = h.visitPairs(func(name, value []byte) { m[string(name)] = string(value) })
	return m
}

// Validate returns an error unless Encode could have returned h.
func (h Encoded) Validate() error { return h.visitPairs(func(_, _ []byte) {}) }

func (h Encoded) visitPairs(visit func(name, value []byte)) error {
	for len(h) > 0 {
		var pair [2][]byte
		for i := range pair {
			length, size := binary.Uvarint(h)
			if size <= 0 || length > uint64(len(h)-size) {
				return errors.New("its headers are truncated or corrupt")
			}
			pair[i], h = h[size:size+int(length)], h[size+int(length):]
		}
		visit(pair[0], pair[1])
	}
	return nil
}
