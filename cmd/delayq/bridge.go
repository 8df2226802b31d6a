package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/bridge"
	"github.com/delayq/delayq/telemetry"
)

func newBridgeCommand(a *app) *cobra.Command {
	cfg := bridge.Config{ShutdownGrace: delayq.DefaultShutdownGrace}
	var listen string
	cmd := &cobra.Command{
		Use:   "bridge --from EXCHANGE --to EXCHANGE",
		Short: "Honour x-delay headers from any language, with no plugin",
		Long: `Consume each message from --from, delay it by its x-delay header, and publish it to
--to with its routing key, body and properties, until interrupted. Messages wait
in the queue "bridge." followed by the name of --from, or in --queue. The URL's
queue= is not used, so a service's URL is safe. Several bridges can run concurrently.

The header x-delayq-key names a message, and replaces the one that is waiting
under that name. A message with x-delayq-cancel cancels the one that it names.`,
		Example: `  export DELAYQ_URL='amqp://guest:guest@localhost:5672/'
  delayq bridge --from orders.delayed --to orders --listen 127.0.0.1:9464`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if isFlagSet := cmd.Flags().Changed; !isFlagSet("from") || !isFlagSet("to") {
				return newUsageError("--from EXCHANGE and --to EXCHANGE are required")
			}
			if min(cfg.Concurrency, cfg.Prefetch, cfg.MaxAttempts) < 1 {
				return newUsageError("--concurrency, --prefetch and --max-attempts must be at least 1")
			}
			if cfg.ShutdownGrace == 0 {
				cfg.ShutdownGrace = -1 // Worker treats 0 as the default
			}
			var scheme string
			if cfg.URL, scheme, err = a.resolveQueueURL(); err != nil {
				return err
			}
			if scheme == memoryScheme || scheme == sqliteScheme {
				return newUsageError("'delayq bridge' connects two RabbitMQ exchanges, so it needs a broker and not a %s URL.\n"+
					"Set --url or DELAYQ_URL, such as 'amqp://localhost:5672/'.", scheme)
			}
			return ignoreInterrupt(cmd.Context(), a.runBridge(cmd.Context(), cfg, listen))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.From, "from", "", "the `exchange` that producers publish to; the bridge declares it")
	flags.StringVar(&cfg.To, "to", "", "the existing `exchange` that consumers' queues are bound to; '' is the default exchange")
	flags.StringVar(&cfg.Queue, "queue", "", "the delayq `queue` in which messages wait, which only bridges may use (default bridge.FROM)")
	flags.StringVar(&listen, "listen", "", "serve /metrics and /readyz on this `address`, such as 127.0.0.1:9464")
	flags.IntVar(&cfg.Concurrency, "concurrency", bridge.DefaultConcurrency, "publish `N` messages at once; 1 keeps the order of due times")
	flags.IntVar(&cfg.Prefetch, "prefetch", bridge.DefaultPrefetch, "prefetch up to `N` messages from the source; lower it for large bodies")
	flags.IntVar(&cfg.MaxAttempts, "max-attempts", delayq.DefaultMaxAttempts, "dead-letter a message after `N` failed publishes")
	flags.Var(&durationFlag{target: &cfg.ShutdownGrace}, "shutdown-grace", "how long publishes may continue after an interrupt")
	flags.BoolVar(&cfg.IgnoreStamps, "ignore-stamps", false, "measure delays from when the bridge consumes a message, even if the broker timestamps arrivals")
	return cmd
}

func (a *app) runBridge(ctx context.Context, cfg bridge.Config, listen string) (err error) {
	var listener net.Listener
	registry := prometheus.NewRegistry()
	if listen != "" {
		if listener, err = net.Listen("tcp", listen); err != nil {
			return newUsageError("--listen: %w", err)
		}
		defer listener.Close()
		exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
		if err != nil {
			return err
		}
		cfg.Telemetry.MeterProvider = metric.NewMeterProvider(metric.WithReader(exporter))
	}

	log := a.newLogger(slog.LevelInfo)
	if a.json {
		log = slog.New(slog.NewJSONHandler(a.stderr, nil))
	}
	b, err := callWithTimeout(ctx, a, func(ctx context.Context) (*bridge.Bridge, error) {
		return bridge.Open(ctx, cfg, delayq.WithClock(a.clock), delayq.WithLogger(log), topology.WithDialer(a.dial))
	})
	if err != nil {
		return err
	}
	if listener != nil {
		routes := http.NewServeMux()
		routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
		routes.Handle("GET /readyz", telemetry.Readiness(b.Health))
		server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
		defer server.Close()
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				log.Error("delayq: no longer serving metrics", "error", err)
			}
		}()
		log = log.With("listen", listener.Addr().String())
	}
	log.Info("delayq: bridge is running", "from", cfg.From, "to", cfg.To)
	return errors.Join(b.Run(ctx), b.Close())
}
