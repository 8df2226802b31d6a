package driver

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/handlerctx"
)

// NewDelayer returns the handle for d. Every call reports, in this order, a closed
// handle, an ended context and invalid input, before it reaches d.
func NewDelayer(d Driver, clk clock.Clock) delayq.Delayer {
	return &adapter{receiver: receiver{handleState: &handleState{driver: d, clock: clk}}}
}

// handleState is what a handle and its dead-letter receiver share.
type handleState struct {
	driver Driver
	clock  clock.Clock
	closed atomic.Bool
}

func (h *handleState) checkUsable(ctx context.Context) error {
	if h.closed.Load() {
		return delayq.ErrClosed
	}
	return ctx.Err()
}

type receiver struct {
	*handleState
	deadLettered bool
}

func (r receiver) Clock() clock.Clock { return r.clock }

func (r receiver) Receive(ctx context.Context) (*delayq.Delivery, error) {
	if err := r.checkUsable(ctx); err != nil {
		return nil, err
	}
	return r.driver.AcquireLease(ctx, LeaseRequest{DeadLettered: r.deadLettered, Wait: true})
}

func (r receiver) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	if err := r.checkUsable(ctx); err != nil {
		return nil, err
	}
	return r.driver.AcquireLease(ctx, LeaseRequest{DeadLettered: r.deadLettered})
}

type adapter struct {
	receiver
	closeOnce sync.Once
}

func (a *adapter) Dead() delayq.Receiver {
	return receiver{handleState: a.handleState, deadLettered: true}
}

func (a *adapter) Schedule(ctx context.Context, msgs ...delayq.Message) error {
	if err := a.checkUsable(ctx); err != nil {
		return err
	}
	now := a.clock.Now()
	if err := delayq.Validate(now, msgs...); err != nil {
		return err
	}
	RecordReplacements(ctx, msgs)
	return a.driver.ScheduleBatch(ctx, now, msgs)
}

// RecordReplacements tells the handler that owns ctx, if there is one, which keys msgs replace.
func RecordReplacements(ctx context.Context, msgs []delayq.Message) {
	var attempt handlerctx.Attempt
	for i := range msgs {
		if m := &msgs[i]; m.Key != "" && !m.IfAbsent {
			if attempt == nil { // the lookup visits every parent of ctx, so unkeyed messages avoid it
				if attempt = handlerctx.GetAttempt(ctx); attempt == nil {
					return
				}
			}
			attempt.RecordKeyChange(m.Key)
		}
	}
}

func (a *adapter) Cancel(ctx context.Context, keys ...string) error {
	if err := a.checkUsable(ctx); err != nil {
		return err
	}
	if err := delayq.ValidateKeys(keys...); err != nil {
		return err
	}
	handlerctx.RecordKeyChanges(ctx, keys...)
	return a.driver.CancelKeys(ctx, keys)
}

func (a *adapter) GetMessage(ctx context.Context, key string) (delayq.MessageInfo, error) {
	if err := cmp.Or(a.checkUsable(ctx), delayq.ValidateKeys(key)); err != nil {
		return delayq.MessageInfo{}, err
	}
	return a.driver.GetMessage(ctx, key)
}

func (a *adapter) RescheduleMessage(ctx context.Context, key string, at time.Time) error {
	now, m := a.clock.Now(), delayq.Message{At: at}
	if err := cmp.Or(a.checkUsable(ctx), delayq.ValidateKeys(key), delayq.Validate(now, m)); err != nil {
		return err
	}
	handlerctx.RecordKeyChanges(ctx, key)
	return a.driver.RescheduleMessage(ctx, key, m.Due(now).UnixNano())
}

func (a *adapter) Stats(ctx context.Context) (delayq.Stats, error) {
	if err := a.checkUsable(ctx); err != nil {
		return delayq.Stats{}, err
	}
	return a.driver.GetStats(ctx)
}

func (a *adapter) Health(ctx context.Context) error {
	if err := a.checkUsable(ctx); err != nil {
		return err
	}
	return a.driver.CheckHealth(ctx)
}

func (a *adapter) Close() (err error) {
	a.closeOnce.Do(func() {
		a.closed.Store(true)
		err = a.driver.Close()
	})
	return err
}
