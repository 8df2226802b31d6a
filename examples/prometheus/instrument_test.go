package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestMetricsAndReadiness(t *testing.T) {
	clk := clock.NewMock()
	unwrapped, err := delayq.Open(t.Context(), "memory://", delayq.WithClock(clk))
	require.NoError(t, err)
	q, routes, err := instrumentQueue(unwrapped)
	require.NoError(t, err)

	require.NoError(t, q.Schedule(t.Context(), nextTick))
	clk.Add(1500 * time.Millisecond)
	_, err = newTickWorker(q).RunDue(t.Context(), q)
	require.NoError(t, err)

	page := assert.HTTPBody(routes.ServeHTTP, http.MethodGet, "/metrics", nil)
	assert.Regexp(t, `messaging_client_sent_messages_total\{.*\} 2\n`, page)
	assert.Regexp(t, `delayq_lateness_seconds_sum\{.*\} 0.5\n`, page)
	assert.Regexp(t, `delayq_depth\{delayq_state="waiting".*\} 1\n`, page)

	assert.HTTPStatusCode(t, routes.ServeHTTP, http.MethodGet, "/readyz", nil, http.StatusOK)
	require.NoError(t, q.Close())
	assert.HTTPStatusCode(t, routes.ServeHTTP, http.MethodGet, "/readyz", nil, http.StatusServiceUnavailable)
}
