package consumer

import (
	"context"
	"time"

	"github.com/delayq/delayq/internal/lifecycle"
)

const (
	// keyPollInterval is how often AwaitLeaseLoss reads the local key index.
	keyPollInterval = 50 * time.Millisecond
	// maxExtensionSyncTimeout bounds the key sync of an extension, which an alarm blocks.
	maxExtensionSyncTimeout = 5 * time.Second
)

func (d *leasedDelivery) AckTimeout() time.Duration { return d.manager.state.Spec.Config.AckTimeout }

// ExtendLease changes only this process's deadline. The broker's own limit, x-consumer-timeout,
// cannot be extended: it ends the session, and so the lease.
func (d *leasedDelivery) ExtendLease(ctx context.Context) error {
	// The extension precedes the key sync, so that the lease cannot expire during it.
	if err := d.checkLease(true); err != nil || !d.canBeSuperseded() {
		return err
	}
	syncCtx, cancel := context.WithTimeout(ctx, min(d.AckTimeout()/4, maxExtensionSyncTimeout))
	defer cancel()
	state, err := d.manager.state.Keys.AwaitKeyState(syncCtx, &d.lease.Value.message.Envelope)
	return lifecycle.CheckLease(lifecycle.State{Superseded: err == nil && state.IsFinal()})
}

func (d *leasedDelivery) AwaitLeaseLoss(ctx context.Context) error {
	var poll <-chan time.Time
	if d.canBeSuperseded() {
		poll = time.Tick(keyPollInterval)
	}
	for {
		if err := d.checkLease(false); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-d.manager.link.Ctx.Done():
		case <-poll:
		}
	}
}

// canBeSuperseded is false for a dead letter, whose lease record has no key.
func (d *leasedDelivery) canBeSuperseded() bool { return d.lease.Value.message.Key != "" }

// checkLease returns the reason if the lease is known to be invalid. Otherwise it extends the
// lease, if extends is set.
func (d *leasedDelivery) checkLease(extends bool) error {
	s, l := d.manager.state, d.lease
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	state := lifecycle.State{LeaseEnded: !l.IsActive(now) || d.manager.link.Ctx.Err() != nil, HandleClosed: s.closed}
	if m := l.Value.message; !state.LeaseEnded && d.canBeSuperseded() {
		key := s.Keys.ResolveKeyState(&m.Envelope, m.syncCount, m.Due)
		state.Superseded = !key.Pending && key.State.IsFinal()
	}
	err := lifecycle.CheckLease(state)
	if err == nil && extends {
		s.leases.Remove(l)
		s.leases.Add(l, now+int64(d.AckTimeout()))
	}
	return err
}
