// Package producer makes every write to a broker queue: it schedules, cancels,
// reschedules, retries, redrives and dead-letters messages, with the key records that each needs.
package producer

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/keystream"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/lifecycle"
)

// minRepublishInterval limits how often one early message is republished, and how
// often early messages have their route declared again.
const minRepublishInterval = time.Second

// Producer is safe for concurrent use.
type Producer struct {
	Spec      *topology.QueueSpec
	Clock     clock.Clock
	Log       *slog.Logger
	Publisher *publisher.Publisher
	Keys      *keystream.Stream

	// hasNoStreams means that the broker has refused to declare the key stream.
	hasNoStreams atomic.Bool
}

func (p *Producer) now() int64 { return p.Clock.Now().UnixNano() }

// IsAvailable reports whether a publish can be confirmed now.
func (p *Producer) IsAvailable() bool { return p.Publisher.Connection.Err() == nil }

// PublishTo stores m in one of the ready, quarantine and dead-letter queues.
func (p *Producer) PublishTo(ctx context.Context, queue string, m wire.Message) error {
	return p.Publisher.Send(ctx, publisher.NewRequest(&m, p.Spec.Names.NewRoute(queue)))
}

// RecordDone records, without blocking, that e has left the queue. It reports
// whether it will call onConfirmed, on another goroutine, once that is stored.
func (p *Producer) RecordDone(e *wire.Envelope, onConfirmed func()) bool {
	switch {
	case e.HasLegacyKey():
		p.Keys.Legacy.RecordDone(e)
	case e.Key != "":
		p.Keys.AppendAsync(e.NewKeyRecord(wire.KeyDone), onConfirmed)
		return onConfirmed != nil
	case e.IsRecorded(): // its ack must not wait, because an alarm blocks the record
		p.Keys.AppendAsync(e.NewKeyRecord(wire.KeyDone), nil)
	}
	return false
}

// appendWithDone appends records and then ends e's token, which must not outlive its message.
func (p *Producer) appendWithDone(ctx context.Context, e *wire.Envelope, records ...wire.KeyRecord) error {
	if e.IsRecorded() && !e.HasLegacyKey() {
		records = append(records, e.NewKeyRecord(wire.KeyDone))
	}
	err := p.Keys.Append(ctx, records...)
	if err == nil && e.HasLegacyKey() {
		p.Keys.Legacy.RecordDone(e)
	}
	return err
}

// CheckKey returns delayq.ErrSuperseded if e was cancelled or replaced. The caller must then discard it.
func (p *Producer) CheckKey(ctx context.Context, e *wire.Envelope) error {
	_, err := p.awaitKeyState(ctx, e)
	return err
}

func (p *Producer) awaitKeyState(ctx context.Context, e *wire.Envelope) (keyindex.State, error) {
	if e.Key == "" {
		return keyindex.Live, nil
	}
	state, err := p.Keys.AwaitKeyState(ctx, e)
	if err == nil && state.IsFinal() {
		p.RecordDone(e, nil)
		err = delayq.ErrSuperseded
	}
	return state, err
}

// Apply stores the result of a retry, redrive or dead-lettering of e, and returns the decision that took effect.
func (p *Producer) Apply(ctx context.Context, e wire.Envelope, deadLettered bool, d lifecycle.Decision) (lifecycle.Decision, error) {
	next := e
	next.Due, next.Attempt, next.LeaseExpiryCount = d.Due, d.Attempt, d.ExpiryCount
	next.Seq, next.LastRepublishTime, next.Reason, next.DeadLetteredAt = wire.ReserveSequence(1), 0, "", 0
	switch {
	case d.Action == lifecycle.ActionDeadLetter:
		return d, p.deadLetterMessage(ctx, e, d.Reason, deadLettered)
	case e.Key == "":
		return d, p.replaceUnkeyed(ctx, &e, next)
	case d.Action == lifecycle.ActionRedrive:
		return p.redriveKeyed(ctx, &e, next, d)
	}
	return d, p.replaceKeyed(ctx, &e, next, false)
}

func (p *Producer) deadLetterMessage(ctx context.Context, e wire.Envelope, reason string, isDeadLetter bool) error {
	dead := e
	if dead.Reason, dead.Seq = reason, wire.ReserveSequence(1); isDeadLetter {
		dead.DeadLetteredAt = e.GetDeadLetterTime().UnixNano()
	} else {
		dead.DeadLetteredAt = p.now()
	}
	if err := p.PublishTo(ctx, p.Spec.Names.Dead, wire.Message{Envelope: dead}); err != nil || isDeadLetter {
		return err
	}
	return p.appendWithDone(ctx, &e)
}

// newIntent returns the intent of e, and the request that publishes e.
func newIntent(e *wire.Envelope, condition wire.Condition, replaces wire.Token) (wire.KeyRecord, publisher.Request) {
	intent := e.NewKeyRecord(wire.KeyIntent)
	intent.Condition, intent.Replaces, intent.Content = condition, replaces, e.Encode()
	return intent, publisher.Request{Body: intent.Content, Until: e.Due}
}

// appendIntent appends the intent of e, and returns the request that publishes e.
func (p *Producer) appendIntent(ctx context.Context, e *wire.Envelope, condition wire.Condition, replaces wire.Token) (publisher.Request, error) {
	intent, request := newIntent(e, condition, replaces)
	err := p.Keys.Append(ctx, intent)
	if err != nil && !topology.IsStreamUnsupported(err) {
		p.RecordDone(e, nil)
	}
	return request, err
}

// replaceKeyed stores next under a new token in place of previous, which this
// handle's consumer has. isEarly means that previous has not been delivered.
func (p *Producer) replaceKeyed(ctx context.Context, previous *wire.Envelope, next wire.Envelope, isEarly bool) error {
	next.Token, next.LastKeyRecordTime = wire.NewToken(), 0
	state, err := p.awaitKeyState(ctx, previous)
	if err != nil {
		return err
	}
	if state == keyindex.Unknown && isEarly {
		return p.deadLetterMessage(ctx, *previous, keyindex.ReasonNoRecord, false)
	}
	condition := wire.IfReplacing
	if previous.HasLegacyKey() || state == keyindex.Unknown { // the index has no live token to replace
		condition = wire.IfAbsent
	}
	if previous.HasLegacyKey() { // it may have arrived before its producer's Commit, which frees the key
		p.Keys.AppendAsync(previous.NewKeyRecord(wire.KeyCommit), nil)
	}
	request, err := p.appendIntent(ctx, &next, condition, previous.Token)
	if err != nil {
		return err
	}
	if previous.HasLegacyKey() { // a cancellation that precedes the intent is only in the old stream
		if _, err = p.Keys.Legacy.IsInUse(ctx); err == nil {
			err = p.CheckKey(ctx, previous)
		}
		if err != nil {
			p.RecordDone(&next, nil)
			return err
		}
	}
	if err := p.Publisher.Send(ctx, request); err != nil {
		return err
	}
	return p.appendWithDone(ctx, previous, next.NewKeyRecord(wire.KeyCommit))
}

// storeConditionally stores e under a new token, and reports whether the condition held.
func (p *Producer) storeConditionally(ctx context.Context, e wire.Envelope, condition wire.Condition) (bool, error) {
	replaces := e.Token
	e.Token, e.LastKeyRecordTime = wire.NewToken(), 0
	defer p.Keys.AwaitCompaction(ctx)
	committed, err := p.Keys.WatchCommits(ctx, []*wire.Envelope{&e}, func() error {
		request, err := p.appendIntent(ctx, &e, condition, replaces)
		if err == nil {
			err = p.Publisher.Send(ctx, request)
		}
		if err == nil {
			err = p.Keys.Append(ctx, e.NewKeyRecord(wire.KeyCommit))
		}
		return err
	})
	return committed[0], err
}

func (p *Producer) redriveKeyed(ctx context.Context, dead *wire.Envelope, next wire.Envelope, d lifecycle.Decision) (lifecycle.Decision, error) {
	if err := p.appendWithDone(ctx, dead); err != nil { // its consumer may have crashed before this record
		return d, err
	}
	legacyKeys, err := p.Keys.Legacy.SelectLiveKeys(ctx, []string{dead.Key}, dead.Token)
	if err != nil {
		return d, err
	}
	live, err := p.Keys.GetLiveEntry(ctx, dead.Key)
	stored := false
	if err == nil && live == nil && !legacyKeys[dead.Key] {
		stored, err = p.storeConditionally(ctx, next, wire.IfAbsent)
	}
	return lifecycle.DecideRedrive(d, !stored), err
}

// RescheduleMessage gives the key's live message a new due time, under a new token.
func (p *Producer) RescheduleMessage(ctx context.Context, key string, due int64) error {
	for {
		e, err := p.Keys.ReadLiveMessage(ctx, key)
		if err != nil {
			return err
		}
		e.Due, e.Seq = due, wire.ReserveSequence(1)
		stored, err := p.storeConditionally(ctx, e, wire.IfReplacing)
		if err != nil {
			return publisher.NewBatchError(errors.Is(err, delayq.ErrRefused), err, 1, func(int) bool { return true })
		} else if stored {
			return nil
		}
	}
}

// RepublishEarly delays a message again that has arrived long before its due time:
// its delay exceeds the strategy's range, a TTL queue is missing, or the first
// release scheduled it with a key, which now moves to the current key stream.
func (p *Producer) RepublishEarly(ctx context.Context, e wire.Envelope) error {
	if e.HasLegacyKey() {
		return p.replaceKeyed(ctx, &e, e, true)
	}
	if elapsed := time.Duration(p.now() - e.LastRepublishTime); e.LastRepublishTime != 0 && elapsed < minRepublishInterval {
		timer := p.Clock.Timer(minRepublishInterval)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	e.LastRepublishTime = p.now()
	return p.Publisher.Send(ctx, publisher.Request{Body: e.Encode(), Until: e.Due, RedeclareBefore: e.LastRepublishTime - int64(minRepublishInterval)})
}
