package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// timestampHeader is where the broker's timestamp interceptor puts the arrival time.
const timestampHeader = "timestamp_in_ms"

// timestampSupport describes the broker's arrival timestamps.
type timestampSupport struct {
	// trusted means that the broker overwrites an existing timestamp. Otherwise a timestamp may be
	// from an earlier publish, which cannot be detected.
	trusted bool
	// maxClockLag is the upper bound on how far the broker's clock is behind the local clock.
	maxClockLag time.Duration
}

// probeTimestamps publishes an unroutable message with a stale timestamp, and checks whether the
// returned message has a new one. It runs once per connection, because the setting changes only
// when the broker restarts.
func (c *sourceConsumer) probeTimestamps(ctx context.Context) (timestampSupport, error) {
	if c.cfg.IgnoreStamps {
		return timestampSupport{}, nil
	}
	const stale = int64(1)
	err := c.publisher.publish(ctx, c.names.probe, "", amqp.Publishing{Headers: amqp.Table{timestampHeader: stale}})
	unroutableErr, returned := errors.AsType[*unroutableError](err)
	if err == nil { // a policy added a route
		return timestampSupport{}, nil
	} else if !returned {
		return timestampSupport{}, fmt.Errorf("probe for arrival timestamps on exchange %q: %w", c.names.probe, err)
	}
	timestamp, ok := unroutableErr.Headers[timestampHeader].(int64)
	if !ok || timestamp == stale {
		return timestampSupport{}, nil
	}
	c.log.Info("delayq: measuring delays from the broker's arrival timestamps")
	return timestampSupport{trusted: true, maxClockLag: max(c.queue.Clock().Since(time.UnixMilli(timestamp)), 0)}, nil
}

// getArrivalTime returns an upper bound, on the local clock, of the time at which delivery reached
// the broker.
func (s timestampSupport) getArrivalTime(delivery *sourceDelivery) time.Time {
	// Dead-lettering does not update the timestamp, so it is from an earlier queue. restorePublishing
	// has already removed the bridge's own x-death entries.
	if delivery.Headers["x-death"] != nil {
		return delivery.receivedAt
	}
	if timestamp, ok := delivery.Headers[timestampHeader].(int64); ok && s.trusted && timestamp > 0 && timestamp < delivery.receivedAt.UnixMilli() {
		// The broker rounds the timestamp down.
		if at := time.UnixMilli(timestamp + 1).Add(s.maxClockLag); at.Before(delivery.receivedAt) {
			return at
		}
	}
	return delivery.receivedAt
}
