package main

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

// declareBridgeTarget declares the exchange "out", and a queue "out" that is not yet bound to it.
func declareBridgeTarget(t *testing.T, sim *simbroker.Broker) (transport.Channel, <-chan amqp.Delivery) {
	conn, err := sim.Dial(t.Context(), transport.Target{})
	require.NoError(t, err)
	ch, err := conn.Channel()
	require.NoError(t, err)
	target := transport.Topology{Exchanges: []transport.Exchange{{Name: "out", Kind: "direct"}}, Queues: []transport.Queue{{Name: "out"}}}
	require.NoError(t, target.Declare(ch))
	out, err := ch.Consume("out", "test", true, false, false, false, nil)
	require.NoError(t, err)
	return ch, out
}

func TestBridgeUsage(t *testing.T) {
	cli := newCLIRunner(t, "amqp://user:s3cret@sim/").withFailingDialer()
	for line, expected := range map[string]string{
		"bridge --from a":                         "are required",
		"bridge --from a --to a":                  "exchanges are both",
		"bridge --from a --to b --concurrency 0":  "at least 1",
		"bridge --from a --to b --listen nowhere": "--listen",
		"bridge --from a --to b --url memory://":  "needs a broker",
	} {
		assert.Contains(t, cli.requireFailure(exitUsage, strings.Fields(line)...), expected, line)
	}
	assert.Contains(t, cli.requireFailure(exitFailed, "bridge", "--from", "a", "--to", "b"), "connection refused")
}

func TestBridgeDeadLettersAreListedAndRedriven(t *testing.T) {
	runSimulated(t, "amqp", func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		ch, out := declareBridgeTarget(t, sim)
		bridge := cli.startCommand("bridge", "--from", "in", "--to", "out", "--queue", "q", "--max-attempts", "2")
		synctest.Wait()
		for body, delay := range map[string]any{"unbound": int32(1000), "unreadable": "soon"} {
			require.NoError(t, ch.Publish("in", "order.paid", false, false, amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"x-delay": delay}}))
		}
		time.Sleep(time.Minute)
		list := cli.requireSuccess("dead", "list")
		for _, expected := range []string{"no route", "is not a number", "routing-key=order.paid", `body    "unbound`} {
			assert.Contains(t, list, expected)
		}

		require.NoError(t, ch.QueueBind("out", "order.paid", "out", false, nil))
		assert.Contains(t, cli.requireSuccess("dead", "redrive", "--all"), "2 messages")
		assert.ElementsMatch(t, []string{"unbound", "unreadable"}, []string{string((<-out).Body), string((<-out).Body)})
		bridge.interrupt()
		bridge.requireExit(exitOK)
	})
}

// This test uses the real clock, because it opens a real socket.
func TestBridgeServesMetricsAndReadiness(t *testing.T) {
	const limit, interval = time.Minute, 5 * time.Millisecond
	cli := newCLIRunner(t, "amqp://user:s3cret@sim/?queue=q")
	sim := simbroker.New(cli.clock)
	defer sim.Close()
	cli.dial = sim.Dial
	ch, out := declareBridgeTarget(t, sim)
	require.NoError(t, ch.QueueBind("out", "", "out", false, nil))

	bridge := cli.startCommand("bridge", "--from", "in", "--to", "out", "--listen", "127.0.0.1:0")
	address := regexp.MustCompile(`listen=(\S+)`)
	require.Eventually(t, func() bool { return address.MatchString(bridge.stderr.String()) }, limit, interval)
	fetchPath := func(path string) string {
		resp, err := http.Get("http://" + address.FindStringSubmatch(bridge.stderr.String())[1] + path)
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return resp.Status + " " + string(body)
	}
	require.NoError(t, ch.Publish("in", "", false, false, amqp.Publishing{}))
	<-out
	assert.Regexp(t, `delayq_lateness_seconds_count\{messaging_destination_name="bridge.in".*\} 1\n`, fetchPath("/metrics"))
	assert.Equal(t, "200 OK ok\n", fetchPath("/readyz"))

	sim.SetDown(true)
	sim.DropConnections()
	assert.Eventually(t, func() bool { return strings.HasPrefix(fetchPath("/readyz"), "503") }, limit, interval)
	bridge.interrupt()
	bridge.requireExit(exitOK)
}
