package main

import (
	"context"
	"errors"
	"time"

	"github.com/delayq/delayq"
)

type email struct {
	To      string `json:"to"`
	Subject string `json:"subject"`
}

// provider sends at most one e-mail for each idempotency key.
type provider func(ctx context.Context, idempotencyKey string, e email) error

var (
	errNoMailbox = errors.New("no such mailbox")
	errOverQuota = errors.New("the hourly quota is exhausted")
)

// newMailWorker returns a Worker that sends e-mails, with a backoff that doubles from
// initialDelay.
func newMailWorker(send provider, initialDelay time.Duration) delayq.Worker {
	return delayq.Worker{
		MaxAttempts: 8,
		Backoff:     delayq.ExponentialBackoff(initialDelay, time.Hour),
		Handler: delayq.HandleJSON(func(ctx context.Context, j delayq.Job, e email) error {
			// A send that timed out may have succeeded, and a message can be delivered twice. j.ID is the
			// same on every attempt, so the provider can deduplicate.
			err := send(ctx, j.ID.String(), e)
			switch {
			case errors.Is(err, errNoMailbox):
				return delayq.Permanent(err)
			case errors.Is(err, errOverQuota):
				return delayq.RetryAfter(err, time.Hour)
			default:
				return err
			}
		}),
	}
}
