package simbroker

import (
	"slices"
	"sort"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// WithNativeDelay makes quorum queues honour the x-opt-delivery-time header, as in RabbitMQ 4.4.
func WithNativeDelay() Option {
	return func(b *Broker) { b.nativeDelay = true }
}

// SetNativeDelay enables or disables native delay for later publishes. It also changes the version.
func (b *Broker) SetNativeDelay(enabled bool) {
	b.lock()
	defer b.unlock()
	b.nativeDelay = enabled
}

// delayMessage stores m and returns true, if it has a delivery time in the future that q honours.
func (q *queue) delayMessage(m *message) bool {
	ms, ok := toInteger(m.Headers["x-opt-delivery-time"])
	if !ok || !q.b.nativeDelay || q.kind != amqp.QueueTypeQuorum || ms <= q.b.now.UnixMilli() {
		return false
	}
	m.deliveryTime = time.UnixMilli(ms)
	i := sort.Search(len(q.delayed), func(i int) bool { return q.delayed[i].deliveryTime.After(m.deliveryTime) })
	q.delayed = slices.Insert(q.delayed, i, m)
	return true
}

// getNextDeliveryTime returns the zero time if no message is delayed.
func (q *queue) getNextDeliveryTime() time.Time {
	if len(q.delayed) == 0 {
		return time.Time{}
	}
	return q.delayed[0].deliveryTime
}
