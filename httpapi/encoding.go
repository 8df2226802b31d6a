package httpapi

import (
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// maxResponseBytes is the total size of messages at which a listing or a batch of leases ends early.
const maxResponseBytes = 8 << 20

// encodedMessage is the command line's JSON form of a message, and the fields that only HTTP has.
type encodedMessage struct {
	// ID replaces the field of Record, which is omitted if it is zero.
	ID delayq.ID `json:"id"`
	jsonmessage.Record
	BodySize      int    `json:"body_size"`
	BodyTruncated bool   `json:"body_truncated,omitzero"`
	Lease         string `json:"lease,omitzero"`
}

type messagePage struct {
	Messages   []encodedMessage `json:"messages"`
	NextCursor string           `json:"next_cursor,omitzero"`
}

// bodyFormat is the parameters body_encoding and max_body_bytes.
type bodyFormat struct {
	encoding string
	maxBytes int
}

func (q *query) getBodyFormat() bodyFormat {
	return bodyFormat{
		maxBytes: q.getInteger("max_body_bytes", math.MaxInt32, 0, math.MaxInt32),
		encoding: q.getValue("body_encoding", "json", func(text string) (string, error) {
			if text != "json" && text != "text" && text != "base64" {
				return "", fmt.Errorf("%.40q is not json, text or base64", text)
			}
			return text, nil
		}),
	}
}

// encodeMessage keeps no reference to a truncated body, so that a page does not retain the whole ones.
func (f bodyFormat) encodeMessage(m delayq.MessageInfo) encodedMessage {
	body := m.Body
	encoded := encodedMessage{ID: m.ID, BodySize: len(body), BodyTruncated: len(body) > f.maxBytes}
	isText := f.encoding != "base64" && utf8.Valid(body)
	if isText && f.encoding == "json" && !encoded.BodyTruncated {
		encoded.Record = jsonmessage.NewRecord(m)
		return encoded
	}
	length := min(len(body), f.maxBytes)
	for isText && length < len(body) && !utf8.RuneStart(body[length]) {
		length--
	}
	m.Body = nil
	if encoded.Record = jsonmessage.NewRecord(m); isText {
		encoded.Body = string(body[:length])
	} else {
		encoded.Body, encoded.BodyBase64 = nil, append([]byte{}, body[:length]...)
	}
	return encoded
}

// getSize returns the size of the job's headers and of at most maxBodyBytes of its body.
func getSize(j *delayq.Job, maxBodyBytes int) int {
	size := min(len(j.Body), maxBodyBytes)
	for name, value := range j.Header {
		size += len(name) + len(value)
	}
	return size
}
