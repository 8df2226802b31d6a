// Package jsonmessage encodes and decodes messages as JSON objects, one per line. Read restores the
// key, header and body that Append writes byte for byte.
package jsonmessage

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/delayq/delayq"
)

// maxLineBytes fits the largest message with every byte escaped as \u00XX.
const maxLineBytes = 7 * delayq.MaxBodyBytes

// Line is a message and its 1-based line number.
type Line struct {
	Number int
	delayq.Message
}

// LineError is a line that is not a valid message.
type LineError struct {
	Number int
	Cause  error
}

// Error returns the line number and the cause.
func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Number, e.Cause) }

// Unwrap returns the cause.
func (e *LineError) Unwrap() error { return e.Cause }

// Read yields r's messages, skipping blank lines, and stops after an error.
func Read(r io.Reader) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		text := &errorRecordingReader{Reader: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}
		lines := bufio.NewScanner(text)
		lines.Buffer(make([]byte, 64<<10), maxLineBytes)
		lines.Split(newLineSplitter())
		var p parser
		number := 0
		for lines.Scan() && text.err == nil {
			number++
			// Concatenated files can have a byte-order mark at the start of any line.
			line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
			if len(line) == 0 {
				continue
			}
			m, err := p.parseLine(line)
			if err != nil {
				yield(Line{}, &LineError{number, err})
				return
			}
			if !yield(Line{number, m}, nil) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(Line{}, &LineError{number + 1, errors.New("too long: a body is at most 8 MiB")})
		} else if err != nil {
			yield(Line{}, err)
		}
	}
}

// newLineSplitter returns bufio.ScanLines, modified so that it does not rescan a long line after every
// read.
func newLineSplitter() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	}
}

// errorRecordingReader records a read error, so that the truncated line is not reported as invalid.
type errorRecordingReader struct {
	io.Reader
	err error
}

func (w *errorRecordingReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}
