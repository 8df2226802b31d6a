package delayq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// releaseTimeout bounds each Release of a skipped dead letter, which must run even if the caller's context has ended.
const releaseTimeout = 5 * time.Second

// RedriveDeadLetters schedules again, for now and from Attempt 1, each dead letter for which
// match returns true, and returns how many it redrove, also with an error. A nil match selects all.
//
// It examines the dead letters once each, oldest first, and leaves out those that are leased
// elsewhere. It does not wait for new ones, and never redrives an ID twice. Those that it skips are
// leased until it returns, so match should be quick. They keep their content and their order,
// except that a broker which requeues over 1,024 may deliver them, but not list them, out of order.
//
// A dead letter whose key has a live message stays dead-lettered. The rest are still
// redriven, and the error then matches [ErrKeyInUse].
func RedriveDeadLetters(ctx context.Context, q Delayer, match func(MessageInfo) bool) (int, error) {
	return settleDeadLetters(ctx, q, match, VerbRetry)
}

// PurgeDeadLetters permanently discards each dead letter for which match returns true, and
// returns how many it discarded, also with an error. A nil match selects all. It examines the
// dead letters as [RedriveDeadLetters] does, and never affects a live message.
func PurgeDeadLetters(ctx context.Context, q Delayer, match func(MessageInfo) bool) (int, error) {
	return settleDeadLetters(ctx, q, match, VerbAck)
}

func settleDeadLetters(ctx context.Context, q Delayer, match func(MessageInfo) bool, verb Verb) (settledCount int, err error) {
	start := q.Clock().Now()
	stats, err := q.Stats(ctx)
	if err != nil {
		return 0, err
	}
	p := &deadLetterPass{match: match, verb: verb, start: start, initialCount: stats.Dead, examined: map[ID]bool{}}
	defer func() { err = errors.Join(err, p.releaseAll(ctx)) }() // also if match panics
	err = p.run(ctx, q.Dead())
	return p.settledCount, errors.Join(err, p.keyInUse.getError(), p.leaseEnded.getError())
}

// deadLetterPass is the state of one RedriveDeadLetters or PurgeDeadLetters.
type deadLetterPass struct {
	match        func(MessageInfo) bool
	verb         Verb
	start        time.Time
	initialCount int

	// examined holds every ID that can be delivered again: skipped, refused or redriven.
	examined map[ID]bool
	// leased are unsettled, so that the queue delivers the dead letters behind them.
	leased []*Delivery

	examinedCount, repeatCount, settledCount int
	keyInUse, leaseEnded                     refusals
}

func (p *deadLetterPass) run(ctx context.Context, dead Receiver) error {
	for {
		d, err := dead.TryReceive(ctx)
		if errors.Is(err, ErrEmpty) {
			return nil
		} else if err != nil {
			return err
		}
		p.leased = append(p.leased, d)
		switch {
		case p.examined[d.ID]:
			d.DiscardContent()
			// An ID repeats once after a refusal or a redrive, and without limit if leases expire.
			if p.repeatCount++; p.repeatCount > 2*max(p.examinedCount, p.initialCount) {
				return fmt.Errorf("%w: leases expired after %d dead letters were examined; raise ack_timeout", ErrStale, p.examinedCount)
			}
		// d is newer than the call. Neither test suffices alone: a broker's count can be too low, and hosts' clocks differ.
		case p.examinedCount >= p.initialCount && d.DeadLetteredAt.After(p.start):
			return nil
		default:
			if err := p.examineDelivery(ctx, d); err != nil {
				return err
			}
		}
	}
}

// examineDelivery settles or skips d, which is the last element of p.leased.
func (p *deadLetterPass) examineDelivery(ctx context.Context, d *Delivery) error {
	p.examinedCount++
	p.examined[d.ID] = true
	if p.match != nil && !p.match(MessageInfo{Job: d.Job, State: StateDead, Reason: d.Reason, DeadLetteredAt: d.DeadLetteredAt}) {
		d.DiscardContent()
		return nil
	}
	switch err := d.Settle(ctx, Outcome{Verb: p.verb}); {
	case errors.Is(err, ErrKeyInUse):
		p.keyInUse.addRefusal(d, err)
	case errors.Is(err, ErrStale):
		p.leaseEnded.addRefusal(d, err)
	case err != nil:
		return err
	default:
		if p.settledCount++; p.verb == VerbAck { // a duplicate of it is purged too
			delete(p.examined, d.ID)
		}
	}
	p.leased = p.leased[:len(p.leased)-1]
	return nil
}

// releaseAll releases oldest first, because a broker requeues in the order of release.
// After ErrStale or ErrClosed the queue has already requeued the dead letter.
func (p *deadLetterPass) releaseAll(ctx context.Context) error {
	slices.SortStableFunc(p.leased, func(a, b *Delivery) int { return a.DeadLetteredAt.Compare(b.DeadLetteredAt) })
	for _, d := range p.leased {
		releaseCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		err := d.Release(releaseCtx)
		cancel()
		if err != nil && !errors.Is(err, ErrStale) && !errors.Is(err, ErrClosed) {
			return fmt.Errorf("delayq: release skipped dead letter %v: %w", d.ID, err)
		}
	}
	return nil
}

// refusals counts the selected dead letters that stayed in the queue for one cause.
type refusals struct {
	count    int
	firstErr error
}

func (r *refusals) addRefusal(d *Delivery, err error) {
	if r.count++; r.count == 1 {
		r.firstErr = fmt.Errorf("%w (ID %v, key %q)", err, d.ID, d.Key)
	}
}

func (r *refusals) getError() error {
	if r.count == 0 {
		return nil
	}
	return fmt.Errorf("%w; %d of the selected messages stayed dead-lettered for this cause", r.firstErr, r.count)
}
