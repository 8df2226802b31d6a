package apitest

import (
	"context"
	"log/slog"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestDeadLettersAreGroupedAndSelected(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		const markup = "<b>x</b>"
		f.addDeadLetter(`{"key":"a"}`, "503")
		f.addDeadLetter(`{"key":"b"}`, "5030")
		byID := f.addDeadLetter(`{"key":"c"}`, "503")
		f.addDeadLetter(`{"key":"d","type":"t"}`, markup)
		f.addDeadLetter(`{"key":"e"}`, "")
		f.addDeadLetter(`{}`, "unkeyed")

		assert.Regexp(t, `"reasons":\[{"reason":"503","count":2,.*"reason":"<b>x</b>","count":1,.*"examined_count":6,"complete":true`, f.requireOK("GET dead/reasons", "").content)
		assert.Equal(t, []string{"a", "c"}, f.listKeys("state=dead&reason=503"))
		assert.Equal(t, []string{"a", "b", "c"}, f.listKeys("state=dead&reason_contains=503"))
		assert.Equal(t, []string{"d"}, f.listKeys("state=dead&reason="+url.QueryEscape(markup)))

		for _, step := range []struct {
			selection string
			remaining []string
		}{
			{`{"ids":["` + byID.ID + `"]}`, []string{"a", "b", "d", "e", ""}},
			{`{"reason":"503"}`, []string{"b", "d", "e", ""}},
			{`{"reason":""}`, []string{"b", "d", ""}},
			{`{"type":"t","key":"d"}`, []string{"b", ""}},
		} {
			assert.Equal(t, 1, f.requireOK("POST dead/purge", step.selection).Count, step.selection)
			assert.Equal(t, step.remaining, f.listKeys("state=dead"), step.selection)
		}
		assert.Zero(t, f.requireOK("POST dead/purge", `{"ids":["`+byID.ID+`"]}`).Count)
		assert.Equal(t, 2, f.requireOK("POST dead/purge", `{"all":true}`).Count)
		assert.Empty(t, f.listKeys("state=dead"))
	})
}

func TestRedriveSkipsKeyInUse(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		blocked, free := f.addDeadLetter(`{"key":"k","body":"old"}`, ""), f.addDeadLetter(`{"key":"free"}`, "")
		f.addDeadLetter(`{"key":"unselected"}`, "")
		f.scheduleMessages(`{"key":"k","after":"1h","body":"new"}`)

		r := f.requireOK("POST dead/redrive", formatJSON(t, map[string][]string{"ids": {blocked.ID, free.ID}}))
		assert.Equal(t, 1, r.Count)
		assert.Equal(t, 1, r.SkippedCount)
		assert.Contains(t, r.Detail, "a newer message has its key")
		assert.Equal(t, free.ID, f.requireLease().ID)
		assert.Equal(t, "new", f.requireOK("GET message?key=k", "").Message.decodeBody())
		assert.Equal(t, []string{"k", "unselected"}, f.listKeys("state=dead"))
	})
}

// settlementObserver calls onDeadLetter after a delivery has been dead-lettered.
type settlementObserver struct {
	*delayq.Delivery
	onDeadLetter func()
}

func (o settlementObserver) Settle(ctx context.Context, outcome delayq.Outcome) error {
	if outcome.Verb == delayq.VerbDeadLetter {
		defer o.onDeadLetter()
	}
	return o.Delivery.Settle(ctx, outcome)
}

type observedReceiver struct {
	delayq.Receiver
	onDeadLetter func()
}

func (r observedReceiver) Receive(ctx context.Context) (*delayq.Delivery, error) {
	d, err := r.Receiver.Receive(ctx)
	if err != nil {
		return nil, err
	}
	return &delayq.Delivery{Job: d.Job, Settler: settlementObserver{d, r.onDeadLetter}}, nil
}

func TestRedriveAfterHandlerTimeoutsStartsAtFirstAttempt(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		f.scheduleMessages(`{"key":"slow"}`)
		ctx, stop := context.WithTimeout(t.Context(), receiveTimeout)
		defer stop()
		q := f.open(f.queueName)
		_ = delayq.Worker{ // the dead letter shows whether it worked
			Timeout: time.Millisecond, MaxAttempts: 2, Backoff: func(int) time.Duration { return 0 }, Logger: slog.New(slog.DiscardHandler),
			Handler: func(ctx context.Context, _ delayq.Job) error {
				<-ctx.Done()
				return ctx.Err()
			},
		}.Run(ctx, observedReceiver{q, stop})
		require.NoError(t, q.Close())
		dead := f.requireOK("GET messages?state=dead", "").Messages
		require.Len(t, dead, 1)
		assert.Equal(t, 2, dead[0].Attempt)

		assert.Equal(t, 1, f.requireOK("POST dead/redrive", formatJSON(t, map[string]string{"reason": dead[0].Reason})).Count)
		job := handleOneJob(t, f.open(f.queueName))
		assert.Equal(t, dead[0].ID, job.ID.String())
		assert.Equal(t, 1, job.Attempt)
	})
}

func TestRedriveAfterLeaseExpiriesStartsAtFirstAttempt(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		f.scheduleMessages(`{"key":"abandoned"}`)
		q := f.open(f.queueName, "ack_timeout=50ms")
		for range delayq.MaxAbandons {
			_, err := q.Receive(t.Context())
			require.NoError(t, err)
		}
		ctx, stop := context.WithTimeout(t.Context(), receiveTimeout)
		defer stop()
		observer := f.open(f.queueName)
		dead, err := observer.Dead().Receive(ctx)
		require.NoError(t, err)
		require.NoError(t, dead.Release(ctx))
		require.NoError(t, observer.Close())
		require.NoError(t, q.Close())

		assert.Equal(t, 1, f.requireOK("POST dead/redrive", formatJSON(t, map[string]string{"reason": delayq.ReasonAbandoned})).Count)
		job := handleOneJob(t, f.open(f.queueName))
		assert.Equal(t, dead.ID, job.ID)
		assert.Equal(t, 1, job.Attempt)
	})
}
