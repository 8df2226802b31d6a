package wire

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/header"
)

// idHeader holds the ID that an undecodable message gets with its first copy.
const idHeader = "x-delayq-id"

// timeHeader holds the Unix nanosecond of that copy, which gives the message its position in listings.
const timeHeader = "x-delayq-time"

// Message is a message from the broker.
type Message struct {
	Envelope
	// Undecodable is set if delayq cannot read the message. It is what to publish in
	// order to move it, and Envelope is how it appears in the dead-letter queue.
	Undecodable *amqp.Publishing
}

// DecodeDelivery reads d. An undecodable message is due at now.
func DecodeDelivery(d *amqp.Delivery, now int64) Message {
	e, err := Decode(d.Body)
	if err == nil {
		return Message{Envelope: e}
	}
	idText, _ := d.Headers[idHeader].(string)
	var id delayq.ID
	if id.UnmarshalText([]byte(idText)) != nil { // it was published straight to this queue
		sum := sha256.Sum256(append([]byte(d.MessageId), d.Body...))
		id, idText = delayq.ID(sum[:]), NewID().String()
	}
	copyTime, copied := d.Headers[timeHeader].(int64)
	seq := ReserveSequence(1)
	headers, textHeaders := amqp.Table{idHeader: idText, timeHeader: cmp.Or(copyTime, int64(seq))}, map[string]string{}
	for name, value := range d.Headers {
		switch name {
		case "CC", "BCC", "x-death", "x-delivery-count", "x-acquired-count", "x-stream-offset", idHeader, timeHeader:
			continue // these would route the copy, or were added by the broker
		}
		headers[name], textHeaders[name] = value, fmt.Sprint(value)
		switch value := value.(type) {
		case []byte:
			textHeaders[name] = string(value)
		case amqp.Decimal, amqp.Table, []any:
			// A decimal that a policy moves into a stream stops all dead-lettering on a 4.2 node.
			headers[name] = textHeaders[name]
		}
	}
	if !copied {
		copyTime = now
	}
	return Message{
		Envelope: Envelope{
			ID: id, Seq: seq, Due: now, Attempt: 1, DeadLetteredAt: copyTime,
			Reason: "unreadable message: " + err.Error(), Header: header.Encode(textHeaders), Body: d.Body,
		},
		// The copy has no expiration, which would drop it, and no user ID, which the
		// broker accepts only from that user.
		Undecodable: &amqp.Publishing{
			Headers: headers, DeliveryMode: amqp.Persistent, Body: d.Body,
			ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Priority: d.Priority,
			CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, MessageId: d.MessageId,
			Timestamp: d.Timestamp, Type: d.Type, AppId: d.AppId,
		},
	}
}

// GetStableSequence returns a dead letter's position in listings. Unlike Seq, it is
// the same each time that an undecodable message is read.
func (m *Message) GetStableSequence() uint64 {
	switch {
	case m.Undecodable == nil:
		return m.Seq
	case m.DeadLetteredAt > 0 && m.DeadLetteredAt != m.Due: // it has timeHeader
		return uint64(m.DeadLetteredAt)
	}
	return uint64(binary.BigEndian.Uint32(m.ID[:])) + 1
}
