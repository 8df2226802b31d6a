package policytest

import (
	"context"
	"encoding/json/v2"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/testnode"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

var sharedNode *testnode.Node

func TestMain(m *testing.M) {
	// The tests mostly wait for broker timers, so all of them run at once by default.
	_ = flag.Set("test.parallel", "64")
	m.Run()
	if sharedNode != nil {
		_ = sharedNode.Close()
	}
}

var launchSharedNode = sync.OnceValue(func() (err error) {
	// A TTL queue retries a message that a full ready queue rejected after this
	// timeout, which is 180 s by default.
	options := []testnode.Option{testnode.WithAdvancedConfig(
		"[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 2000}]}].")}
	if testnode.Available(testnode.WithPlugin()) == nil {
		options = append(options, testnode.WithPlugin())
	}
	sharedNode, err = testnode.Launch(context.Background(), options...)
	return err
})

type backend struct {
	name, scheme string
	nodeOptions  []testnode.Option
}

var (
	rabbitBackend = backend{name: "rabbit", scheme: "amqp"}
	pluginBackend = backend{name: "plugin", scheme: "amqp+plugin", nodeOptions: []testnode.Option{testnode.WithPlugin()}}
	backends      = []backend{rabbitBackend, pluginBackend}
)

// runOnBackends runs test in parallel, once for each backend.
func runOnBackends(t *testing.T, test func(*testing.T, backend)) {
	t.Parallel()
	runAloneOnBackends(t, test)
}

// runAloneOnBackends is runOnBackends with no other test in parallel.
func runAloneOnBackends(t *testing.T, test func(*testing.T, backend)) {
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			test(t, b)
		})
	}
}

type object = map[string]any

// vhostConfig is what an operator has set on a vhost.
type vhostConfig struct {
	policy      object // applies to every queue
	limits      object
	readPattern string // the read permission; empty means ".*"
}

var vhostCount atomic.Int32

// createVhost returns the URL of a queue in a new vhost. The URL has a query,
// so a caller can append "&name=value".
func (b backend) createVhost(t *testing.T, config vhostConfig) string {
	t.Helper()
	testnode.Require(t, b.nodeOptions...)
	require.NoError(t, launchSharedNode())
	vhost := fmt.Sprintf("%s-%d", strings.ReplaceAll(t.Name(), "/", "-"), vhostCount.Add(1))
	if config.readPattern == "" {
		config.readPattern = ".*"
	}
	definitions := map[string]object{
		"vhosts":      {"name": vhost},
		"permissions": {"vhost": vhost, "user": "guest", "configure": ".*", "write": ".*", "read": config.readPattern},
	}
	if config.policy != nil {
		definitions["policies"] = object{
			"vhost": vhost, "name": "site", "pattern": ".*", "apply-to": "queues", "priority": 0, "definition": config.policy,
		}
	}
	if config.limits != nil {
		definitions["parameters"] = object{"vhost": vhost, "component": "vhost-limits", "name": "limits", "value": config.limits}
	}
	require.NoError(t, importer.importDefinitions(t.TempDir(), definitions))
	return fmt.Sprintf("%s://guest:guest@%s/%s?queue=orders", b.scheme, sharedNode.Addr(), vhost)
}

// definitionImporter merges the definitions of concurrent tests into one
// rabbitmqctl call, because each call costs about a second of CPU time.
type definitionImporter struct {
	importMutex sync.Mutex
	err         error // the first failure; guarded by importMutex

	pendingMutex sync.Mutex
	pending      []map[string]object
}

var importer definitionImporter

func (i *definitionImporter) importDefinitions(directory string, definitions map[string]object) error {
	i.pendingMutex.Lock()
	i.pending = append(i.pending, definitions)
	i.pendingMutex.Unlock()

	i.importMutex.Lock()
	defer i.importMutex.Unlock()
	merged := map[string][]object{}
	i.pendingMutex.Lock()
	for _, definitions := range i.pending {
		for section, definition := range definitions {
			merged[section] = append(merged[section], definition)
		}
	}
	i.pending = nil
	i.pendingMutex.Unlock()
	if len(merged) > 0 && i.err == nil {
		i.err = runImport(filepath.Join(directory, "definitions.json"), merged)
	}
	return i.err
}

func runImport(path string, definitions map[string][]object) error {
	content, err := json.Marshal(definitions)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, content, 0o600); err != nil {
		return err
	}
	_, err = sharedNode.Ctl("import_definitions", path)
	return err
}
