package producer

import (
	"context"
	"errors"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
)

// needsCopy reports whether an unkeyed message needs a copy in the key stream, from which
// it can be recovered. One that is already due goes straight to the ready queue.
func (p *Producer) needsCopy(due, now int64) bool {
	return due > now && p.makesCopies()
}

func (p *Producer) makesCopies() bool { return p.Spec.CanLoseMessages && !p.hasNoStreams.Load() }

// runWithOptionalCopies runs store again without copies if the broker has no streams.
func (p *Producer) runWithOptionalCopies(store func() error) error {
	madeCopies := p.makesCopies()
	err := store()
	if madeCopies && topology.IsBrokerWithoutStreams(err) {
		if !p.hasNoStreams.Swap(true) {
			p.Log.Warn("delayq: the broker has no streams, so delayed messages cannot be recovered", "error", err)
		}
		return store()
	}
	return err
}

// replaceUnkeyed stores next, which is a retry or a redrive of previous.
func (p *Producer) replaceUnkeyed(ctx context.Context, previous *wire.Envelope, next wire.Envelope) error {
	err := p.runWithOptionalCopies(func() error {
		if next.Token = (wire.Token{}); !p.needsCopy(next.Due, p.now()) {
			return p.Publisher.Send(ctx, publisher.Request{Body: next.Encode(), Until: next.Due})
		}
		next.Token = wire.NewToken()
		request, err := p.appendIntent(ctx, &next, wire.Always, wire.Token{})
		if err != nil {
			return err
		}
		if err = p.Publisher.Send(ctx, request); errors.Is(err, delayq.ErrRefused) {
			p.RecordDone(&next, nil)
		}
		return err
	})
	if err == nil {
		p.RecordDone(previous, nil)
	}
	return err
}
