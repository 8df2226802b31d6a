package bridge

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/testnode"
	_ "github.com/delayq/delayq/plugin"
)

// pluginMessageCountExpression is the Erlang expression in docs/guides/replacing-the-plugin.md.
const pluginMessageCountExpression = `lists:sum([rabbit_delayed_message:messages_delayed(X) || X <- rabbit_exchange:list()]).`

// TestMigration follows both procedures of docs/guides/replacing-the-plugin.md concurrently on the real plugin, with
// messages in flight at every step.
func TestMigration(t *testing.T) {
	t.Parallel()
	const messageCount = 20
	node := testnode.Start(t, testnode.WithPlugin())
	f := newFixture(t.Context(), t, node.URL(), "orders") // declares orders.out, and binds the consumer's queue to it
	const pluginExchange = "orders"
	require.NoError(t, f.ch.ExchangeDeclare(pluginExchange, "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "direct"}))
	require.NoError(t, f.ch.QueueBind(f.cfg.To, "k", pluginExchange, false, nil))
	openQueue := func(scheme string) delayq.Delayer {
		q, err := delayq.Open(f.ctx, strings.Replace(node.URL(), "amqp", scheme, 1)+"?queue=jobs", discardLogs)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, q.Close()) })
		return q
	}

	dueTimes := map[string]time.Time{}
	produceStage := func(stage, exchange string, q delayq.Delayer, delay time.Duration) {
		for i := range messageCount {
			id := stage + strconv.Itoa(i)
			dueTimes[id] = time.Now().Add(delay).Truncate(time.Millisecond) // the plugin rounds down
			f.publish(exchange, "k", amqp.Publishing{
				DeliveryMode: amqp.Persistent, Body: []byte(id), Headers: amqp.Table{delayHeader: delay.Milliseconds()},
			})
			require.NoError(t, q.Schedule(f.ctx, delayq.Message{After: delay, Body: []byte(id)}))
		}
	}
	// consumeStage receives the messages of stage from the bridge and from q. Duplicates are allowed.
	consumeStage := func(stage string, q delayq.Delayer) {
		ctx, cancel := context.WithTimeout(f.ctx, f.receiveTimeout)
		defer cancel()
		for _, receiveBody := range []func() []byte{
			func() []byte { return f.requireDelivery().Body },
			func() []byte {
				d, err := q.Receive(ctx)
				require.NoError(t, err)
				require.NoError(t, d.Ack(ctx))
				return d.Body
			},
		} {
			for received := map[string]bool{}; len(received) < messageCount; {
				id := string(receiveBody())
				assert.False(t, time.Now().Before(dueTimes[id]), "%s is early", id)
				if strings.HasPrefix(id, stage) {
					received[id] = true
				}
			}
		}
	}

	pluginQueue := openQueue("amqp+plugin")
	produceStage("before", pluginExchange, pluginQueue, 10*time.Second)
	assert.Equal(t, strconv.Itoa(2*messageCount), runCtl(t, node, "eval", pluginMessageCountExpression))

	_, err := Open(f.ctx, Config{URL: f.cfg.URL, From: pluginExchange, To: f.cfg.To}, discardLogs)
	require.ErrorContains(t, err, "choose a new name")
	stop := f.startBridge()
	require.NoError(t, pluginQueue.Close())
	rabbitQueue := openQueue("amqp")
	produceStage("during", f.cfg.From, rabbitQueue, 35*time.Second)
	consumeStage("before", rabbitQueue)
	assert.Equal(t, "0", runCtl(t, node, "eval", pluginMessageCountExpression))

	for _, exchange := range strings.Split(runCtl(t, node, "list_exchanges", "name", "type"), "\n") {
		if name, delayed := strings.CutSuffix(exchange, "\tx-delayed-message"); delayed {
			require.NoError(t, f.ch.ExchangeDelete(name, false, false))
		}
	}
	// Equivalent to "rabbitmq-plugins disable", which rewrites the file and makes the node apply it.
	runCtl(t, node, "eval", `F = rabbit_plugins:enabled_plugins_file(), ok = file:write_file(F, "[]."), {ok, _, _} = rabbit_plugins:ensure(F).`)
	stop()
	require.NoError(t, node.Restart()) // as for the upgrade

	f.connect()
	require.Error(t, f.ch.ExchangeDeclare(pluginExchange, "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "direct"}))
	f.connect()
	f.startBridge()
	consumeStage("during", rabbitQueue)
	produceStage("after", f.cfg.From, rabbitQueue, time.Second)
	consumeStage("after", rabbitQueue)
}
