package telemetry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/delayq/delayq"
)

var errPanicked = errors.New("the handler did not return")

// Handler runs each attempt of next in a span. The span is a child of the
// message's Schedule span, so one trace covers the delay and every retry. A
// Receive loop can call the result with a Delivery's Job.
func (q *Queue) Handler(next delayq.Handler) delayq.Handler {
	op := &q.ops.process
	return func(ctx context.Context, j delayq.Job) error {
		start, ambient := q.Clock().Now(), trace.LinkFromContext(ctx)
		ctx = q.propagator.Extract(ctx, propagation.MapCarrier(j.Header))
		opts := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindConsumer), op.spanAttrs}
		if ambient.SpanContext.IsValid() && !ambient.SpanContext.Equal(trace.SpanContextFromContext(ctx)) {
			opts = append(opts, trace.WithLinks(ambient))
		}
		ctx, span := q.tracer.Start(ctx, op.spanName, opts...)
		if span.IsRecording() {
			span.SetAttributes(
				semconv.MessagingMessageID(j.ID.String()),
				attribute.Int("delayq.attempt", j.Attempt),
				attribute.String("delayq.due", j.Due.UTC().Format(time.RFC3339Nano)),
			)
			if j.Type != "" {
				span.SetAttributes(attribute.String("delayq.type", j.Type))
			}
		}
		err := errPanicked
		defer func() {
			if errors.Is(err, delayq.ErrRequeued) {
				span.SetAttributes(attribute.Bool("delayq.requeued", true))
				span.End()
				return
			}
			q.recordDuration(ctx, q.processDuration, op, start, err)
			endSpan(span, err)
		}()
		err = next(ctx, j)
		return err
	}
}

func endSpan(span trace.Span, err error) {
	if err != nil {
		span.SetAttributes(getErrorType(err))
		// OTLP rejects a whole export if one string in it is not UTF-8.
		span.SetStatus(codes.Error, strings.ToValidUTF8(err.Error(), "\ufffd"))
	}
	span.End()
}

// injectTraceContext returns a copy of msgs with ctx's trace context in each Header. Tracing
// must not make a valid message invalid, so near MaxHeaderBytes the baggage is omitted, and
// then the trace context.
func (q *Queue) injectTraceContext(ctx context.Context, msgs []delayq.Message) []delayq.Message {
	withBaggage, withoutBaggage := propagation.MapCarrier{}, propagation.MapCarrier{}
	if q.propagator.Inject(ctx, withBaggage); len(withBaggage) == 0 {
		return msgs
	}
	q.propagator.Inject(baggage.ContextWithoutBaggage(ctx), withoutBaggage)
	fields := q.propagator.Fields()

	msgs = slices.Clone(msgs)
	for i := range msgs {
		header := make(map[string]string, len(msgs[i].Header)+len(withBaggage))
		maps.Copy(header, msgs[i].Header)
		// Headers that were received and are scheduled again hold an older context.
		for _, name := range fields {
			delete(header, name)
		}
		freeBytes := delayq.MaxHeaderBytes - countHeaderBytes(header)
		for _, carrier := range []propagation.MapCarrier{withBaggage, withoutBaggage} {
			if countHeaderBytes(carrier) <= freeBytes {
				maps.Copy(header, carrier)
				msgs[i].Header = header
				break
			}
		}
	}
	return msgs
}

func countHeaderBytes(header map[string]string) (n int) {
	for name, value := range header {
		n += len(name) + len(value)
	}
	return n
}
