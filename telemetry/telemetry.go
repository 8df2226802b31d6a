// Package telemetry adds OpenTelemetry traces and metrics to any delayq backend.
// It is a package of its own so that only those who import it link OpenTelemetry.
//
//	q, err := telemetry.Wrap(queue, telemetry.Config{Queue: "orders"})
//	err = delayq.Worker{Handler: q.Handler(handle)}.Run(ctx, q)
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/handlerctx"
)

const scope = "github.com/delayq/delayq/telemetry"

// Config configures Wrap. Every field has a default.
type Config struct {
	// Queue is the destination's name in spans and metrics. The default is "default".
	Queue string
	// The providers default to OpenTelemetry's global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Propagator carries the trace in a message's Header. The default is W3C
	// trace context and baggage: the global one carries nothing until it is set.
	Propagator propagation.TextMapPropagator
}

// Queue is a Delayer that records spans and metrics. Dead, Stats and Health
// are the wrapped queue's own.
type Queue struct {
	delayq.Delayer
	name       string
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	instruments
	ops                operations
	unregisterCallback func() error
}

// Wrap returns q with telemetry. Closing the result closes q.
func Wrap(q delayq.Delayer, cfg Config) (*Queue, error) {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	if cfg.Propagator == nil {
		cfg.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	name := cmp.Or(cfg.Queue, "default")
	t := &Queue{
		Delayer: q, name: name, propagator: cfg.Propagator, ops: newOperations(name),
		tracer: cfg.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
	}
	meter := cfg.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	var err error
	if t.instruments, err = newInstruments(meter); err != nil {
		return nil, fmt.Errorf("delayq: create metrics: %w", err)
	}
	registration, err := meter.RegisterCallback(t.observeStats, t.depth, t.consumers, t.stalled, t.overdueAge)
	if err != nil {
		return nil, fmt.Errorf("delayq: register the Stats callback: %w", err)
	}
	t.unregisterCallback = sync.OnceValue(registration.Unregister)
	return t, nil
}

// Schedule records one span, whose context is propagated in a copy of each message's Header.
func (q *Queue) Schedule(ctx context.Context, msgs ...delayq.Message) error {
	op, start := &q.ops.schedule, q.Clock().Now()
	ctx, span := q.tracer.Start(ctx, op.spanName, trace.WithSpanKind(trace.SpanKindProducer), op.spanAttrs)
	if len(msgs) > 1 {
		span.SetAttributes(semconv.MessagingBatchMessageCount(len(msgs)))
	}
	err := q.Delayer.Schedule(ctx, q.injectTraceContext(ctx, msgs)...)
	op.recordCount(ctx, q.sent, len(msgs), err)
	q.recordDuration(ctx, q.clientDuration, op, start, err)
	endSpan(span, err)
	return err
}

// Cancel records one span.
func (q *Queue) Cancel(ctx context.Context, keys ...string) error {
	op, start := &q.ops.cancel, q.Clock().Now()
	ctx, span := q.tracer.Start(ctx, op.spanName, trace.WithSpanKind(trace.SpanKindClient), op.spanAttrs)
	err := q.Delayer.Cancel(ctx, keys...)
	op.recordCount(ctx, q.cancelled, len(keys), err)
	q.recordDuration(ctx, q.clientDuration, op, start, err)
	endSpan(span, err)
	return err
}

// Receive counts the delivery, its lateness and how it is settled.
func (q *Queue) Receive(ctx context.Context) (*delayq.Delivery, error) {
	return q.receiveWithMetrics(ctx, q.Delayer.Receive)
}

// TryReceive reports as Receive does.
func (q *Queue) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	return q.receiveWithMetrics(ctx, q.Delayer.TryReceive)
}

func (q *Queue) receiveWithMetrics(ctx context.Context, receive func(context.Context) (*delayq.Delivery, error)) (*delayq.Delivery, error) {
	d, err := receive(ctx)
	if err != nil {
		return nil, err
	}
	q.ops.receive.recordCount(ctx, q.consumed, 1, nil)
	q.recordDuration(ctx, q.lateness, &q.ops.receive, d.Due, nil)
	return &delayq.Delivery{
		Job: d.Job, DeadLettered: d.DeadLettered, Reason: d.Reason, DeadLetteredAt: d.DeadLetteredAt, Settler: settler{d, q},
	}, nil
}

// settler embeds the wrapped delivery, so that DiscardContent and [delayq.Lease] reach it.
type settler struct {
	*delayq.Delivery
	q *Queue
}

func (s settler) Settle(ctx context.Context, o delayq.Outcome) error {
	op, start := s.q.ops.settle[o.Verb], s.q.Clock().Now()
	if o.Verb == delayq.VerbRetry && o.KeepsAttempt {
		op = s.q.ops.requeue
	}
	if failure := handlerctx.GetFailure(ctx); failure != nil {
		s.q.recordFailure(ctx, failure)
	}
	err := s.Delivery.Settle(ctx, o)
	if err == nil {
		op.recordCount(ctx, s.q.settled, 1, nil)
	}
	s.q.recordDuration(ctx, s.q.clientDuration, &op, start, err)
	return err
}

func (s settler) ExtendLease(ctx context.Context) error {
	start := s.q.Clock().Now()
	err := s.Delivery.ExtendLease(ctx)
	s.q.recordDuration(ctx, s.q.clientDuration, &s.q.ops.extend, start, err)
	return err
}

// Close stops reporting the gauges, and closes the wrapped queue.
func (q *Queue) Close() error {
	return errors.Join(q.unregisterCallback(), q.Delayer.Close())
}
