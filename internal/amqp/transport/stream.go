package transport

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// StreamOffsetHeader is the consumer argument that selects where to start, and
// the header in which a stream delivery carries its offset.
const StreamOffsetHeader = "x-stream-offset"

// GetStreamOffset returns the offset of a delivery from a stream.
func GetStreamOffset(d *amqp.Delivery) int64 {
	offset, _ := d.Headers[StreamOffsetHeader].(int64)
	return offset
}

// ConsumeStream starts a consumer with the given prefetch at start, which is an
// offset, a time, "first" or "next".
func ConsumeStream(ch Channel, stream, tag string, start any, prefetch int) (<-chan amqp.Delivery, error) {
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := ch.Consume(stream, tag, false, false, false, false, amqp.Table{StreamOffsetHeader: start})
	if err != nil {
		return nil, fmt.Errorf("read stream %q: %w", stream, err)
	}
	return deliveries, nil
}

// ReadStream returns up to limit of the messages that the stream holds now, from offset on.
//
// AMQP does not signal the end of a stream, and a passive declare lags by
// seconds. Starting a second consumer is a round trip through the stream's
// process, after which the broker has sent what the first consumer has credit for.
func ReadStream(conn Conn, stream string, offset int64, limit int) (page []amqp.Delivery, err error) {
	err = WithChannel(conn, func(ch Channel) error {
		deliveries, err := ConsumeStream(ch, stream, "page", offset, limit)
		if err != nil {
			return err
		}
		if _, err := ConsumeStream(ch, stream, "barrier", "next", 1); err != nil {
			return err
		}
		for _, tag := range []string{"barrier", "page"} {
			if err := ch.Cancel(tag, false); err != nil {
				return err
			}
		}
		for d := range deliveries {
			page = append(page, d)
		}
		return nil
	})
	return page, err
}

// StreamError is a failure to declare a stream.
type StreamError struct {
	Name  string
	Cause error
}

// Error names the stream and the cause.
func (e *StreamError) Error() string { return fmt.Sprintf("declare stream %q: %v", e.Name, e.Cause) }

// Unwrap returns the cause.
func (e *StreamError) Unwrap() error { return e.Cause }
