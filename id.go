package delayq

import "encoding/hex"

// ID identifies one scheduled message. It is comparable, and prints as 32 hex digits.
type ID [16]byte

// String returns the ID in hex.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText returns the ID in hex.
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText parses the output of MarshalText.
func (id *ID) UnmarshalText(text []byte) error {
	b, err := hex.AppendDecode(nil, text)
	if err != nil || len(b) != len(id) {
		return newInvalidError("ID %q is not 32 hex digits", text)
	}
	*id = ID(b)
	return nil
}
