package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/delayq/delayq"
)

// The message types.
const (
	customerWebhook = "webhook.customer"
	partnerWebhook  = "webhook.partner"
)

const (
	customerTimeout = 10 * time.Second
	partnerTimeout  = 30 * time.Second
)

type webhook struct {
	URL   string `json:"url"`
	Event string `json:"event"`
}

// newWebhookWorker returns a Worker that posts webhooks. partnerLimiter limits those to the
// partner, and delays no customer's.
func newWebhookWorker(client *http.Client, partnerLimiter delayq.Limiter) delayq.Worker {
	post := func(ctx context.Context, j delayq.Job, w webhook) error { return postWebhook(ctx, client, j.ID, w) }
	mux := delayq.NewMux()
	mux.HandleJSON(customerWebhook, post)
	mux.HandleRoute(delayq.Route{Type: partnerWebhook, Handler: delayq.HandleJSON(post), Timeout: partnerTimeout, Limiter: partnerLimiter})
	return delayq.Worker{Handler: mux.HandleJob, Concurrency: 4, Timeout: customerTimeout}
}

func postWebhook(ctx context.Context, client *http.Client, id delayq.ID, w webhook) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL, bytes.NewBufferString(w.Event))
	if err != nil {
		return delayq.Permanent(err)
	}
	// A request that timed out may have succeeded. The ID is the same on every attempt.
	request.Header.Set("Idempotency-Key", id.String())
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusTooManyRequests:
		// The webhook has not failed, so the wait costs no attempt.
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		return delayq.RequeueAfter(time.Duration(min(max(seconds, 1), 3600)) * time.Second)
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("the endpoint answered %s", response.Status)
	}
	return nil
}
