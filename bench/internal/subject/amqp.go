package subject

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
)

const (
	prefetch      = 4096
	deleteTimeout = 2 * time.Minute
)

// amqpPeer runs a baseline topology with delayq's transport settings: persistent messages, pipelined
// confirms, manual acks, coalesced writes and separate publish and consume connections.
type amqpPeer struct {
	unsupportedMethods
	url, ready string
	topology   transport.Topology
	route      router
	conn       transport.Conn

	mu      sync.Mutex // keeps batches in the order of their messages
	channel transport.Channel
	batches chan batch
}

// batch awaits the next size confirms.
type batch struct {
	size int
	done chan error
}

func (r topologyBuilder) open(ctx context.Context, url string) (Subject, error) {
	p := &amqpPeer{url: url, ready: newUniqueName(), batches: make(chan batch, 1024)}
	p.topology, p.route = r(p.ready)
	p.topology.Queues = slices.Insert(p.topology.Queues, 0, transport.Queue{Name: p.ready, Args: amqp.Table{"x-queue-type": "quorum"}})
	var err error
	if p.conn, err = dial(ctx, url); err != nil {
		return nil, err
	}
	if err := p.openChannel(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *amqpPeer) openChannel() (err error) {
	if p.channel, err = p.conn.Channel(); err != nil {
		return err
	}
	go p.processConfirms(p.channel.NotifyPublish(make(chan amqp.Confirmation, prefetch)))
	if err := p.topology.Declare(p.channel); err != nil {
		return err
	}
	return p.channel.Confirm(false)
}

func (p *amqpPeer) processConfirms(confirms <-chan amqp.Confirmation) {
	for b := range p.batches {
		var err error
		for range b.size {
			if c := <-confirms; !c.Ack {
				err = errors.New("the broker did not confirm a message")
			}
		}
		b.done <- err
	}
}

func (p *amqpPeer) Schedule(ctx context.Context, msgs []delayq.Message) error {
	b := batch{len(msgs), make(chan error, 1)}
	if err := p.publish(b, msgs); err != nil {
		return err
	}
	select {
	case err := <-b.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *amqpPeer) publish(b batch, msgs []delayq.Message) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batches <- b
	for i := range msgs {
		msg := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: msgs[i].Body}
		exchange, key := p.route(getDelay(&msgs[i]), &msg)
		if err := p.channel.Publish(exchange, key, false, false, msg); err != nil {
			return err
		}
	}
	return nil
}

func (p *amqpPeer) Consume(ctx context.Context, handle func([]byte)) error {
	return withChannel(ctx, p.url, func(ch transport.Channel) error {
		if err := ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		deliveries, err := ch.Consume(p.ready, "", false, false, false, false, nil)
		if err != nil {
			return err
		}
		for d := range deliveries {
			handle(d.Body)
			if err := ch.Ack(d.DeliveryTag, false); err != nil {
				return err
			}
		}
		return errors.New("the broker ended the consumer")
	})
}

func (p *amqpPeer) Close() error {
	p.conn.Abort()
	close(p.batches)
	return deleteTopology(p.url, p.topology)
}

// deleteTopology deletes the queues in reverse order, so that no queue outlives its dead-letter
// target.
func deleteTopology(url string, t transport.Topology) error {
	ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
	defer cancel()
	return withChannel(ctx, url, func(ch transport.Channel) error {
		for _, q := range slices.Backward(t.Queues) {
			if _, err := ch.QueueDelete(q.Name, false, false, false); err != nil {
				return err
			}
		}
		for _, e := range t.Exchanges {
			if err := ch.ExchangeDelete(e.Name, false, false); err != nil {
				return err
			}
		}
		return nil
	})
}

// InspectBroker returns a broker's version, and whether it has the delayed-message plugin.
func InspectBroker(ctx context.Context, url string) (version string, plugin bool, err error) {
	conn, err := dial(ctx, url)
	if err != nil {
		return "", false, err
	}
	defer func() { _ = conn.Close() }()
	topology, _ := buildDirectPlugin(newUniqueName())
	probe := transport.Topology{Exchanges: topology.Exchanges}
	err = transport.WithChannel(conn, func(ch transport.Channel) error {
		if err := probe.Declare(ch); err != nil {
			return err
		}
		return ch.ExchangeDelete(probe.Exchanges[0].Name, false, false)
	})
	if transport.HasCode(err, amqp.PreconditionFailed, amqp.CommandInvalid) {
		return conn.Version(), false, nil
	}
	return conn.Version(), err == nil, err
}

func dial(ctx context.Context, url string) (transport.Conn, error) {
	return transport.Dial(ctx, transport.Target{URL: url, Name: "delayq bench"})
}

// withChannel runs f on a dedicated connection, which is aborted when ctx ends.
func withChannel(ctx context.Context, url string, f func(transport.Channel) error) error {
	conn, err := dial(ctx, url)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, conn.Abort)()
	defer func() { _ = conn.Close() }()
	return transport.WithChannel(conn, f)
}
