package telemetry_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/telemetry"
)

// fixedHealthQueue returns err from Health.
type fixedHealthQueue struct {
	delayq.Delayer
	err error
}

func (q fixedHealthQueue) Health(context.Context) error { return q.err }

func TestAStallSetsTheGaugeAndStaysReady(t *testing.T) {
	runWithFixture(t, "memory://", func(t *testing.T, f *fixture) {
		assert.Subset(t, f.collectMetrics(), map[string]float64{"delayq.stalled": 0})

		f.Delayer = fixedHealthQueue{f.Delayer, fmt.Errorf("%w: the cause", delayq.ErrStalled)}
		assert.Subset(t, f.collectMetrics(), map[string]float64{"delayq.stalled": 1})
		w := httptest.NewRecorder()
		telemetry.Readiness(f.Health).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		assert.Equal(t, http.StatusOK, w.Code)
		assert.Contains(t, w.Body.String(), "the cause")

		f.Delayer = fixedHealthQueue{f.Delayer, delayq.ErrClosed}
		assert.NotContains(t, f.collectMetrics(), "delayq.stalled")
	})
}
