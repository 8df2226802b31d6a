package producer

import (
	"context"

	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/wire"
)

// RecoverMessages publishes suspected messages again under new tokens. Each supersedes its
// original, unless that has been cancelled, replaced, settled or reported as held.
func (p *Producer) RecoverMessages(ctx context.Context, suspects []wire.Envelope) error {
	intents, commits := make([]wire.KeyRecord, len(suspects)), make([]wire.KeyRecord, len(suspects))
	requests := make([]publisher.Request, len(suspects))
	for i, e := range suspects {
		e.Token = wire.NewToken()
		intents[i], requests[i] = newIntent(&e, wire.IfSuspected, suspects[i].Token)
		commits[i] = e.NewKeyRecord(wire.KeyCommit)
	}
	if err := p.Keys.Append(ctx, intents...); err != nil {
		return err
	}
	if err := p.Publisher.Send(ctx, requests...); err != nil {
		return err
	}
	return p.Keys.Append(ctx, commits...)
}
