package producer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/header"
	"github.com/delayq/delayq/internal/lifecycle"
)

// maxRegistrationCount is the most registrations in one round, because the key stream's reader
// checks each watched token after each stream message.
const maxRegistrationCount = 1024

// isRegistration reports whether m must be stored by a compare-and-set on its key's live message.
func isRegistration(m *delayq.Message) bool { return m.IfPresent || (m.Cron != "" && !m.IfAbsent) }

// registration is one attempt to store such a message.
type registration struct {
	index int // in the batch
	// live is the key's live token, or nil. liveID and liveState are set if that is a schedule.
	live      *keyindex.Entry
	liveID    delayq.ID
	liveState lifecycle.Recurrence
	envelope  wire.Envelope
}

// listRegistrations returns the indexes of the registrations that take effect, in order.
func (b *encodedBatch) listRegistrations() (indexes []int) {
	for i := range b.msgs {
		if isRegistration(&b.msgs[i]) && b.winners[b.msgs[i].Key] == i {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// storeWithRegistrations stores b in rounds, of which the first also has the other messages, except
// those of legacyKeys. It repeats a registration if an advance or another call has changed its key.
func (p *Producer) storeWithRegistrations(ctx context.Context, now time.Time, b *encodedBatch, pending []int, legacyKeys map[string]bool) error {
	for isFirstRound := true; len(pending) > 0; isFirstRound = false {
		count := min(len(pending), maxRegistrationCount)
		registrations, err := p.prepareRegistrations(ctx, b.msgs, pending[:count])
		if errors.Is(err, delayq.ErrNotFound) {
			return err
		} else if err != nil {
			return publisher.NewBatchError(p.Spec.IsPermanentError(err), err, len(b.msgs), func(i int) bool { return isFirstRound || b.isAmong(i, pending) })
		}
		b = &encodedBatch{msgs: b.msgs, winners: b.winners, registrations: registrations}
		b.encode(now, func(m *delayq.Message) bool {
			return registrations[m.Key] == nil && (!isFirstRound || isRegistration(m) || legacyKeys[m.Key])
		}, p.needsCopy)
		var envelopes []*wire.Envelope
		for _, r := range registrations {
			envelopes = append(envelopes, &r.envelope)
		}
		var storeErr error
		committed, err := p.Keys.WatchCommits(ctx, envelopes, func() error {
			storeErr = p.storeEncodedBatch(ctx, b)
			return storeErr
		})
		pending = pending[count:]
		for i, e := range envelopes {
			if !committed[i] {
				pending = append(pending, registrations[e.Key].index)
			}
		}
		if slices.Sort(pending); err != nil {
			return b.newRoundError(err, storeErr, pending)
		}
	}
	return nil
}

// isAmong reports whether the message that takes effect for the one at index is at one of sortedIndexes.
func (b *encodedBatch) isAmong(index int, sortedIndexes []int) bool {
	_, found := slices.BinarySearch(sortedIndexes, b.winners.GetWinner(index, b.msgs[index].Key))
	return found
}

// newRoundError lists the messages of storeErr, and the pending registrations. It is a
// refusal only if the broker certainly has none of those.
func (b *encodedBatch) newRoundError(cause, storeErr error, pending []int) error {
	var failed []int
	isRefused := false
	if refused, ok := errors.AsType[*delayq.RefusedError](storeErr); ok {
		failed = refused.Indexes
		isRefused = !slices.ContainsFunc(pending, func(i int) bool { return b.registrations[b.msgs[i].Key] != nil && !b.isAmong(i, failed) })
	} else if unconfirmed, ok := errors.AsType[*delayq.UnconfirmedError](storeErr); ok {
		failed = unconfirmed.Indexes
	}
	return publisher.NewBatchError(isRefused, cause, len(b.msgs), func(i int) bool { return b.isAmong(i, failed) || b.isAmong(i, pending) })
}

// prepareRegistrations reads the live message of each key at indexes. It omits a key whose live schedule equals the new one.
func (p *Producer) prepareRegistrations(ctx context.Context, msgs []delayq.Message, indexes []int) (map[string]*registration, error) {
	registrations := map[string]*registration{}
	var schedules []*keyindex.Entry
	if err := p.Keys.ReadIndex(ctx, func(index *keyindex.Index) {
		for _, i := range indexes {
			live := index.GetLiveEntry(msgs[i].Key)
			if registrations[msgs[i].Key] = (&registration{index: i, live: live}); live != nil && index.IsRecurring(live) {
				schedules = append(schedules, live)
			}
		}
	}); err != nil {
		return nil, err
	}
	if m := &msgs[indexes[0]]; m.IfPresent && registrations[m.Key].live == nil {
		return nil, delayq.ErrNotFound
	}
	// In stream order, neighbouring entries share a read.
	slices.SortFunc(schedules, func(a, b *keyindex.Entry) int { return cmp.Compare(a.Offset, b.Offset) })
	return registrations, p.visitContents(ctx, schedules, func(e *wire.Envelope) {
		r := registrations[e.Key]
		r.liveID, r.liveState = e.ID, getRecurrence(e)
		if m := &msgs[r.index]; e.Cron == m.Cron && e.Type == m.Type && bytes.Equal(e.Body, m.Body) && bytes.Equal(e.Header, header.Encode(m.Header)) {
			delete(registrations, e.Key)
		}
	})
}

// addRegistration adds e on the condition that its key's live message is still r.live.
func (b *encodedBatch) addRegistration(e *wire.Envelope, r *registration, now time.Time) {
	if m := &b.msgs[r.index]; m.Cron != "" {
		state, isSameSchedule := lifecycle.DecideRegistration(m, r.liveState, now)
		if e.Due, e.Instant = state.Due, state.Instant; isSameSchedule {
			e.ID = r.liveID
		}
	}
	b.addEnvelope(r.index, e, true)
	intent := &b.intents[len(b.intents)-1]
	if intent.Condition, r.envelope = wire.IfAbsent, *e; r.live != nil {
		intent.Condition, intent.Replaces = wire.IfReplacing, r.live.Token
	}
}
