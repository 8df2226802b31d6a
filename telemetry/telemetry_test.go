package telemetry_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/simbroker"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
	"github.com/delayq/delayq/telemetry"
)

var discardLogger = slog.New(slog.DiscardHandler)

// fixture is a wrapped queue on a synctest clock, with its recorded spans and metrics.
type fixture struct {
	*telemetry.Queue
	t      *testing.T
	sim    *simbroker.Broker
	tracer trace.Tracer
	spans  *tracetest.InMemoryExporter
	reader *sdkmetric.ManualReader
}

func runWithFixture(t *testing.T, rawURL string, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, spans: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
		f.sim = simbroker.New(clock.New(), simbroker.WithPlugin())
		defer f.sim.Close()
		q, err := delayq.Open(t.Context(), rawURL, delayq.WithLogger(discardLogger), topology.WithDialer(f.sim.Dial))
		require.NoError(t, err)
		traces := sdktrace.NewTracerProvider(sdktrace.WithSyncer(f.spans))
		f.tracer = traces.Tracer("test")
		f.Queue, err = telemetry.Wrap(q, telemetry.Config{
			Queue: "q", TracerProvider: traces, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.reader)),
		})
		require.NoError(t, err)
		defer f.Close()
		test(t, f)
	})
}

func runOnEachBackend(t *testing.T, test func(*testing.T, *fixture)) {
	for name, rawURL := range map[string]string{"memory": "memory://", "rabbit": "amqp://sim/", "plugin": "amqp+plugin://sim/"} {
		t.Run(name, func(t *testing.T) { runWithFixture(t, rawURL, test) })
	}
}

// collectMetrics maps "name operation-or-state error" to a count, or to a histogram's sum.
func (f *fixture) collectMetrics() map[string]float64 {
	var all metricdata.ResourceMetrics
	require.NoError(f.t, f.reader.Collect(f.t.Context(), &all))
	actual := map[string]float64{}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			recordValue := func(attrs attribute.Set, value float64) {
				queue, _ := attrs.Value("messaging.destination.name")
				assert.Equal(f.t, "q", queue.AsString(), m.Name)
				key := m.Name
				for _, name := range []attribute.Key{"messaging.operation.name", "delayq.state", "error.type"} {
					if v, ok := attrs.Value(name); ok {
						key += " " + v.AsString()
					}
				}
				actual[key] = value
			}
			var counts []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				counts = data.DataPoints
			case metricdata.Gauge[int64]:
				counts = data.DataPoints
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					recordValue(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					recordValue(p.Attributes, p.Sum)
				}
			}
			for _, p := range counts {
				recordValue(p.Attributes, float64(p.Value))
			}
		}
	}
	return actual
}

func (f *fixture) requireDelivery() *delayq.Delivery {
	d, err := f.Receive(f.t.Context())
	require.NoError(f.t, err)
	return d
}

func newBaggageContext(t *testing.T) context.Context {
	bag, err := baggage.Parse("tenant=acme")
	require.NoError(t, err)
	return baggage.ContextWithBaggage(t.Context(), bag)
}

func TestOneTraceAcrossADelayAndARetry(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, f *fixture) {
		start := time.Now()
		ctx, request := f.tracer.Start(newBaggageContext(t), "request")
		require.NoError(t, f.Schedule(ctx, delayq.Message{Key: "k", After: time.Hour}))
		request.End()

		runCtx, stop := context.WithCancel(t.Context())
		w := delayq.Worker{Logger: discardLogger, Handler: f.Handler(func(ctx context.Context, j delayq.Job) error {
			assert.Equal(t, "acme", baggage.FromContext(ctx).Member("tenant").Value())
			if j.Attempt == 1 {
				return delayq.RetryAfter(errors.New("not yet"), time.Minute)
			}
			_, query := f.tracer.Start(ctx, "query")
			query.End()
			stop()
			return nil
		})}
		require.NoError(t, w.Run(runCtx, f))

		spans := f.spans.GetSpans()
		var names []string
		for _, s := range spans {
			names = append(names, s.Name)
			assert.Equal(t, request.SpanContext().TraceID(), s.SpanContext.TraceID(), s.Name)
		}
		require.Equal(t, []string{"schedule q", "request", "process q", "query", "process q"}, names)
		schedule, first, query, second := spans[0], spans[2], spans[3], spans[4]
		assert.Equal(t, trace.SpanKindProducer, schedule.SpanKind)
		assert.Equal(t, second.SpanContext.SpanID(), query.Parent.SpanID())
		for i, attempt := range []tracetest.SpanStub{first, second} {
			assert.Equal(t, schedule.SpanContext.SpanID(), attempt.Parent.SpanID())
			assert.Equal(t, trace.SpanKindConsumer, attempt.SpanKind)
			assert.Contains(t, attempt.Attributes, attribute.Int("delayq.attempt", i+1))
			assert.Equal(t, time.Hour+time.Duration(i)*time.Minute, attempt.StartTime.Sub(start))
		}
		assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "not yet"}, first.Status)
		assert.Equal(t, codes.Unset, second.Status.Code)
	})
}

func TestMetrics(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, f *fixture) {
		ctx, delayed := t.Context(), delayq.Message{After: time.Minute}
		require.NoError(t, f.Schedule(ctx, delayed, delayed, delayed, delayq.Message{After: 24 * time.Hour}))
		require.ErrorIs(t, f.Schedule(ctx, delayed, delayq.Message{After: 2 * delayq.MaxDelay}), delayq.ErrInvalid)
		require.NoError(t, f.Cancel(ctx, "a", "b"))
		time.Sleep(time.Minute + 2*time.Second)
		require.NoError(t, f.requireDelivery().Ack(ctx))
		require.NoError(t, f.requireDelivery().DeadLetter(ctx, "why"))
		require.NoError(t, f.Handler(func(context.Context, delayq.Job) error {
			time.Sleep(3 * time.Second)
			return nil
		})(ctx, f.requireDelivery().Job))

		actual := f.collectMetrics()
		assert.Subset(t, actual, map[string]float64{
			"messaging.client.sent.messages schedule":         4,
			"messaging.client.sent.messages schedule invalid": 2,
			"messaging.client.consumed.messages receive":      3,
			"messaging.client.operation.duration schedule":    0,
			"messaging.process.duration process":              3,
			"delayq.cancelled.keys cancel":                    2,
			"delayq.settled.messages ack":                     1,
			"delayq.settled.messages dead_letter":             1,
			"delayq.lateness receive":                         3 * 2,
			"delayq.depth ready":                              0,
			"delayq.depth in_flight":                          1,
			"delayq.depth dead":                               1,
		})
		if strings.HasSuffix(t.Name(), "plugin") {
			assert.NotContains(t, actual, "delayq.depth waiting", "it is unknown")
		} else {
			assert.Subset(t, actual, map[string]float64{"delayq.depth waiting": 1})
		}

		require.NoError(t, f.Close())
		assert.NotContains(t, f.collectMetrics(), "delayq.depth dead")
	})
}

func TestFailedSettlementIsNotCountedAsSettled(t *testing.T) {
	runOnEachBackend(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		require.NoError(t, f.Schedule(ctx, delayq.Message{Key: "a"}, delayq.Message{Key: "b"}))
		a, b := f.requireDelivery(), f.requireDelivery()
		require.NoError(t, f.Cancel(ctx, "a", "b"))
		require.ErrorIs(t, a.Retry(ctx, 0), delayq.ErrStale)
		require.ErrorIs(t, b.DeadLetter(ctx, "why"), delayq.ErrStale)

		actual := f.collectMetrics()
		assert.Contains(t, actual, "messaging.client.operation.duration retry stale")
		assert.Contains(t, actual, "messaging.client.operation.duration dead_letter stale")
		for name := range actual {
			assert.NotContains(t, name, "delayq.settled.messages")
		}
	})
}

// refusingQueue refuses the first message of each batch.
type refusingQueue struct{ delayq.Delayer }

func (refusingQueue) Schedule(context.Context, ...delayq.Message) error {
	return &delayq.RefusedError{Indexes: []int{0}, Cause: errors.New("queue limit")}
}

func TestOnlyRefusedMessagesAreCountedAsRefused(t *testing.T) {
	runWithFixture(t, "memory://", func(t *testing.T, f *fixture) {
		f.Delayer = refusingQueue{f.Delayer}
		require.ErrorIs(t, f.Schedule(t.Context(), make([]delayq.Message, 3)...), delayq.ErrRefused)
		assert.Subset(t, f.collectMetrics(), map[string]float64{
			"messaging.client.sent.messages schedule":         2,
			"messaging.client.sent.messages schedule refused": 1,
		})
		assert.Contains(t, f.spans.GetSpans()[0].Attributes, attribute.String("error.type", "refused"))
	})
}

func TestTelemetryDuringAnOutage(t *testing.T) {
	runWithFixture(t, "amqp://sim/", func(t *testing.T, f *fixture) {
		probe := func() *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			telemetry.Readiness(f.Health).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			return w
		}
		assert.Equal(t, http.StatusOK, probe().Code)
		f.sim.SetDown(true)
		f.sim.DropConnections()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, f.Schedule(ctx, delayq.Message{}), delayq.ErrUnconfirmed)

		assert.Equal(t, http.StatusServiceUnavailable, probe().Code)
		assert.Contains(t, probe().Body.String(), "unhealthy")
		assert.Equal(t, map[string]float64{
			"messaging.client.sent.messages schedule unconfirmed":      1,
			"messaging.client.operation.duration schedule unconfirmed": 1,
		}, f.collectMetrics())
	})
}

func TestHeaders(t *testing.T) {
	const traceparent = len("traceparent") + 55
	newHeaderWithFreeBytes := func(freeBytes int) map[string]string {
		return map[string]string{"h": strings.Repeat("x", delayq.MaxHeaderBytes-1-freeBytes)}
	}
	for name, c := range map[string]struct {
		header   map[string]string
		expected []string
	}{
		"none":                     {nil, []string{"traceparent", "baggage"}},
		"an older context":         {map[string]string{"h": "v", "traceparent": "old", "tracestate": "a=b"}, []string{"h", "traceparent", "baggage"}},
		"no capacity for baggage":  {newHeaderWithFreeBytes(traceparent), []string{"h", "traceparent"}},
		"no capacity for anything": {newHeaderWithFreeBytes(traceparent - 1), []string{"h"}},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, "memory://", func(t *testing.T, f *fixture) {
				batch := []delayq.Message{{Header: maps.Clone(c.header)}}
				require.NoError(t, f.Schedule(newBaggageContext(t), batch...))
				assert.Equal(t, c.header, batch[0].Header, "the caller's header has changed")

				actual := f.requireDelivery().Header
				assert.Len(t, actual, len(c.expected))
				for _, name := range c.expected {
					assert.Contains(t, actual, name)
				}
				assert.Equal(t, c.header["h"], actual["h"])
				assert.NotEqual(t, "old", actual["traceparent"])
			})
		})
	}
}

func TestAPanicEndsTheSpan(t *testing.T) {
	runWithFixture(t, "memory://", func(t *testing.T, f *fixture) {
		require.NoError(t, f.Schedule(t.Context(), delayq.Message{}))
		ctx, loop := f.tracer.Start(t.Context(), "loop")
		handle := f.Handler(func(context.Context, delayq.Job) error { panic("boom") })
		assert.PanicsWithValue(t, "boom", func() { _ = handle(ctx, f.requireDelivery().Job) })

		process := f.spans.GetSpans()[1]
		assert.Contains(t, process.Attributes, attribute.String("error.type", "panic"))
		require.Len(t, process.Links, 1)
		assert.Equal(t, loop.SpanContext(), process.Links[0].SpanContext)
	})
}

func TestASpanStatusIsText(t *testing.T) {
	runWithFixture(t, "memory://", func(t *testing.T, f *fixture) {
		cause := errors.New("bad body \xff\xfe")
		require.Equal(t, cause, f.Handler(func(context.Context, delayq.Job) error { return cause })(t.Context(), delayq.Job{}))
		assert.Equal(t, "bad body \ufffd", f.spans.GetSpans()[0].Status.Description)
	})
}

func TestAWrappedQueueConforms(t *testing.T) {
	delayqtest.Run(t, func(t testing.TB, clk clock.Clock) delayqtest.Opener {
		open := delayqtest.URL("memory://")(t, clk)
		return func(ctx context.Context, params url.Values) (delayq.Delayer, error) {
			q, err := open(ctx, params)
			if err != nil {
				return nil, err
			}
			return telemetry.Wrap(q, telemetry.Config{})
		}
	}, delayqtest.RequireCounts(delayqtest.CountWaiting, delayqtest.CountReady, delayqtest.CountDead), delayqtest.RequireExactErrors())
}
