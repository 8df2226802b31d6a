package main

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

// fixture is a running Worker on a mock clock, whose requests reach no network.
type fixture struct {
	t       *testing.T
	queue   delayq.Delayer
	clock   *clock.Mock
	respond func(*http.Request) (*http.Response, error)

	mu            sync.Mutex
	requestCounts map[string]int // by host
	failures      []error
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	f.mu.Lock()
	f.requestCounts[r.URL.Host]++
	f.mu.Unlock()
	return f.respond(r)
}

// tickLimiter gives a permit at each tick. A rate.Limiter does not follow the mock clock.
type tickLimiter struct{ *clock.Ticker }

func (l tickLimiter) Wait(ctx context.Context) error {
	select {
	case <-l.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// startWorker must be called in a synctest bubble. The partner's limit is one request a second.
func startWorker(t *testing.T, respond func(*http.Request) (*http.Response, error)) *fixture {
	f := &fixture{t: t, respond: respond, requestCounts: map[string]int{}}
	f.queue, f.clock = delayqtest.NewQueue(t)
	w := newWebhookWorker(&http.Client{Transport: f}, tickLimiter{f.clock.Ticker(time.Second)})
	w.Logger, w.ShutdownGrace = slog.New(slog.DiscardHandler), -1
	w.OnError = func(_ delayq.Job, err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.failures = append(f.failures, err)
	}
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, w.Run(t.Context(), f.queue)) })
	t.Cleanup(running.Wait)
	return f
}

func (f *fixture) scheduleWebhook(messageType, host string) {
	require.NoError(f.t, delayq.ScheduleJSON(f.t.Context(), f.queue, delayq.Message{Type: messageType}, webhook{URL: "https://" + host}))
}

func (f *fixture) advanceClock(d time.Duration) {
	synctest.Wait()
	f.clock.Add(d)
	synctest.Wait()
}

func TestPartnerLimitDelaysNoCustomer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startWorker(t, func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: http.StatusOK}, nil })
		for range 50 {
			f.scheduleWebhook(partnerWebhook, "partner.example")
		}
		f.scheduleWebhook(customerWebhook, "customer.example")
		f.advanceClock(0)
		require.Equal(t, map[string]int{"customer.example": 1}, f.requestCounts)

		// The last ones wait for longer than partnerTimeout, which does not count.
		for expected := 1; expected <= 50; expected++ {
			f.advanceClock(time.Second)
			require.Equal(t, expected, f.requestCounts["partner.example"])
		}
		require.Empty(t, f.failures)
	})
}

func TestSlowEndpointTimesOutAndIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startWorker(t, func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			return nil, r.Context().Err()
		})
		f.scheduleWebhook(customerWebhook, "customer.example")
		f.advanceClock(customerTimeout - time.Nanosecond)
		require.Empty(t, f.failures)
		f.advanceClock(time.Nanosecond)
		require.Len(t, f.failures, 1)
		require.ErrorIs(t, f.failures[0], delayq.ErrHandlerTimeout)

		f.advanceClock(5 * time.Second) // the longest first backoff
		require.Equal(t, 2, f.requestCounts["customer.example"])
	})
}

func TestTooManyRequestsCostsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startWorker(t, func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"60"}}}, nil
		})
		f.scheduleWebhook(customerWebhook, "customer.example")
		for range delayq.DefaultMaxAttempts {
			f.advanceClock(time.Minute)
		}
		require.Equal(t, delayq.DefaultMaxAttempts+1, f.requestCounts["customer.example"])
		require.Empty(t, f.failures)
	})
}
