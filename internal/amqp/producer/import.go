package producer

import (
	"context"
	"slices"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/header"
	"github.com/delayq/delayq/internal/lifecycle"
)

// maxComparisonBytes is about the most content that visitContents reads from the key stream at once.
const maxComparisonBytes = 8 << 20

// ImportMessages implements driver.Importer. A keyed message that is already live with the same
// ID and due time counts as stored, so an import that is repeated does not duplicate it.
func (p *Producer) ImportMessages(ctx context.Context, msgs []delayq.MessageInfo) (keyInUse []bool, err error) {
	isStored, keyInUse, err := p.findLiveKeys(ctx, msgs)
	if err != nil {
		return nil, err
	}
	var liveIndexes []int
	var deadLetters []publisher.Request
	envelopes, firstSeq := make([]wire.Envelope, len(msgs)), wire.ReserveSequence(len(msgs))
	for i, m := range msgs {
		e := wire.Envelope{ID: m.ID, Seq: firstSeq + uint64(i), Due: m.Due.UnixNano(), Attempt: m.Attempt, Key: m.Key, Header: header.Encode(m.Header), Body: m.Body}
		if e.Type = m.Type; m.Cron != "" {
			e.Cron, e.Instant = m.Cron, m.Instant.UnixNano()
		}
		if m.State == delayq.StateDead {
			if e.Reason, e.DeadLetteredAt = m.Reason, m.DeadLetteredAt.UnixNano(); e.Key != "" {
				e.Token = wire.NewToken()
			}
			deadLetters = append(deadLetters, publisher.NewRequest(&wire.Message{Envelope: e}, p.Spec.Names.NewRoute(p.Spec.Names.Dead)))
		} else if !isStored[i] && !keyInUse[i] {
			envelopes[i], liveIndexes = e, append(liveIndexes, i)
		}
	}
	if err := p.Publisher.Send(ctx, deadLetters...); err != nil || len(liveIndexes) == 0 {
		return keyInUse, err
	}
	return keyInUse, p.runWithOptionalCopies(func() error { return p.importEnvelopes(ctx, slices.Clone(envelopes), liveIndexes, keyInUse) })
}

// importEnvelopes stores the envelopes at indexes. It sets keyInUse for each whose key another
// producer has scheduled since findLiveKeys.
func (p *Producer) importEnvelopes(ctx context.Context, envelopes []wire.Envelope, indexes []int, keyInUse []bool) error {
	b, now := &encodedBatch{msgs: make([]delayq.Message, len(envelopes))}, p.now()
	var keyed []*wire.Envelope
	for _, i := range indexes {
		e := &envelopes[i]
		if e.Key != "" {
			b.msgs[i], keyed = delayq.Message{Key: e.Key, IfAbsent: true}, append(keyed, e)
		}
		b.addEnvelope(i, e, e.Key != "" || p.needsCopy(e.Due, now))
	}
	b.winners = lifecycle.SelectMessageWinners(b.msgs)
	committed, err := p.Keys.WatchCommits(ctx, keyed, func() error { return p.storeEncodedBatch(ctx, b) })
	if err != nil {
		return err
	}
	for i, e := range keyed {
		keyInUse[b.winners[e.Key]] = !committed[i]
	}
	return nil
}

// findLiveKeys reports, for each of msgs, whether its key's live message is that message or another one.
func (p *Producer) findLiveKeys(ctx context.Context, msgs []delayq.MessageInfo) (isSame, isOther []bool, err error) {
	isSame, isOther = make([]bool, len(msgs)), make([]bool, len(msgs))
	var keys []string
	indexByKey := map[string]int{}
	for i, m := range msgs {
		if m.Key != "" && m.State != delayq.StateDead {
			keys, indexByKey[m.Key] = append(keys, m.Key), i
		}
	}
	if len(keys) == 0 {
		return isSame, isOther, nil
	}
	legacyKeys, err := p.Keys.Legacy.SelectLiveKeys(ctx, keys, wire.Token{})
	if err != nil {
		return nil, nil, err
	}
	var candidates []*keyindex.Entry
	err = p.Keys.ReadIndex(ctx, func(index *keyindex.Index) {
		for _, key := range keys {
			entry, i := index.GetLiveEntry(key), indexByKey[key]
			if isOther[i] = entry != nil || legacyKeys[key]; entry != nil && entry.Due == msgs[i].Due.UnixNano() {
				candidates = append(candidates, entry)
			}
		}
	})
	if err == nil {
		err = p.visitContents(ctx, candidates, func(e *wire.Envelope) {
			if i := indexByKey[e.Key]; e.ID == msgs[i].ID {
				isSame[i], isOther[i] = true, false
			}
		})
	}
	return isSame, isOther, err
}

// visitContents calls visit for the message of each of entries whose copy the key stream still has.
func (p *Producer) visitContents(ctx context.Context, entries []*keyindex.Entry, visit func(*wire.Envelope)) error {
	for len(entries) > 0 {
		envelopes, readCount, err := p.Keys.ReadRetainedContents(ctx, entries, maxComparisonBytes)
		if err != nil {
			return err
		}
		for i := range envelopes {
			visit(&envelopes[i])
		}
		entries = entries[readCount:]
	}
	return nil
}
