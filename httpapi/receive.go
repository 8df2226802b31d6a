package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

const (
	maxWait = time.Minute
	// fillTimeout keeps a slow backend from delaying the first message of a batch. A batch
	// normally ends as soon as no further message is due.
	fillTimeout = 250 * time.Millisecond
)

func (h *Handler) acquireLeases(c *call) error {
	wait, format := c.query.getDuration("wait", 0, 0, maxWait), c.query.getBodyFormat()
	maxCount := c.query.getInteger("max", 1, 1, c.cfg.MaxBatchSize)
	// net/http detects a disconnection only after the body has been read.
	if err := cmp.Or(c.query.err, c.readOptions(&struct{}{})); err != nil {
		return err
	}
	ctx, cancel := h.bindToLifetime(c.r.Context())
	defer cancel(nil)
	c.extendWriteDeadline(cmp.Or(wait, c.cfg.Timeout))

	var page messagePage
	size := 0
	addMessage := func(ctx context.Context, receive func(context.Context) (*delayq.Delivery, error)) error {
		token, d, err := h.leases.acquireLease(c.queue, func() (*delayq.Delivery, error) { return receive(ctx) })
		if err == nil {
			m := format.encodeMessage(delayq.MessageInfo{Job: d.Job, State: delayq.StateInFlight})
			m.Lease = token
			page.Messages, size = append(page.Messages, m), size+getSize(&d.Job, format.maxBytes)
		}
		return err
	}

	receiveFirst := c.queue.Delayer.TryReceive
	if wait > 0 {
		receiveFirst = c.queue.Delayer.Receive
	}
	firstCtx, cancelFirst := context.WithTimeout(ctx, cmp.Or(wait, c.cfg.Timeout))
	defer cancelFirst()
	switch err := addMessage(firstCtx, receiveFirst); {
	case err == nil && maxCount > 1:
		fillCtx, cancelFill := context.WithTimeout(ctx, fillTimeout)
		defer cancelFill()
		// An error ends the batch. If it persists, the client's next request reports it.
		for err == nil && len(page.Messages) < maxCount && size < maxResponseBytes {
			err = addMessage(fillCtx, c.queue.Delayer.TryReceive)
		}
	case err == nil, errors.Is(err, delayq.ErrEmpty), wait > 0 && errors.Is(err, context.DeadlineExceeded):
	default:
		return cmp.Or(context.Cause(ctx), err)
	}
	return h.sendLeases(ctx, c, page)
}

// sendLeases releases the leases if the client certainly has not received them.
func (h *Handler) sendLeases(ctx context.Context, c *call, page messagePage) error {
	content, err := jsonmessage.Append(nil, page)
	if err = cmp.Or(context.Cause(ctx), err); err == nil {
		sendErr := writeResponse(c.w, http.StatusOK, contentTypeJSON, content)
		if sendErr == nil {
			sendErr = http.NewResponseController(c.w).Flush()
		}
		if sendErr == nil || errors.Is(sendErr, http.ErrNotSupported) {
			return nil
		}
	}
	var deliveries []*delayq.Delivery
	for _, m := range page.Messages {
		if d := h.leases.removeLease(m.Lease); d != nil {
			deliveries = append(deliveries, d)
		}
	}
	_ = releaseDeliveries(deliveries) // a lease that cannot be released expires
	return err
}
