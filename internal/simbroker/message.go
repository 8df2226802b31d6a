package simbroker

import (
	"bytes"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// message is one queue's copy. Copies share their body, headers and deaths, so
// those are replaced and never changed.
type message struct {
	Publish
	deaths []death // newest first

	serial           uint64
	arrived          time.Time
	expires          time.Time
	deliveryTime     time.Time
	requeueCount     int64
	lastRouteAttempt time.Time // when at-least-once dead-lettering last found no route
}

type death struct {
	queue, reason, exchange, key string
	count                        int64
	at                           time.Time
}

func (m *message) withHeader(name string, value any) *message {
	c := *m
	c.Headers = amqp.Table{}
	maps.Copy(c.Headers, m.Headers)
	c.Headers[name] = value
	return &c
}

// toDeadLetter returns the copy of m that q publishes to its dead-letter exchange.
func (m *message) toDeadLetter(q *queue, reason string) *message {
	latest := death{queue: q.name, reason: reason, exchange: m.Exchange, key: m.Key, at: q.b.now}
	deaths := slices.Clone(m.deaths)
	if i := slices.IndexFunc(deaths, func(d death) bool { return d.queue == q.name && d.reason == reason }); i >= 0 {
		latest = deaths[i]
		deaths = slices.Delete(deaths, i, i+1)
	}
	latest.count++
	deaths = slices.Insert(deaths, 0, latest)

	var history []any
	for _, d := range deaths {
		history = append(history, amqp.Table{
			"queue": d.queue, "reason": d.reason, "count": d.count, "time": d.at,
			"exchange": d.exchange, "routing-keys": []any{d.key},
		})
	}
	c := m.withHeader("x-death", history)
	c.deaths, c.Expiration = deaths, ""
	for field, value := range map[string]string{"queue": q.name, "reason": reason, "exchange": m.Exchange} {
		c.Headers["x-last-death-"+field] = value
		if len(m.deaths) == 0 {
			c.Headers["x-first-death-"+field] = value
		}
	}
	c.Exchange, _ = q.args["x-dead-letter-exchange"].(string)
	if key, ok := q.args["x-dead-letter-routing-key"].(string); ok {
		c.Key = key
	}
	return c
}

// formsCycle reports whether q has dead-lettered m before, with no rejection by a client since.
func (m *message) formsCycle(q *queue) bool {
	for _, d := range m.deaths {
		if d.reason == "rejected" {
			return false
		}
		if d.queue == q.name {
			return true
		}
	}
	return false
}

func (m *message) toDelivery() amqp.Delivery {
	p := copyPublishing(m.Publishing)
	return amqp.Delivery{
		Headers: p.Headers, ContentType: p.ContentType, ContentEncoding: p.ContentEncoding,
		DeliveryMode: p.DeliveryMode, Priority: p.Priority, CorrelationId: p.CorrelationId,
		ReplyTo: p.ReplyTo, Expiration: p.Expiration, MessageId: p.MessageId, Timestamp: p.Timestamp,
		Type: p.Type, UserId: p.UserId, AppId: p.AppId, Body: p.Body,
		Exchange: m.Exchange, RoutingKey: m.Key, Redelivered: m.requeueCount > 0,
	}
}

func (m *message) toReturn() amqp.Return {
	p := copyPublishing(m.Publishing)
	return amqp.Return{
		Headers: p.Headers, ContentType: p.ContentType, ContentEncoding: p.ContentEncoding,
		DeliveryMode: p.DeliveryMode, Priority: p.Priority, CorrelationId: p.CorrelationId,
		ReplyTo: p.ReplyTo, Expiration: p.Expiration, MessageId: p.MessageId, Timestamp: p.Timestamp,
		Type: p.Type, UserId: p.UserId, AppId: p.AppId, Body: p.Body,
		Exchange: m.Exchange, RoutingKey: m.Key, ReplyCode: amqp.NoRoute, ReplyText: "NO_ROUTE",
	}
}

func copyPublishing(p amqp.Publishing) amqp.Publishing {
	p.Body, p.Headers = bytes.Clone(p.Body), copyTable(p.Headers)
	if !p.Timestamp.IsZero() {
		p.Timestamp = time.Unix(p.Timestamp.Unix(), 0)
	}
	return p
}

func copyTable(t amqp.Table) amqp.Table {
	if len(t) == 0 {
		return nil
	}
	c := make(amqp.Table, len(t))
	for name, value := range t {
		c[name] = copyField(value)
	}
	return c
}

// copyField copies a table value with the precision of its AMQP encoding.
func copyField(value any) any {
	switch v := value.(type) {
	case int:
		return int32(v)
	case time.Time:
		return time.Unix(v.Unix(), 0)
	case []byte:
		return bytes.Clone(v)
	case amqp.Table:
		return copyTable(v)
	case []any:
		c := make([]any, len(v))
		for i := range v {
			c[i] = copyField(v[i])
		}
		return c
	}
	return value
}

// toInteger converts a table value of any signed integer type to int64.
func toInteger(value any) (int64, bool) {
	switch v := value.(type) {
	case int8:
		return int64(v), true
	case int16:
		return int64(v), true
	case int32:
		return int64(v), true
	case int64:
		return v, true
	}
	return 0, false
}

func toDuration(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
