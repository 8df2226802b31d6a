package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

func TestOnlyTheUnpaidOrderIsCancelled(t *testing.T) {
	ctx := t.Context()
	q, clk := delayqtest.NewQueue(t)
	var restocked []string
	shop := newShop(q, func(id string) { restocked = append(restocked, id) })
	require.NoError(t, shop.createOrder(ctx, "paid"))
	require.NoError(t, shop.createOrder(ctx, "unpaid"))

	clk.Add(30*time.Minute - time.Nanosecond)
	n, err := shop.newWorker().RunDue(ctx, q)
	require.NoError(t, err)
	require.Zero(t, n)
	require.NoError(t, shop.payOrder(ctx, "paid"))

	clk.Add(time.Nanosecond)
	n, err = shop.newWorker().RunDue(ctx, q)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	require.Equal(t, []string{"unpaid"}, restocked)
	require.ErrorIs(t, shop.payOrder(ctx, "unpaid"), errNotPayable)
}

func TestDuplicateAndLateTimeoutsHaveNoEffect(t *testing.T) {
	ctx := t.Context()
	q, _ := delayqtest.NewQueue(t)
	var restocked []string
	shop := newShop(q, func(id string) { restocked = append(restocked, id) })
	require.NoError(t, shop.createOrder(ctx, "paid"))
	require.NoError(t, shop.createOrder(ctx, "unpaid"))
	require.NoError(t, shop.payOrder(ctx, "paid"))

	for _, id := range []string{"unpaid", "unpaid", "paid", "never saved"} {
		require.NoError(t, shop.expireOrder(ctx, delayq.Job{Key: id}))
	}
	require.Equal(t, []string{"unpaid"}, restocked)
}

func TestPaymentDeadline(t *testing.T) {
	ctx := t.Context()
	q, clk := delayqtest.NewQueue(t)
	var restocked []string
	shop := newShop(q, func(id string) { restocked = append(restocked, id) })
	expected := clk.Now().Add(30 * time.Minute)
	require.NoError(t, shop.createOrder(ctx, "7"))
	clk.Add(time.Minute)
	require.NoError(t, shop.createOrder(ctx, "7"))
	actual, err := shop.getPaymentDeadline(ctx, "7")
	require.NoError(t, err)
	require.WithinDuration(t, expected, actual, 0, "a repeated request changed the deadline")

	require.NoError(t, shop.setPaymentDeadline(ctx, "7", expected.Add(time.Hour)))
	clk.Set(expected)
	_, err = shop.newWorker().RunDue(ctx, q)
	require.NoError(t, err)
	require.Empty(t, restocked)

	require.NoError(t, shop.setPaymentDeadline(ctx, "7", time.Time{}))
	_, err = shop.newWorker().RunDue(ctx, q)
	require.NoError(t, err)
	require.Equal(t, []string{"7"}, restocked)
	require.ErrorIs(t, shop.setPaymentDeadline(ctx, "7", expected.Add(time.Hour)), delayq.ErrNotFound)
}
