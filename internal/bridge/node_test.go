package bridge

import (
	"context"
	"flag"
	"log"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/testnode"
)

// sharedNode is a node with the default configuration, which no test restarts. TestMain closes it.
var sharedNode *testnode.Node

var launchSharedNode = sync.OnceValue(func() (err error) {
	sharedNode, err = testnode.Launch(context.Background())
	return err
})

func TestMain(m *testing.M) {
	// Real-node tests mostly wait for delays, so more of them than GOMAXPROCS can overlap. -parallel overrides this.
	if err := flag.Set("test.parallel", "3"); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if sharedNode != nil {
		if err := sharedNode.Close(); err != nil {
			log.Fatal(err)
		}
	}
}

func getSharedNode(t *testing.T) *testnode.Node {
	testnode.Require(t)
	require.NoError(t, launchSharedNode())
	t.Cleanup(func() {
		if text := sharedNode.Log(); t.Failed() {
			t.Logf("end of the node's log:\n%s", text[max(0, len(text)-4000):])
		}
	})
	return sharedNode
}

// runOnNode runs cases concurrently, each with its own exchanges and queue.
func runOnNode(t *testing.T, node *testnode.Node, cases map[string]func(*testing.T, *fixture)) {
	var running sync.WaitGroup
	for name, runCase := range cases {
		running.Go(func() {
			t.Run(name, func(t *testing.T) { runCase(t, newFixture(t.Context(), t, node.URL(), name)) })
		})
	}
	running.Wait()
}

func runCtl(t *testing.T, node *testnode.Node, args ...string) string {
	t.Helper()
	out, err := node.Ctl(args...)
	require.NoError(t, err)
	return strings.TrimSpace(out)
}

func TestOnARealNode(t *testing.T) {
	t.Parallel()
	node := getSharedNode(t)
	// One evaluation is several times cheaper than a rabbitmqctl command for each step.
	runCtl(t, node, "eval", `AddUser = fun(User, Tags, Configure, Write, Read) ->
			ok = rabbit_auth_backend_internal:add_user(User, <<"s3cret">>, <<"guest">>),
			ok = rabbit_auth_backend_internal:set_tags(User, Tags, <<"guest">>),
			ok = rabbit_auth_backend_internal:set_permissions(User, <<"/">>, Configure, Write, Read, <<"guest">>)
		end,
		AddUser(<<"shop">>, [], <<".*">>, <<".*">>, <<".*">>),
		AddUser(<<"proxy">>, [impersonator], <<"^(delayq1[.]|user[.]in$)">>, <<"^(delayq1[.]|user[.]out$)">>, <<"^(delayq1[.]|user[.]in$)">>),
		AddUser(<<"restricted">>, [], <<"^$">>, <<"^(delayq1[.]|restricted[.]out$)">>, <<"^delayq1[.]">>),
		AddUser(<<"no-read">>, [], <<".*">>, <<".*">>, <<"^delayq1[.]">>).`)
	cases := map[string]func(*testing.T, *fixture){
		"expiration": testExpiration, "cc": testCC, "user": testUserID, "several": testSeveralBridges, "deleted": testDeletedTarget,
		"unparsable": testUnparsable, "channels": testFewChannels, "restricted": testWithoutConfigurePermission,
		"source-permissions": testSourcePermissionErrors,
	}
	maps.Copy(cases, sharedCases)
	runOnNode(t, node, cases)
}

// testExpiration lets a message expire while no bridge is running.
func testExpiration(t *testing.T, f *fixture) {
	b := f.openBridge()
	sent, expected := newFullPublishing(int32(300)), newFullPublishing(int64(-300))
	sent.Expiration, expected.Expiration = "200", "200"
	f.publish(f.cfg.From, "k", amqp.Publishing{Expiration: "1", Headers: amqp.Table{keyHeader: "gone", delayHeader: int32(3000)}})
	f.publish(f.cfg.From, "k", sent)
	f.publishToSource("", amqp.Table{cancelHeader: "gone"})
	require.Eventually(t, func() bool {
		q, err := f.ch.QueueDeclarePassive(b.names.sourceDeadLetter, true, false, false, false, nil)
		return err == nil && q.Messages == 2
	}, f.receiveTimeout, 20*time.Millisecond)
	f.runBridge(b)
	assert.Equal(t, expected, toPublishing(f.requireDelivery()))
	f.requireNoDelivery(4 * time.Second)
}

// testCC also asserts a limitation: the broker removes BCC before the bridge receives the message.
func testCC(t *testing.T, f *fixture) {
	f.cfg.MaxAttempts = 1
	f.startBridge()
	f.publish(f.cfg.From, "unbound", amqp.Publishing{Body: []byte("cc"), Headers: amqp.Table{"CC": []any{"k"}}})
	assert.Equal(t, amqp.Table{"CC": []any{"k"}}, f.requireBody("cc").Headers)
	f.publish(f.cfg.From, "unbound", amqp.Publishing{Headers: amqp.Table{"BCC": []any{"k"}}})
	assert.Contains(t, f.requireDeadLetter(f.openQueue()).Reason, "no route")
}

func testUserID(t *testing.T, f *fixture) {
	guestURL := f.cfg.URL
	publishThroughBridgeAs := func(user string) amqp.Delivery {
		f.cfg.URL = strings.Replace(guestURL, "guest:guest", user+":s3cret", 1)
		defer f.startBridge()()
		f.publish(f.cfg.From, "k", amqp.Publishing{UserId: "guest", Headers: amqp.Table{userHeader: "forged"}})
		return f.requireDelivery()
	}
	d := publishThroughBridgeAs("shop")
	assert.Empty(t, d.UserId)
	assert.Equal(t, amqp.Table{userHeader: "guest"}, d.Headers)
	d = publishThroughBridgeAs("proxy")
	assert.Equal(t, "guest", d.UserId)
	assert.Empty(t, d.Headers)
}

// testSeveralBridges replaces each key repeatedly while the active consumer fails over to another
// bridge.
func testSeveralBridges(t *testing.T, f *fixture) {
	const keyCount, roundCount = 20, 10
	f.cfg.Prefetch = 4
	stopFirst := f.startBridge()
	// This creates the key stream and a TTL queue, which on a busy node can take longer than the delay.
	f.publishToSource("up", amqp.Table{keyHeader: "up", delayHeader: int32(10_000)})
	f.requireBody("up")
	f.startBridge()
	f.startBridge()
	for round := range roundCount {
		if round == roundCount/2 {
			go stopFirst()
		}
		for key := range int32(keyCount) {
			f.publishToSource(strconv.Itoa(round), amqp.Table{keyHeader: key, delayHeader: int32(10_000)})
		}
	}
	actual := map[any]bool{}
	for range keyCount {
		actual[f.requireBody(strconv.Itoa(roundCount - 1)).Headers[keyHeader]] = true
	}
	assert.Len(t, actual, keyCount)
	f.requireNoDelivery(500 * time.Millisecond)
}

// testUnparsable sends a header that closes the connection of the client that receives it.
func testUnparsable(t *testing.T, f *fixture) {
	f.cfg.Prefetch, f.cfg.Concurrency, f.receiveTimeout = 4, 1, 3*time.Minute
	b := f.openBridge()
	f.publishToSource("bad", amqp.Table{"long": make([]any, 10_000)})
	const followerCount = 8
	for i := range followerCount {
		f.publishToSource(strconv.Itoa(i), nil)
	}
	f.runBridge(b)
	for actual := map[string]bool{}; len(actual) < followerCount; {
		actual[string(f.requireDelivery().Body)] = true
	}
	require.Eventually(t, func() bool {
		q, err := f.ch.QueueDeclarePassive(b.names.oversize, true, false, false, false, nil)
		return err == nil && q.Messages == 1
	}, f.receiveTimeout, 100*time.Millisecond)
	for range followerCount {
		f.publishToSource("later", nil)
	}
	assert.Eventually(t, func() bool { return !b.sourceState.singleMessageMode.Load() }, f.receiveTimeout, 100*time.Millisecond, "the configured prefetch must be restored")
}

// testWithoutConfigurePermission has the broker refuse the route to the restore queue.
func testWithoutConfigurePermission(t *testing.T, f *fixture) {
	require.NoError(t, f.openBridge().Close())
	f.cfg.URL = strings.Replace(f.cfg.URL, "guest:guest", "restricted:s3cret", 1) + "&declare=false"
	f.startBridge()
	f.publishToSource("delivered", nil)
	f.requireBody("delivered")
}

// testSourcePermissionErrors has the broker refuse to declare the source exchange, and to bind to it.
func testSourcePermissionErrors(t *testing.T, f *fixture) {
	for user, from := range map[string]string{"guest:guest": "amq.reserved", "no-read:s3cret": f.cfg.From} {
		cfg := Config{URL: strings.Replace(f.cfg.URL, "guest:guest", user, 1), Queue: f.cfg.Queue, From: from}
		_, err := Open(f.ctx, cfg, discardLogs)
		require.ErrorContains(t, err, "fix: grant the user configure and read on "+strconv.Quote(from))
	}
}

func testDeletedTarget(t *testing.T, f *fixture) {
	f.cfg.MaxAttempts = 1
	f.startBridge()
	require.NoError(t, f.ch.ExchangeDelete(f.cfg.To, false, false))
	f.publishToSource("kept", nil)
	dead := f.requireDeadLetter(f.openQueue())
	assert.Contains(t, dead.Reason, "no exchange 'deleted.out'")
	require.NoError(t, f.ch.ExchangeDeclare(f.cfg.To, "direct", true, false, false, false, nil))
	f.bindKey("k")
	require.NoError(t, dead.Retry(f.ctx, 0))
	f.requireBody("kept")
}

func TestArrivalTimestamps(t *testing.T) {
	t.Parallel()
	for _, overwrite := range []bool{true, false} {
		t.Run("overwrite="+strconv.FormatBool(overwrite), func(t *testing.T) {
			testnode.Require(t)
			node, err := testnode.Launch(t.Context(), testnode.WithConfig(
				"message_interceptors.incoming.set_header_timestamp.overwrite = "+strconv.FormatBool(overwrite)))
			if err != nil && strings.Contains(err.Error(), "You've tried to set message_interceptors") {
				t.Skip("this broker has no timestamp interceptor, which requires RabbitMQ 3.12")
			}
			require.NoError(t, err)
			defer node.Close()
			runOnNode(t, node, map[string]func(*testing.T, *fixture){"stale": testStaleTimestamp, "dead-lettered": testDeadLettered, "backlog": func(_ *testing.T, f *fixture) {
				// The delay elapses while no bridge is running. With timestamps the message is then due; without
				// them it is delivered after one that is published now.
				f.cfg.Concurrency = 1
				b := f.openBridge()
				f.publishToSource("old", amqp.Table{delayHeader: int32(4000)})
				f.requireNoDelivery(4 * time.Second)
				f.publishToSource("new", amqp.Table{delayHeader: int32(3000)})
				f.runBridge(b)
				if overwrite {
					f.requireBody("old")
					f.requireBody("new")
				} else {
					f.requireBody("new")
					f.requireBody("old")
				}
			}})
		})
	}
}
