package main

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/telemetry"
)

// instrumentQueue returns the instrumented queue, and the routes for its metrics and readiness.
func instrumentQueue(unwrapped delayq.Delayer) (*telemetry.Queue, http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	if err != nil {
		return nil, nil, err
	}
	q, err := telemetry.Wrap(unwrapped, telemetry.Config{
		Queue:         "ticks",
		MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter)),
	})
	if err != nil {
		return nil, nil, err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	routes.Handle("GET /readyz", telemetry.Readiness(q.Health))
	return q, routes, nil
}

// nextTick has a key, so that a restart or a duplicate cannot start a second chain.
var nextTick = delayq.Message{Key: "tick", After: time.Second}

// newTickWorker generates the traffic: each tick schedules the next.
func newTickWorker(q *telemetry.Queue) delayq.Worker {
	return delayq.Worker{Handler: q.Handler(func(ctx context.Context, _ delayq.Job) error {
		return q.Schedule(ctx, nextTick)
	})}
}
