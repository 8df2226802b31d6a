package telemetry_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/delayq/delayq"
)

func TestNotFoundIsNotAFailure(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.Schedule(t.Context(), delayq.Message{Key: "k", After: time.Hour}))
		for _, c := range []struct {
			key               string
			expectedErr       error
			expectedStatus    codes.Code
			expectedAttribute attribute.KeyValue
		}{
			{"k", nil, codes.Unset, attribute.Bool("delayq.found", true)},
			{"unknown", delayq.ErrNotFound, codes.Unset, attribute.Bool("delayq.found", false)},
			{"", delayq.ErrInvalid, codes.Error, attribute.String("error.type", "invalid")},
		} {
			f.spans.Reset()
			_, err := f.GetMessage(t.Context(), c.key)
			require.ErrorIs(t, err, c.expectedErr)
			require.ErrorIs(t, f.RescheduleMessage(t.Context(), c.key, time.Time{}), c.expectedErr)
			spans := f.spans.GetSpans()
			require.Len(t, spans, 2)
			for i, name := range []string{"get q", "reschedule q"} {
				assert.Equal(t, name, spans[i].Name)
				assert.Equal(t, trace.SpanKindClient, spans[i].SpanKind)
				assert.Equal(t, c.expectedStatus, spans[i].Status.Code)
				assert.Contains(t, spans[i].Attributes, c.expectedAttribute)
			}
		}
		actual := f.collectMetrics()
		for _, name := range []string{"messaging.client.operation.duration get", "messaging.client.operation.duration reschedule"} {
			assert.Contains(t, actual, name)
			assert.Contains(t, actual, name+" invalid")
			assert.NotContains(t, actual, name+" _OTHER")
		}
	})
}

func TestListingSpan(t *testing.T) {
	runWithFixture(t, "amqp://sim/", func(t *testing.T, f *fixture) {
		require.NoError(t, f.Schedule(t.Context(), delayq.Message{Key: "a"}, delayq.Message{Key: "b"}))
		f.spans.Reset()
		listing := f.ListMessages(t.Context(), delayq.Filter{})
		for _, err := range listing {
			require.NoError(t, err)
			time.Sleep(time.Second)
		}
		for _, err := range listing {
			require.NoError(t, err)
			break
		}
		for _, err := range f.ListMessages(t.Context(), delayq.Filter{IncludeUnkeyed: true}) {
			require.Error(t, err)
		}

		spans := f.spans.GetSpans()
		require.Len(t, spans, 3)
		for i, expectedCount := range []int{2, 1, 0} {
			assert.Equal(t, "list q", spans[i].Name)
			assert.Contains(t, spans[i].Attributes, attribute.Int("messaging.batch.message_count", expectedCount))
			assert.Equal(t, expectedCount == 0, spans[i].Status.Code == codes.Error)
		}
		assert.Subset(t, f.collectMetrics(), map[string]float64{
			"messaging.client.operation.duration list":             2,
			"messaging.client.operation.duration list unsupported": 0,
		})
	})
}

func TestOverdueAndConsumerGauges(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.Schedule(t.Context(), delayq.Message{Key: "k"}))
		time.Sleep(90 * time.Second)
		assert.Subset(t, f.collectMetrics(), map[string]float64{"delayq.oldest_overdue.age": 90, "delayq.consumers": 0})

		require.NoError(t, f.requireDelivery().Ack(t.Context()))
		go func() { _, _ = f.Receive(t.Context()) }() // Close ends it
		synctest.Wait()
		assert.Subset(t, f.collectMetrics(), map[string]float64{"delayq.oldest_overdue.age": 0, "delayq.consumers": 1})
	})
}

// fixedDeliveryQueue returns one delivery from every Receive.
type fixedDeliveryQueue struct {
	delayq.Delayer
	delivery *delayq.Delivery
}

func (q fixedDeliveryQueue) Receive(context.Context) (*delayq.Delivery, error) {
	return q.delivery, nil
}

func TestAWrappedDeliveryKeepsItsDeadLetterFields(t *testing.T) {
	runWithFixture(t, "memory://", func(t *testing.T, f *fixture) {
		inner := &delayq.Delivery{Body: []byte("a"), DeadLettered: true, Reason: "why", DeadLetteredAt: time.Now()}
		f.Delayer = fixedDeliveryQueue{f.Delayer, inner}
		d := f.requireDelivery()
		assert.True(t, d.DeadLettered)
		assert.Equal(t, "why", d.Reason)
		assert.Equal(t, inner.DeadLetteredAt, d.DeadLetteredAt)
		d.DiscardContent()
		assert.Nil(t, inner.Body)
	})
}
