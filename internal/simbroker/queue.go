package simbroker

import (
	"slices"
	"sort"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	defaultDeliveryLimit = 20
	maxNormalPriority    = 4 // of a quorum queue
	// At-least-once dead-lettering keeps at most deadLetterWindow messages in flight per queue,
	// and retries unroutable ones every deadLetterRetry.
	deadLetterWindow = 32
	deadLetterRetry  = 180 * time.Second
)

// queue is a classic queue, a quorum queue or a stream.
type queue struct {
	b          *Broker
	name, kind string
	durable    bool
	args       amqp.Table

	ready         []*message // for a stream, all that it retains
	delayed       []*message // by delivery time
	requeuedCount int        // how many at the head of a quorum queue were requeued or delayed
	unacked       int
	consumers     []*consumer // in round-robin order
	offset        int64       // of a stream's oldest message
	bytes         int64       // of a stream's message bodies
	changed       bool
	deleted       bool

	expiresAt          time.Time  // when x-expires deletes it
	pendingDeadLetters []*message // dead-lettered at least once, and not yet routed
	retryAt            time.Time
}

func (b *Broker) findQueue(name string) *queue {
	if i := slices.IndexFunc(b.queues, func(q *queue) bool { return q.name == name }); i >= 0 {
		return b.queues[i]
	}
	return nil
}

// markChanged queues q for dispatch before the broker's mutex is released.
func (q *queue) markChanged() {
	if !q.changed {
		q.changed = true
		q.b.changed = append(q.b.changed, q)
	}
}

// renewExpiry restarts the x-expires period, which runs only while there is no consumer.
func (q *queue) renewExpiry() {
	q.expiresAt = time.Time{}
	if ms, ok := toInteger(q.args["x-expires"]); ok && len(q.consumers) == 0 {
		q.expiresAt = q.b.now.Add(toDuration(ms))
	}
}

func enqueue(queues []*queue, m *message) {
	for _, q := range queues {
		q.add(&message{Publish: m.Publish, deaths: m.deaths, serial: q.b.nextSerial(), arrived: q.b.now})
	}
}

func (q *queue) add(m *message) {
	q.markChanged()
	if q.kind == amqp.QueueTypeStream {
		q.appendToStream(m)
		return
	}
	if ms, ok := toInteger(q.args["x-message-ttl"]); ok {
		m.expires = m.arrived.Add(toDuration(ms))
	}
	if ms, err := strconv.ParseInt(m.Expiration, 10, 64); err == nil && isEarlier(m.arrived.Add(toDuration(ms)), m.expires) {
		m.expires = m.arrived.Add(toDuration(ms))
	}
	switch {
	case q.kind == amqp.QueueTypeClassic:
		q.insertInOrder(m)
	case q.delayMessage(m):
	case m.Priority > maxNormalPriority: // a real queue also lets every third normal message pass
		i := q.requeuedCount
		for i < len(q.ready) && q.ready[i].Priority > maxNormalPriority {
			i++
		}
		q.ready = slices.Insert(q.ready, i, m)
	default:
		q.ready = append(q.ready, m)
	}
}

// insertInOrder keeps a classic queue sorted by priority, then by arrival.
func (q *queue) insertInOrder(m *message) {
	maxPriority, _ := toInteger(q.args["x-max-priority"])
	getPriority := func(m *message) int64 { return min(int64(m.Priority), maxPriority) }
	i := sort.Search(len(q.ready), func(i int) bool {
		other := q.ready[i]
		return getPriority(other) < getPriority(m) || getPriority(other) == getPriority(m) && other.serial > m.serial
	})
	q.ready = slices.Insert(q.ready, i, m)
}

// requeue returns m to the queue. A classic queue restores its original position; a quorum
// queue inserts it at the head, after earlier requeued messages.
func (q *queue) requeue(m *message) {
	m.requeueCount++
	limit, ok := toInteger(q.args["x-delivery-limit"])
	if !ok {
		limit = defaultDeliveryLimit
	}
	switch {
	case q.kind == amqp.QueueTypeClassic:
		q.insertInOrder(m)
	case limit >= 0 && m.requeueCount > limit:
		q.deadLetter(m, "delivery_limit")
	default:
		q.insertAtHead(m)
	}
}

func (q *queue) insertAtHead(m *message) {
	q.ready = slices.Insert(q.ready, q.requeuedCount, m)
	q.requeuedCount++
}

func (q *queue) pop() *message {
	q.requeuedCount = max(0, q.requeuedCount-1)
	return popFront(&q.ready)
}

// dispatchMessages delivers messages up to the consumers' prefetch, then enforces x-max-length.
func (q *queue) dispatchMessages() {
	if q.deleted {
		return
	}
	if q.kind == amqp.QueueTypeStream {
		q.dispatchStream()
		return
	}
	for len(q.ready) > 0 {
		if isEarlier(q.ready[0].expires, q.b.now) {
			q.deadLetter(q.pop(), "expired")
			continue
		}
		i := slices.IndexFunc(q.consumers, (*consumer).hasCredit)
		if i < 0 {
			break
		}
		c := q.consumers[i]
		q.consumers = append(slices.Delete(q.consumers, i, i+1), c)
		c.deliver(q.pop())
	}
	limit, limited := toInteger(q.args["x-max-length"])
	for limited && int64(len(q.ready)) > limit {
		q.deadLetter(q.pop(), "maxlen")
	}
}

// findNextEvent returns the time of q's next event. Only the head message can expire.
func (q *queue) findNextEvent() time.Time {
	at := q.expiresAt
	if isEarlier(q.retryAt, at) {
		at = q.retryAt
	}
	if next := q.getNextDeliveryTime(); isEarlier(next, at) {
		at = next
	}
	if len(q.ready) > 0 && isEarlier(q.ready[0].expires, at) {
		at = q.ready[0].expires
	}
	return at
}

// handleEvent handles the event whose time findNextEvent returned.
func (q *queue) handleEvent() {
	switch {
	case q.b.hasReached(q.expiresAt):
		q.b.deleteQueue(q)
	case q.b.hasReached(q.retryAt):
		q.retryAt = time.Time{}
		q.routePendingDeadLetters(0)
	case q.b.hasReached(q.getNextDeliveryTime()):
		q.insertAtHead(popFront(&q.delayed))
		q.markChanged()
	default:
		q.deadLetter(q.pop(), "expired")
		q.markChanged()
	}
}

func (q *queue) deadLetter(m *message, reason string) {
	if _, ok := q.args["x-dead-letter-exchange"]; !ok {
		return
	}
	m = m.toDeadLetter(q, reason)
	if q.kind == amqp.QueueTypeQuorum && q.args["x-dead-letter-strategy"] == "at-least-once" && q.args["x-overflow"] == "reject-publish" {
		q.pendingDeadLetters = append(q.pendingDeadLetters, m)
		q.routePendingDeadLetters(len(q.pendingDeadLetters) - 1)
	} else {
		q.b.routeDeadLetter(m)
	}
}

// routePendingDeadLetters routes the pending dead letters from index i on, and keeps the unroutable ones.
func (q *queue) routePendingDeadLetters(i int) {
	for i < min(len(q.pendingDeadLetters), deadLetterWindow) {
		if q.b.routeDeadLetter(q.pendingDeadLetters[i]) {
			q.pendingDeadLetters = slices.Delete(q.pendingDeadLetters, i, i+1)
		} else {
			q.pendingDeadLetters[i].lastRouteAttempt = q.b.now
			i++
		}
	}
}

func (b *Broker) routeDeadLetter(m *message) bool {
	queues := slices.DeleteFunc(b.route(m), m.formsCycle)
	enqueue(queues, m)
	return len(queues) > 0
}

// scheduleRetries schedules dead-letter retries after a route is added. A retry without a new
// route has no effect, so it needs no timer.
func (b *Broker) scheduleRetries() {
	for _, q := range b.queues {
		if len(q.pendingDeadLetters) > 0 {
			q.retryAt = b.now.Add(deadLetterRetry - b.now.Sub(q.pendingDeadLetters[0].lastRouteAttempt)%deadLetterRetry)
		}
	}
}
