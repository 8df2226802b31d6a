package faulttest

import (
	"errors"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/testnode"
)

// These helpers inspect and modify the broker as an operator does.

// getObjectName returns the name of a broker object of t's queue. An example of kind is "ready".
func getObjectName(t testing.TB, kind string) string {
	t.Helper()
	queueSpec, err := topology.ParseQueueSpec(rabbit.formatURL(t, "127.0.0.1"))
	require.NoError(t, err)
	if kind == "keys" {
		return queueSpec.Names.Keys
	}
	return queueSpec.Names.FormatName(kind)
}

func runCtl(t testing.TB, node *testnode.Node, args ...string) string {
	t.Helper()
	out, err := node.Ctl(args...)
	require.NoError(t, err)
	return out
}

// openChannel returns a channel of a plain AMQP client.
func openChannel(t testing.TB, node *testnode.Node) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(node.URL())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	require.NoError(t, err)
	return ch
}

// findLeader returns the leader node of t's ready queue.
func findLeader(t testing.TB, nodes []*testnode.Node) *testnode.Node {
	t.Helper()
	query := `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"` + getObjectName(t, "ready") + `">>)),
		{ok, _, {_, Leader}} = ra:members(amqqueue:get_pid(Q), 30000), Leader.`
	name := strings.TrimSpace(runCtl(t, nodes[0], "eval", query))
	i := slices.IndexFunc(nodes, func(n *testnode.Node) bool { return n.Name() == name })
	require.GreaterOrEqual(t, i, 0, "no node has the name %q", name)
	return nodes[i]
}

type alarm struct{ name, command, raiseValue, clearValue string }

var (
	memoryAlarm = alarm{"memory", "set_vm_memory_high_watermark", "0.0000001", "0.6"}
	diskAlarm   = alarm{"disk", "set_disk_free_limit", "1000000GB", "50MB"}
)

// raise returns once the broker has logged the alarm.
func (a alarm) raise(t testing.TB, node *testnode.Node) {
	t.Helper()
	countAlarms := func() int { return strings.Count(node.Log(), a.name+" resource limit alarm set") }
	initialCount := countAlarms()
	runCtl(t, node, a.command, a.raiseValue)
	require.NoError(t, waitUntil(operationTimeout, func() error { return checkCondition(countAlarms() > initialCount, "no alarm in the log") }))
}

func (a alarm) clear(t testing.TB, node *testnode.Node) {
	t.Helper()
	runCtl(t, node, a.command, a.clearValue)
}

func checkCondition(ok bool, message string) error {
	if ok {
		return nil
	}
	return errors.New(message)
}
