package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/delayq/delayq"
)

// statsTimeout bounds each of the Stats and Health calls of a scrape, which would otherwise block
// during an outage.
const statsTimeout = 2 * time.Second

var systemAttribute = semconv.MessagingSystemNameKey.String("delayq")

type instruments struct {
	sent, consumed, settled, cancelled        metric.Int64Counter
	timeouts, unresponsive                    metric.Int64Counter
	clientDuration, processDuration, lateness metric.Float64Histogram
	depth, consumers, stalled                 metric.Int64ObservableGauge
	overdueAge                                metric.Float64ObservableGauge
}

func newInstruments(m metric.Meter) (instruments, error) {
	var errs []error
	newCounter := func(name, unit, description string) metric.Int64Counter {
		c, err := m.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	newHistogram := func(name, description string, bounds ...float64) metric.Float64Histogram {
		h, err := m.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(bounds...))
		errs = append(errs, err)
		return h
	}
	var (
		sent     messagingconv.ClientSentMessages
		consumed messagingconv.ClientConsumedMessages
		client   messagingconv.ClientOperationDuration
		process  messagingconv.ProcessDuration
	)
	durations := []float64{0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10}
	in := instruments{
		sent:            newCounter(sent.Name(), sent.Unit(), sent.Description()),
		consumed:        newCounter(consumed.Name(), consumed.Unit(), consumed.Description()),
		settled:         newCounter("delayq.settled.messages", "{message}", "Deliveries settled, by settlement action."),
		cancelled:       newCounter("delayq.cancelled.keys", "{key}", "Keys passed to Cancel."),
		timeouts:        newCounter("delayq.handler.timeouts", "{attempt}", "Attempts that failed after their Timeout."),
		unresponsive:    newCounter("delayq.handler.unresponsive", "{attempt}", "Handlers that were still running 5 s after their context was cancelled."),
		clientDuration:  newHistogram(client.Name(), client.Description(), durations...),
		processDuration: newHistogram(process.Name(), process.Description(), durations...),
		// From the millisecond of a healthy queue to the hour of a backlog.
		lateness: newHistogram("delayq.lateness", "Time from a message's due time until it was received.",
			0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600),
	}
	var err error
	in.depth, err = m.Int64ObservableGauge("delayq.depth", metric.WithUnit("{message}"),
		metric.WithDescription("Messages in the queue, by state. A count that is unknown is omitted."))
	errs = append(errs, err)
	in.consumers, err = m.Int64ObservableGauge("delayq.consumers", metric.WithUnit("{consumer}"),
		metric.WithDescription("Open handles that wait for messages with Receive. It is omitted if unknown."))
	errs = append(errs, err)
	in.stalled, err = m.Int64ObservableGauge("delayq.stalled",
		metric.WithDescription("1 while Health reports a stalled TTL queue, and 0 while it reports no fault."))
	errs = append(errs, err)
	in.overdueAge, err = m.Float64ObservableGauge("delayq.oldest_overdue.age", metric.WithUnit("s"),
		metric.WithDescription("Time since the due time of the oldest ready message, or 0 if there is none."))
	return in, errors.Join(append(errs, err)...)
}

// operation holds one call's attributes, so that they are not built for each message.
type operation struct {
	spanName    string
	spanAttrs   trace.SpanStartOption
	metricAttrs metric.MeasurementOption
}

type operations struct {
	schedule, cancel, receive, process operation
	get, list, reschedule              operation
	requeue, extend                    operation
	settle                             map[delayq.Verb]operation
}

func newOperations(queue string) operations {
	op := func(name string, attrs ...attribute.KeyValue) operation {
		attrs = append(attrs, systemAttribute, semconv.MessagingDestinationName(queue), semconv.MessagingOperationName(name))
		return operation{name + " " + queue, trace.WithAttributes(attrs...), metric.WithAttributes(attrs...)}
	}
	return operations{
		schedule:   op("schedule", semconv.MessagingOperationTypeSend),
		cancel:     op("cancel"),
		get:        op("get"),
		list:       op("list"),
		reschedule: op("reschedule"),
		extend:     op("extend"),
		requeue:    op("requeue", semconv.MessagingOperationTypeSettle),
		receive:    op("receive", semconv.MessagingOperationTypeReceive),
		process:    op("process", semconv.MessagingOperationTypeProcess),
		settle: map[delayq.Verb]operation{
			delayq.VerbAck:        op("ack", semconv.MessagingOperationTypeSettle),
			delayq.VerbRetry:      op("retry", semconv.MessagingOperationTypeSettle),
			delayq.VerbRelease:    op("release", semconv.MessagingOperationTypeSettle),
			delayq.VerbDeadLetter: op("dead_letter", semconv.MessagingOperationTypeSettle),
		},
	}
}

// recordCount adds n items to c. Those that err reports as failed get an error.type.
func (op *operation) recordCount(ctx context.Context, c metric.Int64Counter, n int, err error) {
	failedCount := 0
	if partial, ok := errors.AsType[*delayq.UnconfirmedError](err); ok {
		failedCount = min(len(partial.Indexes), n)
	} else if partial, ok := errors.AsType[*delayq.RefusedError](err); ok {
		failedCount = min(len(partial.Indexes), n)
	} else if err != nil {
		failedCount = n
	}
	if failedCount > 0 {
		c.Add(ctx, int64(failedCount), op.metricAttrs, metric.WithAttributes(getErrorType(err)))
	}
	if n > failedCount {
		c.Add(ctx, int64(n-failedCount), op.metricAttrs)
	}
}

// recordFailure counts a Worker's failed attempt, if it timed out or its handler is unresponsive.
func (q *Queue) recordFailure(ctx context.Context, failure error) {
	if errors.Is(failure, delayq.ErrHandlerTimeout) {
		q.ops.process.recordCount(ctx, q.timeouts, 1, nil)
	}
	if errors.Is(failure, delayq.ErrHandlerUnresponsive) {
		q.ops.process.recordCount(ctx, q.unresponsive, 1, nil)
	}
}

// recordDuration records in h the time elapsed from start, on the queue's clock.
func (q *Queue) recordDuration(ctx context.Context, h metric.Float64Histogram, op *operation, start time.Time, err error) {
	seconds := q.Clock().Since(start).Seconds()
	if err != nil {
		h.Record(ctx, seconds, op.metricAttrs, metric.WithAttributes(getErrorType(err)))
	} else {
		h.Record(ctx, seconds, op.metricAttrs)
	}
}

func (q *Queue) observeStats(ctx context.Context, o metric.Observer) error {
	queueAttrs := metric.WithAttributes(systemAttribute, semconv.MessagingDestinationName(q.name))
	defer q.observeStall(ctx, o, queueAttrs) // last, because Health can publish probes, which Stats would count
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	s, err := q.Stats(ctx)
	if err != nil {
		return nil // an error would fail the export of every other metric too
	}
	for state, n := range map[string]int{"waiting": s.Waiting, "ready": s.Ready, "in_flight": s.InFlight, "dead": s.Dead} {
		if n >= 0 {
			o.ObserveInt64(q.depth, int64(n), metric.WithAttributes(
				systemAttribute, semconv.MessagingDestinationName(q.name), attribute.String("delayq.state", state)))
		}
	}
	if s.Consumers >= 0 {
		o.ObserveInt64(q.consumers, int64(s.Consumers), queueAttrs)
	}
	var age time.Duration
	if !s.OldestOverdue.IsZero() {
		age = max(q.Clock().Since(s.OldestOverdue), 0)
	}
	o.ObserveFloat64(q.overdueAge, age.Seconds(), queueAttrs)
	return nil
}

func (q *Queue) observeStall(ctx context.Context, o metric.Observer, attrs metric.ObserveOption) {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	if err := q.Health(ctx); err == nil {
		o.ObserveInt64(q.stalled, 0, attrs)
	} else if errors.Is(err, delayq.ErrStalled) {
		o.ObserveInt64(q.stalled, 1, attrs)
	}
}

// errorTypes is in order of precedence: an unconfirmed or refused call also matches its cause.
var errorTypes = []struct {
	error
	name string
}{
	{delayq.ErrUnconfirmed, "unconfirmed"},
	{delayq.ErrRefused, "refused"},
	{delayq.ErrInvalid, "invalid"},
	{delayq.ErrClosed, "closed"},
	{delayq.ErrFull, "full"},
	{delayq.ErrStale, "stale"},
	{errors.ErrUnsupported, "unsupported"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "cancelled"},
	{errPanicked, "panic"},
}

// getErrorType maps err to one of few values, to keep the attribute's cardinality low.
func getErrorType(err error) attribute.KeyValue {
	for _, t := range errorTypes {
		if errors.Is(err, t.error) {
			return semconv.ErrorTypeKey.String(t.name)
		}
	}
	return semconv.ErrorTypeOther
}
