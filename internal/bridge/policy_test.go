package bridge

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/testnode"
)

// policyFixture is a fixture in a dedicated vhost, with a policy on every queue except the consumer's.
type policyFixture struct {
	*fixture
	node  *testnode.Node
	vhost string
	names objectNames
}

// addPolicyVhostFormat is an Erlang expression that takes a vhost name and a policy definition.
const addPolicyVhostFormat = `(fun() -> V = <<%q>>, U = <<"guest">>, All = <<".*">>,
	ok = rabbit_vhost:add(V, U),
	ok = rabbit_auth_backend_internal:set_permissions(U, V, All, All, All, U),
	ok = rabbit_policy:parse_set(V, <<"site">>, All, <<%q>>, <<"0">>, <<"queues">>, U),
	ok = rabbit_policy:parse_set(V, <<"consumer">>, <<"^q.out$">>, <<"{\"max-length\":100000}">>, <<"1">>, <<"queues">>, U) end)()`

func newPolicyFixture(t *testing.T, node *testnode.Node, vhost string) *policyFixture {
	r := newFixture(t.Context(), t, node.URL()+vhost, "q")
	return &policyFixture{r, node, vhost, newObjectNames(r.cfg.From)}
}

// waitForDeadLetters waits until queue keeps count dead letters that have no
// route, and nothing else. AMQP cannot count them.
func (f *policyFixture) waitForDeadLetters(queue string, count int) {
	f.t.Helper()
	f.waitUntil(func() bool {
		for line := range strings.Lines(runCtl(f.t, f.node, "list_queues", "-p", f.vhost, "name", "messages", "messages_ready")) {
			fields := strings.Fields(line)
			if len(fields) > 0 && fields[0] == queue {
				return strings.Join(fields[1:], " ") == strconv.Itoa(count)+" 0"
			}
		}
		return false
	})
}

// waitUntil polls infrequently, because a condition that runs rabbitmqctl starts an Erlang VM.
func (f *policyFixture) waitUntil(condition func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(f.receiveTimeout); !condition(); time.Sleep(2 * time.Second) {
		require.True(f.t, time.Now().Before(deadline), "the condition was false for %v", f.receiveTimeout)
	}
}

func (f *policyFixture) countReady(queue string) int {
	count, err := transport.CountMessages(f.ch, queue)
	require.NoError(f.t, err)
	return count
}

// requireEachOnce expects the bodies "0" to count-1 in any order, with no header but x-delay.
func (f *policyFixture) requireEachOnce(count int) {
	f.t.Helper()
	expected, actual := map[string]int{}, map[string]int{}
	for i := range count {
		d := f.requireDelivery()
		delete(d.Headers, delayHeader)
		assert.Empty(f.t, d.Headers)
		expected[strconv.Itoa(i)]++
		actual[string(d.Body)]++
	}
	require.Equal(f.t, expected, actual)
	f.requireNoDelivery(2 * time.Second) // two retries of the dead-letter worker
}

func TestSitePolicies(t *testing.T) {
	t.Parallel()
	node := testnode.Start(t, testnode.WithAdvancedConfig("[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 1000}]}]."))
	const ttlPolicy = `{"message-ttl":1000}`
	cases := map[string]struct {
		definition string
		test       func(*testing.T, *policyFixture)
	}{
		"message-ttl":    {ttlPolicy, testMessageTTL},
		"oversize":       {ttlPolicy, testOversizeOutlivesTTL},
		"max-length":     {`{"max-length":5}`, testMaxLength},
		"delivery-limit": {`{"delivery-limit":2}`, testDeliveryLimit},
		"expires":        {`{"expires":5000}`, testExpires},
	}
	// One evaluation is many times cheaper than four rabbitmqctl commands for each vhost.
	expression := fmt.Sprintf(addPolicyVhostFormat, "crash", ttlPolicy)
	for name, c := range cases {
		expression += ", " + fmt.Sprintf(addPolicyVhostFormat, name, c.definition)
	}
	runCtl(t, node, "eval", expression+".")
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() {
			t.Run(name, func(t *testing.T) { c.test(t, newPolicyFixture(t, node, name)) })
		})
	}
	running.Wait()
	// The route to the restore queue must not outlive a crash of the broker.
	t.Run("broker crash", func(t *testing.T) {
		f := newPolicyFixture(t, node, "crash")
		stop := f.startBridge()
		f.waitUntil(f.hasRestoreRoute)
		require.NoError(t, node.Kill())
		stop()
		require.NoError(t, node.Restart())
		f.connect()
		f.publishToSource("0", nil)
		f.waitForDeadLetters(f.names.overflow, 1)
		f.startBridge()
		f.requireEachOnce(1)
	})
}

func (f *policyFixture) hasRestoreRoute() bool {
	return strings.Contains(runCtl(f.t, f.node, "list_bindings", "-p", f.vhost, "source_name", "destination_name"), f.names.overflow+"\t"+f.names.active)
}

// testMessageTTL has two outages that outlast the TTL of every queue. The first
// has more messages than the dead-letter worker keeps in flight.
func testMessageTTL(t *testing.T, f *policyFixture) {
	const count = 100
	b := f.openBridge()
	for i := range count {
		f.publishToSource(strconv.Itoa(i), nil)
	}
	f.waitForDeadLetters(f.names.overflow, count)
	stop := f.runBridge(b)
	f.requireEachOnce(count)
	stop()

	f.publish(f.cfg.From, "k", newFullPublishing(amqp.Decimal{Scale: 1, Value: 3000}))
	f.waitForDeadLetters(f.names.overflow, 1)
	f.startBridge()
	assert.Equal(t, newFullPublishing(int64(-300)), toPublishing(f.requireDelivery()))
}

// testOversizeOutlivesTTL follows the recovery procedure in docs/reference/bridge.md.
func testOversizeOutlivesTTL(t *testing.T, f *policyFixture) {
	f.startBridge()
	f.publishToSource(strings.Repeat("x", delayq.MaxBodyBytes), nil)
	f.waitForDeadLetters(f.names.restore, 1)
	f.waitUntil(func() bool { return f.countReady(f.names.oversize) == 0 })
	require.NoError(t, f.ch.QueueBind(f.cfg.To, "", f.names.retained, false, nil))
	d := f.requireDelivery()
	assert.Len(t, d.Body, delayq.MaxBodyBytes)
	assert.Equal(t, "k", d.RoutingKey)
}

// testMaxLength publishes until the broker refuses. The messages' expiration moves them to the source's dead-letter queue too.
func testMaxLength(t *testing.T, f *policyFixture) {
	b := f.openBridge()
	confirmedCount := 0
	for range 100 {
		p := amqp.Publishing{Body: []byte(strconv.Itoa(confirmedCount)), Expiration: "200"}
		require.NoError(t, f.ch.Publish(f.cfg.From, "k", false, false, p))
		if (<-f.confirms).Ack {
			confirmedCount++
		} else {
			break
		}
	}
	require.Less(t, confirmedCount, 100)
	f.waitUntil(func() bool { return f.countReady(f.names.source) == 0 })
	f.runBridge(b)
	f.requireEachOnce(confirmedCount)
}

// testDeliveryLimit has consumers crash with the message unacknowledged until it has left three queues.
func testDeliveryLimit(t *testing.T, f *policyFixture) {
	b := f.openBridge()
	f.publishToSource("0", nil)
	for _, queue := range []string{f.names.source, f.names.sourceDeadLetter, f.names.overflow} {
		for range 3 {
			conn, err := transport.Dial(f.ctx, transport.Target{URL: f.cfg.URL})
			require.NoError(t, err)
			t.Cleanup(conn.Abort)
			ch, err := conn.Channel()
			require.NoError(t, err)
			deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
			require.NoError(t, err)
			select {
			case <-deliveries:
			case <-time.After(f.receiveTimeout):
				require.FailNow(t, "no delivery", queue)
			}
			conn.Abort()
		}
	}
	f.waitForDeadLetters(f.names.overflow, 1)
	f.runBridge(b)
	f.requireEachOnce(1)
}

// testExpires runs an idle bridge until the policy has deleted an unused queue.
func testExpires(t *testing.T, f *policyFixture) {
	f.startBridge()
	f.waitUntil(f.hasRestoreRoute)
	var queues string
	f.waitUntil(func() bool {
		queues = runCtl(t, f.node, "list_queues", "-p", f.vhost, "name")
		return !strings.Contains(queues, f.names.oversize)
	})
	for _, queue := range f.names.listConsumedQueues() {
		assert.Contains(t, queues, queue)
	}
	assert.True(t, f.hasRestoreRoute())
}
