package jsonmessage

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/delayq/delayq"
)

const exampleLine = `{"after":"90s","body":"hello"}`

// maxHeaderTextBytes fits the largest headers with every byte escaped and every name quoted. It
// bounds the map that is built before they are validated.
const maxHeaderTextBytes = 16 * delayq.MaxHeaderBytes

// parser reuses its buffers between lines.
type parser struct {
	line       bytes.Buffer
	tokens     jsontext.Decoder
	seenFields []string

	msg delayq.Message
	due time.Time
}

func (p *parser) parseLine(line []byte) (delayq.Message, error) {
	switch {
	case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0:
		return delayq.Message{}, errors.New(`not UTF-8 text: save the file as UTF-8, and give a binary body as "body_base64"`)
	case line[0] == '[':
		return delayq.Message{}, errors.New("a JSON array, but each line must be one object: convert it with jq -c '.[]'")
	case line[0] != '{':
		return delayq.Message{}, fmt.Errorf("%.40q is not a JSON object such as %s", line, exampleLine)
	}
	p.line = *bytes.NewBuffer(line)
	p.tokens.Reset(&p.line)
	p.msg, p.due, p.seenFields = delayq.Message{}, time.Time{}, p.seenFields[:0]
	if err := p.parseObject(); err != nil {
		return delayq.Message{}, describeSyntaxError(err, line)
	}
	if end := p.tokens.InputOffset(); end < int64(len(line)) {
		return delayq.Message{}, fmt.Errorf("%.40q follows the object: write one object per line, with no comma after it", line[end:])
	}
	switch at, after := slices.Contains(p.seenFields, "at"), slices.Contains(p.seenFields, "after"); {
	case at && after:
		return delayq.Message{}, &FieldError{"after", errors.New(`both "at" and "after" are set: keep one`)}
	case (at || after) && p.msg.Cron != "":
		return delayq.Message{}, &FieldError{"cron", errors.New(`"cron" cannot be combined with "at" or "after"`)}
	case !at && !after && p.msg.Cron == "":
		p.msg.At = p.due
	}
	return p.msg, nil
}

func describeSyntaxError(err error, line []byte) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the object is not closed: keep each on one line (jq -c . does that)")
	case errors.Is(err, jsontext.ErrDuplicateName):
		name := syntax.JSONPointer.LastToken()
		return &FieldError{name, fmt.Errorf("%.40q is given twice", name)}
	}
	column := utf8.RuneCount(line[:min(int(syntax.ByteOffset), len(line))]) + 1
	return fmt.Errorf("not JSON at column %d: %w", column, syntax.Err)
}

func (p *parser) parseObject() error {
	if _, err := p.tokens.ReadToken(); err != nil {
		return err
	}
	for {
		token, err := p.tokens.ReadToken()
		if err != nil || token.Kind() == '}' {
			return err
		}
		name := strings.ToLower(token.String())
		value, err := p.tokens.ReadValue()
		if err != nil {
			return err
		}
		setField, ok := fieldSetters[name]
		if !ok {
			return &FieldError{name, fmt.Errorf("unknown field %.40q: the fields are after, at, body, body_base64, cron, header, if_absent, key and type", name)}
		}
		// Exported data represents an empty field as null or "". Both are valid values for "body".
		if name != "body" && (value.Kind() == 'n' || string(value) == `""`) {
			continue
		}
		baseName := strings.TrimSuffix(name, "_base64")
		if slices.Contains(p.seenFields, baseName) {
			return &FieldError{baseName, fmt.Errorf("%q is given twice", baseName)}
		}
		p.seenFields = append(p.seenFields, baseName)
		if err := setField(p, value); err != nil {
			return &FieldError{name, fmt.Errorf("%q: %w", name, err)}
		}
	}
}

var fieldSetters = map[string]func(*parser, jsontext.Value) error{
	"after": func(p *parser, v jsontext.Value) (err error) {
		p.msg.After, err = ParseDelay(string(decodeContent(v)))
		return err
	},
	"at": func(p *parser, v jsontext.Value) (err error) {
		p.msg.At, err = ParseTime(string(decodeContent(v)))
		return err
	},
	"body": func(p *parser, v jsontext.Value) error {
		p.msg.Body = decodeContent(v)
		return nil
	},
	"body_base64": func(p *parser, v jsontext.Value) error {
		body, err := decodeBase64(v)
		p.msg.Body = []byte(body)
		return err
	},
	"key": func(p *parser, v jsontext.Value) (err error) {
		p.msg.Key, err = decodeScalar(v)
		return err
	},
	"key_base64": func(p *parser, v jsontext.Value) (err error) {
		p.msg.Key, err = decodeBase64(v)
		return err
	},
	"type": func(p *parser, v jsontext.Value) (err error) {
		p.msg.Type, err = decodeScalar(v)
		return err
	},
	"cron": func(p *parser, v jsontext.Value) (err error) {
		p.msg.Cron, err = decodeScalar(v)
		return err
	},
	"if_absent": func(p *parser, v jsontext.Value) error {
		if json.Unmarshal(v, &p.msg.IfAbsent) != nil {
			return errors.New("must be true or false")
		}
		return nil
	},
	"header":        func(p *parser, v jsontext.Value) error { return p.parseHeader(v, decodeScalar) },
	"header_base64": func(p *parser, v jsontext.Value) error { return p.parseHeader(v, decodeBase64) },

	// The remaining fields are the delivery metadata of a Record.
	"due": func(p *parser, v jsontext.Value) (err error) {
		p.due, err = ParseTime(string(decodeContent(v)))
		return err
	},
	"id": func(_ *parser, v jsontext.Value) error {
		if new(delayq.ID).UnmarshalText(decodeContent(v)) != nil {
			return errors.New(`delayq generates message IDs: for your own identifier, use "key"`)
		}
		return nil
	},
	"attempt": ignoreField, "state": ignoreField, "reason": ignoreField, "dead_lettered_at": ignoreField, "cursor": ignoreField,

	// The HTTP API adds these to a Record.
	"body_size": ignoreField, "lease": ignoreField,
	"body_truncated": func(*parser, jsontext.Value) error {
		return errors.New("the body is incomplete: read the message without max_body_bytes")
	},
}

func ignoreField(*parser, jsontext.Value) error { return nil }

func (p *parser) parseHeader(v jsontext.Value, decode func(jsontext.Value) (string, error)) error {
	if len(v) > maxHeaderTextBytes {
		return errors.New("over the limit of 32 KiB")
	}
	var values map[string]jsontext.Value
	if json.Unmarshal(v, &values) != nil {
		return errors.New(`must be an object such as {"tenant":"acme"}`)
	}
	p.msg.Header = make(map[string]string, len(values))
	for name, value := range values {
		if value.Kind() == 'n' {
			continue
		}
		quoted, _ := jsontext.AppendQuote(nil, name) // name is valid, because it was decoded from JSON
		decodedName, nameErr := decode(quoted)
		decodedValue, valueErr := decode(value)
		if err := errors.Join(nameErr, valueErr); err != nil {
			return fmt.Errorf("%.40q: %w", name, err)
		}
		p.msg.Header[decodedName] = decodedValue
	}
	return nil
}

// decodeContent returns a copy of v, unquoted if v is a string.
func decodeContent(v jsontext.Value) []byte {
	if v.Kind() != '"' {
		return bytes.Clone(v)
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(v)), v) // the decoder has checked it
	return text
}

func decodeScalar(v jsontext.Value) (string, error) {
	if kind := v.Kind(); kind == '{' || kind == '[' {
		return "", errors.New("must be a string or a number")
	}
	return string(decodeContent(v)), nil
}

func decodeBase64(v jsontext.Value) (string, error) {
	b, err := base64.StdEncoding.AppendDecode(nil, decodeContent(v))
	return string(b), err
}
