package delayq

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// recordingSettler is a Settler that records each Outcome and returns err.
type recordingSettler struct {
	outcomes []Outcome
	err      error
}

func (l *recordingSettler) Settle(_ context.Context, o Outcome) error {
	l.outcomes = append(l.outcomes, o)
	return l.err
}

func TestEachActionCallsTheSettlerOnce(t *testing.T) {
	ctx, longestReason := t.Context(), strings.Repeat("r", MaxReasonBytes-1)
	for expected, action := range map[Outcome]func(*Delivery) error{
		{Verb: VerbAck}:                               func(d *Delivery) error { return d.Ack(ctx) },
		{Verb: VerbRelease}:                           func(d *Delivery) error { return d.Release(ctx) },
		{Verb: VerbRetry, After: MaxDelay}:            func(d *Delivery) error { return d.Retry(ctx, MaxDelay) },
		{Verb: VerbRetry}:                             func(d *Delivery) error { return d.Retry(ctx, -time.Hour) },
		{Verb: VerbDeadLetter, Reason: "why"}:         func(d *Delivery) error { return d.DeadLetter(ctx, "why") },
		{Verb: VerbDeadLetter, Reason: longestReason}: func(d *Delivery) error { return d.DeadLetter(ctx, longestReason+"é is not split") },
	} {
		var log recordingSettler
		inner := &Delivery{Settler: &log}
		outer := &Delivery{Settler: inner}
		require.NoError(t, action(outer))
		require.ErrorIs(t, action(outer), ErrSettled)
		require.ErrorIs(t, inner.Ack(ctx), ErrSettled)
		require.Equal(t, []Outcome{expected}, log.outcomes)
	}
}

func TestFailedSettlementLeavesDeliveryUnsettled(t *testing.T) {
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	log := recordingSettler{err: ErrUnconfirmed}
	d := &Delivery{Settler: &log}
	require.ErrorIs(t, d.Ack(cancelledCtx), context.Canceled)
	require.ErrorIs(t, d.Retry(t.Context(), MaxDelay+1), ErrInvalid)
	require.ErrorIs(t, d.Settle(t.Context(), Outcome{}), ErrInvalid)
	require.ErrorIs(t, d.Settle(t.Context(), Outcome{Verb: VerbDeadLetter + 1}), ErrInvalid)
	require.Empty(t, log.outcomes)

	require.ErrorIs(t, d.Ack(t.Context()), ErrUnconfirmed)
	log.err = nil
	require.NoError(t, d.Ack(t.Context()))
}

func TestOnlyOneConcurrentSettlementSucceeds(t *testing.T) {
	var log recordingSettler
	d := &Delivery{Settler: &log}
	errs := make([]error, 16)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = d.Ack(t.Context()) })
	}
	wg.Wait()
	counts := map[error]int{}
	for _, err := range errs {
		counts[err]++
	}
	require.Equal(t, map[error]int{nil: 1, ErrSettled: 15}, counts)
	require.Len(t, log.outcomes, 1)
}
