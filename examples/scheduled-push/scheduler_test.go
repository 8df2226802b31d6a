package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

func newRecordingScheduler(q delayq.Delayer, sent *[]string) *pushScheduler {
	return &pushScheduler{queue: q, send: func(_ context.Context, _ delayq.ID, text string) error {
		*sent = append(*sent, text)
		return nil
	}}
}

func TestEditAndCancel(t *testing.T) {
	ctx := t.Context()
	q, clk := delayqtest.NewQueue(t)
	var sent []string
	scheduler := newRecordingScheduler(q, &sent)
	firstDue := clk.Now().Add(9 * time.Hour)
	require.NoError(t, scheduler.savePush(ctx, push{ID: "rumour", At: firstDue, Text: "rumour"}))
	require.NoError(t, scheduler.savePush(ctx, push{ID: "sale", At: firstDue, Text: "draft"}))
	require.NoError(t, scheduler.savePush(ctx, push{ID: "sale", At: firstDue.Add(time.Hour), Text: "final"}))
	require.NoError(t, scheduler.cancelPush(ctx, "rumour"))

	clk.Set(firstDue)
	n, err := scheduler.newWorker().RunDue(ctx, q)
	require.NoError(t, err)
	require.Zero(t, n)

	clk.Add(time.Hour)
	_, err = scheduler.newWorker().RunDue(ctx, q)
	require.NoError(t, err)
	require.Equal(t, []string{"final"}, sent)
}

func TestSupersededAndDuplicateDeliveriesAreNotSent(t *testing.T) {
	ctx := t.Context()
	q, clk := delayqtest.NewQueue(t)
	var sent []string
	scheduler := newRecordingScheduler(q, &sent)
	requireDelivery := func() *delayq.Delivery {
		d, err := q.TryReceive(ctx)
		require.NoError(t, err)
		return d
	}
	require.NoError(t, scheduler.savePush(ctx, push{ID: "sale", Text: "draft"}))
	edited := requireDelivery()
	require.NoError(t, scheduler.savePush(ctx, push{ID: "sale", Text: "final"}))
	rescheduled := requireDelivery()
	require.NoError(t, scheduler.deliverPush(ctx, edited.Job))
	require.NoError(t, scheduler.reschedulePush(ctx, "sale", clk.Now().Add(time.Hour)))
	require.NoError(t, scheduler.deliverPush(ctx, rescheduled.Job))
	require.Empty(t, sent)

	clk.Add(time.Hour)
	final := requireDelivery()
	require.NoError(t, scheduler.deliverPush(ctx, final.Job))
	require.NoError(t, final.Ack(ctx))
	require.NoError(t, scheduler.deliverPush(ctx, final.Job))
	require.Equal(t, []string{"final"}, sent)
	require.ErrorIs(t, scheduler.reschedulePush(ctx, "sale", time.Time{}), delayq.ErrNotFound)
}

func TestListPushesInPages(t *testing.T) {
	ctx := t.Context()
	q, clk := delayqtest.NewQueue(t)
	scheduler := &pushScheduler{queue: q}
	var expected []push
	for i, id := range []string{"c", "a", "b"} {
		expected = append(expected, push{ID: id, At: clk.Now().Add(time.Duration(i+1) * time.Hour), Text: "text " + id})
		require.NoError(t, scheduler.savePush(ctx, expected[i]))
	}
	page, cursor, err := scheduler.listPushes(ctx, "", 2)
	require.NoError(t, err)
	require.Equal(t, expected[:2], page)

	page, cursor, err = scheduler.listPushes(ctx, cursor, 2)
	require.NoError(t, err)
	require.Equal(t, expected[2:], page)
	require.Empty(t, cursor)
}
