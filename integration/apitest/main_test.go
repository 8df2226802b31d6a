package apitest

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/simbroker"
	"github.com/delayq/delayq/internal/testnode"
	_ "github.com/delayq/delayq/memory"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
	_ "github.com/delayq/delayq/sqlite"
)

var (
	sharedNode     *testnode.Node
	buildDirectory string
)

func TestMain(m *testing.M) {
	m.Run()
	if sharedNode != nil {
		_ = sharedNode.Close()
	}
	_ = os.RemoveAll(buildDirectory)
}

var launchSharedNode = sync.OnceValue(func() (err error) {
	var options []testnode.Option
	if testnode.Available(testnode.WithPlugin()) == nil {
		options = append(options, testnode.WithPlugin())
	}
	sharedNode, err = testnode.Launch(context.Background(), options...)
	return err
})

type backend struct {
	name     string
	isBroker bool
	// prepare returns a URL with no query, and the options that open it.
	prepare func(*testing.T) (string, []delayq.Option)
}

// The simulated broker keeps the plugin backend tested where the real plugin is absent.
var backends = []backend{
	{"memory", false, func(*testing.T) (string, []delayq.Option) { return "memory://", nil }},
	{"sqlite", false, func(t *testing.T) (string, []delayq.Option) {
		return "sqlite://" + filepath.Join(t.TempDir(), "queue.db"), nil
	}},
	{"rabbit", true, func(t *testing.T) (string, []delayq.Option) { return getNodeURL(t, "amqp"), nil }},
	{"plugin", true, func(t *testing.T) (string, []delayq.Option) {
		return getNodeURL(t, "amqp+plugin", testnode.WithPlugin()), nil
	}},
	{"simulated-plugin", true, func(t *testing.T) (string, []delayq.Option) {
		broker := simbroker.New(clock.New(), simbroker.WithPlugin())
		t.Cleanup(broker.Close)
		return "amqp+plugin://simulated/", []delayq.Option{topology.WithDialer(broker.Dial)}
	}},
}

func getNodeURL(t *testing.T, scheme string, options ...testnode.Option) string {
	t.Helper()
	testnode.Require(t, options...)
	require.NoError(t, launchSharedNode())
	return fmt.Sprintf("%s://guest:guest@%s/", scheme, sharedNode.Addr())
}

var queueCount atomic.Int32

// newQueueName returns an unused name, with every character that is special in a URL.
func newQueueName() string { return fmt.Sprintf("a/b#c?d%%2F é+%d", queueCount.Add(1)) }

// newOpener returns a function that opens a handle, for the rest of the test, on a queue of one server or file.
func (b backend) newOpener(t *testing.T) func(queueName string, parameters ...string) delayq.Delayer {
	baseURL, options := b.prepare(t)
	options = append(options, delayq.WithLogger(slog.New(slog.DiscardHandler)))
	return func(queueName string, parameters ...string) delayq.Delayer {
		q, err := delayq.Open(t.Context(), baseURL+"?"+strings.Join(append(parameters, "queue="+url.QueryEscape(queueName)), "&"), options...)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, q.Close()) })
		return q
	}
}

// runOnBackends runs test on a new queue of each backend.
func runOnBackends(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t, b))
		})
	}
}
