package faulttest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/testnode"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

var long = flag.Bool("long", false, "run the fault tests at full size")

// operationTimeout bounds a wait that must succeed, on an overloaded machine too.
const operationTimeout = 90 * time.Second

func TestMain(m *testing.M) {
	if encoded := os.Getenv(envChild); encoded != "" {
		if err := runChild(encoded); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	// These tests mostly wait, so by default more run at once than there are cores.
	_ = flag.Set("test.parallel", "4")
	// A benchmark here is one scenario and ignores b.N. Use -count to repeat it.
	_ = flag.Set("test.benchtime", "1x")
	m.Run()
	for _, b := range backends {
		if b.node != nil {
			_ = b.node.Close()
		}
	}
}

// selectByTestSize returns full with -long, and otherwise short.
func selectByTestSize[T any](short, full T) T {
	if *long {
		return full
	}
	return short
}

type backend struct {
	name, scheme string
	options      []testnode.Option

	once sync.Once
	node *testnode.Node
	err  error
}

var (
	rabbit   = &backend{name: "rabbit", scheme: "amqp"}
	plugin   = &backend{name: "plugin", scheme: "amqp+plugin", options: []testnode.Option{testnode.WithPlugin()}}
	backends = []*backend{rabbit, plugin}
)

// getSharedNode returns the backend's node for tests that inject no broker fault.
func (b *backend) getSharedNode(t testing.TB) *testnode.Node {
	t.Helper()
	testnode.Require(t, b.options...)
	b.once.Do(func() { b.node, b.err = testnode.Launch(context.Background(), b.options...) })
	require.NoError(t, b.err)
	return b.node
}

// startCluster starts a cluster that only t uses.
func (b *backend) startCluster(t testing.TB, size int, opts ...testnode.Option) []*testnode.Node {
	t.Helper()
	return testnode.StartCluster(t, size, append(opts, b.options...)...)
}

// formatURL returns the URL of a queue that only t uses. Each of params is name=value.
func (b *backend) formatURL(t testing.TB, addr string, params ...string) string {
	u := b.scheme + "://guest:guest@" + addr + "/?queue=" + t.Name()
	for _, p := range params {
		u += "&" + p
	}
	return u
}

func runOnBackends(t *testing.T, test func(*testing.T, *backend)) {
	t.Parallel()
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			test(t, b)
		})
	}
}

// recommendedBrokerConfig is the configuration that docs/reference/faults.md recommends.
var recommendedBrokerConfig = testnode.WithAdvancedConfig(
	"[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}, {kernel, [{net_ticktime, 10}]}].")
