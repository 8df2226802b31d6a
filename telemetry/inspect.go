package telemetry

import (
	"context"
	"errors"
	"iter"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/delayq/delayq"
)

// GetMessage records one span. [delayq.ErrNotFound] is not recorded as a failure.
func (q *Queue) GetMessage(ctx context.Context, key string) (info delayq.MessageInfo, err error) {
	err = q.traceKeyCall(ctx, &q.ops.get, func(ctx context.Context) error {
		info, err = q.Delayer.GetMessage(ctx, key)
		return err
	})
	return info, err
}

// RescheduleMessage records one span. [delayq.ErrNotFound] is not recorded as a failure.
// The message keeps its Header, and so stays in the trace that scheduled it.
func (q *Queue) RescheduleMessage(ctx context.Context, key string, at time.Time) error {
	return q.traceKeyCall(ctx, &q.ops.reschedule, func(ctx context.Context) error {
		return q.Delayer.RescheduleMessage(ctx, key, at)
	})
}

// traceKeyCall records the span and the duration of a call that can return ErrNotFound.
func (q *Queue) traceKeyCall(ctx context.Context, op *operation, call func(context.Context) error) error {
	start := q.Clock().Now()
	ctx, span := q.tracer.Start(ctx, op.spanName, trace.WithSpanKind(trace.SpanKindClient), op.spanAttrs)
	err := call(ctx)
	failure := err
	if err == nil || errors.Is(err, delayq.ErrNotFound) {
		span.SetAttributes(attribute.Bool("delayq.found", err == nil))
		failure = nil
	}
	q.recordDuration(ctx, q.clientDuration, op, start, failure)
	endSpan(span, failure)
	return err
}

// ListMessages records one span for each iteration of the result. Its duration includes the caller's loop body.
func (q *Queue) ListMessages(ctx context.Context, filter delayq.Filter) iter.Seq2[delayq.MessageInfo, error] {
	return func(yield func(delayq.MessageInfo, error) bool) {
		op, start := &q.ops.list, q.Clock().Now()
		ctx, span := q.tracer.Start(ctx, op.spanName, trace.WithSpanKind(trace.SpanKindClient), op.spanAttrs)
		var failure error
		messageCount := 0
		defer func() {
			span.SetAttributes(semconv.MessagingBatchMessageCount(messageCount))
			q.recordDuration(ctx, q.clientDuration, op, start, failure)
			endSpan(span, failure)
		}()
		for info, err := range q.Delayer.ListMessages(ctx, filter) {
			if failure = err; err == nil {
				messageCount++
			}
			if !yield(info, err) {
				return
			}
		}
	}
}
