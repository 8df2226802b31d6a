// Package browser reads a broker queue's messages without consuming them: keyed
// messages from the key stream, and dead letters from the queues that hold them.
package browser

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/keystream"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/driver"
)

// The first two pages of live messages have firstPageSize, and later ones double up to
// maxPageDoublings times. Each stream message that a page needs costs the broker about a
// millisecond, so a small page answers soon, and a large one shares those reads.
const firstPageSize, maxPageDoublings = 32, 10

// Live reads live keyed messages. It is safe for concurrent use.
type Live struct {
	Keys  *keystream.Stream
	Clock clock.Clock
	// MaxPageBytes is about the most content in one page.
	MaxPageBytes int64
	// GetLeasedKeys returns the recorded messages that this handle has leased, by token.
	GetLeasedKeys func() map[wire.Token]*wire.Envelope
}

func (b *Live) newStateGetter() func(token wire.Token, due int64) delayq.State {
	leased, now := b.GetLeasedKeys(), b.Clock.Now().UnixNano()
	return func(token wire.Token, due int64) delayq.State {
		switch {
		case leased[token] != nil:
			return delayq.StateInFlight
		case due <= now:
			return delayq.StateReady
		}
		return delayq.StateWaiting
	}
}

// GetMessage returns the key's live message, or delayq.ErrNotFound.
func (b *Live) GetMessage(ctx context.Context, key string) (delayq.MessageInfo, error) {
	e, err := b.Keys.ReadLiveMessage(ctx, key)
	if err != nil {
		return delayq.MessageInfo{}, err
	}
	return e.ToMessageInfo(b.newStateGetter()(e.Token, e.Due)), nil
}

// ListMessages returns the next page of a listing of live messages.
func (b *Live) ListMessages(ctx context.Context, query *driver.ListQuery) (page driver.Page, err error) {
	if query.IncludeUnkeyed {
		return page, fmt.Errorf("delayq: Filter.IncludeUnkeyed: AMQP cannot browse messages that have no key: %w", errors.ErrUnsupported)
	}
	var view keyindex.View
	if err := b.Keys.ReadIndex(ctx, func(index *keyindex.Index) { view = index.CloneView() }); err != nil {
		return page, err
	}
	if query.Recurring {
		view = view.SelectRecurring()
	}
	var entries []*keyindex.Entry
	getState, limit := b.newStateGetter(), firstPageSize<<min(max(query.PageIndex-1, 0), maxPageDoublings)
	view.AscendAfter(query.After.Time, query.After.Seq, func(e *keyindex.Entry) bool {
		if !wire.IsUnkeyed(e.Key) && query.Matches(e.Key, getState(e.Token, e.Due), e.Due) {
			entries = append(entries, e)
		}
		return len(entries) < limit && e.Due < query.DueBefore
	})
	envelopes, err := b.Keys.ReadContents(ctx, entries, b.MaxPageBytes)
	for i := range envelopes {
		e := &envelopes[i]
		page.Next = driver.Position{Time: e.Due, Seq: e.Seq}
		page.Messages = append(page.Messages, driver.ListedMessage{MessageInfo: e.ToMessageInfo(getState(e.Token, e.Due)), Position: page.Next})
	}
	page.IsLast = len(entries) < limit && len(envelopes) == len(entries)
	return page, err
}

// KeyedStats is what the key stream tells about the messages on the broker.
type KeyedStats struct {
	// Live and Superseded leave out the messages that this handle has leased.
	Live, Superseded keyindex.Counts
	// LeasedSupersededCount is how many of this handle's leases are of cancelled or replaced messages.
	LeasedSupersededCount int
	// OldestDue is the earliest due time among Live.Due, if that is not 0.
	OldestDue int64
}

// CountMessages counts the keyed messages.
func (b *Live) CountMessages(ctx context.Context) (stats KeyedStats, err error) {
	var view keyindex.View
	leased, leasedLiveCount := b.GetLeasedKeys(), 0
	if err := b.Keys.ReadIndex(ctx, func(index *keyindex.Index) {
		view = index.CloneView()
		for token, e := range leased {
			if state := index.GetState(e.GetRecordKey(), token, e.Due); state == keyindex.Live {
				leasedLiveCount++
			} else if state == keyindex.Superseded {
				stats.LeasedSupersededCount++
			}
		}
	}); err != nil {
		return stats, err
	}
	stats.Live, stats.Superseded = view.Count(b.Clock.Now().UnixNano())
	stats.Live.Due, stats.Superseded.Due = max(stats.Live.Due-leasedLiveCount, 0), max(stats.Superseded.Due-stats.LeasedSupersededCount, 0)
	view.AscendAfter(math.MinInt64, 0, func(e *keyindex.Entry) bool {
		stats.OldestDue = e.Due
		return leased[e.Token] != nil
	})
	return stats, nil
}
