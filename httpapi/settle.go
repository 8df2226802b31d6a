package httpapi

import (
	"context"
	"errors"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

func newLeaseLostProblem() error {
	return newProblem(codeLeaseLost, "the lease has expired, was settled, or was not granted by this server for this queue")
}

// useLease calls action with the delivery that the path names, and closes the lease if that has ended.
func (h *Handler) useLease(c *call, action func(*delayq.Delivery, context.Context) error) error {
	token := c.r.PathValue("lease")
	d := h.leases.findDelivery(c.queue, token)
	if d == nil {
		return newLeaseLostProblem()
	}
	// A client that disconnects has still asked for the action.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.r.Context()), c.cfg.Timeout)
	defer cancel()
	err := action(d, ctx)
	if hasLeaseEnded(err) {
		h.leases.removeLease(token)
	}
	if errors.Is(err, delayq.ErrSuperseded) {
		_ = d.Release(ctx) // after an extension the backend still holds the message, which this discards
	}
	return err
}

func (h *Handler) settleLease(c *call, settle func(*delayq.Delivery, context.Context) error) error {
	if err := h.useLease(c, settle); err != nil {
		return err
	}
	h.leases.removeLease(c.r.PathValue("lease"))
	return c.writeNoContent()
}

func (h *Handler) ackLease(c *call) error {
	if err := c.readOptions(&struct{}{}); err != nil {
		return err
	}
	return h.settleLease(c, (*delayq.Delivery).Ack)
}

func (h *Handler) retryLease(c *call) error {
	delay, err := c.readDelay()
	if err != nil {
		return err
	}
	return h.settleLease(c, func(d *delayq.Delivery, ctx context.Context) error { return d.Retry(ctx, delay) })
}

func (h *Handler) releaseLease(c *call) error {
	delay, err := c.readDelay()
	switch {
	case err != nil:
		return err
	case delay <= 0:
		return h.settleLease(c, (*delayq.Delivery).Release)
	}
	return h.settleLease(c, func(d *delayq.Delivery, ctx context.Context) error { return d.RequeueAfter(ctx, delay) })
}

func (h *Handler) deadLetterLease(c *call) error {
	var request struct {
		Reason string `json:"reason"`
	}
	if err := c.readOptions(&request); err != nil {
		return err
	}
	return h.settleLease(c, func(d *delayq.Delivery, ctx context.Context) error { return d.DeadLetter(ctx, request.Reason) })
}

func (h *Handler) extendLease(c *call) error {
	if err := c.readOptions(&struct{}{}); err != nil {
		return err
	}
	if err := h.useLease(c, (*delayq.Delivery).ExtendLease); err != nil {
		return err
	}
	if !h.leases.postponeExpiry(c.r.PathValue("lease")) {
		return newLeaseLostProblem()
	}
	return c.writeNoContent()
}

// readDelay reads the optional body {"after": DURATION}.
func (c *call) readDelay() (time.Duration, error) {
	var request struct {
		After string `json:"after"`
	}
	if err := c.readOptions(&request); err != nil || request.After == "" {
		return 0, err
	}
	delay, err := jsonmessage.ParseDelay(request.After)
	if err != nil {
		return 0, newFieldProblem("after", "%v", err)
	}
	if p := validateMessage(delayq.Message{After: delay}, c.queue.getTime()); p != nil {
		return 0, p
	}
	return delay, nil
}
