package faulttest

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/testnode"
)

// faultScenario runs two producers and two receivers on one queue during fault injection.
type faultScenario struct {
	t           testing.TB
	nodes       []*testnode.Node
	proxy       proxy // set only for a single node
	deliveryLog *deliveryLog
	// maxDuplicateCount is for each fault.
	maxDuplicateCount int

	urls                 []string // assigned round-robin, which distributes clients over a cluster
	childConfig          childConfig
	producers, receivers [2]*child
}

// loadConfig configures the clients of a faultScenario.
type loadConfig struct {
	rate     int // messages per second, summed over both producers
	lifetime time.Duration
}

func startScenario(t testing.TB, b *backend, nodes []*testnode.Node, l loadConfig) *faultScenario {
	c := &faultScenario{t: t, nodes: nodes, deliveryLog: newDeliveryLog()}
	// A fault duplicates the messages that were unacknowledged or unconfirmed at its start.
	c.maxDuplicateCount = 3 * l.rate
	c.childConfig = childConfig{Rate: l.rate / len(c.producers), Lifetime: l.lifetime}
	if len(nodes) == 1 {
		c.proxy = newProxy(t, nodes[0])
		c.urls = []string{b.formatURL(t, c.proxy.Listen)}
	} else {
		for i, node := range nodes {
			c.urls = append(c.urls, b.formatURL(t, node.Addr(), "addr="+nodes[(i+1)%3].Addr()+","+nodes[(i+2)%3].Addr()))
		}
	}
	require.NoError(t, openQueue(t, c.urls[0]).Close())
	for i := range c.producers {
		c.producers[i], c.receivers[i] = c.startClient("produce"), c.startClient("consume")
	}
	time.Sleep(typicalMaxDelay)
	c.waitForRecovery()
	return c
}

func (c *faultScenario) startClient(role string) *child {
	c.childConfig.Role, c.childConfig.URL, c.urls = role, c.urls[0], append(c.urls[1:], c.urls[0])
	c.childConfig.FirstNumber += 1e9
	return startChild(c.t, c.childConfig, c.deliveryLog.recordEvent)
}

// fault is one kind of failure. Its inject function returns after the failure has ended.
type fault struct {
	kind   string
	inject func(*faultScenario)
}

// faultDuration is the duration of a fault that the test ends explicitly.
const faultDuration = time.Second

var (
	brokerKilled = fault{"broker killed", func(c *faultScenario) {
		require.NoError(c.t, errors.Join(c.nodes[0].Kill(), c.nodes[0].Restart()))
	}}
	brokerRestarted = fault{"broker restarted", func(c *faultScenario) { require.NoError(c.t, c.nodes[0].Restart()) }}
	leaderKilled    = fault{"leader killed", func(c *faultScenario) {
		node := findLeader(c.t, c.nodes)
		c.t.Log("killing", node.Name())
		require.NoError(c.t, node.Kill())
		c.waitForRecovery() // on the other two nodes
		require.NoError(c.t, node.Restart())
	}}
	leaderRestarted = fault{"leader restarted", func(c *faultScenario) { require.NoError(c.t, findLeader(c.t, c.nodes).Restart()) }}

	brokerFaults = []fault{brokerKilled, brokerRestarted, newAlarmFault(memoryAlarm), newAlarmFault(diskAlarm)}
	clientFaults = []fault{
		{"receiver killed", func(c *faultScenario) { c.replaceClient(&c.receivers, "consume") }},
		{"producer killed", func(c *faultScenario) { c.replaceClient(&c.producers, "produce") }},
		{"connections closed", func(c *faultScenario) { c.proxy.closeConnections(c.t) }},
		{"traffic dropped", func(c *faultScenario) {
			c.proxy.dropTraffic(c.t, toBroker, toClient)
			time.Sleep(faultDuration)
			c.proxy.clearFaults(c.t)
		}},
		{"latency added", func(c *faultScenario) {
			c.proxy.addLatency(c.t)
			time.Sleep(faultDuration)
			c.proxy.clearFaults(c.t)
		}},
	}
)

func newAlarmFault(a alarm) fault {
	return fault{a.name + " alarm", func(c *faultScenario) {
		a.raise(c.t, c.nodes[0])
		time.Sleep(faultDuration / 2) // plus the startup time of rabbitmqctl
		a.clear(c.t, c.nodes[0])
	}}
}

func (c *faultScenario) replaceClient(children *[2]*child, role string) {
	target := &children[rand.N(len(children))]
	(*target).kill(c.t)
	*target = c.startClient(role)
}

// injectFaults injects each fault and waits for recovery from it.
func (c *faultScenario) injectFaults(faults ...fault) {
	for _, f := range faults {
		startTime := time.Now().UnixNano()
		f.inject(c)
		c.deliveryLog.faults = append(c.deliveryLog.faults, faultRecord{f.kind, startTime, time.Now().UnixNano()})
		c.waitForRecovery()
	}
}

// waitForRecovery requires that messages are confirmed and delivered on time again, so that the
// effects of one fault are not attributed to the next.
func (c *faultScenario) waitForRecovery() {
	const stablePeriod = int64(500 * time.Millisecond)
	l, startTime := c.deliveryLog, time.Now().UnixNano()
	initialCount := c.countConfirmed()
	require.NoError(c.t, waitUntil(operationTimeout, func() error {
		c.requireClientsRunning()
		return checkCondition(readLocked(l, func() bool {
			return l.confirmedCount > initialCount && max(l.lastOnTimeDelivery, l.lastLateDelivery) > startTime
		}), "no message was confirmed and delivered after the fault")
	}), "after %+v", l.faults[len(l.faults)-1])
	require.NoError(c.t, waitUntil(operationTimeout, func() error {
		c.requireClientsRunning()
		return checkCondition(readLocked(l, func() bool { return l.lastOnTimeDelivery > max(l.lastLateDelivery, startTime)+stablePeriod }), "deliveries are still late")
	}), "after %+v", l.faults[len(l.faults)-1])
}

// requireClientsRunning fails the test with the error of a client that has exited unexpectedly.
func (c *faultScenario) requireClientsRunning() {
	for _, client := range slices.Concat(c.producers[:], c.receivers[:]) {
		select {
		case <-client.exited:
			require.FailNow(c.t, "a client exited during the scenario", "%v", client.err)
		default:
		}
	}
}

func (c *faultScenario) countConfirmed() int {
	return readLocked(c.deliveryLog, func() int { return c.deliveryLog.confirmedCount })
}

// stopAndAudit stops the producers, waits for the undelivered messages, and audits the delivery
// log.
func (c *faultScenario) stopAndAudit() {
	// By default, the broker retries a failed dead-letter publish after 180 s.
	t, l, lossTimeout := c.t, c.deliveryLog, 200*time.Second
	for _, p := range c.producers {
		p.stop(t)
	}
	time.Sleep(time.Until(time.Unix(0, readLocked(l, func() int64 { return l.lastDue }))))
	dead := openQueue(t, c.childConfig.URL).Dead()
	// The audit counts a message that is undelivered after lossTimeout as lost.
	_ = waitUntil(lossTimeout, func() error {
		time.Sleep(time.Second)
		c.collectDeadLetters(dead)
		return checkCondition(len(readLocked(l, l.listUndelivered)) == 0, "confirmed messages are undelivered")
	})
	for _, r := range c.receivers {
		r.stop(t)
	}
	l.auditDeliveries(t, c.maxDuplicateCount)
}

func (c *faultScenario) collectDeadLetters(dead delayq.Receiver) {
	for {
		d, err := dead.TryReceive(newDefaultContext(c.t))
		if errors.Is(err, delayq.ErrEmpty) {
			return
		}
		require.NoError(c.t, err)
		c.deliveryLog.mu.Lock()
		c.deliveryLog.ensureEntry(decodeNumber(d.Job)).deadReason = d.Reason
		c.deliveryLog.mu.Unlock()
		require.NoError(c.t, d.Ack(c.t.Context()))
	}
}

// listNodeOptions selects the broker's defaults with -long. Their timeouts are too long for a
// short run.
func listNodeOptions() []testnode.Option {
	return selectByTestSize([]testnode.Option{recommendedBrokerConfig}, nil)
}

var allFaults = slices.Concat(clientFaults, brokerFaults)

// The scenarios run one at a time, because each requires deliveries to be on time between faults.
func TestFaultScenarios(t *testing.T) {
	t.Run("rabbit", func(t *testing.T) {
		c := startScenario(t, rabbit, rabbit.startCluster(t, 1, listNodeOptions()...), loadConfig{rate: selectByTestSize(400, 2000)})
		c.injectFaults(allFaults...)
		for round := 0; *long && (len(c.deliveryLog.faults) <= 100 || c.countConfirmed() < 1_000_000); round++ {
			c.injectFaults(clientFaults...)
			c.injectFaults(brokerFaults[round%len(brokerFaults)])
		}
		c.stopAndAudit()
	})
	t.Run("cluster", func(t *testing.T) {
		c := startScenario(t, rabbit, rabbit.startCluster(t, 3, listNodeOptions()...), loadConfig{rate: selectByTestSize(80, 500)})
		for range selectByTestSize(1, 3) {
			c.injectFaults(leaderKilled, leaderRestarted)
		}
		c.stopAndAudit()
	})
	t.Run("plugin", func(t *testing.T) {
		c := startScenario(t, plugin, plugin.startCluster(t, 1, listNodeOptions()...), loadConfig{rate: selectByTestSize(200, 500)})
		c.injectFaults(allFaults...)
		for range selectByTestSize(0, 10) {
			c.injectFaults(brokerKilled, brokerKilled, brokerRestarted)
		}
		c.waitForLateDuplicates()
		c.stopAndAudit()
	})
}
