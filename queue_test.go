package delayq_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/simbroker"
	"github.com/delayq/delayq/internal/testnode"
	_ "github.com/delayq/delayq/memory"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

var discardLogger = slog.New(slog.DiscardHandler)

// The counts that docs/reference/rabbitmq.md documents. Neither the plugin nor native delay can count Waiting.
var (
	allCounts           = delayqtest.RequireCounts(delayqtest.CountWaiting, delayqtest.CountReady, delayqtest.CountDead)
	countsExceptWaiting = delayqtest.RequireCounts(delayqtest.CountReady, delayqtest.CountDead)
)

var exactErrors = delayqtest.RequireExactErrors()

// backends is every backend, with no need of a real broker.
var backends = []struct {
	name    string
	backend delayqtest.Backend
	counts  delayqtest.Option
}{
	{"memory", delayqtest.URL("memory://"), allCounts},
	{"rabbit", newSimulatedBackend("amqp://sim/"), allCounts},
	{"rabbit_native", newSimulatedBackend("amqp://sim/", simbroker.WithNativeDelay()), countsExceptWaiting},
	{"plugin", newSimulatedBackend("amqp+plugin://sim/", simbroker.WithPlugin()), countsExceptWaiting},
}

// newSimulatedBackend runs a broker backend against a simulated broker on the case's clock.
func newSimulatedBackend(base string, opts ...simbroker.Option) delayqtest.Backend {
	return func(t testing.TB, clk clock.Clock) delayqtest.Opener {
		sim := simbroker.New(clk, opts...)
		t.Cleanup(sim.Close)
		return delayqtest.URL(base, delayq.WithLogger(discardLogger), topology.WithDialer(sim.Dial))(t, clk)
	}
}

func TestConformance(t *testing.T) {
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) { delayqtest.Run(t, b.backend, b.counts, exactErrors) })
	}
}

func TestConformanceReal(t *testing.T) {
	if testing.Short() {
		t.Skip("runs in real time")
	}
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		delayqtest.RunRealTime(t, delayqtest.URL("memory://"), allCounts, exactErrors)
	})
	t.Run("rabbit", func(t *testing.T) {
		t.Parallel()
		node := testnode.Start(t)
		url := node.URL()
		if testnode.HasNativeDelay(node.Version()) {
			t.Run("native", func(t *testing.T) { delayqtest.RunRealTime(t, delayqtest.URL(url), countsExceptWaiting, exactErrors) })
			url += "?native_delay=false"
		}
		delayqtest.RunRealTime(t, delayqtest.URL(url), allCounts, exactErrors)
	})
	t.Run("plugin", func(t *testing.T) {
		t.Parallel()
		node := testnode.Start(t, testnode.WithPlugin())
		delayqtest.RunRealTime(t, delayqtest.URL(strings.Replace(node.URL(), "amqp:", "amqp+plugin:", 1)), countsExceptWaiting, exactErrors)
	})
}

// The suite cannot check this itself, because it does not see the URL.
func TestNoBackendLeaksThePassword(t *testing.T) {
	for _, scheme := range []string{"memory", "amqp", "amqp+plugin"} {
		runWithSynctest(t, scheme, func(t *testing.T) {
			sim := simbroker.New(clock.New())
			defer sim.Close()
			sim.SetDown(true)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var log strings.Builder
			logger := delayq.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
			for _, query := range []string{"qeueu=a", "ack_timeout=soon", "%zz", "queue=unreachable"} {
				_, err := delayq.Open(ctx, scheme+"://user:s3cret@sim/?"+query, logger, topology.WithDialer(sim.Dial))
				require.Error(t, err, query)
				require.NotContains(t, err.Error()+log.String(), "s3cret")
			}
		})
	}
}
