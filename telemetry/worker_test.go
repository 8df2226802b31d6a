package telemetry_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"github.com/delayq/delayq"
)

func TestTimeoutsAndUnresponsiveHandlersAreCounted(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, f *fixture) {
		mux, unblock := delayq.NewMux(), make(chan struct{})
		defer close(unblock)
		mux.HandleRoute(delayq.Route{Type: "slow", Timeout: time.Hour, Handler: func(ctx context.Context, _ delayq.Job) error {
			<-ctx.Done()
			return ctx.Err()
		}})
		mux.Handle("blocked", func(context.Context, delayq.Job) error { <-unblock; return nil })
		require.NoError(t, f.Schedule(t.Context(), delayq.Message{Type: "blocked"}, delayq.Message{Type: "slow"}))
		_, err := delayq.Worker{Handler: f.Handler(mux.HandleJob), Timeout: time.Second, MaxAttempts: 1, Logger: discardLogger}.RunDue(t.Context(), f)
		require.NoError(t, err)

		metrics := f.collectMetrics()
		assert.Subset(t, metrics, map[string]float64{
			"delayq.handler.timeouts process": 2, "delayq.handler.unresponsive process": 1,
			"delayq.settled.messages dead_letter": 2, "messaging.process.duration process timeout": time.Hour.Seconds(),
		})
		assert.Contains(t, metrics, "messaging.client.operation.duration extend")
		assert.NotContains(t, metrics, "delayq.settled.messages extend")
	})
}

func TestRequeueIsNotAFailure(t *testing.T) {
	runWithFixture(t, "memory://", func(t *testing.T, f *fixture) {
		require.NoError(t, f.Schedule(t.Context(), delayq.Message{Type: "email"}))
		f.spans.Reset()
		_, err := delayq.Worker{Handler: f.Handler(func(context.Context, delayq.Job) error { return delayq.RequeueAfter(time.Hour) })}.RunDue(t.Context(), f)
		require.NoError(t, err)

		span := f.spans.GetSpans()[0]
		assert.Equal(t, codes.Unset, span.Status.Code)
		assert.Subset(t, span.Attributes, []attribute.KeyValue{attribute.Bool("delayq.requeued", true), attribute.String("delayq.type", "email")})
		metrics := f.collectMetrics()
		assert.Subset(t, metrics, map[string]float64{"delayq.settled.messages requeue": 1})
		assert.NotContains(t, metrics, "delayq.settled.messages retry")
	})
}
