package bridge

import (
	"errors"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
)

// wasRejected reports whether a bridge has rejected delivery from a queue after the source queue.
func (c *sourceConsumer) wasRejected(delivery *sourceDelivery) bool {
	deaths, _ := delivery.Headers["x-death"].([]any)
	return delivery.queue != c.names.sourceDeadLetter && slices.ContainsFunc(deaths, func(entry any) bool {
		death, _ := entry.(amqp.Table)
		return death["reason"] == "rejected" && death["queue"] != c.names.source && c.isOwnQueue(death["queue"])
	})
}

func (c *sourceConsumer) isOwnQueue(header any) bool {
	name, _ := header.(string)
	return slices.Contains(c.names.listConsumedQueues(), name)
}

// parseDelivery returns the message to schedule, or the key to cancel. With an error, it returns
// the message to store in the dead-letter queue.
func (c *sourceConsumer) parseDelivery(delivery *sourceDelivery) (m delayq.Message, cancel bool, err error) {
	p := storedMessage{from: c.cfg.From, to: c.cfg.To, routingKey: delivery.RoutingKey, Publishing: c.restorePublishing(delivery)}
	if target := p.Headers[cancelHeader]; target != nil {
		// An invalid cancellation has no storedMessage, so that no redrive can deliver it.
		m.Key, err = parseKey(cancelHeader, target)
		return m, true, err
	}

	delayMillis, delayErr := parseDelay(p.Headers[delayHeader])
	if delayMillis > 0 {
		p.Headers[delayHeader] = -delayMillis
	}
	if m, err = p.encodeMessage(); err != nil || delayErr != nil {
		return m, false, errors.Join(err, delayErr)
	}
	if key := p.Headers[keyHeader]; key != nil {
		m.Key, err = parseKey(keyHeader, key)
	}
	if delayMillis > 0 {
		m.At = c.timestamps.getArrivalTime(delivery).Add(millisToDuration(delayMillis))
	}
	return m, false, err
}

// restorePublishing reverts the changes that the bridge's own queues made to delivery.
func (c *sourceConsumer) restorePublishing(delivery *sourceDelivery) amqp.Publishing {
	p := amqp.Publishing{
		Headers: delivery.Headers, ContentType: delivery.ContentType, ContentEncoding: delivery.ContentEncoding,
		DeliveryMode: delivery.DeliveryMode, Priority: delivery.Priority, CorrelationId: delivery.CorrelationId,
		ReplyTo: delivery.ReplyTo, Expiration: delivery.Expiration, MessageId: delivery.MessageId, Timestamp: delivery.Timestamp,
		Type: delivery.Type, UserId: delivery.UserId, AppId: delivery.AppId, Body: delivery.Body,
	}
	deadLettered := delivery.queue != c.names.source
	if delivery.Redelivered || deadLettered {
		delete(p.Headers, "x-delivery-count")
		delete(p.Headers, "x-acquired-count")
	}
	if !deadLettered {
		return p
	}
	deaths, _ := p.Headers["x-death"].([]any)
	deaths = slices.DeleteFunc(deaths, func(entry any) bool {
		death, _ := entry.(amqp.Table)
		isOwn := c.isOwnQueue(death["queue"])
		if expiration, ok := death["original-expiration"].(string); ok && isOwn {
			p.Expiration = expiration
		}
		return isOwn
	})
	if delete(p.Headers, "x-death"); len(deaths) > 0 {
		p.Headers["x-death"] = deaths
	}
	for _, prefix := range []string{"x-first-death-", "x-last-death-"} {
		if c.isOwnQueue(p.Headers[prefix+"queue"]) {
			maps.DeleteFunc(p.Headers, func(name string, _ any) bool { return strings.HasPrefix(name, prefix) })
		}
	}
	return p
}
