package faulttest

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// These benchmarks assert the real-time bounds of the test scenarios, so they need an idle machine
// and no race detector. Tests in internal/amqp/backend assert the same bounds on a fake clock,
// where the simulated broker can express the scenario.

const (
	maxCallTime   = callTimeout + 200*time.Millisecond
	maxCloseTime  = 4 * time.Second
	maxResumeTime = 3 * time.Second
	// maxLateness applies where nothing should delay a message.
	maxLateness = 100 * time.Millisecond
	// deadLetterRetryInterval is how long a TTL queue can stall after a boot, with recommendedBrokerConfig.
	deadLetterRetryInterval = 5 * time.Second
)

// assertDuration reports elapsed as a metric, and fails b if it exceeds limit.
func assertDuration(b *testing.B, name string, elapsed, limit time.Duration) {
	b.Helper()
	b.ReportMetric(0, "ns/op") // hides the scenario's total time, which is mostly set-up
	b.ReportMetric(elapsed.Seconds()*1000, strings.ReplaceAll(name, " ", "-")+"-ms")
	assert.LessOrEqual(b, elapsed, limit, name)
}

func benchmarkEachBackend(b *testing.B, benchmark func(*testing.B, *backend)) {
	for _, subject := range backends {
		b.Run(subject.name, func(b *testing.B) { benchmark(b, subject) })
	}
}

func BenchmarkOutage(b *testing.B) {
	benchmarkEachBackend(b, func(b *testing.B, subject *backend) {
		node := subject.startCluster(b, 1, recommendedBrokerConfig)[0]
		b.Run("suspended", func(b *testing.B) {
			longestCall, closeTime := testSuspendedBroker(b, subject, node)
			assertDuration(b, "longest call", longestCall, maxCallTime)
			assertDuration(b, "close", closeTime, maxCloseTime)
		})
		for _, a := range []alarm{memoryAlarm, diskAlarm} {
			b.Run(a.name+"-alarm", func(b *testing.B) {
				longestCall, closeTime, drainTime := testAlarm(b, subject, node, a)
				assertDuration(b, "longest call", longestCall, maxCallTime)
				assertDuration(b, "close", closeTime, maxCloseTime)
				assertDuration(b, "drain", drainTime, 3*time.Second)
			})
		}
		b.Run("down-across-due-time", func(b *testing.B) {
			firstDelivery, lastDelivery := testDownAcrossDue(b, subject, node)
			assertDuration(b, "first delivery", firstDelivery, maxResumeTime)
			assertDuration(b, "last delivery", lastDelivery, maxResumeTime+deadLetterRetryInterval)
		})
		b.Run("stale-delivery", func(b *testing.B) {
			assertDuration(b, "resume", testStaleDelivery(b, subject, node, node.Stop, node.Kill, node.Stop), maxResumeTime)
		})
	})
}

func BenchmarkCloseFlushesAcks(b *testing.B) {
	assertDuration(b, "close", testCloseFlushesAcks(b), maxCloseTime)
}

func BenchmarkOpenRefusals(b *testing.B) {
	wrongPassword, otherRefusal := testOpenRefusals(b)
	// The broker itself waits 3 s before it refuses a login.
	assertDuration(b, "wrong password", wrongPassword, 4*time.Second)
	assertDuration(b, "other refusal", otherRefusal, time.Second)
}

func BenchmarkDelayPastConsumerTimeout(b *testing.B) {
	benchmarkEachBackend(b, func(b *testing.B, subject *backend) {
		node := subject.startCluster(b, 1, listConsumerTimeoutOptions()...)[0]
		assertDuration(b, "lateness", testDelayPastConsumerTimeout(b, node, subject.formatURL(b, node.Addr())), maxLateness)
	})
}

func BenchmarkDeletedReadyQueue(b *testing.B) {
	benchmarkEachBackend(b, func(b *testing.B, subject *backend) {
		assertDuration(b, "lateness", testDeletedReadyQueue(b, subject), maxLateness)
	})
}

func BenchmarkDeletedTTLQueue(b *testing.B) {
	assertDuration(b, "lateness", testDeletedTTLQueue(b), maxLateness)
}

func BenchmarkSwitchFromPluginToRabbit(b *testing.B) {
	assertDuration(b, "lateness", testSwitchFromPluginToRabbit(b), maxLateness)
}

func BenchmarkUnresponsiveAddress(b *testing.B) {
	const reconnectTime = time.Second
	benchmarkEachBackend(b, func(b *testing.B, subject *backend) {
		assertDuration(b, "failover", testUnresponsiveAddress(b, subject), heartbeatInterval*3/2+reconnectTime)
	})
}

func BenchmarkWorkersShareABacklog(b *testing.B) {
	elapsed, ideal := testWorkersShareABacklog(b)
	assertDuration(b, "backlog", elapsed, ideal*5/4)
}

func BenchmarkIdleReceiver(b *testing.B) {
	benchmarkEachBackend(b, func(b *testing.B, subject *backend) {
		assertDuration(b, "requeue", testIdleReceiver(b, subject), 2*time.Second)
	})
}

// A fault may delay a message by its own duration, one stall of a TTL queue, and the time to resume.
func BenchmarkFaultLateness(b *testing.B) {
	runScenario := func(b *testing.B, subject *backend, nodeCount, rate int, faults ...fault) {
		c := startScenario(b, subject, subject.startCluster(b, nodeCount, recommendedBrokerConfig), loadConfig{rate: rate})
		for _, f := range faults {
			c.injectFaults(f)
			time.Sleep(deadLetterRetryInterval) // so that stalled messages count against this fault
		}
		c.stopAndAudit()
		statsByKind := c.deliveryLog.computeAuditResult().statsByKind
		for _, f := range faults {
			k := statsByKind[f.kind]
			assertDuration(b, f.kind, computeQuantile(k.lateness, 1), k.downtime+deadLetterRetryInterval+maxResumeTime)
		}
	}
	b.Run("rabbit", func(b *testing.B) { runScenario(b, rabbit, 1, 400, allFaults...) })
	b.Run("cluster", func(b *testing.B) { runScenario(b, rabbit, 3, 200, leaderKilled, leaderRestarted) })
	b.Run("plugin", func(b *testing.B) { runScenario(b, plugin, 1, 200, allFaults...) })
}
