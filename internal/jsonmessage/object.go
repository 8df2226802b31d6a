package jsonmessage

import (
	"sync"

	"github.com/delayq/delayq"
)

// FieldError is an error in one field of a message. Its text is that of Cause.
type FieldError struct {
	Field string
	Cause error
}

// Error returns the cause's text.
func (e *FieldError) Error() string { return e.Cause.Error() }

// Unwrap returns the cause.
func (e *FieldError) Unwrap() error { return e.Cause }

var parsers = sync.Pool{New: func() any { return new(parser) }}

// ParseObject parses one JSON object that has no surrounding whitespace. It may span lines.
func ParseObject(object []byte) (delayq.Message, error) {
	p := parsers.Get().(*parser)
	defer parsers.Put(p)
	return p.parseLine(object)
}
