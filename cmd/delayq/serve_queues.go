package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/telemetry"
)

const defaultServeURL = "sqlite:delayq.db"

// queueSource is a queue to serve, before it is opened.
type queueSource struct {
	name, backend, url string
}

// parseQueueSources parses the values of --url.
func (a *app) parseQueueSources(values []string) (sources []queueSource, err error) {
	if len(values) == 0 {
		values = []string{cmp.Or(a.getenv("DELAYQ_URL"), defaultServeURL)}
	}
	for _, value := range values {
		if value == "" {
			return nil, newUsageError("--url is empty")
		}
		source := queueSource{url: value}
		if name, rawURL, found := strings.Cut(value, "="); found && !strings.Contains(name, ":") {
			source.name, source.url = name, rawURL
		}
		u, err := delayq.ParseURL(source.url)
		if err != nil {
			return nil, err
		}
		source.name, source.backend = cmp.Or(source.name, u.Query().Get("queue"), "default"), getBackendName(u.Scheme)
		if slices.ContainsFunc(sources, func(other queueSource) bool { return other.name == source.name }) {
			return nil, newUsageError("two URLs have the queue name %q: serve one under another name with --url NAME=URL", source.name)
		}
		sources = append(sources, source)
	}
	return sources, nil
}

func getBackendName(scheme string) string {
	switch {
	case strings.HasSuffix(scheme, "+plugin"):
		return "plugin"
	case strings.HasPrefix(scheme, "amqp"):
		return "rabbit"
	}
	return scheme
}

// withServedQueues opens the queues with metrics, calls serve, and closes them.
func (a *app) withServedQueues(ctx context.Context, sources []queueSource, log *slog.Logger, serve func([]httpapi.Queue, http.Handler) error) (err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	if err != nil {
		return err
	}
	meterProvider := metric.NewMeterProvider(metric.WithReader(exporter))

	var queues []httpapi.Queue
	defer func() {
		for _, q := range queues {
			err = errors.Join(err, q.Delayer.Close())
		}
	}()
	for _, source := range sources {
		q, err := callWithTimeout(ctx, a, func(ctx context.Context) (delayq.Delayer, error) {
			return delayq.Open(ctx, source.url, delayq.WithClock(a.clock), delayq.WithLogger(log), topology.WithDialer(a.dial))
		})
		if err != nil {
			return fmt.Errorf("queue %q: %w", source.name, err)
		}
		instrumented, err := telemetry.Wrap(q, telemetry.Config{Queue: source.name, MeterProvider: meterProvider})
		if err != nil {
			return errors.Join(err, q.Close())
		}
		queues = append(queues, httpapi.Queue{Name: source.name, Backend: source.backend, Delayer: instrumented})
	}
	return serve(queues, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
}
