package policytest

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/testnode"
)

// A renewal republishes the first ready message, and an alarm blocks that publish.
// An alarm affects every vhost, so this test has its own node.
func TestRenewalDuringAlarmCreatesNoDuplicate(t *testing.T) {
	const maxRenewalInterval = 30 * time.Second
	t.Parallel()
	node := testnode.Start(t)
	url := node.URL() + "?queue=orders"
	queue := openQueue(t, url)
	scheduleMessages(t, queue, delayq.Message{Body: []byte("ready")})

	raiseMemoryAlarm(t, node)
	time.Sleep(maxRenewalInterval + quietPeriod)
	clearMemoryAlarm(t, node)
	time.Sleep(quietPeriod) // the broker processes the blocked publishes
	assertStats(t, queue, 1, 0)
	receiveAll(t, []string{"ready"}, operationTimeout, queue, openQueue(t, url))
}

func raiseMemoryAlarm(t *testing.T, node *testnode.Node) {
	t.Helper()
	setMemoryWatermark(t, node, "0.0000001", "memory resource limit alarm set")
}

func clearMemoryAlarm(t *testing.T, node *testnode.Node) {
	t.Helper()
	setMemoryWatermark(t, node, "0.6", "memory resource limit alarm cleared")
}

func setMemoryWatermark(t *testing.T, node *testnode.Node, fraction, expectedLogText string) {
	t.Helper()
	previousCount := strings.Count(node.Log(), expectedLogText)
	_, err := node.Ctl("set_vm_memory_high_watermark", fraction)
	require.NoError(t, err)
	require.Eventually(t, func() bool { return strings.Count(node.Log(), expectedLogText) > previousCount },
		operationTimeout, 50*time.Millisecond, "the broker did not log %q", expectedLogText)
}
