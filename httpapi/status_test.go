package httpapi_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

// blockedStatsQueue is healthy, but its Stats blocks until ctx ends.
type blockedStatsQueue struct{ delayq.Delayer }

func (blockedStatsQueue) Stats(ctx context.Context) (delayq.Stats, error) {
	<-ctx.Done()
	return delayq.Stats{}, ctx.Err()
}

func TestStatsTimeoutDoesNotAffectHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, httpapi.Config{Queues: []httpapi.Queue{{Name: "q", Delayer: blockedStatsQueue{openMemoryQueue(t)}}}})
		status := decodeContent[struct {
			Queues []map[string]any `json:"queues"`
		}](t, f.requireStatus(http.StatusOK, "GET /v1/queues", "")).Queues[0]
		assert.Equal(t, "ok", status["health"])
		assert.NotContains(t, status, "health_detail")
		assert.NotContains(t, status, "stats")
		assert.Contains(t, status["stats_detail"], "timeout")
	})
}
