package faulttest

import (
	"testing"
	"time"
)

// recoveryTime is how long after its due time a receiver recovers a message that the broker has lost.
const recoveryTime = 7 * time.Second

// waitForLateDuplicates waits under load until the messages of the last fault are recovered. The
// audit allows no duplicate after that.
func (c *faultScenario) waitForLateDuplicates() {
	time.Sleep(recoveryTime)
	now := time.Now().UnixNano()
	c.deliveryLog.faults = append(c.deliveryLog.faults, faultRecord{afterFaults, now, now})
}

// The clients are spread over the nodes, so most kills are also of a client's node. It is not
// parallel, because two clusters at once overload a small machine.
func TestPluginFailoverLosesNothing(t *testing.T) {
	c := startScenario(t, plugin, plugin.startCluster(t, 3, listNodeOptions()...), loadConfig{rate: selectByTestSize(200, 400)})
	c.injectFaults(leaderKilled)
	for *long && (len(c.deliveryLog.faults) <= 20 || c.countConfirmed() < 200_000) {
		c.injectFaults(leaderKilled)
	}
	c.stopAndAudit()
}

// The interval between kills is long enough to attribute each duplicate.
func BenchmarkPluginDuplicates(b *testing.B) {
	const firstReleaseDuplicateCount = 247 // for one kill at this rate
	for name, lifetime := range map[string]time.Duration{"long-lived": 0, "short-lived": time.Second} {
		b.Run(name, func(b *testing.B) {
			c := startScenario(b, plugin, plugin.startCluster(b, 1), loadConfig{rate: 200, lifetime: lifetime})
			c.maxDuplicateCount = firstReleaseDuplicateCount / 2
			for range 3 {
				c.injectFaults(brokerKilled)
				time.Sleep(2 * recoveryTime)
			}
			c.stopAndAudit()
		})
	}
}
