package bridge

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
)

var errOversize = errors.New("over the limit of 8 MiB")

// The headers of a stored message; docs/reference/bridge.md describes the format.
const (
	formatHeader    = "bridge-format"
	fromHeader      = "from"
	toHeader        = "to"
	routingHeader   = "routing-key"
	lengthHeader    = "body-bytes"
	reasonHeader    = "refused"
	invalidAtHeader = "refused-at"

	formatVersion = "1"
)

// storedMessage is an AMQP message in the delayq queue. Its properties follow its body, because
// they can exceed delayq's header limit, and so that a dead-letter listing shows the body first.
type storedMessage struct {
	from, to, routingKey string
	amqp.Publishing
}

// properties is the CBOR map that follows the body.
type properties struct {
	ContentType     string           `cbor:"1,keyasint,omitzero"`
	ContentEncoding string           `cbor:"2,keyasint,omitzero"`
	Headers         map[string]field `cbor:"3,keyasint,omitempty"`
	DeliveryMode    uint8            `cbor:"4,keyasint,omitzero"`
	Priority        uint8            `cbor:"5,keyasint,omitzero"`
	CorrelationID   string           `cbor:"6,keyasint,omitzero"`
	ReplyTo         string           `cbor:"7,keyasint,omitzero"`
	Expiration      string           `cbor:"8,keyasint,omitzero"`
	MessageID       string           `cbor:"9,keyasint,omitzero"`
	Timestamp       *int64           `cbor:"10,keyasint,omitzero"`
	Type            string           `cbor:"11,keyasint,omitzero"`
	UserID          string           `cbor:"12,keyasint,omitzero"`
	AppID           string           `cbor:"13,keyasint,omitzero"`
}

func (p *storedMessage) encodeMessage() (delayq.Message, error) {
	props := properties{
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Headers: toFields(p.Headers),
		DeliveryMode: p.DeliveryMode, Priority: p.Priority, CorrelationID: p.CorrelationId, ReplyTo: p.ReplyTo,
		Expiration: p.Expiration, MessageID: p.MessageId, Type: p.Type, UserID: p.UserId, AppID: p.AppId,
	}
	if !p.Timestamp.IsZero() {
		props.Timestamp = new(p.Timestamp.Unix())
	}
	encodedProperties, err := encoding.Marshal(props)
	if err != nil {
		return delayq.Message{}, fmt.Errorf("cannot store the message's properties: %w", err)
	}
	if n := len(p.Body) + len(encodedProperties); n > delayq.MaxBodyBytes {
		return delayq.Message{}, fmt.Errorf("%d bytes with its properties, %w", n, errOversize)
	}
	return delayq.Message{Body: slices.Concat(p.Body, encodedProperties), Header: map[string]string{
		formatHeader: formatVersion, fromHeader: p.from, toHeader: p.to, routingHeader: p.routingKey, lengthHeader: strconv.Itoa(len(p.Body)),
	}}, nil
}

func decodeMessage(job delayq.Job) (storedMessage, error) {
	if version, ok := job.Header[formatHeader]; !ok {
		return storedMessage{}, errors.New("not written by a bridge: use a dedicated queue for the bridge")
	} else if version != formatVersion {
		return storedMessage{}, fmt.Errorf("stored in format %.20q, which needs a newer bridge", version)
	}
	n, err := strconv.Atoi(job.Header[lengthHeader])
	if err != nil || n < 0 || n > len(job.Body) {
		return storedMessage{}, fmt.Errorf("corrupt message: %s=%.20q is invalid for a body of %d bytes", lengthHeader, job.Header[lengthHeader], len(job.Body))
	}
	var props properties
	if err := decoding.Unmarshal(job.Body[n:], &props); err != nil {
		return storedMessage{}, fmt.Errorf("corrupt message properties: %w", err)
	}
	p := storedMessage{job.Header[fromHeader], job.Header[toHeader], job.Header[routingHeader], amqp.Publishing{
		ContentType: props.ContentType, ContentEncoding: props.ContentEncoding, Headers: toTable(props.Headers),
		DeliveryMode: props.DeliveryMode, Priority: props.Priority, CorrelationId: props.CorrelationID, ReplyTo: props.ReplyTo,
		Expiration: props.Expiration, MessageId: props.MessageID, Type: props.Type, UserId: props.UserID, AppId: props.AppID,
		Body: job.Body[:n],
	}}
	if props.Timestamp != nil {
		p.Timestamp = time.Unix(*props.Timestamp, 0)
	}
	return p, nil
}

// A message can reach the dead-letter queue only by being received, and a redrive
// changes only its due time. So an invalid message is scheduled with the reason and
// its due time in its headers. While the two times are equal, it is dead-lettered on
// delivery. A later due time means that it has been redriven.

// invalidMessageDelay keeps that due time in the future, so that Schedule does not replace it.
const invalidMessageDelay = time.Second

// markInvalid records cause and removes the key, so that an invalid message cannot replace a valid
// one.
func markInvalid(m delayq.Message, cause error) delayq.Message {
	if m.Header == nil {
		m.Header = map[string]string{}
	}
	m.Key, m.Header[reasonHeader] = "", cause.Error()
	return m
}

// setInvalidDueTime must be called immediately before Schedule.
func setInvalidDueTime(msgs []delayq.Message, now time.Time) {
	at := now.Add(invalidMessageDelay).Round(0)
	for i := range msgs {
		msgs[i].At, msgs[i].Header[invalidAtHeader] = at, at.UTC().Format(time.RFC3339Nano)
	}
}

// getInvalidReason reports whether job must be dead-lettered, and why. An invalid job without a
// storedMessage is dead-lettered even after a redrive.
func getInvalidReason(job delayq.Job) (reason string, invalid bool) {
	at, err := time.Parse(time.RFC3339Nano, job.Header[invalidAtHeader])
	return job.Header[reasonHeader], err == nil && (!job.Due.After(at) || job.Header[formatHeader] == "")
}
