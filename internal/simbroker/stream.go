package simbroker

import (
	"sort"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const day = 24 * time.Hour

var ageUnits = map[byte]time.Duration{'Y': 365 * day, 'M': 30 * day, 'D': day, 'h': time.Hour, 'm': time.Minute, 's': time.Second}

// parseMaxAge parses an x-max-age value such as "14D".
func parseMaxAge(arg any) (time.Duration, bool) {
	text, _ := arg.(string)
	if text == "" {
		return 0, false
	}
	n, err := strconv.Atoi(text[:len(text)-1])
	age := time.Duration(n) * ageUnits[text[len(text)-1]]
	return age, err == nil && age > 0
}

// appendToStream also applies retention, as early as a real node could: as if
// each message filled a segment.
func (q *queue) appendToStream(m *message) {
	q.ready, q.bytes = append(q.ready, m), q.bytes+int64(len(m.Body))
	maxAge, hasMaxAge := parseMaxAge(q.args["x-max-age"])
	maxBytes, hasMaxBytes := toInteger(q.args["x-max-length-bytes"])
	if q.b.maxStreamBytes > 0 {
		maxBytes = min(maxBytes, q.b.maxStreamBytes)
	}
	for len(q.ready) > 1 && ((hasMaxAge && q.b.now.Sub(q.ready[0].arrived) > maxAge) || (hasMaxBytes && q.bytes > maxBytes)) {
		q.bytes -= int64(len(popFront(&q.ready).Body))
		q.offset++
	}
}

// CapStreamRetention lowers every stream's x-max-length-bytes to at most maxBytes, as
// an operator's policy does. It does not affect a stream without that argument.
func (b *Broker) CapStreamRetention(maxBytes int64) {
	b.lock()
	defer b.unlock()
	b.maxStreamBytes = maxBytes
}

func (q *queue) getEndOffset() int64 { return q.offset + int64(len(q.ready)) }

// resolveOffset converts a consumer's x-stream-offset argument to an offset.
func (q *queue) resolveOffset(arg any) (int64, *amqp.Error) {
	if offset, ok := toInteger(arg); ok {
		return offset, nil
	}
	if t, ok := arg.(time.Time); ok {
		return q.offset + int64(sort.Search(len(q.ready), func(i int) bool { return !q.ready[i].arrived.Before(t) })), nil
	}
	switch arg {
	case "first":
		return q.offset, nil
	case "next", nil:
		return q.getEndOffset(), nil
	}
	return 0, newUnsupportedError("such x-stream-offset")
}

func (q *queue) dispatchStream() {
	for _, c := range q.consumers {
		for c.offset = max(c.offset, q.offset); c.offset < q.getEndOffset() && c.hasCredit(); c.offset++ {
			c.deliver(q.ready[c.offset-q.offset].withHeader("x-stream-offset", c.offset))
		}
	}
}
