package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/amqp/transport"
)

func (v vhostFixture) testMissingQueue(t *testing.T) {
	requireNoSuchQueue(t, v.newRunner(t, guest, "misspelled"))
	assert.Empty(t, v.listQueueObjects(t, "misspelled"))
}

func (v vhostFixture) testPolicies(t *testing.T) {
	cli := v.newManagedRunner(t, "undeclared")
	v.setPolicy(t, "policies", "site-cap", `\.undeclared$`, `{"overflow":"drop-head"}`)
	result := cli.runDoctor(exitFailed)["policies"]
	assert.Contains(t, result.Detail, `policy "site-cap" sets overflow=drop-head`)
	assert.Contains(t, result.Fix, `remove overflow from policy "site-cap"`)
	assert.Equal(t, admin.Skipped, v.newRunner(t, guest, "undeclared").runDoctor(exitOK)["policies"].Status)

	// The suggested pattern must be valid for the broker, and must satisfy doctor.
	_, pattern, _ := strings.Cut(result.Fix, "pattern to ")
	v.setPolicy(t, "policies", "site-cap", strings.Trim(pattern, "'"), `{"overflow":"drop-head"}`)
	v.setPolicy(t, "operator-policies", "host-ttl", `\.undeclared$`, `{"message-ttl":60000}`)
	v.callAPI(t, http.MethodPut, "vhost-limits/"+v.name+"/max-queues", `{"value":5000}`)
	results := cli.runDoctor(exitOK)
	assert.Equal(t, admin.Warned, results["policies"].Status)
	assert.Contains(t, results["policies"].Detail, `operator policy "host-ttl" sets message-ttl=60000`)
	assert.Contains(t, results["limits"].Detail, "max-queues=5000")

	cli.managementURL = strings.Replace(cli.managementURL, "//", "//guest:s3cret@", 1)
	assert.Contains(t, cli.runDoctor(exitFailed)["policies"].Fix, "check the password")
}

func (v vhostFixture) testDestroy(t *testing.T) {
	cli := v.newManagedRunner(t, "drained")
	cli.withParameters("fixed=2s").requireSuccess("schedule", "--after", "2s", "--key", "k", "--body", "x")
	cli.requireSuccess("receive", "-n", "1")
	cli.requireSuccess("schedule", "--body", "held")
	cli.withChannel(func(ch transport.Channel, q *admin.Queue) error {
		delivery, ok, err := ch.Get(q.Names.Ready, false)
		require.True(t, ok, err)
		assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "a receiver is connected")
		require.Eventually(t, func() bool {
			held := decodeLines[statsSample](t, cli.requireSuccess("stats", "--json"))[0].Management
			return held.Unacknowledged != nil && *held.Unacknowledged == 1
		}, operationTimeout, pollInterval)
		return ch.Ack(delivery.DeliveryTag, false)
	})
	assert.Contains(t, v.newRunner(t, guest, "drained").requireFailure(exitRefused, "destroy"), "--management-url")
	assert.Contains(t, cli.requireSuccess("destroy"), `destroyed "drained"`)
	assert.Empty(t, v.listQueueObjects(t, "drained"))

	// With native delay, only the management API counts this message.
	cli = v.newManagedRunner(t, "delayed")
	cli.requireSuccess("schedule", "--after", "1h", "--body", "x")
	assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "1 waiting")
}

// testDeadLetterWorker removes each dead-letter target, which stalls the worker as a restart can.
func (v vhostFixture) testDeadLetterWorker(t *testing.T) {
	v.setPolicy(t, "policies", "stall", `\.stalled-ready$`, `{"message-ttl":500}`)
	for queue, getTarget := range map[string]func(*admin.Queue) string{
		"stalled-ttl":   func(q *admin.Queue) string { return q.Names.Ready },
		"stalled-ready": func(q *admin.Queue) string { return q.Names.Overflow },
	} {
		cli := v.newManagedRunner(t, queue)
		cli.withChannel(func(ch transport.Channel, q *admin.Queue) error {
			topology := transport.Topology{}
			topology.Add(q.Core)
			topology.Add(q.Streams)
			entry := transport.Binding{From: q.Names.Ready}
			if queue == "stalled-ttl" {
				ttlQueue := q.Names.NewTTLQueue("rung-500ms", 500*time.Millisecond, q.Names.FormatName("exit"))
				entry = transport.Binding{From: q.Names.FormatName("level0"), Key: "rung-500ms", To: ttlQueue.Name}
				topology.Add(transport.Topology{Queues: []transport.Queue{ttlQueue}, Bindings: []transport.Binding{entry}})
			}
			require.NoError(t, topology.Declare(ch))
			_, err := ch.QueueDelete(getTarget(q), false, false, false)
			require.NoError(t, err)
			publishConfirmed(t, ch, entry.From, entry.Key)
			return nil
		})
		require.Eventually(t, func() bool {
			return strings.Contains(cli.requireFailure(exitRefused, "destroy"), "the broker's dead-letter worker holds 1")
		}, operationTimeout, pollInterval, queue)
		v.newRunner(t, guest, queue).requireFailure(exitRefused, "destroy")
	}

	// One message does not block the worker, so only the management API shows it.
	cli := v.newManagedRunner(t, "stalled-ttl")
	cli.withChannel(func(ch transport.Channel, q *admin.Queue) error { return q.Core.Declare(ch) })
	result := cli.runDoctor(exitOK)["stall"]
	assert.Equal(t, admin.Warned, result.Status)
	assert.Contains(t, result.Detail, "(held messages: 1,")
}

func publishConfirmed(t *testing.T, ch transport.Channel, exchange, key string) {
	require.NoError(t, ch.Confirm(false))
	confirms := ch.NotifyPublish(make(chan amqp.Confirmation, 1))
	require.NoError(t, ch.Publish(exchange, key, false, false, amqp.Publishing{}))
	require.True(t, (<-confirms).Ack)
}

func (v vhostFixture) testDestroyCountsOverflow(t *testing.T) {
	v.setPolicy(t, "policies", "ttl", `\.overflowed$`, `{"message-ttl":500}`)
	cli := v.newManagedRunner(t, "overflowed")
	cli.requireSuccess("schedule", "--body", "x")
	require.Eventually(t, func() bool {
		return strings.Contains(cli.requireFailure(exitRefused, "destroy"), "the overflow stream holds 1 ready")
	}, operationTimeout, pollInterval)
	assert.Equal(t, "x\n", cli.requireSuccess("receive", "-n", "1"))
	cli.requireSuccess("destroy")
}

func (v vhostFixture) testOldTopology(t *testing.T) {
	cli := v.newRunner(t, guest, "upgraded")
	cli.requireSuccess("schedule", "--after", "1h", "--key", "k", "--body", "x")
	expected := v.listQueueObjects(t, "upgraded")
	cli.withChannel(func(ch transport.Channel, q *admin.Queue) error { return q.Legacy.Core.Declare(ch) })
	assert.Contains(t, cli.requireSuccess("destroy", "--old-topology"), `destroyed topology 1 of "upgraded"`)
	assert.ElementsMatch(t, expected, v.listQueueObjects(t, "upgraded"))
}

func (v vhostFixture) testBridgeObjects(t *testing.T) {
	cli := v.newManagedRunner(t, "service")
	cli.requireSuccess("schedule", "--body", "the service's")
	permissions := decodeLines[topologyResult](t, cli.requireSuccess("provision", "--bridge-from", "source", "--json"))[0].Permissions
	objects := v.listQueueObjects(t, "source")
	assert.Contains(t, objects, "delayq1.bridge-intake.source")
	for _, name := range objects {
		assert.Regexp(t, permissions.Read, name)
	}
	cli.withChannel(func(ch transport.Channel, _ *admin.Queue) error {
		publishConfirmed(t, ch, "source", "")
		return nil
	})
	assert.Contains(t, cli.requireFailure(exitRefused, "destroy", "--bridge-from", "source"), "1 waiting")
	v.callAPI(t, http.MethodDelete, "queues/"+v.name+"/delayq1.bridge-intake.source/contents", "")
	cli.requireSuccess("destroy", "--bridge-from", "source", "--timeout", "2m")
	assert.Empty(t, v.listQueueObjects(t, "source"))
	assert.Equal(t, "the service's\n", cli.requireSuccess("receive", "--wait", "0"))
}

func (v vhostFixture) testDeadListUnderDeliveryLimit(t *testing.T) {
	v.setPolicy(t, "policies", "limit", `\.limited$`, `{"delivery-limit":2}`)
	cli := v.newRunner(t, guest, "limited")
	cli.createDeadLetters("k")
	for range 6 {
		require.Equal(t, []string{"k"}, cli.listDeadKeys())
	}
}

func (v vhostFixture) testDestroyAfterRestart(t *testing.T) {
	var runners []cliRunner
	for i := range 8 {
		cli := v.newManagedRunner(t, fmt.Sprint("restarted", i))
		cli.requireSuccess("receive", "--wait", "0") // declares the queue, so that the node can stop soon after the publishes
		runners = append(runners, cli)
	}
	var producers []*process
	for _, cli := range runners {
		producers = append(producers, cli.startCommand("schedule", "--after", "8s", "--body", "x"))
	}
	for _, producer := range producers {
		producer.requireExit(exitOK)
	}
	expiry := time.Now().Add(8 * time.Second)
	require.NoError(t, v.node.Stop())
	time.Sleep(time.Until(expiry)) // the TTLs must expire while the node is down
	require.NoError(t, v.node.Restart())
	for _, cli := range runners {
		cli.requireFailure(exitRefused, "destroy")
		cli.managementURL = ""
		cli.requireFailure(exitRefused, "destroy")
	}
}

// heapSampler counts lines, and records the peak live heap after every 32nd.
type heapSampler struct {
	lineCount int
	peakBytes uint64
}

func (h *heapSampler) Write(p []byte) (int, error) {
	if h.lineCount += bytes.Count(p, []byte("\n")); h.lineCount%32 == 0 {
		h.peakBytes = max(h.peakBytes, measureLiveHeap())
	}
	return len(p), nil
}

func measureLiveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func (v vhostFixture) testDeadListMemory(t *testing.T) {
	const messageCount, batchSize, maxBytes = 640, 128, 4 << 20 // the bodies total 10 * maxBytes
	cli := v.newRunner(t, guest, "large").withParameters(fmt.Sprint("max_bytes=", maxBytes))
	cli.stdout = io.Discard
	for range messageCount / batchSize {
		cli.withStdin(strings.Repeat(`{"body":"`+strings.Repeat("x", 64<<10)+"\"}\n", batchSize)).requireSuccess("schedule", "--timeout", "3m")
	}
	cli.requireSuccess("receive", "-n", fmt.Sprint(messageCount), "--dead-letter", "no", "--raw", "--timeout", "3m")

	baseline, sampler := measureLiveHeap(), &heapSampler{}
	cli.stdout = sampler
	cli.requireSuccess("dead", "list", "--json", "--timeout", "3m")
	assert.Equal(t, messageCount, sampler.lineCount)
	t.Logf("peak live heap: %d MiB, from %d MiB", sampler.peakBytes>>20, baseline>>20)
	assert.Less(t, sampler.peakBytes, baseline+2*maxBytes)
}
