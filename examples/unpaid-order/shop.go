package main

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/delayq/delayq"
)

type status int

const (
	unpaid status = iota
	paid
	cancelled
)

var errNotPayable = errors.New("the order is not waiting for payment")

type shop struct {
	queue          delayq.Delayer
	paymentTimeout time.Duration
	restock        func(id string)
	// orders simulates a database table. It holds only the status, because the queue
	// holds the payment deadline. Its CompareAndSwap is
	// UPDATE orders SET status = ? WHERE id = ? AND status = ?
	orders sync.Map
}

func newShop(q delayq.Delayer, restock func(id string)) *shop {
	return &shop{queue: q, paymentTimeout: 30 * time.Minute, restock: restock}
}

// createOrder schedules before it saves. A crash in between leaves a timeout with no order,
// which has no effect. The reverse order would leave an order that never expires.
// IfAbsent keeps a repeated request from extending the deadline.
func (s *shop) createOrder(ctx context.Context, id string) error {
	if err := s.queue.Schedule(ctx, delayq.Message{Key: id, After: s.paymentTimeout, IfAbsent: true}); err != nil {
		return err
	}
	s.orders.LoadOrStore(id, unpaid)
	return nil
}

// getPaymentDeadline returns delayq.ErrNotFound once the order is paid or has expired.
func (s *shop) getPaymentDeadline(ctx context.Context, id string) (time.Time, error) {
	info, err := s.queue.GetMessage(ctx, id)
	return info.Due, err
}

// setPaymentDeadline extends the deadline, or with the zero time expires the order now. It
// returns delayq.ErrNotFound once the order is paid or has expired.
func (s *shop) setPaymentDeadline(ctx context.Context, id string, deadline time.Time) error {
	return s.queue.RescheduleMessage(ctx, id, deadline)
}

func (s *shop) payOrder(ctx context.Context, id string) error {
	if !s.orders.CompareAndSwap(id, unpaid, paid) {
		return errNotPayable
	}
	// The payment is valid even if Cancel fails: expireOrder will find the order paid.
	if err := s.queue.Cancel(ctx, id); err != nil {
		slog.Warn("payment timeout not cancelled", "order", id, "error", err)
	}
	return nil
}

// expireOrder may run twice for one order, or concurrently with payOrder. The CompareAndSwap
// on the status makes both safe. With a database, restock in the same transaction.
func (s *shop) expireOrder(_ context.Context, j delayq.Job) error {
	if s.orders.CompareAndSwap(j.Key, unpaid, cancelled) {
		s.restock(j.Key)
	}
	return nil
}

func (s *shop) newWorker() delayq.Worker { return delayq.Worker{Handler: s.expireOrder} }
