package transport

import (
	"crypto/rand"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// FetchBatch takes up to limit of the messages that are in queue now.
func FetchBatch(ch Channel, queue string, limit int) (batch []amqp.Delivery, err error) {
	tag := "batch-" + rand.Text() // an earlier consumer may still have unacknowledged messages
	count, err := CountMessages(ch, queue)
	if limit = min(limit, count); err != nil || limit == 0 {
		return nil, err
	}
	if err := ch.Qos(limit, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := ch.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	for waiting := true; waiting && len(batch) < limit; {
		select {
		case d, ok := <-deliveries:
			if waiting = ok; ok {
				batch = append(batch, d)
			}
		case <-time.After(FetchIdleTimeout): // another consumer has taken the rest
			waiting = false
		}
	}
	if err := ch.Cancel(tag, false); err != nil {
		return nil, err
	}
	for d := range deliveries {
		batch = append(batch, d)
	}
	return batch, nil
}

// RequeuePoint is the end of a run of deliveries that one consumer or one basic.get took.
type RequeuePoint struct {
	LastTag uint64
	// QueuedCount is the queue's length once the deliveries up to LastTag are back.
	QueuedCount int
}

// RequeueInOrder requeues the channel's unacknowledged messages one run at a time, because a
// quorum queue reorders the runs of a single nack, and those of over 32 outstanding nacks. If
// wait is set, it waits for each run, so that the next reader also sees them all. It stops
// waiting once a run has taken 500 ms, as when another consumer takes the messages.
func RequeueInOrder(ch Channel, queue string, wait bool, points ...RequeuePoint) error {
	const timeout = 500 * time.Millisecond
	for _, p := range points {
		if err := ch.Nack(p.LastTag, true, true); err != nil {
			return err
		}
		for start := time.Now(); wait; wait = time.Since(start) < timeout {
			if queued, err := CountMessages(ch, queue); err != nil {
				return err
			} else if queued >= p.QueuedCount {
				break
			}
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}
