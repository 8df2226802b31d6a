package producer

import (
	"context"
	"errors"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/lifecycle"
)

func getRecurrence(e *wire.Envelope) lifecycle.Recurrence {
	return lifecycle.Recurrence{Cron: e.Cron, Instant: e.Instant, Due: e.Due}
}

// AdvanceSchedule applies lifecycle.DecideAdvance to e, which this handle's consumer has.
//
// One record, the occurrence's commit, replaces e with its successor and makes the occurrence
// live, or does neither if e is no longer live. The occurrence's receiver may write that record,
// so the successor is published first. A receiver commits the successor alone only once that is
// due, and the occurrence is then for a missed instant.
func (p *Producer) AdvanceSchedule(ctx context.Context, e wire.Envelope) error {
	advance := lifecycle.DecideAdvance(e.Key, getRecurrence(&e), p.now())
	successor := e
	successor.Due, successor.Instant = advance.Next.Due, advance.Next.Instant
	successor.Seq, successor.Token, successor.LastRepublishTime = wire.ReserveSequence(1), wire.NewToken(), 0
	if advance.Err != nil {
		p.Log.Warn("delayq: a schedule is postponed", "error", advance.Err)
		return p.replaceKeyed(ctx, &e, successor, false)
	}
	occurrence := wire.Envelope{
		ID: lifecycle.DeriveOccurrenceID(advance.OccurrenceKey), Seq: e.Seq, Due: advance.OccurrenceDue, Attempt: 1,
		Key: advance.OccurrenceKey, Token: successor.Token.GetPartner(), Type: e.Type, Header: e.Header, Body: e.Body,
	}
	successorIntent, successorRequest := newIntent(&successor, wire.IfReplacing, e.Token)
	occurrenceIntent, occurrenceRequest := newIntent(&occurrence, wire.IfAdvanced, wire.Token{})

	err := p.Keys.Append(ctx, successorIntent, occurrenceIntent)
	if err == nil {
		if err = p.Publisher.Send(ctx, successorRequest); errors.Is(err, delayq.ErrRefused) {
			p.RecordDone(&successor, nil)
		}
	} else {
		p.RecordDone(&successor, nil)
	}
	if err != nil {
		p.RecordDone(&occurrence, nil)
		return err
	}
	if err := p.Publisher.Send(ctx, occurrenceRequest); err != nil {
		if errors.Is(err, delayq.ErrRefused) {
			p.RecordDone(&occurrence, nil)
		}
		return err
	}
	// The second commit matters only if the occurrence's own key has been cancelled.
	return p.appendWithDone(ctx, &e, occurrence.NewKeyRecord(wire.KeyCommit), successor.NewKeyRecord(wire.KeyCommit))
}
