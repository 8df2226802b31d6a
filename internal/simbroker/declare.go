package simbroker

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const maxTTL = 3650 * day

func (ch *channel) ExchangeDeclare(name, kind string, durable, autoDelete, _, _ bool, args amqp.Table) error {
	return ch.runSync(func(b *Broker) *amqp.Error {
		x := &exchange{kind: kind, routing: kind, durable: durable, args: copyTable(args)}
		if kind == delayedKind {
			if !b.plugin {
				return newException(amqp.PreconditionFailed, "unknown exchange type '%s'", kind)
			}
			if x.routing, _ = args["x-delayed-type"].(string); x.routing == "" {
				return newException(amqp.PreconditionFailed, "Invalid argument, 'x-delayed-type' must be an existing exchange type")
			}
		}
		if autoDelete || !slices.Contains([]string{amqp.ExchangeDirect, amqp.ExchangeFanout, amqp.ExchangeTopic}, x.routing) {
			return newUnsupportedError("auto-delete or headers exchanges")
		}
		if old := b.exchanges[name]; old != nil {
			return checkEquivalent("exchange", name, x.getProperties(), old.getProperties())
		}
		if err := checkReservedName("exchange", name); err != nil {
			return err
		}
		b.exchanges[name] = x
		b.scheduleRetries()
		return nil
	})
}

func (ch *channel) ExchangeDeclarePassive(name, _ string, _, _, _, _ bool, _ amqp.Table) error {
	return ch.runSync(func(b *Broker) *amqp.Error { return b.requireExchange(name) })
}

func (ch *channel) ExchangeBind(destination, key, source string, _ bool, _ amqp.Table) error {
	return ch.runSync(func(b *Broker) *amqp.Error {
		if err := b.requireExchange(destination); err != nil {
			return err
		}
		return b.bind(source, binding{key: key, exchange: destination})
	})
}

func (ch *channel) ExchangeDelete(name string, ifUnused, _ bool) error {
	return ch.runSync(func(b *Broker) *amqp.Error {
		if x := b.exchanges[name]; x != nil && ifUnused && len(x.bindings) > 0 {
			return newException(amqp.PreconditionFailed, "exchange '%s' in vhost '/' in use", name)
		}
		b.deleteExchange(name)
		return nil
	})
}

func (ch *channel) QueueDeclare(name string, durable, autoDelete, exclusive, _ bool, args amqp.Table) (state amqp.Queue, err error) {
	err = ch.runSync(func(b *Broker) *amqp.Error {
		if autoDelete || exclusive || name == "" {
			return newUnsupportedError("auto-delete, exclusive or unnamed queues")
		}
		kind, _ := args["x-queue-type"].(string)
		q := &queue{b: b, name: name, kind: cmp.Or(kind, amqp.QueueTypeClassic), durable: durable, args: copyTable(args)}
		if old := b.findQueue(name); old != nil {
			state = old.redeclare()
			return checkEquivalent("queue", name, q.getProperties(), old.getProperties())
		}
		if err := cmp.Or(checkReservedName("queue", name), q.validate()); err != nil {
			return err
		}
		state.Name = name
		q.renewExpiry()
		b.queues = append(b.queues, q)
		b.scheduleRetries()
		return nil
	})
	return state, err
}

func (ch *channel) QueueDeclarePassive(name string, _, _, _, _ bool, _ amqp.Table) (state amqp.Queue, err error) {
	err = ch.runOnQueue(name, func(q *queue) *amqp.Error {
		state = q.redeclare()
		return nil
	})
	return state, err
}

func (ch *channel) QueueBind(name, key, exchange string, _ bool, _ amqp.Table) error {
	return ch.runOnQueue(name, func(q *queue) *amqp.Error { return q.b.bind(exchange, binding{key: key, queue: q}) })
}

func (ch *channel) QueueDelete(name string, ifUnused, ifEmpty, _ bool) (purged int, err error) {
	err = ch.runSync(func(b *Broker) *amqp.Error {
		q := b.findQueue(name)
		switch {
		case q == nil:
			return nil
		case q.kind == amqp.QueueTypeQuorum && (ifUnused || ifEmpty):
			return newException(amqp.NotImplemented, "queue.delete operations with if-unused or if-empty are not supported by quorum queues")
		case ifUnused && len(q.consumers) > 0, ifEmpty && len(q.ready) > 0:
			return newException(amqp.PreconditionFailed, "queue '%s' in vhost '/' in use or not empty", name)
		}
		purged = len(q.ready)
		b.deleteQueue(q)
		return nil
	})
	return purged, err
}

// redeclare renews the x-expires lease of a classic queue only.
func (q *queue) redeclare() amqp.Queue {
	if q.kind == amqp.QueueTypeClassic {
		q.renewExpiry()
	}
	return amqp.Queue{Name: q.name, Messages: len(q.ready), Consumers: len(q.consumers)}
}

func (q *queue) validate() *amqp.Error {
	ttl, _ := toInteger(q.args["x-message-ttl"])
	_, ageOK := parseMaxAge(q.args["x-max-age"])
	switch {
	case ttl < 0 || ttl > int64(maxTTL/time.Millisecond):
		return newException(amqp.PreconditionFailed, "invalid arg 'x-message-ttl' for queue '%s' in vhost '/'", q.name)
	case q.args["x-max-age"] != nil && !ageOK:
		return newException(amqp.PreconditionFailed, "invalid arg 'x-max-age' for queue '%s' in vhost '/'", q.name)
	case q.kind != amqp.QueueTypeClassic && !q.durable:
		return newException(amqp.PreconditionFailed, "invalid property 'non-durable' for queue '%s' in vhost '/'", q.name)
	case q.args["x-max-length"] != nil && q.args["x-overflow"] == "reject-publish":
		return newUnsupportedError("length limit that rejects publishes")
	}
	return nil
}

// getProperties returns the properties that a redeclaration must match.
func (q *queue) getProperties() amqp.Table {
	id := amqp.Table{"durable": q.durable, "x-queue-type": q.kind}
	for name, value := range q.args {
		if n, ok := toInteger(value); ok {
			value = n
		}
		id[name] = value
	}
	return id
}

func (x *exchange) getProperties() amqp.Table {
	return amqp.Table{"durable": x.durable, "type": x.kind, "alternate-exchange": x.args["alternate-exchange"]}
}

func checkEquivalent(kind, name string, received, current amqp.Table) *amqp.Error {
	for _, args := range []amqp.Table{received, current} {
		for arg := range args {
			if !reflect.DeepEqual(received[arg], current[arg]) {
				return newException(amqp.PreconditionFailed, "inequivalent arg '%s' for %s '%s' in vhost '/': received '%v' but current is '%v'",
					arg, kind, name, received[arg], current[arg])
			}
		}
	}
	return nil
}

func checkReservedName(kind, name string) *amqp.Error {
	if strings.HasPrefix(name, "amq.") {
		return newException(amqp.AccessRefused, "%s name '%s' contains reserved prefix 'amq.*'", kind, name)
	}
	return nil
}

func (b *Broker) requireExchange(name string) *amqp.Error {
	if b.exchanges[name] == nil {
		return newNotFoundError("exchange", name)
	}
	return nil
}

func (b *Broker) bind(source string, to binding) *amqp.Error {
	if source == "" {
		return newException(amqp.AccessRefused, "operation not permitted on the default exchange")
	}
	if err := b.requireExchange(source); err != nil {
		return err
	}
	if x := b.exchanges[source]; !slices.Contains(x.bindings, to) {
		x.bindings = append(x.bindings, to)
		b.scheduleRetries()
	}
	return nil
}

func (b *Broker) unbind(shouldRemove func(binding) bool) {
	for _, x := range b.exchanges {
		x.bindings = slices.DeleteFunc(x.bindings, shouldRemove)
	}
}

func (b *Broker) deleteExchange(name string) {
	delete(b.exchanges, name)
	b.unbind(func(to binding) bool { return to.queue == nil && to.exchange == name })
}

func (b *Broker) deleteQueue(q *queue) {
	q.deleted = true
	b.queues = removeItem(b.queues, q)
	b.unbind(func(to binding) bool { return to.queue == q })
	for len(q.consumers) > 0 {
		q.consumers[0].cancel()
	}
}

func removeItem[T comparable](s []T, item T) []T {
	return slices.DeleteFunc(s, func(other T) bool { return other == item })
}
