package jsonmessage

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/delayq/delayq"
)

// Record is the JSON form of a message. A value that is not valid UTF-8 is stored in its _base64
// field.
type Record struct {
	ID             delayq.ID         `json:"id,omitzero"`
	Due            time.Time         `json:"due,omitzero"`
	Attempt        int               `json:"attempt,omitzero"`
	State          delayq.State      `json:"state,omitzero"`
	DeadLetteredAt time.Time         `json:"dead_lettered_at,omitzero"`
	Reason         string            `json:"reason,omitzero"`
	Key            string            `json:"key,omitzero"`
	KeyBase64      []byte            `json:"key_base64,omitzero"`
	Type           string            `json:"type,omitzero"`
	Cron           string            `json:"cron,omitzero"`
	Header         map[string]string `json:"header,omitzero"`
	HeaderBase64   map[string]string `json:"header_base64,omitzero"`
	Body           any               `json:"body,omitzero"`
	BodyBase64     []byte            `json:"body_base64,omitzero"`
	Cursor         string            `json:"cursor,omitzero"`
}

// NewRecord converts m to a Record.
func NewRecord(m delayq.MessageInfo) Record {
	r := Record{
		ID: m.ID, Due: m.Due.UTC(), Attempt: m.Attempt, State: m.State, DeadLetteredAt: m.DeadLetteredAt.UTC(),
		Reason: strings.ToValidUTF8(m.Reason, "\ufffd"), Type: m.Type, Cron: m.Cron, Header: m.Header, Cursor: m.Cursor,
	}
	r.Key, r.KeyBase64 = EncodeKey(m.Key)
	for name, value := range m.Header {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			r.Header, r.HeaderBase64 = nil, encodeHeader(m.Header)
			break
		}
	}
	switch {
	case !utf8.Valid(m.Body):
		r.BodyBase64 = m.Body
	case isEmbeddable(m.Body):
		r.Body = jsontext.Value(m.Body)
	default:
		r.Body = string(m.Body)
	}
	return r
}

// EncodeKey returns key as text if it is valid UTF-8, and otherwise as the value of a key_base64 field.
func EncodeKey(key string) (text string, binary []byte) {
	if utf8.ValidString(key) {
		return key, nil
	}
	return "", []byte(key)
}

func encodeHeader(header map[string]string) map[string]string {
	encode := base64.StdEncoding.EncodeToString
	encoded := make(map[string]string, len(header))
	for name, value := range header {
		encoded[encode([]byte(name))] = encode([]byte(value))
	}
	return encoded
}

// isEmbeddable reports whether body is a JSON object or array that Append would write unchanged. Any
// other body is encoded as a string.
func isEmbeddable(body []byte) bool {
	if len(body) == 0 || body[0] != '{' && body[0] != '[' {
		return false
	}
	line, err := Append(nil, jsontext.Value(body))
	return err == nil && string(line) == string(body)+"\n" && !isTooDeep(body)
}

// maxEmbeddedDepth keeps one body from exceeding the nesting limit of the parser that reads a whole listing.
const maxEmbeddedDepth = 64

// isTooDeep reports whether the valid JSON value is nested deeper than maxEmbeddedDepth.
func isTooDeep(value []byte) bool {
	tokens := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	for tokens.StackDepth() <= maxEmbeddedDepth {
		if _, err := tokens.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

// Append appends v to line as one line of JSON, with terminal control characters escaped.
func Append(line []byte, v any) ([]byte, error) {
	text, err := json.Marshal(v, json.Deterministic(true), jsontext.PreserveRawStrings(true))
	if err != nil {
		return nil, err
	}
	// JSON escapes only U+0000 to U+001F. Other control characters can occur only inside strings.
	line = slices.Grow(line, len(text)+1)
	for {
		index := bytes.IndexFunc(text, isTerminalControl)
		if index < 0 {
			return append(append(line, text...), '\n'), nil
		}
		r, size := utf8.DecodeRune(text[index:])
		line, text = fmt.Appendf(append(line, text[:index]...), `\u%04x`, r), text[index+size:]
	}
}

// FormatPrintable returns text unchanged if it is valid UTF-8 without control characters, and
// otherwise quoted with strconv.Quote.
func FormatPrintable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, isTerminalControl) {
		return text
	}
	return strconv.Quote(text)
}

func isTerminalControl(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsControl(r)
	}
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}
