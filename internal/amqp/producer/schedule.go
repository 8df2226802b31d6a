package producer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/header"
	"github.com/delayq/delayq/internal/lifecycle"
)

func matchAll(int) bool { return true }

// ScheduleBatch writes two records for each keyed message. The intent precedes the
// message, so that no message exists that a later Cancel would miss. The commit,
// which supersedes the key's previous message, follows it, so that a crash cannot
// lose both. An unkeyed message that needs a copy has only the intent.
func (p *Producer) ScheduleBatch(ctx context.Context, now time.Time, msgs []delayq.Message) error {
	return p.runWithOptionalCopies(func() error { return p.storeBatch(ctx, now, msgs) })
}

func (p *Producer) storeBatch(ctx context.Context, now time.Time, msgs []delayq.Message) error {
	b := &encodedBatch{msgs: msgs, winners: lifecycle.SelectMessageWinners(msgs)}
	legacyKeys, err := p.Keys.Legacy.SelectLiveKeys(ctx, b.listConditionalKeys(), wire.Token{})
	if err != nil {
		return publisher.NewBatchError(p.Spec.IsPermanentError(err), err, len(msgs), matchAll)
	}
	if indexes := b.listRegistrations(); len(indexes) > 0 {
		return p.storeWithRegistrations(ctx, now, b, indexes, legacyKeys)
	}
	b.encode(now, func(m *delayq.Message) bool { return legacyKeys[m.Key] }, p.needsCopy)
	return p.storeEncodedBatch(ctx, b)
}

func (p *Producer) storeEncodedBatch(ctx context.Context, b *encodedBatch) error {
	err := p.Keys.Append(ctx, b.intents...)
	if err != nil {
		if !topology.IsStreamUnsupported(err) {
			for _, r := range b.buildResultRecords() {
				p.Keys.AppendAsync(r, nil)
			}
		}
		return publisher.NewBatchError(p.Spec.IsPermanentError(err), err, len(b.msgs), func(i int) bool { return b.isAmong(i, b.messageIndexes) })
	}
	sendErr := p.Publisher.Send(ctx, b.requests...)
	if sendErr != nil && !errors.Is(sendErr, delayq.ErrRefused) {
		return b.newError(false, sendErr)
	}
	if err = p.Keys.Legacy.CancelKeys(ctx, b.listReplacedKeys()); err == nil {
		err = p.Keys.Append(ctx, b.buildResultRecords()...)
	}
	if err != nil {
		return b.newError(false, err)
	}
	p.Keys.AwaitCompaction(ctx)
	if sendErr != nil {
		return b.newError(true, sendErr)
	}
	return nil
}

// CancelKeys supersedes the messages of the keys. It writes to the old stream
// first, so that it also covers a message that is moving to the current one.
func (p *Producer) CancelKeys(ctx context.Context, keys []string) error {
	records := make([]wire.KeyRecord, len(keys))
	for i, key := range keys {
		records[i] = wire.KeyRecord{Kind: wire.KeyCancel, Key: key, Token: wire.NewToken()}
	}
	err := p.Keys.Legacy.CancelKeys(ctx, keys)
	if err == nil {
		err = p.Keys.Append(ctx, records...)
	}
	if err != nil {
		return publisher.NewBatchError(errors.Is(err, delayq.ErrRefused), err, len(keys), matchAll)
	}
	p.Keys.AwaitCompaction(ctx)
	return nil
}

// encodedBatch is the messages of one Schedule that take effect.
type encodedBatch struct {
	msgs     []delayq.Message
	winners  lifecycle.BatchWinners
	requests []publisher.Request
	// messageIndexes holds each request's index in msgs.
	messageIndexes []int
	intents        []wire.KeyRecord
	// requestIndexes holds each intent's index in requests.
	requestIndexes []int
	// registrations holds, by key, those of the current round.
	registrations map[string]*registration
}

func (b *encodedBatch) listConditionalKeys() (keys []string) {
	for key, i := range b.winners {
		if b.msgs[i].IfAbsent {
			keys = append(keys, key)
		}
	}
	return keys
}

// encode leaves out the messages for which isNeedless is true.
func (b *encodedBatch) encode(now time.Time, isNeedless func(*delayq.Message) bool, needsCopy func(due, now int64) bool) {
	b.requests, b.messageIndexes = make([]publisher.Request, 0, len(b.msgs)), make([]int, 0, len(b.msgs))
	firstSeq := wire.ReserveSequence(len(b.msgs))
	for i := range b.msgs {
		m := &b.msgs[i]
		if b.winners.GetWinner(i, m.Key) != i || isNeedless(m) {
			continue
		}
		e := wire.Envelope{
			ID: wire.NewID(), Seq: firstSeq + uint64(i), Due: m.Due(now).UnixNano(), Attempt: 1,
			Key: m.Key, Type: m.Type, Cron: m.Cron, Header: header.Encode(m.Header), Body: m.Body,
		}
		if isRegistration(m) {
			b.addRegistration(&e, b.registrations[m.Key], now)
			continue
		} else if m.Cron != "" {
			e.Instant = e.Due
		}
		b.addEnvelope(i, &e, m.Key != "" || needsCopy(e.Due, now.UnixNano()))
	}
}

// addEnvelope adds e as the message at index. If isRecorded is set, e gets a token and an intent.
func (b *encodedBatch) addEnvelope(index int, e *wire.Envelope, isRecorded bool) {
	var request publisher.Request
	if isRecorded {
		var intent wire.KeyRecord
		e.Token = wire.NewToken()
		if intent, request = newIntent(e, wire.Always, wire.Token{}); b.msgs[index].IfAbsent {
			intent.Condition = wire.IfAbsent
		}
		b.intents, b.requestIndexes = append(b.intents, intent), append(b.requestIndexes, len(b.requests))
	} else {
		request = publisher.Request{Body: e.Encode(), Until: e.Due}
	}
	b.requests, b.messageIndexes = append(b.requests, request), append(b.messageIndexes, index)
}

// listReplacedKeys returns the keys of the confirmed messages that have no condition.
func (b *encodedBatch) listReplacedKeys() (keys []string) {
	for _, i := range b.requestIndexes {
		if m := &b.msgs[b.messageIndexes[i]]; m.Key != "" && !m.IfAbsent && b.requests[i].IsConfirmed() {
			keys = append(keys, m.Key)
		}
	}
	return keys
}

// buildResultRecords returns a commit for each confirmed keyed message. A message that is
// not confirmed must certainly not exist, and gets a KeyDone, which supersedes nothing.
func (b *encodedBatch) buildResultRecords() (records []wire.KeyRecord) {
	for j, i := range b.requestIndexes {
		switch intent := &b.intents[j]; {
		case !b.requests[i].IsConfirmed():
			records = append(records, wire.KeyRecord{Kind: wire.KeyDone, Token: intent.Token, Key: intent.Key, Due: intent.Due})
		case !wire.IsUnkeyed(intent.Key):
			records = append(records, wire.KeyRecord{Kind: wire.KeyCommit, Token: intent.Token, Key: intent.Key})
		}
	}
	return records
}

// newError lists the failed messages by the caller's indexes. A message that
// another of the batch overrides fails with that one. Unless the failure is a
// refusal, no keyed message has its commit, so all of those have failed.
func (b *encodedBatch) newError(refused bool, cause error) error {
	return publisher.NewBatchError(refused, cause, len(b.msgs), func(i int) bool {
		key := b.msgs[i].Key
		request, sent := slices.BinarySearch(b.messageIndexes, b.winners.GetWinner(i, key))
		return sent && (!b.requests[request].IsConfirmed() || (key != "" && !refused))
	})
}
