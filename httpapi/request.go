package httpapi

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// maxOptionsBytes limits a body that contains no message, but at most a token, a reason or a delay.
const maxOptionsBytes = 64 << 10

// readBody returns the body without surrounding whitespace. It ignores Content-Type, because curl -d
// sends a wrong one. Its memory grows with the bytes that arrive, and not with the declared length.
func (c *call) readBody(maxBytes int64) (body []byte, err error) {
	maxBytes = min(maxBytes, c.cfg.MaxRequestBytes)
	if c.r.ContentLength <= maxBytes {
		body, err = io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxBytes))
	}
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge || c.r.ContentLength > maxBytes {
		return nil, newProblem(codeTooLarge, "the request body is over the limit of %d bytes", maxBytes)
	} else if err != nil {
		return nil, newProblem(codeInvalid, "the request body is incomplete: %v", err)
	}
	return bytes.Trim(bytes.TrimPrefix(body, []byte("\ufeff")), " \t\r\n"), nil
}

// readOptions decodes a small body into the struct target. An empty body leaves target unchanged.
func (c *call) readOptions(target any) error {
	body, err := c.readBody(maxOptionsBytes)
	if err != nil {
		return err
	}
	return decodeObject(body, target)
}

func decodeObject(body []byte, target any) error {
	if len(body) == 0 {
		return nil
	}
	if body[0] != '{' {
		return newProblem(codeInvalid, "the request body is not a JSON object")
	}
	err := json.Unmarshal(body, target, json.RejectUnknownMembers(true))
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		for field := range semantic.JSONPointer.Tokens() {
			if errors.Is(err, json.ErrUnknownName) {
				return newFieldProblem(field, "unknown field")
			}
			return newFieldProblem(field, "the value has the wrong JSON type: see /openapi.json")
		}
	}
	return describeSyntaxError(err)
}

// describeSyntaxError omits the error's JSON pointer, which grows with the nesting. It returns nil for nil.
func describeSyntaxError(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return newProblem(codeInvalid, "the request body is not valid JSON at byte %d: %.200v", syntax.ByteOffset, syntax.Err)
	} else if err != nil {
		return newProblem(codeInvalid, "the request body is not valid JSON: %.200v", err)
	}
	return nil
}

// splitValues returns the elements of an array, or else the one value, as slices of body.
func splitValues(body []byte, maxCount int) (values [][]byte, err error) {
	if len(body) == 0 {
		return nil, newProblem(codeInvalid, `the request body is empty: send a message such as {"after":"90s","body":"hello"}`)
	}
	// jsonmessage refuses duplicate names, and names the field.
	tokens := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true))
	readValue := func() {
		var value jsontext.Value
		if value, err = tokens.ReadValue(); err == nil {
			end := int(tokens.InputOffset())
			values = append(values, body[end-len(value):end])
		}
	}
	if body[0] != '[' {
		readValue()
	} else {
		for _, err = tokens.ReadToken(); err == nil && tokens.PeekKind() != ']'; readValue() {
			if len(values) == maxCount {
				return nil, newProblem(codeTooLarge, "the batch is over the limit of %d messages", maxCount)
			}
		}
		if err == nil {
			_, err = tokens.ReadToken()
		}
	}
	if end := tokens.InputOffset(); err == nil && end < int64(len(body)) {
		return nil, newProblem(codeInvalid, "text follows the JSON value at byte %d: send several messages as one array", end)
	}
	return values, describeSyntaxError(err)
}

// decodeMessages decodes one message or an array of them.
func decodeMessages(body []byte, maxCount int) ([]delayq.Message, error) {
	values, err := splitValues(body, maxCount)
	if err != nil {
		return nil, err
	}
	msgs := make([]delayq.Message, len(values))
	for index, value := range values {
		if value[0] != '{' {
			return nil, locateProblem(newProblem(codeInvalid, "a message is not a JSON object"), body, index)
		}
		if msgs[index], err = jsonmessage.ParseObject(value); err != nil {
			p := newProblem(codeInvalid, "%v", err)
			if fieldErr, ok := errors.AsType[*jsonmessage.FieldError](err); ok {
				p = p.withField(fieldErr.Field)
			}
			return nil, locateProblem(p, body, index)
		}
	}
	return msgs, nil
}

// locateProblem adds the index of the message to p, if body is an array.
func locateProblem(p *problem, body []byte, index int) *problem {
	if body[0] == '[' {
		p.Indexes = []int{index}
	}
	return p
}

// listFieldNames returns the names in a JSON object, as jsonmessage reads them: in lower case, and without "_base64".
func listFieldNames(object []byte) (map[string]bool, error) {
	var fields map[string]jsontext.Value
	err := decodeObject(object, &fields)
	names := map[string]bool{}
	for name, value := range fields {
		if name = strings.ToLower(name); value.Kind() != 'n' || name == "body" {
			names[strings.TrimSuffix(name, "_base64")] = true
		}
	}
	return names, err
}
