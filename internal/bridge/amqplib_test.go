package bridge

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/testnode"
)

// TestAmqplib compares what a Node.js consumer receives, from the real plugin and from the bridge,
// with one golden file that was recorded from the plugin.
func TestAmqplib(t *testing.T) {
	t.Parallel()
	testnode.Require(t)
	for _, program := range []string{"node", "npm"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("%s is not on PATH, so the bridge is not tested with amqplib", program)
		}
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/amqplib")))
	runCommand := func(t *testing.T, name string, args ...string) string {
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir, cmd.Stderr = dir, &stderr
		out, err := cmd.Output()
		require.NoError(t, err, "%s: %s", name, &stderr)
		return string(out)
	}
	runCommand(t, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
	expected, err := os.ReadFile("testdata/amqplib/expected.jsonl")
	require.NoError(t, err)
	assertClientOutput := func(t *testing.T, node *testnode.Node, mode string) {
		assert.Equal(t, string(expected), runCommand(t, "node", "client.js", node.URL(), mode, strconv.Itoa(strings.Count(string(expected), "\n"))))
	}

	t.Run("plugin", func(t *testing.T) {
		// On 4.2.5 with Khepri, the plugin's topic exchange routes nothing.
		onMnesia := testnode.WithAdvancedConfig(`[{rabbit, [{forced_feature_flags_on_init, {rel, [], [khepri_db]}}]}].`)
		assertClientOutput(t, testnode.Start(t, testnode.WithPlugin(), onMnesia), "plugin")
	})
	t.Run("bridge", func(t *testing.T) {
		node := getSharedNode(t)
		f := newFixture(t.Context(), t, node.URL(), "unused")
		for _, kind := range []string{"direct", "topic", "fanout", "headers"} {
			f.cfg = Config{URL: node.URL() + "?queue=" + kind, From: kind + ".in", To: kind + ".out"}
			require.NoError(t, f.ch.ExchangeDeclare(f.cfg.To, kind, true, false, false, false, nil))
			f.startBridge()
		}
		assertClientOutput(t, node, "bridge")
	})
}
