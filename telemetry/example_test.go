package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/benbjohnson/clock"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/delayq/delayq"
	_ "github.com/delayq/delayq/memory"
	"github.com/delayq/delayq/telemetry"
)

func Example() {
	ctx, clk, spans := context.Background(), clock.NewMock(), tracetest.NewInMemoryExporter()
	unwrapped, err := delayq.Open(ctx, "memory://", delayq.WithClock(clk))
	if err != nil {
		log.Fatal(err)
	}
	q, err := telemetry.Wrap(unwrapped, telemetry.Config{
		Queue:          "mail",
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans)),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer q.Close()

	send := func(_ context.Context, j delayq.Job) error {
		if j.Attempt == 1 {
			return errors.New("the provider is unavailable")
		}
		return nil
	}
	w := delayq.Worker{Handler: q.Handler(send), Logger: slog.New(slog.DiscardHandler)}

	_ = q.Schedule(ctx, delayq.Message{After: time.Hour})
	for range 2 {
		clk.Add(time.Hour)
		_, _ = w.RunDue(ctx, q)
	}

	first := spans.GetSpans()[0].SpanContext.TraceID()
	for _, s := range spans.GetSpans() {
		fmt.Printf("%s: status %s, same trace %t\n", s.Name, s.Status.Code, s.SpanContext.TraceID() == first)
	}
	// Output:
	// schedule mail: status Unset, same trace true
	// process mail: status Error, same trace true
	// process mail: status Unset, same trace true
}
